//! What a node's apps and its office ask of whatever carries their messages.

use super::{Pressure, Urgency};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::message::{Message, Payload};
use crate::wire::control::{Holder, Incarnation, Roster};
use crate::wire::frame::{Meta, Stream};
use crate::wire::status::{LinkInfo, Statistics};

/// `Van` describes each method. Those with a default concern polling, credit and receipts, which a backend may lack.
pub(crate) trait Backend<S>: Send + Sync {
    fn send(&self, from: &S, to: NodeId, meta: Meta, payload: Payload<'_>, urgency: Urgency) -> Result<()>;
    fn incarnation(&self, id: NodeId) -> Incarnation;
    fn renew(&self, sink: &S, peer: Holder);

    fn queued_bytes(&self) -> u64;
    fn queued_around(&self, priority: i32) -> (u64, u64);
    fn pressure(&self, peer: NodeId, meta: &Meta) -> Option<Pressure>;

    fn send_fences(&self, sink: &S) -> Result<()>;
    fn peers_owing_fences(&self) -> Vec<NodeId>;
    fn peers_with_backlog(&self) -> Vec<NodeId>;
    fn connected_peers(&self) -> Vec<NodeId>;
    fn say_goodbye(&self, sink: &S, failure: Option<&str>);
    fn stop(&self);

    fn movement(&self) -> u64;
    fn messages_sent(&self) -> u64;
    fn statistics(&self) -> Statistics;
    fn links(&self, roster: &Roster) -> Vec<LinkInfo>;
    fn summary(&self) -> String;
    fn whereabouts(&self, peer: NodeId) -> String;

    fn spin(&self, _sink: &S, _is_done: &dyn Fn() -> bool) -> bool {
        false
    }
    fn expect_more(&self) {}
    fn expect_more_now(&self) {}
    fn expect_less(&self) {}
    fn rely_on_io_thread(&self) {}
    fn count_handled(&self, _sink: &S, _request: &Message, _urgency: Urgency) {}
    fn close_stream(&self, _stream: Stream) {}
    fn dropped_requests(&self, _peer: NodeId) -> usize {
        0
    }
    fn is_link_in_use(&self) -> bool {
        false
    }
    /// Whether a message of this node may not have reached its peer yet.
    fn may_be_sending(&self) -> bool {
        !self.peers_with_backlog().is_empty()
    }
    fn ask_for_receipts(&self, _sink: &S) {}
    fn forget_freed_gpu_memory(&self, _sink: &S) {}
    fn is_rdma(&self, _peer: NodeId) -> bool {
        false
    }
}
