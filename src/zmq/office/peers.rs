//! Peers that cannot be reached, that leave, die or are replaced.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::address::advice_for;
use super::{Office, State};
use crate::backend::Backend;
use crate::base::id::NodeId;
use crate::customer::JobView;
use crate::diag::log::seconds;
use crate::postoffice::state::{Disconnection, Pacing, reconnect_limit};
use crate::transport::{CLOSED_WITHOUT_GOODBYE, End};
use crate::wire::control::{Holder, Roster};
use crate::zmq::van::{Change, Make};

/// How long the last messages of a peer that has ended, or news of it, have to arrive.
const GRACE: Duration = Duration::from_secs(1);
const FIRST_REPORT: Duration = Duration::from_secs(10);

struct Outage {
    line: Disconnection,
    /// If not, the line has never had a connection.
    has_closed: bool,
    is_announced: bool,
    reports: Pacing,
}

#[derive(Default)]
pub(super) struct Outages {
    by_peer: BTreeMap<NodeId, Outage>,
    last_tick: Duration,
}

impl Outages {
    pub fn due(&self) -> Option<Duration> {
        let closed = self.by_peer.values().filter(|outage| outage.has_closed);
        closed.map(|outage| outage.line.next_check(self.last_tick)).min()
    }

    fn begin(&mut self, peer: NodeId, now: Duration, has_closed: bool) {
        let line = Disconnection::new(CLOSED_WITHOUT_GOODBYE, now);
        self.by_peer
            .insert(peer, Outage { line, has_closed, is_announced: false, reports: Pacing::default() });
    }
}

impl Office {
    pub(super) fn link_to(&self, state: &mut State, peer: NodeId) -> io::Result<()> {
        if !self.way.van.is_settled(peer) {
            state.way.outages.begin(peer, self.now(), false);
        }
        self.way.van.connect(peer)
    }

    pub(super) fn watch_peer(&self, state: &mut State, peer: NodeId) {
        while let Some(change) = self.way.van.next_change(peer) {
            let Change::Up { is_again } = change else {
                state.way.outages.begin(peer, self.now(), true);
                continue;
            };
            state.way.outages.by_peer.remove(&peer);
            if is_again {
                self.router.log.warn(format_args!(
                    "the connection to {} broke, and has been made again. ps-lite's protocol loses what was on its way, so \
                     a request may now stall",
                    self.name_of(peer)
                ));
            }
        }
    }

    pub(super) fn judge_outages(&self, state: &mut State) {
        let (van, now) = (&self.way.van, self.now());
        state.way.outages.last_tick = now;
        for (id, mut outage) in std::mem::take(&mut state.way.outages.by_peer) {
            let (peer, waited) = (Holder { id, incarnation: van.incarnation(id) }, now - outage.line.since);
            let unreached = || {
                format!(
                    "{} cannot be reached at {} from {} since {} ago. {}",
                    self.name_of(id),
                    van.endpoint_of(id),
                    self.own_name(),
                    seconds(waited),
                    advice_for(&van.endpoint_of(id))
                )
            };
            match outage.has_closed {
                _ if !van.is_down(id) => {}
                true => match self.judge_closed_line(state, peer, &mut outage) {
                    Some(why) => self.lose_peer(state, peer, &why),
                    None => drop(state.way.outages.by_peer.insert(id, outage)),
                },
                false if crate::postoffice::state::has_passed(self.config.peer_timeout, waited) => {
                    state.member.blame(peer, unreached())
                }
                false => {
                    if outage.reports.is_due(Some(FIRST_REPORT), waited) {
                        self.router.log.warn(format_args!("still waiting: {}", unreached()));
                    }
                    state.way.outages.by_peer.insert(id, outage);
                }
            }
        }
    }

