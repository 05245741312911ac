//! Who dials whom. Workers dial every server at start. Any other link is made when a message needs it, by
//! the node with the higher id.

use std::sync::Arc;

use super::{Chore, NEWS_GRACE, Office, State};
use crate::config::Role;
use crate::customer::Wiring;
use crate::error::Result;
use crate::id::NodeId;
use crate::van::channel::Channel;
use crate::van::connect::Dialled;
use crate::van::wait_until;
use crate::wire::control::{Endpoints, LinkAnswer, LinkRequest, ToScheduler};

/// One piece of text, so that `grep` finds it in a program that has linked the library.
const LIBRARY: &str = concat!("pslite_rs ", env!("CARGO_PKG_VERSION"));

pub(super) enum Dial {
    InProgress,
    Done,
}

/// The peers to which a node has links from the start.
fn partners(Wiring { me, roster, .. }: &Wiring) -> Vec<NodeId> {
    let seats = match me.role() {
        Role::Worker => &roster.servers[..],
        Role::Server => &roster.workers[..],
        Role::Scheduler => &[],
    };
    seats.iter().map(|seat| seat.owner).collect()
}

impl Office {
    pub(super) fn link_up(self: &Arc<Self>) -> Result<()> {
        let wiring = self.exchange.ready()?;
        if wiring.me.role() == Role::Worker {
            let mut servers = partners(wiring);
            // Each worker starts elsewhere, so that they do not all queue at server 0.
            let first = wiring.me.rank() as usize % servers.len().max(1);
            servers.rotate_left(first);
            for server in servers {
                self.check()?;
                self.dial(server);
            }
        }
        self.await_links(wiring)?;
        let (workers, servers, links) =
            (self.config.num_workers, self.config.num_servers, wiring.van.summary());
        let links = if links.is_empty() { "links are made on demand".into() } else { links };
        self.exchange
            .log
            .info(format_args!("started (workers: {workers}, servers: {servers}); {links}; {LIBRARY}"));
        Ok(())
    }

    pub(super) fn await_links(&self, wiring: &Wiring) -> Result<()> {
        let mut missing = partners(wiring);
        self.wait_for_peers("Start is waiting for its link with", None, || {
            missing.retain(|&peer| !wiring.van.is_settled(peer) && !self.exchange.has_left(peer));
            missing.clone()
        });
        self.check()
    }

    fn dial(self: &Arc<Self>, peer: NodeId) {
        let (Some(wiring), Some(connector)) = (self.exchange.wiring(), self.connector.get()) else { return };
        let (Some(root), Some(seat)) = (self.state.lock().root, wiring.roster.seat(peer)) else { return };
        let mut endpoints = seat.process.endpoints.clone();
        if peer == NodeId::SCHEDULER {
            endpoints = Endpoints { addresses: vec![root], same_host: None };
        }
        // A peer's loopback address is most likely this host's own, unless the scheduler is here too.
        endpoints.addresses.sort_by_key(|address| address.ip().is_loopback() && !root.ip().is_loopback());
        let is_moot = || self.check().is_err() || self.exchange.has_left(peer);
        match connector.dial(&wiring.van, peer, &endpoints, &is_moot, &self.exchange.log) {
            Ok(Dialled::Linked) => {}
            Ok(Dialled::Leaving) => wiring.van.forget(&*self.exchange, peer),
            Err(_) if wait_until(Some(NEWS_GRACE), is_moot) => {}
            Err(problem) => self.fail(&format!("cannot link to {}: {problem}", wiring.roster.describe(peer))),
        }
    }

    pub(super) fn dial_in_background(self: &Arc<Self>, state: &mut State, peer: NodeId) {
        if state.is_leaving || state.dialled.contains_key(&peer) {
            return;
        }
        let dial = move |office: &Arc<Self>| {
            office.dial(peer);
            office.state.lock().dialled.insert(peer, Dial::Done);
        };
        match self.spawn(state, "ps-dial", dial) {
            Ok(()) => drop(state.dialled.insert(peer, Dial::InProgress)),
            Err(error) => state.member.fail(format!("{}: {error}", self.own_name())),
        }
    }

    /// Makes no more links, and waits for those that are half made: dropping one would look like a crash.
    pub(super) fn stop_linking(&self) {
        self.state.lock().is_leaving = true;
        self.wait_for_peers("leaving, and still linking to", None, || {
            let state = self.state.lock();
            state
                .dialled
                .iter()
                .filter(|(_, dial)| matches!(dial, Dial::InProgress))
                .map(|(&peer, _)| peer)
                .collect()
        });
    }

    pub(super) fn provide_link(self: &Arc<Self>, state: &mut State, peer: NodeId) {
        let Some(Wiring { me, van, .. }) = self.exchange.wiring() else { return };
        match (me.role(), peer.role()) {
            _ if self.exchange.has_left(peer) => self.chores.add(Chore::Forget(peer)),
            _ if van.is_attached(peer) => {}
            (Role::Worker, Role::Server) | (Role::Server, Role::Worker) => {}
            // Without a scheduler there is nobody to pass the wish on.
            _ if *me > peer || state.member.is_orphaned() => self.dial_in_background(state, peer),
            _ => self.tell_scheduler(state, ToScheduler::Introduce { peer }),
        }
    }

    /// Answers a request for a link, or keeps it until this node knows its own place.
    pub(super) fn accept_link(&self, state: &mut State, mut channel: Channel, request: LinkRequest) {
        let (Some(wiring), Some(connector)) = (self.exchange.wiring(), self.connector.get()) else {
            return state.reception.early_links.push((channel, request));
        };
        if state.is_leaving {
            return channel.send(&LinkAnswer::Leaving);
        }
        let (from, log) = (request.from, &self.exchange.log);
        let is_member = wiring.roster.owner_of(from) == Ok(from);
        match connector.accept(&wiring.van, channel, &request, is_member, log) {
            Ok(()) => log.verbose(1, format_args!("accepted a link from {from}")),
            Err(cause) if self.check().is_ok() => {
                log.warn(format_args!("refused a link from a {}: {cause}", from.role()))
            }
            Err(_) => {}
        }
    }

    pub(super) fn accept_early_links(&self, state: &mut State) {
        for (channel, request) in std::mem::take(&mut state.reception.early_links) {
            self.accept_link(state, channel, request);
        }
    }
}
