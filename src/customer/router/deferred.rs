//! What the router puts in the deferred sends: messages whose GPU memory is not ready, and requests behind those.

use crate::base::id::NodeId;
use crate::gpu::{DeferredSends, Sequenced};
use crate::message::Lent;
use crate::wire::frame::Meta;

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub peer: NodeId,
    pub meta: Meta,
}

/// A request overtakes no earlier one to the same app, unless its priority is higher. Replies have no order.
impl Sequenced for Header {
    fn is_ordered(&self) -> bool {
        self.meta.request
    }

    fn follows(&self, earlier: &Self) -> bool {
        self.peer == earlier.peer
            && self.meta.stream == earlier.meta.stream
            && self.meta.priority <= earlier.meta.priority
    }
}

pub(crate) type Deferred = DeferredSends<Header, Lent>;
