//! Who dials whom. Workers dial every server at start. Any other link is made when a message needs it, by
//! the node with the higher id.

use std::sync::Arc;
use std::time::Duration;

use super::{Office, State};
use crate::config::Role;
use crate::customer::Wiring;
use crate::error::Result;
use crate::id::NodeId;
use crate::van::channel::Channel;
use crate::van::wait_until;
use crate::wire::control::{Endpoints, LinkRequest, ToScheduler};

/// A peer that cannot be dialled may just have died or left. If so, that news is the better cause.
const NEWS_GRACE: Duration = Duration::from_millis(300);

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
        self.exchange.log.info(format_args!("started (workers: {workers}, servers: {servers}); {links}"));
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
        let Err(problem) = connector.dial(&wiring.van, peer, &endpoints, &is_moot, &self.exchange.log) else {
            return;
        };
        if !wait_until(Some(NEWS_GRACE), is_moot) {
            self.fail(&format!("cannot link to {}: {problem}", wiring.roster.describe(peer)));
        }
    }

    pub(super) fn dial_in_background(self: &Arc<Self>, state: &mut State, peer: NodeId) {
        if !state.is_stopping
            && state.dialled.insert(peer)
            && let Err(error) = self.spawn(state, "ps-dial", move |office| office.dial(peer))
        {
            state.member.fail(format!("{}: {error}", self.own_name()));
        }
    }

    pub(super) fn provide_link(self: &Arc<Self>, state: &mut State, peer: NodeId) {
        let Some(Wiring { me, van, .. }) = self.exchange.wiring() else { return };
        match (me.role(), peer.role()) {
            _ if self.exchange.has_left(peer) => self.chores.add(super::Chore::Forget(peer)),
            _ if van.is_attached(peer) => {}
            (Role::Worker, Role::Server) | (Role::Server, Role::Worker) => {}
            // Without a scheduler there is nobody to pass the wish on.
            _ if *me > peer || state.member.is_orphaned() => self.dial_in_background(state, peer),
            _ => self.tell_scheduler(state, ToScheduler::Introduce { peer }),
        }
    }

    /// Answers a request for a link, or keeps it until this node knows its own place.
    pub(super) fn accept_link(&self, state: &mut State, channel: Channel, request: LinkRequest) {
        let (Some(wiring), Some(connector)) = (self.exchange.wiring(), self.connector.get()) else {
            return state.reception.early_links.push((channel, request));
        };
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
