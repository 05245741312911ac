//! Saying whom a barrier waits for, and noticing a job that can never move again.

use std::cell::OnceCell;
use std::time::Duration;

use super::standstill::Finding;
use super::{Connection, Peer, Scheduler, deadlock};
use crate::base::id::Group;
use crate::diag::log::{list, seconds};
use crate::wire::control::ToMember;

pub(super) const SAME_CALLS: &str = "Check that every node makes the same Barrier and Finalize calls";

/// What is the same for all who ask about one barrier. Servers ask at every heartbeat, for the whole job.
#[derive(Default)]
pub(super) struct Findings {
    /// As [`Scheduler::final_wait_since`] has it for a node that has always been there.
    final_wait: OnceCell<Option<Duration>>,
    missing_and_arrived: OnceCell<[String; 2]>,
}

impl Scheduler {
    /// Where a node is, if it is gone or in a barrier.
    fn resting_place(&self, who: Connection, peer: &Peer) -> Option<String> {
        match self.barriers.whereabouts(who) {
            _ if peer.has_left() => Some("has left".into()),
            _ if peer.is_dead() => Some("was lost and awaits its replacement".into()),
            Some((_, entry)) if entry.is_final => Some("is in Finalize".into()),
            other => other.map(|(group, _)| format!("is in a barrier of {group}")),
        }
    }

    /// A node's name, and what it is doing instead of what others wait for.
    pub(super) fn name_with_doings(&self, who: Connection, peer: &Peer) -> String {
        if let Some(silence) = self.silence_of(who, self.pauses.last_tick.max(peer.last_heard)) {
            return format!("{}, which has been silent for {}", peer.name(), seconds(silence));
        }
        let doings = self.resting_place(who, peer).or_else(|| match peer.activity.awaited_key {
            Some(key) => Some(format!("has an unanswered request for key {key}")),
            None => peer.activity.awaits_reply.then(|| "has an unanswered request".into()),
        });
        doings.map_or_else(|| peer.name(), |doings| format!("{}, which {doings}", peer.name()))
    }

    /// Those whom a barrier waits for, or has waited for.
    pub(super) fn barrier_members(&self, group: Group) -> impl Iterator<Item = (Connection, &Peer)> {
        let members = self
            .peers
            .iter()
            .filter(move |(_, peer)| !peer.has_left() && group.contains(peer.applicant.role()));
        members.map(|(&who, peer)| (who, peer))
    }

    /// Servers and the scheduler spend the whole job in Finalize. That is a wait only once a worker is done.
    pub(super) fn final_wait_since(&self, group: Group, entered: Duration) -> Option<Duration> {
        let workers = || self.barrier_members(group).filter(|(_, peer)| peer.is_worker());
        let first =
            workers().flat_map(|(who, _)| self.barriers.entries(group, who)).map(|entry| entry.since).min();
        first.or(workers().next().is_none().then_some(entered)).map(|first| first.max(entered))
    }

    fn missing_and_arrived(&self, group: Group) -> [String; 2] {
        let members =
            |is_in| self.barrier_members(group).filter(move |&(who, _)| self.is_in(group, who) == is_in);
        [
            list(members(false).map(|(who, peer)| self.name_with_doings(who, peer))),
            list(members(true).map(|(_, peer)| peer.id)),
        ]
    }

    pub(super) fn explain(&mut self, asker: Connection, ticket: u64, group: Group, now: Duration) {
        let Some(entry) = self.barriers.entries(group, asker).find(|entry| entry.ticket == Some(ticket))
        else {
            return;
        };
        let findings = &self.findings[group.number() as usize % self.findings.len()];
        let is_serving = entry.is_final && !self.peers[&asker].is_worker();
        let final_wait = || *findings.final_wait.get_or_init(|| self.final_wait_since(group, Duration::ZERO));
        let since = if is_serving { final_wait() } else { Some(Duration::ZERO) };
        let Some(since) = since.map(|since| since.max(entry.since)) else { return };
        let [missing, arrived] = findings.missing_and_arrived.get_or_init(|| self.missing_and_arrived(group));
        let what = if entry.is_final { "Finalize".into() } else { format!("the barrier of {group}") };
        let advice = self.silence.as_deref().unwrap_or(SAME_CALLS);
        let text =
            format!("{what} has waited {} for {missing}; arrived: {arrived}. {advice}", seconds(now - since));
        let waited_ms = (now - since).as_millis() as u64;
        self.send(asker, ToMember::Explanation { ticket, waited_ms, text });
    }

    /// Fails a job that can never move again.
    pub(super) fn look_for_dead_ends(&mut self, now: Duration, pause: Duration) {
        let mut standstill = self.standstill;
        let finding = standstill.watch(self, now, pause);
        self.standstill = standstill;
        let has_cycle = deadlock::is_suspected(self);
        self.wants_usage = has_cycle || standstill.is_suspected();
        if has_cycle && let Some(cycle) = deadlock::prove(self, now) {
            return self.fail(cycle);
        }
        match finding {
            Some(Finding::Warning(text)) => self.broadcast(&ToMember::Warning { text }),
            Some(Finding::Failure(cause)) => self.fail(cause),
            None => {}
        }
    }
}
