//! The van as a backend.

use std::sync::Arc;

use super::link_table::LinkTable;
use super::progress::ProgressEngine;
use crate::backend::{Backend, LinkStatus, Pressure, Sink, Urgency};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::message::{Message, Payload};
use crate::wire::control::{Holder, Incarnation, Roster};
use crate::wire::frame::{Meta, Stream};
use crate::wire::status::{LinkInfo, Statistics};

pub(crate) struct Van {
    pub links: Arc<LinkTable>,
    pub engine: ProgressEngine,
}

impl Van {
    pub fn peers(&self, matches: impl Fn(&LinkStatus) -> bool) -> Vec<NodeId> {
        self.links.statuses().into_iter().filter(matches).map(|link| link.peer).collect()
    }
}

impl<S: Sink> Backend<S> for Van {
    fn send(&self, from: &S, to: NodeId, meta: Meta, payload: Payload<'_>, urgency: Urgency) -> Result<()> {
        self.links.send(from, to, meta, payload, urgency)
    }
    fn incarnation(&self, id: NodeId) -> Incarnation {
        self.links.peers.incarnation(id)
    }
    fn renew(&self, sink: &S, peer: Holder) {
        self.links.renew(sink, peer)
    }
    fn queued_bytes(&self) -> u64 {
        self.links.queued_bytes()
    }
    fn queued_around(&self, priority: i32) -> (u64, u64) {
        self.links.queued_around(priority)
    }
    fn pressure(&self, peer: NodeId, meta: &Meta) -> Option<Pressure> {
        self.links.pressure(peer, meta)
    }
    fn close_stream(&self, stream: Stream) {
        self.links.close_stream(stream)
    }
    fn dropped_requests(&self, peer: NodeId) -> usize {
        self.links.statuses().iter().find(|link| link.peer == peer).map_or(0, |link| link.dropped_requests)
    }
    fn is_link_in_use(&self) -> bool {
        !self.peers(|link| link.is_in_use).is_empty()
    }
    fn send_fences(&self, sink: &S) -> Result<()> {
        self.links.send_fences(sink)
    }
    fn peers_owing_fences(&self) -> Vec<NodeId> {
        self.peers(|link| link.owes_fence)
    }
    fn peers_with_backlog(&self) -> Vec<NodeId> {
        self.peers(|link| link.has_backlog)
    }
    fn connected_peers(&self) -> Vec<NodeId> {
        self.peers(|link| link.is_connected)
    }
    fn say_goodbye(&self, sink: &S, failure: Option<&str>) {
        self.links.say_goodbye(sink, failure)
    }
    fn stop(&self) {
        self.engine.stop()
    }
    fn movement(&self) -> u64 {
        self.links.movement()
    }
    fn messages_sent(&self) -> u64 {
        self.links.peers.messages_sent()
    }
    fn statistics(&self) -> Statistics {
        self.links.statistics()
    }
    fn links(&self, roster: &Roster) -> Vec<LinkInfo> {
        self.links.links(roster)
    }
    fn summary(&self) -> String {
        self.links.summary()
    }
    fn whereabouts(&self, peer: NodeId) -> String {
        self.links.whereabouts(peer)
    }
    fn spin(&self, sink: &S, is_done: &dyn Fn() -> bool) -> bool {
        self.engine.spin(sink, is_done)
    }
    fn expect_more(&self) {
        self.engine.expect_more()
    }
    fn expect_more_now(&self) {
        self.engine.expect_more_now()
    }
    fn expect_less(&self) {
        self.engine.expect_less()
    }
    fn rely_on_io_thread(&self) {
        self.engine.rely_on_io_thread()
    }
    fn count_handled(&self, sink: &S, request: &Message, urgency: Urgency) {
        self.links.count_handled(sink, request, urgency)
    }
    fn ask_for_receipts(&self, sink: &S) {
        self.links.ask_for_acknowledgements(sink)
    }
    fn forget_freed_gpu_memory(&self, sink: &S) {
        self.links.forget_freed_gpu_memory(sink)
    }
    fn is_rdma(&self, peer: NodeId) -> bool {
        self.links.reads_in_place(peer)
    }
}
