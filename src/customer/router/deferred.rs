//! What the router puts in the deferred sends: messages whose GPU memory is not ready, and others behind those.

use crate::base::id::NodeId;
use crate::gpu::{DeferredSends, ReadyTokens, Sequenced};
use crate::message::Lent;
use crate::wire::frame::Meta;

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub peer: NodeId,
    pub meta: Meta,
    is_ordered: bool,
}

impl Header {
    pub fn new(peer: NodeId, meta: Meta, ready: ReadyTokens) -> Self {
        Self { peer, meta, is_ordered: meta.request || !ready.has_event() }
    }
}

/// A request overtakes no earlier one to the same app, unless its priority is higher, and neither does a reply. But a reply
/// that waits for an event of the program's has no order.
impl Sequenced for Header {
    fn is_ordered(&self) -> bool {
        self.is_ordered
    }

    fn follows(&self, earlier: &Self) -> bool {
        self.peer == earlier.peer
            && self.meta.request == earlier.meta.request
            && self.meta.stream == earlier.meta.stream
            && self.meta.priority <= earlier.meta.priority
    }
}

pub(crate) type Deferred = DeferredSends<Header, Lent>;
