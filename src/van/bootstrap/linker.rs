//! Who dials whom, and when. Workers dial every server at the start. Any other link is made when a message needs it, by
//! the node with the higher id. A broken connection is made again by the node that first dialled.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::acceptor::Acceptor;
use super::connect::channel::{Channel, is_transient};
use super::connect::{Connector, Incoming, Linked, Rails};
use super::dials::Dials;
use super::uplink::Root;
use crate::backend::dial::back_off;
use crate::backend::{ControlSink, Event, NodeContext, Placement, Sink};
use crate::base::config::Role;
use crate::base::id::NodeId;
use crate::base::sync::{Mutex, wait_until};
use crate::transport::Break;
use crate::van::link::BROKEN_AT_PEER;
use crate::van::link_table::LinkTable;
use crate::wire::control::{Answer, Holder, LinkRequest, ListenAddresses, PortOffer};

/// A peer that cannot be dialled may have died or left. If so, that news is the better cause.
const NEWS_WAIT: Duration = Duration::from_secs(1);

pub(in crate::van) struct Linker {
    node: Arc<NodeContext>,
    placement: Arc<Placement>,
    links: Arc<LinkTable>,
    connector: Connector,
    root: Root,
    /// Also held while a link is accepted, so that no dial and no leave begins meanwhile. It is taken before `acceptor`.
    dials: Mutex<Dials>,
    acceptor: Arc<Mutex<Acceptor>>,
}

impl Linker {
    pub fn new(
        node: Arc<NodeContext>,
        placement: Arc<Placement>,
        links: Arc<LinkTable>,
        connector: Connector,
        acceptor: Arc<Mutex<Acceptor>>,
        root: Root,
    ) -> Self {
        Self { node, placement, links, connector, root, dials: Mutex::default(), acceptor }
    }

    fn spawn<S: Sink>(
        self: &Arc<Self>,
        name: &'static str,
        sink: &Arc<S>,
        run: impl FnOnce(&Self, &S) + Send + 'static,
    ) {
        let (linker, sink) = (self.clone(), sink.clone());
        self.node.spawn_or_fail(name, move || run(&linker, &sink));
    }

    /// Makes no more links, and returns the peers whose dials have yet to end.
    pub fn stop(&self) -> Vec<NodeId> {
        let mut dials = self.dials.lock();
        dials.is_closed = true;
        dials.unfinished()
    }

    fn is_leaving(&self, dials: &Dials) -> bool {
        dials.is_closed || self.node.threads.is_stopping()
    }

    pub fn dial_servers(self: &Arc<Self>, sink: &Arc<impl Sink>) {
        let me = self.placement.me.id;
        if me.role() == Role::Worker {
            let mut servers = self.placement.partners();
            // Each worker starts elsewhere, so that they do not all queue at server 0.
            let first = me.rank() as usize % servers.len().max(1);
            servers.rotate_left(first);
            servers.into_iter().for_each(|server| self.dial_in_background(sink, server));
        }
    }

    /// Dials a peer for which a message waits, or has it dial.
    pub fn provide_link(
        self: &Arc<Self>,
        sink: &Arc<impl Sink>,
        control: &mut dyn ControlSink,
        peer: NodeId,
    ) {
        let me = self.placement.me.id;
        match (me.role(), peer.role()) {
            _ if self.node.peers.has_left(peer) => {
                control.handle(Event::LinkOutlived(self.node.peers.holder(peer)))
            }
            _ if self.links.is_attached(peer) => {}
            (Role::Server, Role::Worker) => {}
            (Role::Worker, Role::Server) => self.dial_in_background(sink, peer),
            // Without a scheduler there is nobody to pass the wish on. If both dial, the higher id's connection wins.
            _ if me > peer || control.is_orphaned() => self.dial_in_background(sink, peer),
            _ => control.handle(Event::NeedsIntroduction(peer)),
        }
    }

    /// A peer has asked through the scheduler to be dialled.
    pub fn dial_back(self: &Arc<Self>, sink: &Arc<impl Sink>, peer: NodeId, broken: Option<u64>) {
        match (self.placement.latest().holder(peer), broken) {
            (Some(peer), Some(connection)) => self.links.interrupt(&**sink, peer, connection, BROKEN_AT_PEER),
            _ => self.dial_in_background(sink, peer),
        }
    }

