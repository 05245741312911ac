//! Who dials whom. Workers dial every server at start. Any other link is made when a message needs it, by
//! the node with the higher id.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::{Office, State};
use crate::base::config::Role;
use crate::base::id::NodeId;
use crate::base::sync::wait_until;
use crate::customer::JobView;
use crate::postoffice::News;
use crate::van::connect::channel::{Channel, is_hiccup};
use crate::van::connect::{Linked, Rails};
use crate::wire::control::{Answer, Endpoints, Holder, LinkRequest, ToScheduler};

/// An address that leads nowhere takes seconds to show it, so several peers are dialled at once.
const MOST_DIALLERS: usize = 8;
/// A peer that cannot be dialled may have died or left. If so, that news is the better cause.
const NEWS_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Dials {
    /// Each process is dialled once.
    begun: BTreeSet<Holder>,
    waiting: VecDeque<Holder>,
    under_way: Vec<Holder>,
    threads: usize,
}

impl Dials {
    /// For a dialler's thread, which ends when there is nobody.
    fn next(&mut self, done: Option<Holder>) -> Option<Holder> {
        self.under_way.retain(|&peer| Some(peer) != done);
        let next = self.waiting.pop_front();
        self.under_way.extend(next);
        self.threads -= usize::from(next.is_none());
        next
    }
}

impl Office {
    pub(super) fn dial_servers(self: &Arc<Self>, state: &mut State, job_view: &JobView) {
        if job_view.me.role() == Role::Worker {
            let mut servers = job_view.partners();
            // Each worker starts elsewhere, so that they do not all queue at server 0.
            let first = job_view.me.rank() as usize % servers.len().max(1);
            servers.rotate_left(first);
            servers.into_iter().for_each(|server| self.dial_in_background(state, job_view, server));
        }
    }

    fn dial(self: &Arc<Self>, peer: Holder) {
        let (Some(job_view), connector) = (self.router.job_view(), self.connector()) else { return };
        let (root, roster) = (self.state.lock().way.root, job_view.latest());
        let (Some(root), Some(slot)) = (root, roster.slot(peer.id)) else { return };
        let mut endpoints = slot.process.endpoints.clone();
        if peer.id == NodeId::SCHEDULER {
            endpoints = Endpoints { addresses: vec![root], ..Endpoints::default() };
        }
        // A peer's loopback address is most likely this host's own, unless the scheduler is here too. And a peer that
        // has reached the scheduler by loopback is best reached as the scheduler was.
        let is_beside_scheduler = endpoints.addresses.first().is_some_and(|first| first.ip().is_loopback());
        if !root.ip().is_loopback() {
            endpoints.addresses.sort_by_key(|address| {
                (address.ip().is_loopback(), is_beside_scheduler && address.ip() != root.ip())
            });
        }
        let is_moot = || self.check().is_err() || self.router.has_left(peer.id) || !job_view.is_current(peer);
        match connector.dial(peer, &endpoints, &is_moot, &self.router.log) {
            Ok(Linked::Anew | Linked::Again(_) | Linked::Crossed) => {}
            Ok(Linked::Leaving) => self.van().forget(&*self.router, peer),
            Err(_) if wait_until(Some(NEWS_WAIT), is_moot) => {}
            Err(problem) => {
                let cause =
                    format!("{}: cannot link to {}: {problem}", self.own_name(), roster.describe(peer.id));
                self.act(|state| state.member.blame(peer, cause));
            }
        }
    }

    /// A dead peer is dialled once it has been replaced.
    pub(super) fn dial_in_background(self: &Arc<Self>, state: &mut State, job_view: &JobView, peer: NodeId) {
        let peer =
            job_view.latest().holder(peer).filter(|_| state.makes_links() && !self.van().is_attached(peer));
        let dials = &mut state.way.dials;
        dials.waiting.extend(peer.filter(|&peer| dials.begun.insert(peer)));
        if dials.threads < MOST_DIALLERS.min(dials.waiting.len() + dials.under_way.len()) {
            dials.threads += 1;
            self.spawn_or_die(state, "ps-dial", |office| {
                let mut done = None;
                while let Some(peer) = { office.state.lock().way.dials.next(done) } {
                    office.dial(peer);
                    done = Some(peer);
                }
            });
        }
    }

    /// Makes no more links, and waits for those that are half made: dropping one would look like a crash.
    pub(super) fn stop_linking(&self) {
        self.state.lock().way.is_leaving = true;
        self.wait_for_peers("leaving, and still linking to", None, || {
            let dials = &self.state.lock().way.dials;
            dials.under_way.iter().chain(&dials.waiting).map(|peer| peer.id).collect()
        });
    }

