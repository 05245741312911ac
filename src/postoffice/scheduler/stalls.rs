//! Saying whom a barrier waits for, and noticing a job that can never move again.

use std::time::Duration;

use super::{Connection, Peer, Scheduler};
use crate::id::Group;
use crate::log::{list, seconds};
use crate::postoffice::has_passed;
use crate::wire::control::ToMember;

/// A standstill fails the job after this many times `PS_PEER_TIMEOUT`.
const STANDSTILL_TIMEOUTS: u32 = 10;

#[derive(Default)]
pub(super) struct Standstill {
    movement: u64,
    since: Option<Duration>,
    is_reported: bool,
}

impl Scheduler {
    /// Where a node is, if it has left or is in a barrier.
    fn resting_place(&self, who: Connection, peer: &Peer) -> Option<String> {
        match self.barriers.whereabouts(who) {
            _ if peer.has_left => Some("has left".into()),
            Some((_, entry)) if entry.is_final => Some("is in Finalize".into()),
            other => other.map(|(group, _)| format!("is in a barrier of {group}")),
        }
    }

    pub(super) fn explain(&mut self, asker: Connection, ticket: u64, group: Group, now: Duration) {
        let Some(entry) = self.barriers.entries(group, asker).find(|entry| entry.ticket == ticket) else {
            return;
        };
        let members = || self.present().filter(|(_, peer)| group.contains(peer.applicant.role()));
        // Servers and the scheduler spend the whole job in Finalize. That is a wait only once a worker is done.
        let since = if entry.is_final && !self.peers[&asker].is_worker() {
            let workers = members().filter(|(_, peer)| peer.is_worker());
            let first =
                workers.flat_map(|(who, _)| self.barriers.entries(group, who)).map(|entry| entry.since).min();
            let is_any_left = members().any(|(_, peer)| peer.is_worker());
            let Some(first) = first.or((!is_any_left).then_some(entry.since)) else { return };
            first.max(entry.since)
        } else {
            entry.since
        };
        let is_in = |&(who, peer): &(Connection, &Peer)| {
            self.barriers.entries(group, who).count() >= peer.applicant.seats as usize
        };
        let missing = members().filter(|member| !is_in(member)).map(|(who, peer)| {
            let awaits = peer.activity.awaits_reply.then(|| "has an unanswered request".into());
            let place = self.resting_place(who, peer).or(awaits);
            place.map_or_else(|| peer.name(), |place| format!("{}, which {place}", peer.name()))
        });
        let what = if entry.is_final { "Finalize".into() } else { format!("the barrier of {group}") };
        let text = format!(
            "{what} has waited {} for {}; arrived: {}. Check that every node makes the same Barrier and Finalize calls",
            seconds(now - since),
            list(missing),
            list(members().filter(is_in).map(|(_, peer)| peer.id)),
        );
        let waited_ms = (now - since).as_millis() as u64;
        self.outbox.push_back((asker, ToMember::Explanation { ticket, waited_ms, text }));
    }

    /// Some workers rest, each of the others waits for a reply, no handler runs and no byte moves: this is
    /// how a worker that has raised an exception, or run out of batches, looks from outside.
    pub(super) fn look_for_standstill(&mut self, now: Duration, pause: Duration) {
        let workers = || self.peers.iter().filter(|(_, peer)| peer.is_worker());
        let rests =
            |&(&who, peer): &(&Connection, &Peer)| peer.has_left || self.barriers.whereabouts(who).is_some();
        let others = || workers().filter(|worker| !rests(worker)).map(|(_, peer)| peer);
        let movement = self.peers.values().fold(0, |sum: u64, peer| sum.wrapping_add(peer.activity.movement));
        let is_stuck = movement == self.standstill.movement
            && workers().any(|worker| rests(&worker))
            && others().next().is_some()
            && others().all(|peer| peer.activity.awaits_reply)
            && self.present().all(|(_, peer)| !peer.activity.runs_user_code);
        if !is_stuck {
            self.standstill = Standstill { movement, ..Standstill::default() };
            return;
        }
        let since = self.standstill.since.map_or(now, |since| since + pause);
        self.standstill.since = Some(since);
        let limit = self.config.peer_timeout.map(|timeout| timeout * STANDSTILL_TIMEOUTS);
        let fails = has_passed(limit, now - since);
        if !fails && (self.standstill.is_reported || !has_passed(self.config.stall_warning, now - since)) {
            return;
        }
        let resting = workers()
            .filter_map(|(&who, peer)| Some(format!("{} {}", peer.name(), self.resting_place(who, peer)?)));
        let text = format!(
            "{}, and nothing has moved for {} while replies are awaited by {}. Look there for an exception, or \
             for fewer batches than the others have",
            list(resting),
            seconds(now - since),
            list(others().map(|peer| peer.id)),
        );
        if fails {
            return self.fail(text);
        }
        self.standstill.is_reported = true;
        self.broadcast(&ToMember::Warning { text });
    }
}