    /// A rank's process has died or been replaced.
    pub fn relink(self: &Arc<Self>, sink: &Arc<impl Sink>, control: &mut dyn ControlSink, peer: NodeId) {
        if self.links.is_wanted(peer)
            || (self.placement.me.id.role(), peer.role()) == (Role::Worker, Role::Server)
        {
            self.provide_link(sink, control, peer);
        }
        self.accept_links(sink);
    }

    /// A dead peer is dialled only once it has been replaced.
    fn dial_in_background(self: &Arc<Self>, sink: &Arc<impl Sink>, peer: NodeId) {
        let Some(peer) = self.placement.latest().holder(peer) else { return };
        let mut dials = self.dials.lock();
        if !self.links.is_attached(peer.id) && dials.add(peer) {
            self.spawn("ps-dial", sink, |linker, sink| {
                let mut done = None;
                while let Some(peer) = { linker.dials.lock().next(done) } {
                    linker.dial(sink, peer);
                    done = Some(peer);
                }
            });
        }
    }

    /// A peer's addresses, in the order in which this node should try them.
    fn addresses_of(&self, peer: NodeId) -> Option<ListenAddresses> {
        let root = (*self.root.lock())?;
        if peer == NodeId::SCHEDULER {
            return Some(ListenAddresses { addresses: vec![root], ..ListenAddresses::default() });
        }
        let mut listen = self.placement.latest().slot(peer)?.process.listen.clone();
        // A peer's loopback address is most likely this host's own, unless the scheduler is here too. And a peer that
        // has reached the scheduler by loopback is best reached as the scheduler was.
        let is_beside_scheduler = listen.addresses.first().is_some_and(|first| first.ip().is_loopback());
        if !root.ip().is_loopback() {
            listen.addresses.sort_by_key(|address| {
                (address.ip().is_loopback(), is_beside_scheduler && address.ip() != root.ip())
            });
        }
        Some(listen)
    }

    fn dial(&self, sink: &impl Sink, peer: Holder) {
        let (node, Some(listen)) = (&self.node, self.addresses_of(peer.id)) else { return };
        let name = self.placement.describe(peer.id);
        let is_moot = || node.is_over() || node.peers.has_left(peer.id) || !node.peers.is_current(peer);
        match self.connector.dial(peer, &listen, &is_moot, &node.log) {
            Ok(Linked::Anew | Linked::Again(_) | Linked::Crossed) => {}
            Ok(Linked::Leaving) => self.links.forget(sink, peer),
            Err(_) if wait_until(Some(NEWS_WAIT), is_moot) => {}
            Err(problem) => {
                // It may only be paused.
                self.dials.lock().forget(peer);
                let cause = format!("{}: cannot link to {name}: {problem}", node.own_name());
                node.events.push(Event::PeerUnreachable(peer, cause));
            }
        }
    }

    /// Returns whether the link still waits for a new connection. If so, and this end dials, a thread begins to.
    pub fn mend(self: &Arc<Self>, sink: &Arc<impl Sink>, peer: Holder, broken: &Break) -> bool {
        let (connection, is_broken) = (broken.connection, self.links.is_broken(peer, broken.connection));
        if is_broken && let Some(address) = broken.address {
            self.spawn("ps-redial", sink, move |linker, sink| linker.redial(sink, peer, connection, address));
        }
        is_broken
    }

    fn redial(&self, sink: &impl Sink, peer: Holder, broken: u64, address: SocketAddr) {
        let (node, began) = (&self.node, Instant::now());
        let is_moot = || node.is_over() || !self.links.is_broken(peer, broken);
        while !is_moot() {
            match self.connector.redial(peer, address, &is_moot, &node.log) {
                Ok(Linked::Again(connection)) => {
                    node.events.push(Event::LinkMended(peer, connection));
                    return self.return_to_rails(sink, peer, connection, address);
                }
                Ok(Linked::Anew | Linked::Leaving) => self.links.forget(sink, peer),
                Ok(Linked::Crossed) => back_off(began),
                Err(setback) => {
                    node.events.push(Event::CannotMend(peer, setback));
                    back_off(began);
                }
            }
        }
    }

