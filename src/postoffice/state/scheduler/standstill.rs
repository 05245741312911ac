//! The stall rule. Some workers are done, the others wait, and those who owe the replies do nothing: this is how a
//! worker that has raised an exception, or run out of batches, looks from outside.

use std::time::Duration;

use super::job::Job;
use super::liveness::Liveness;
use super::peer::Peer;
use crate::base::config::Role;
use crate::base::id::{ConnectionId, Group};
use crate::base::pacing::has_passed;
use crate::base::text::{list, seconds};

/// A standstill fails the job after this many times `PS_PEER_TIMEOUT`.
const TIMEOUTS: u32 = 10;

pub(super) enum Finding {
    Warning(String),
    Failure(String),
}

#[derive(Default)]
pub(super) struct Standstill {
    movement: u64,
    /// Since when the job has looked stuck, leaving aside what its processes use.
    since: Option<Duration>,
    is_reported: bool,
}

impl Standstill {
    pub fn is_suspected(&self) -> bool {
        self.since.is_some()
    }

    pub fn watch(
        &mut self,
        job: &Job,
        liveness: &Liveness,
        now: Duration,
        pause: Duration,
    ) -> Option<Finding> {
        let movement = job.members.peers().fold(0, |sum: u64, peer| sum.wrapping_add(peer.activity.movement));
        if movement != self.movement || !looks_stuck(job, liveness) {
            *self = Self { movement, ..Self::default() };
            return None;
        }
        let since = self.since.map_or(now, |since| (since + pause).min(now));
        self.since = Some(since);
        let lasted = idle_time(job).min(now - since);
        let is_off =
            job.config.stall_rule_is_off || job.members.peers().any(|peer| peer.activity.stall_rule_is_off);
        if !is_off && has_passed(job.config.peer_timeout.map(|timeout| timeout * TIMEOUTS), lasted) {
            let cause = describe(job, lasted);
            return Some(Finding::Failure(format!("{cause}. PS_STALL_TIMEOUT=0 lets such a job wait")));
        }
        if !self.is_reported && has_passed(job.config.stall_warning, lasted) {
            self.is_reported = true;
            return Some(Finding::Warning(describe(job, lasted)));
        }
        None
    }
}

/// How many of a process's customers are in `Finalize`.
fn finalizing(job: &Job, who: ConnectionId) -> usize {
    job.barriers().entries().of(Group::ALL, who).filter(|entry| entry.kind.is_final()).count()
}

/// The workers that have left, or have a customer in `Finalize`.
fn finishers(job: &Job) -> impl Iterator<Item = (ConnectionId, &Peer)> {
    job.members.of_role(Role::Worker).filter(|&(who, peer)| peer.has_left() || finalizing(job, who) > 0)
}

/// The workers that wait for a reply.
fn waiters(job: &Job) -> impl Iterator<Item = &Peer> {
    let waits = |&(who, peer): &(ConnectionId, &Peer)| {
        peer.is_present() && peer.activity.is_waiting && finalizing(job, who) < peer.slots()
    };
    job.members.of_role(Role::Worker).filter(waits).map(|(_, peer)| peer)
}

fn looks_stuck(job: &Job, liveness: &Liveness) -> bool {
    let is_held_up = |(who, peer): (ConnectionId, &Peer)| {
        peer.has_left()
            || peer.activity.is_waiting
            || job.barriers().entries().waits_of(who).count() >= peer.slots()
    };
    // A silent or dead node is a better explanation, and has a limit of its own.
    liveness.summary().is_none()
        && finishers(job).next().is_some()
        && waiters(job).next().is_some()
        && job.members.of_role(Role::Worker).all(is_held_up)
        && job.members.present().all(|(_, peer)| !peer.activity.runs_user_code)
        && job.vacancies().next().is_none()
}

/// For how long none of those who may owe a reply has used CPU or disk.
fn idle_time(job: &Job) -> Duration {
    let awaits_command = waiters(job).any(|peer| peer.activity.awaits_command);
    let may_owe = |peer: &&Peer| peer.role() == Role::Server || awaits_command && !peer.activity.is_waiting;
    let debtors = job.members.present().map(|(_, peer)| peer).filter(may_owe);
    let idle_ms = debtors.map(|peer| peer.activity.usage.map_or(0, |usage| usage.idle_ms)).min();
    idle_ms.map_or(Duration::MAX, Duration::from_millis)
}

fn describe(job: &Job, lasted: Duration) -> String {
    let done = finishers(job).map(|(_, peer)| {
        format!("{} {}", peer.name(), if peer.has_left() { "has left" } else { "is in Finalize" })
    });
    let waiters = waiters(job).map(|peer| match peer.activity.awaited_key {
        Some(key) => format!("{} for key {key}", peer.id),
        None => peer.id.to_string(),
    });
    format!(
        "{}, and nothing has moved for {} while replies are awaited by {}, and the servers use neither CPU nor disk. \
         The former may have had an exception, or fewer batches than the others",
        list(done),
        seconds(lasted),
        list(waiters),
    )
}