    pub(super) fn provide_link(self: &Arc<Self>, state: &mut State, job_view: &JobView, peer: NodeId) {
        match (job_view.me.role(), peer.role()) {
            _ if self.router.has_left(peer) => self.report_news(News::Left(peer)),
            _ if self.van().is_attached(peer) => {}
            (Role::Server, Role::Worker) => {}
            (Role::Worker, Role::Server) => self.dial_in_background(state, job_view, peer),
            // Without a scheduler there is nobody to pass the wish on. If both dial, the higher id's connection wins.
            _ if job_view.me > peer || state.member.is_orphaned() => {
                self.dial_in_background(state, job_view, peer)
            }
            _ => state.member.send(ToScheduler::Introduce { peer, broken: None }),
        }
    }

    /// Dials the peers that were to be asked for a link by the scheduler, which may have left before it did so.
    pub(super) fn provide_wanted_links(self: &Arc<Self>, state: &mut State, job_view: &JobView) {
        let peers = job_view.roster.all_slots().map(|slot| slot.owner).filter(|&peer| peer > job_view.me);
        for peer in peers.filter(|&peer| self.van().is_wanted(peer)) {
            self.provide_link(state, job_view, peer);
        }
    }

    /// Answers the requests for links, except those that come before the scheduler's news of their senders.
    pub(super) fn accept_links(self: &Arc<Self>, state: &mut State) {
        let Some(job_view) = self.router.job_view() else { return };
        let roster = job_view.latest();
        let is_due = |LinkRequest { job, from, .. }: &LinkRequest| {
            *job != roster.job || roster.slot(from.id).is_none_or(|slot| slot.incarnation >= from.incarnation)
        };
        while let Some((channel, request)) = state.way.reception.take_early(is_due) {
            let is_member = request.job == roster.job && roster.holder(request.from.id) == Some(request.from);
            match &request.rails {
                Some(Ok(_)) if is_member && state.makes_links() => {
                    self.spawn_or_die(state, "ps-accept", move |office| {
                        office.agree_on_rails(channel, &request)
                    })
                }
                Some(Err(why)) => self.accept_link(
                    state,
                    job_view,
                    (channel, Rails::lacking(request.from.id, why)),
                    &request,
                ),
                _ => self.accept_link(state, job_view, (channel, Rails::default()), &request),
            }
        }
    }

    fn agree_on_rails(self: &Arc<Self>, mut channel: Channel, request: &LinkRequest) {
        let (Some(job_view), connector, Some(Ok(offers))) =
            (self.router.job_view(), self.connector(), &request.rails)
        else {
            return;
        };
        let (from, log) = (request.from, &self.router.log);
        if connector.misdirection(request).is_some() {
            return self.act(|state| self.accept_link(state, job_view, (channel, Rails::default()), request));
        }
        let is_moot = || self.check().is_err() || !job_view.is_current(from);
        match connector.answer_rails(&mut channel, offers, from.id, &is_moot, log) {
            Ok(rails) => self.act(|state| self.accept_link(state, job_view, (channel, rails), request)),
            // The dialler says why, or tries again.
            Err(cause) => {
                log.verbose(1, format_args!("no link from {} by this connection: {cause}", from.id))
            }
        }
    }

    fn accept_link(
        &self,
        state: &mut State,
        job_view: &JobView,
        (mut channel, rails): (Channel, Rails),
        request: &LinkRequest,
    ) {
        let (connector, log) = (self.connector(), &self.router.log);
        let (from, is_misdirected) = (request.from, connector.misdirection(request).is_some());
        if !state.makes_links() && !is_misdirected && !self.van().is_attached(from.id) {
            return channel.send(&Answer::Leaving);
        }
        let is_member = job_view.latest().holder(from.id) == Some(from);
        let further = state.way.reception.take_flows(&self.poller, request);
        if is_member && !is_misdirected && job_view.me > from.id && state.way.dials.begun.contains(&from) {
            return channel.send(&Answer::Crossed);
        }
        match connector.accept(
            &*self.router,
            crate::van::connect::Incoming { channel, further_flows: further, rails },
            request,
            is_member,
            log,
        ) {
            Ok(Linked::Again(connection)) => state.member.link_mended(from, connection, self.now()),
            Ok(_) => log.verbose(1, format_args!("accepted a link from {}", from.id)),
            // Its sender dials again, or tries its next address: hosts can have some in common.
            Err(cause) if is_hiccup(&cause) || is_misdirected && request.job == job_view.roster.job => {
                log.verbose(1, format_args!("no link from {} by this connection: {cause}", from.id))
            }
            Err(cause) if self.check().is_ok() && state.makes_links() => {
                log.warn(format_args!("refused a link from a {}: {cause}", from.id.role()))
            }
            Err(_) => {}
        }
    }
}