    /// If TCP stands in for RDMA on this connection, breaks it once rails work again.
    fn return_to_rails(&self, sink: &impl Sink, peer: Holder, connection: u64, address: SocketAddr) {
        let is_moot = || {
            self.node.is_over()
                || self.is_leaving(&self.dials.lock())
                || !self.links.is_carried_by(peer, connection)
        };
        if self.connector.await_rails(peer, address, &is_moot, &self.node.log) {
            self.links.interrupt(sink, peer, connection, "it is given up for RDMA");
        }
    }

    /// Answers the requests for links, except those that come before the scheduler's news of their senders.
    pub fn accept_links(self: &Arc<Self>, sink: &Arc<impl Sink>) {
        let roster = self.placement.latest();
        let is_due = |LinkRequest { job, from, .. }: &LinkRequest| {
            *job != roster.job || roster.slot(from.id).is_none_or(|slot| slot.incarnation >= from.incarnation)
        };
        while let Some((channel, request)) = { self.acceptor.lock().take_link_request(is_due) } {
            let is_member = roster.holder(request.from.id) == Some(request.from);
            let is_welcome = is_member
                && self.connector.misdirection(&request).is_none()
                && !self.is_leaving(&self.dials.lock());
            match request.ports.clone() {
                // Agreeing on rails takes round trips, which the control thread must not wait for.
                Some(Ok(offers)) if is_welcome => self.spawn("ps-accept", sink, move |linker, sink| {
                    linker.agree_on_rails(sink, channel, &request, &offers);
                }),
                Some(Err(why)) => {
                    self.accept(&**sink, channel, Rails::lacking(request.from.id, &why), &request)
                }
                _ => self.accept(&**sink, channel, Rails::default(), &request),
            }
        }
    }

    fn agree_on_rails(
        &self,
        sink: &impl Sink,
        mut channel: Channel,
        request: &LinkRequest,
        offers: &[PortOffer],
    ) {
        let (node, from) = (&self.node, request.from);
        let is_moot = || node.is_over() || !node.peers.is_current(from);
        match self.connector.answer_rails(&mut channel, offers, from, &is_moot, &node.log) {
            Ok(rails) => self.accept(sink, channel, rails, request),
            // The dialler says why, or tries again.
            Err(cause) => {
                node.log.verbose(1, format_args!("no link from {} by this connection: {cause}", from.id))
            }
        }
    }

    fn accept(&self, sink: &impl Sink, mut channel: Channel, rails: Rails, request: &LinkRequest) {
        let (node, from, dials) = (&self.node, request.from, self.dials.lock());
        let (is_misdirected, is_leaving) =
            (self.connector.misdirection(request).is_some(), self.is_leaving(&dials));
        if is_leaving && !is_misdirected && !self.links.is_attached(from.id) {
            return channel.send(&Answer::Leaving);
        }
        let is_member = self.placement.latest().holder(from.id) == Some(from);
        let further_flows = self.acceptor.lock().take_flows(request);
        if is_member && !is_misdirected && self.placement.me.id > from.id && dials.has_begun(from) {
            return channel.send(&Answer::Crossed);
        }
        match self.connector.accept(
            sink,
            Incoming { channel, further_flows, rails },
            request,
            is_member,
            &node.log,
        ) {
            Ok(Linked::Again(connection)) => node.events.push(Event::LinkMended(from, connection)),
            Ok(_) => node.log.verbose(1, format_args!("accepted a link from {}", from.id)),
            // Its sender dials again, or tries its next address: hosts can have some in common.
            Err(cause)
                if is_transient(&cause) || is_misdirected && request.job == self.placement.roster.job =>
            {
                node.log.verbose(1, format_args!("no link from {} by this connection: {cause}", from.id));
            }
            Err(cause) if !node.is_over() && !is_leaving => {
                node.log.warn(format_args!("refused a link from a {}: {cause}", from.id.role()));
            }
            Err(_) => {}
        }
    }
}
