//! Saying whom a barrier waits for, and what those members are doing instead.

use std::cell::OnceCell;
use std::time::Duration;

use super::job::Job;
use super::liveness::Liveness;
use crate::base::id::{ConnectionId, Group};
use crate::base::text::{list, seconds};
use crate::wire::control::ToMember;

pub(super) const SAME_CALLS: &str = "Check that every node makes the same Barrier and Finalize calls";

/// What is the same for all who ask about one barrier.
#[derive(Default)]
struct Findings {
    /// Since when a node that has always been in `Finalize` has been waiting.
    final_wait: OnceCell<Option<Duration>>,
    missing: OnceCell<String>,
    arrived: OnceCell<String>,
}

/// Keeps its findings until the job changes, since every server asks at every heartbeat, for the whole job.
#[derive(Default)]
pub(super) struct Explanations {
    /// The [`Job::revision`] for which the findings hold.
    revision: u64,
    by_group: [Findings; 8],
}

/// A member asks about the barrier in which one of its threads waits.
pub(super) struct Question {
    pub asker: ConnectionId,
    pub ticket: u64,
    pub group: Group,
}

impl Explanations {
    /// `None` if that thread has been released, or is not being kept waiting.
    pub fn explain(
        &mut self,
        job: &Job,
        liveness: &Liveness,
        question: Question,
        now: Duration,
    ) -> Option<ToMember> {
        let Question { asker, ticket, group } = question;
        let (members, barriers) = (&job.members, job.barriers());
        let entry = barriers.entries().of(group, asker).find(|entry| entry.ticket == Some(ticket))?;
        if self.revision != job.revision {
            *self = Self { revision: job.revision, ..Self::default() };
        }
        let findings = &self.by_group[group.number() as usize % self.by_group.len()];
        let mut since = entry.since;
        if entry.kind.is_final() && !members[asker].is_worker() {
            let first =
                findings.final_wait.get_or_init(|| barriers.final_wait_since(members, group, Duration::ZERO));
            since = since.max((*first)?);
        }
        let with_arrival = |wanted| {
            members
                .of_group(group)
                .filter(move |&(who, _)| barriers.has_arrived(members, group, who) == wanted)
        };
        let missing = findings
            .missing
            .get_or_init(|| list(with_arrival(false).map(|(who, _)| describe_member(job, liveness, who))));
        let arrived = findings.arrived.get_or_init(|| list(with_arrival(true).map(|(_, peer)| peer.id)));
        let (what, waited, advice) =
            (entry.name(group), now - since, liveness.summary().unwrap_or(SAME_CALLS));
        let text =
            format!("{what} has waited {} for {missing}; arrived: {arrived}. {advice}", seconds(waited));
        Some(ToMember::Explanation { ticket, waited_ms: waited.as_millis() as u64, text })
    }
}

/// A member's name, and what it is doing instead of what others wait for.
pub(super) fn describe_member(job: &Job, liveness: &Liveness, who: ConnectionId) -> String {
    let peer = &job.members[who];
    let doing = if let Some(silence) = liveness.silence_of(who, peer) {
        format!("has been silent for {}", seconds(silence))
    } else if peer.has_left() {
        "has left".into()
    } else if peer.is_dead() {
        "was lost and awaits its replacement".into()
    } else if let Some((group, entry)) = job.barriers().entries().first_of(who) {
        if entry.kind.is_final() { "is in Finalize".into() } else { format!("is in a barrier of {group}") }
    } else if let Some(key) = peer.activity.awaited_key {
        format!("has an unanswered request for key {key}")
    } else if peer.activity.awaits_reply {
        "has an unanswered request".into()
    } else {
        return peer.name();
    };
    format!("{}, which {doing}", peer.name())
}
