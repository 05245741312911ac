//! Data links that are down, and how long each may stay so.

use std::time::Duration;

use super::{Effect, Member, Phase};
use crate::base::disconnection::Disconnection;
use crate::base::id::NodeId;
use crate::diag::log::seconds;
use crate::postoffice::state::{Pacing, has_passed};
use crate::wire::control::{Holder, ToScheduler};

/// A peer that vanishes may have died or left. If so, the scheduler's news of it is the better cause.
const NEWS_GRACE: Duration = Duration::from_millis(750);
/// The dialler may not know of a break. Mostly it does, and has dialled again by then.
const ASK_DELAY: Duration = Duration::from_millis(100);
/// Later than a killed peer takes to be known as such.
const FIRST_REPORT: Duration = Duration::from_secs(2);

pub(super) struct Outage {
    peer: Holder,
    /// The TCP connection that broke. `None` for a link that cannot be made again.
    connection: Option<u64>,
    pub closed: Disconnection,
    deadline: Option<Duration>,
    /// When to ask the peer, through the scheduler, to dial again.
    asks_at: Option<Duration>,
    pacing: Pacing,
}

impl Member {
    fn begin_outage(
        &mut self,
        peer: Holder,
        connection: Option<u64>,
        symptom: String,
        now: Duration,
        limit: Option<Duration>,
    ) {
        if matches!(self.phase, Phase::Running | Phase::Orphaned) {
            let (deadline, pacing) = (limit.map(|limit| now + limit), Pacing::default());
            let outage = Outage {
                peer,
                connection,
                closed: Disconnection::new(symptom, now),
                deadline,
                asks_at: None,
                pacing,
            };
            self.outages.insert(peer.id, outage);
            self.hasten_outages(now);
        }
    }

    /// A link has ended without a goodbye. `symptom` calls the peer "it".
    pub fn link_vanished(&mut self, peer: Holder, symptom: String, now: Duration) {
        self.begin_outage(peer, None, symptom, now, Some(NEWS_GRACE));
    }

    /// A link's connection has broken after this much silence. If the peer was killed, the scheduler will say so.
    pub fn link_broke(
        &mut self,
        peer: Holder,
        connection: u64,
        symptom: String,
        silence: Duration,
        now: Duration,
    ) {
        // After a pause of this process the silence is long, and a new connection must still get its chance.
        let rest = self.config.peer_timeout.map(|timeout| timeout.saturating_sub(silence).max(timeout / 4));
        self.begin_outage(peer, Some(connection), symptom, now, rest);
    }

    /// Follows `link_broke` where it is the peer that dials.
    pub fn await_redial(&mut self, peer: Holder, now: Duration) {
        if let Some(outage) = self.outages.get_mut(&peer.id) {
            outage.asks_at = Some(now + ASK_DELAY);
        }
    }

    /// Without a scheduler no news of a death will come, so a link gets only the time of a control connection.
    pub(super) fn hasten_outages(&mut self, now: Duration) {
        if !self.is_orphaned() {
            return;
        }
        for outage in self.outages.values_mut() {
            let limit = if outage.closed.has_ended() {
                Some(Duration::ZERO)
            } else if self.has_passed_finalize {
                Some(NEWS_GRACE)
            } else {
                self.config.reconnect_timeout
            };
            outage.deadline = outage.deadline.into_iter().chain(limit.map(|limit| now + limit)).min();
        }
    }

    /// A peer whose process has ended may have left in order, which only the scheduler knows.
    pub(super) fn see_peer(&mut self, id: NodeId, is_running: bool, now: Duration) {
        let Some(outage) = self.outages.get_mut(&id) else { return };
        outage.closed.is_running = Some(is_running);
        if !is_running {
            let peer = outage.peer;
            self.report_end(peer);
            self.hasten_outages(now);
        }
    }

    /// Tells the scheduler what this host's kernel shows, and its own may not.
    pub fn report_end(&mut self, peer: Holder) {
        if matches!(self.phase, Phase::Running) && peer.id != NodeId::SCHEDULER {
            self.send(ToScheduler::Ended { peer });
        }
    }