    /// Why a peer whose connection has closed is given up, if that is due.
    fn judge_closed_line(&self, state: &mut State, peer: Holder, outage: &mut Outage) -> Option<String> {
        let (now, line) = (self.now(), &mut outage.line);
        if line.needs_check(now) {
            line.is_running = state.neighbours.is_running(peer.id);
            if line.has_ended() && self.way.van.make_of(peer.id) == Make::Own {
                state.member.report_end(peer);
            } else if !self.is_gone(state, line) && !std::mem::replace(&mut outage.is_announced, true) {
                let (name, limit) = (self.name_of(peer.id), reconnect_limit(&self.config));
                self.router
                    .log
                    .warn(format_args!("no connection to {name}: {}. Dialling again{limit}", line.symptom));
            }
        }
        self.verdict_on(state, line)
    }

    /// Whether a closed line will stay so. That is also how a stock node ends its job.
    fn is_gone(&self, state: &State, line: &Disconnection) -> bool {
        line.has_ended() || self.config.zmq_is_local || state.member.has_passed_finalize()
    }

    /// Why the node at the end of a closed line is given up, if that is due.
    pub(super) fn verdict_on(&self, state: &State, line: &Disconnection) -> Option<String> {
        let now = self.now();
        if now - line.since < GRACE {
            None
        } else if self.is_gone(state, line) {
            Some(line.verdict())
        } else {
            line.overdue_verdict(&self.config, now - line.since, now)
        }
    }

    /// Its connection has closed, and stays so.
    fn lose_peer(&self, state: &mut State, peer: Holder, why: &str) {
        let cause = format!("{} was lost: {why}", self.name_of(peer.id));
        let is_orphaned = state.member.is_orphaned();
        match self.way.van.make_of(peer.id) {
            Make::Own => state.member.blame(peer, cause),
            _ if peer.id == NodeId::SCHEDULER => self.lose_stock_scheduler(state),
            // This library's scheduler sees the same, and tells everyone.
            _ if !state.way.uplink.is_stock() && !is_orphaned => {}
            _ if self.config.recovers && !is_orphaned => state.member.blame(peer, cause),
            _ => self.report_news(crate::postoffice::News::Left(peer.id)),
        }
    }

    pub(super) fn see_off(&self, job_view: &JobView, id: NodeId) {
        if job_view.roster.slot(id).is_none() {
            return;
        }
        let is_expected = self.router.has_left(id) || self.state.lock().member.has_passed_finalize();
        if self.way.van.make_of(id) != Make::Own && !is_expected {
            self.router.log.warn(format_args!(
                "{} has closed its connection before the job's end, or been cut off. A stock node says no goodbye, so it counts as \
                 having left, but may have crashed: read its log",
                job_view.describe(id)
            ));
        }
        self.way.van.forget(&self.router, id);
    }

    pub(super) fn note_end(self: &Arc<Self>, job_view: &JobView, peer: Holder, end: End) {
        self.act(|state| match end {
            _ if !job_view.is_current(peer) => {}
            End::Left => self.router.log.verbose(1, format_args!("{} has left", peer.id)),
            End::Failed(cause) => state.member.blame(peer, cause),
            End::Lost(why) | End::Vanished(why) | End::OwnFault(why) => {
                state.member.blame(peer, format!("{} was lost: {why}", job_view.describe(peer.id)))
            }
        });
    }

    /// A peer has died, or another process has taken its rank.
    pub(super) fn reseat(self: &Arc<Self>, job_view: &JobView, id: NodeId, roster: Arc<Roster>) {
        let Some(slot) = roster.slot(id).cloned() else { return };
        let renewed =
            self.router.renew(job_view, Holder { id, incarnation: slot.addressee() }, &job_view.describe(id));
        *job_view.latest_roster.lock() = roster;
        self.act(|state| {
            let linked = renewed.map_err(io::Error::other).and_then(|()| {
                self.way.van.locate(&slot, self.make_of(state, &slot))?;
                if job_view.partners().contains(&id) { self.link_to(state, id) } else { Ok(()) }
            });
            linked.unwrap_or_else(|cause| state.member.die(format!("{}: {cause}", self.own_name())));
        });
    }
}
