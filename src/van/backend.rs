//! The van as a backend.

use super::Van;
use crate::backend::{Backend, Pressure, Sink, Urgency};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::message::{Message, Payload};
use crate::wire::control::{Holder, Incarnation, Roster};
use crate::wire::frame::{Meta, Stream};
use crate::wire::status::{LinkInfo, Statistics};

/// Implements each method by the one of the same name.
macro_rules! as_its_own {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)+) => {$(
        fn $name(&self, $($argument: $kind),*) $(-> $result)? {
            Van::$name(self, $($argument),*)
        }
    )+};
}

impl<S: Sink> Backend<S> for Van {
    as_its_own! {
        fn send(from: &S, to: NodeId, meta: Meta, payload: Payload<'_>, urgency: Urgency) -> Result<()>;
        fn incarnation(id: NodeId) -> Incarnation;
        fn renew(sink: &S, peer: Holder);
        fn queued_bytes() -> u64;
        fn queued_around(priority: i32) -> (u64, u64);
        fn pressure(peer: NodeId, meta: &Meta) -> Option<Pressure>;
        fn close_stream(stream: Stream);
        fn dropped_requests(peer: NodeId) -> usize;
        fn is_link_in_use() -> bool;
        fn send_fences(sink: &S) -> Result<()>;
        fn peers_owing_fences() -> Vec<NodeId>;
        fn peers_with_backlog() -> Vec<NodeId>;
        fn connected_peers() -> Vec<NodeId>;
        fn say_goodbye(sink: &S, failure: Option<&str>);
        fn stop();
        fn movement() -> u64;
        fn messages_sent() -> u64;
        fn statistics() -> Statistics;
        fn links(roster: &Roster) -> Vec<LinkInfo>;
        fn summary() -> String;
        fn whereabouts(peer: NodeId) -> String;
        fn spin(sink: &S, is_done: &dyn Fn() -> bool) -> bool;
        fn expect_more();
        fn expect_more_now();
        fn expect_less();
        fn rely_on_io_thread();
        fn count_handled(sink: &S, request: &Message, urgency: Urgency);
        fn ask_for_receipts(sink: &S);
        fn forget_freed_gpu_memory(sink: &S);
        fn is_rdma(peer: NodeId) -> bool;
    }
}