    pub fn cannot_mend(&mut self, peer: Holder, setback: String) {
        if let Some(outage) = self.outages.get_mut(&peer.id).filter(|outage| outage.peer == peer) {
            outage.closed.setback = Some(setback);
        }
    }

    /// A link that has ended needs no new connection.
    pub fn forget_outage(&mut self, peer: Holder) {
        self.outages.retain(|_, outage| outage.peer != peer);
    }

    /// The link goes on over this connection.
    pub fn link_mended(&mut self, peer: Holder, connection: u64, now: Duration) {
        let is_over = |outage: &&Outage| {
            outage.peer == peer && outage.connection.is_some_and(|broken| broken < connection)
        };
        let since = self.outages.get(&peer.id).filter(is_over).map(|outage| outage.closed.since);
        if since.is_some() {
            self.outages.remove(&peer.id);
        }
        self.effects.push_back(Effect::Warn(format!(
            "the link with {} broke, and has been made again after {}; nothing was lost",
            self.describe(peer.id),
            seconds(now - since.unwrap_or(now))
        )));
    }

    pub(super) fn outage_deadline(&self) -> Option<Duration> {
        let next_check = |outage: &Outage| Some(outage.closed.next_check(self.pauses.last_tick));
        self.outages
            .values()
            .flat_map(|outage| [outage.deadline, outage.asks_at, next_check(outage)])
            .flatten()
            .min()
    }

    /// It begins with the peer, although the fault may lie anywhere between the two.
    fn explain_outage(&self, outage: &Outage, now: Duration) -> String {
        let me = self.place.as_ref().map(|&(me, _)| self.describe(me)).unwrap_or_default();
        let setback = outage.closed.setback.as_ref().map_or(String::new(), |setback| format!(" ({setback})"));
        format!(
            "{} cannot be reached from {me}: their link broke {} ago ({}), and has not been made again{setback}",
            self.describe(outage.peer.id),
            seconds(now - outage.closed.since),
            outage.closed.symptom
        )
    }

    pub(super) fn watch_outages(&mut self, now: Duration, pause: Duration) {
        let is_alone =
            self.config.peer_timeout.is_some_and(|timeout| self.misses_scheduler(timeout / 2, now));
        let advice = if is_alone {
            "The scheduler is silent too, so first check this host's own network"
        } else {
            "Check that both run, and the network and firewalls between the two"
        };
        for (id, mut outage) in std::mem::take(&mut self.outages) {
            outage.deadline = outage.deadline.map(|deadline| deadline + pause);
            let is_overdue = outage.deadline.is_some_and(|deadline| now >= deadline);
            if is_overdue && self.has_passed_finalize && self.is_orphaned() && outage.connection.is_some() {
                // Every request has been handled. Its goodbye is all that can be missing, and nobody can pass it on.
                self.effects.push_back(Effect::Left(id));
            } else if is_overdue {
                // While there is a scheduler, a peer that has ended without news of it may have done so for this very break.
                let cause = if outage.connection.is_none() || outage.closed.has_ended() && self.is_orphaned()
                {
                    format!("{} was lost: {}", self.describe(id), outage.closed.verdict())
                } else {
                    let is_hastened = self.is_orphaned()
                        && has_passed(self.config.reconnect_timeout, now - outage.closed.since);
                    let setting = if is_hastened { "PS_RECONNECT_TIMEOUT" } else { "PS_PEER_TIMEOUT" };
                    format!("{} within {setting}. {advice}", self.explain_outage(&outage, now))
                };
                self.blame(outage.peer, cause);
            } else if matches!(self.phase, Phase::Running | Phase::Orphaned) {
                if outage.asks_at.take_if(|due| now >= *due).is_some() {
                    self.send(ToScheduler::Introduce { peer: id, broken: outage.connection });
                }
                if outage.pacing.is_due(Some(FIRST_REPORT), now - outage.closed.since) {
                    let state = self.explain_outage(&outage, now);
                    self.effects.push_back(Effect::Warn(format!("still waiting: {state}. {advice}")));
                }
                self.outages.insert(id, outage);
            }
        }
    }
}
