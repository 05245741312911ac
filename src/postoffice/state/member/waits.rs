//! A member's barriers and questions, and the reports of barriers and requests that stall.

use std::collections::BTreeMap;
use std::time::Duration;

use super::effect::Effect;
use super::membership::Membership;
use crate::base::id::{Group, NodeId};
use crate::base::pacing::{Pacing, has_passed};
use crate::base::text::seconds;
use crate::wire::control::{BarrierKind, Record, ToScheduler};

/// The heartbeats for which a report waits to learn what the other workers have sent.
const INQUIRY_HEARTBEATS: u32 = 3;

struct Barrier {
    group: Group,
    kind: BarrierKind,
    /// When the wait began, as far as is known. The scheduler may say that it was later.
    since: Duration,
    reports: Pacing,
}

/// The report of a request that has had no reply for too long.
pub(super) struct StalledRequest {
    pub text: String,
    pub advice: &'static str,
    pub key: Option<u64>,
    /// Whether it fails the job. Otherwise it is a warning.
    pub fails: bool,
    pub found: Duration,
}

#[derive(Default)]
pub(super) struct Waits {
    /// By ticket.
    barriers: BTreeMap<u64, Barrier>,
    /// What else the program has asked of the scheduler, by ticket.
    questions: BTreeMap<u64, ToScheduler>,
    has_passed_finalize: bool,
    /// A report that waits for the scheduler's part of it.
    stalled: Option<StalledRequest>,
    /// The scheduler's latest sentence about the nodes that have missed their heartbeats.
    pub silent_nodes: Option<String>,
}

impl Waits {
    pub fn has_passed_finalize(&self) -> bool {
        self.has_passed_finalize
    }

    pub fn enter_barrier(
        &mut self,
        own: &mut Membership,
        ticket: u64,
        group: Group,
        kind: BarrierKind,
        now: Duration,
    ) {
        self.barriers.insert(ticket, Barrier { group, kind, since: now, reports: Pacing::default() });
        if own.is_served() {
            own.send(ToScheduler::Barrier { ticket, group, kind });
        }
        self.release_if_orphaned(own);
    }

    /// Sends a message that has this ticket, and that the scheduler answers by releasing it.
    pub fn ask(&mut self, own: &mut Membership, ticket: u64, question: ToScheduler) {
        if own.is_served() {
            own.send(question.clone());
        }
        self.questions.insert(ticket, question);
        self.release_if_orphaned(own);
    }

    /// Takes the record of a restarted scheduler. The barriers that the earlier one had ended are released, and the others
    /// are entered again.
    pub fn resume(&mut self, own: &mut Membership, record: Record) {
        let known = std::mem::replace(&mut own.record, record);
        let mut missed = BTreeMap::<Group, usize>::new();
        for (ticket, group, kind) in self.waiting() {
            let (rounds, count) = (own.record.rounds(group), missed.entry(group).or_default());
            let was_released = rounds.all > known.rounds(group).all
                && own.id().is_some_and(|me| !rounds.passed_over.contains(&me))
                && *count < own.active_slots();
            if was_released {
                *count += 1;
                self.release(own, ticket, None);
            } else {
                own.send(ToScheduler::Barrier { ticket, group, kind });
            }
        }
        self.questions.values().for_each(|question| own.send(question.clone()));
    }

    /// The barriers in the order in which the scheduler releases them: `Finalize` is a process's last.
    fn waiting(&self) -> Vec<(u64, Group, BarrierKind)> {
        let mut all: Vec<_> =
            self.barriers.iter().map(|(&ticket, own)| (ticket, own.group, own.kind)).collect();
        all.sort_by_key(|(.., kind)| kind.is_final());
        all
    }

    /// Without a scheduler `Start` and `Finalize` pass at once, and any other barrier fails.
    pub fn release_if_orphaned(&mut self, own: &mut Membership) {
        if !own.is_orphaned() {
            return;
        }
        let scheduler = own.describe(NodeId::SCHEDULER);
        for (ticket, Barrier { group, kind, .. }) in std::mem::take(&mut self.barriers) {
            let failure = if matches!(kind, BarrierKind::Start | BarrierKind::Final) {
                None
            } else {
                Some(format!("the barrier of {group} needs {scheduler}, which has left the job"))
            };
            own.emit(Effect::Released { ticket, failure });
        }
        for ticket in std::mem::take(&mut self.questions).into_keys() {
            own.emit(Effect::Released {
                ticket,
                failure: Some(format!("that needs {scheduler}, which has left the job")),
            });
        }
    }

    pub fn release(&mut self, own: &mut Membership, ticket: u64, failure: Option<String>) {
        let barrier = self.barriers.remove(&ticket);
        self.has_passed_finalize |= barrier.as_ref().is_some_and(|barrier| barrier.kind.is_final());
        if barrier.is_some() || self.questions.remove(&ticket).is_some() {
            own.emit(Effect::Released { ticket, failure });
        }
    }

    /// The scheduler has said for how long a barrier has waited, and for whom.
    pub fn report_barrier(
        &mut self,
        own: &mut Membership,
        ticket: u64,
        waited: Duration,
        text: String,
        now: Duration,
    ) {
        let Some(barrier) = self.barriers.get_mut(&ticket) else { return };
        barrier.since = now.saturating_sub(waited);
        if has_passed(own.config.stall_timeout, waited) {
            own.fail(format!("PS_STALL_TIMEOUT has passed: {text}"));
        } else if barrier.reports.is_due(own.config.stall_warning, waited) {
            own.warn(text);
        }
    }

    /// Reports a request once it is known which workers have sent the same key. Only one report waits at a time.
    pub fn report_request(&mut self, own: &mut Membership, request: StalledRequest) {
        if self.stalled.is_some() && !own.has_ended() {
            return;
        }
        match request.key {
            Some(key) if own.roster().is_some_and(|roster| roster.workers.len() > 1) && own.is_running() => {
                self.stalled = Some(request);
                own.send(ToScheduler::ExplainKey { key });
            }
            _ => self.publish(own, &request, "", request.found),
        }
    }

    /// The scheduler has said which workers have sent this key.
    pub fn hear_of_key(&mut self, own: &mut Membership, key: u64, explanation: &str, now: Duration) {
        if let Some(request) = self.stalled.take_if(|request| request.key == Some(key)) {
            self.publish(own, &request, &format!(". {explanation}"), now);
        }
    }

    fn publish(&self, own: &mut Membership, request: &StalledRequest, sequel: &str, now: Duration) {
        // A silent node holds up all who wait for it, however right their programs are.
        let silence = self.describe_silence(own, now);
        let text = format!("{}. {}{sequel}", request.text, silence.as_deref().unwrap_or(request.advice));
        if request.fails { own.fail(text) } else { own.warn(text) }
    }

    /// A sentence about the nodes that have missed their heartbeats, the scheduler included.
    fn describe_silence(&self, own: &Membership, now: Duration) -> Option<String> {
        if !own.misses_scheduler(own.clock.notable_silence(), now) {
            return self.silent_nodes.clone().filter(|_| own.is_running());
        }
        let (scheduler, silence) = (own.describe(NodeId::SCHEDULER), seconds(own.scheduler_silence(now)));
        Some(format!(
            "Nothing has been heard from {scheduler} for {silence}, so look there and at the network first"
        ))
    }

    /// Gives up waiting for the scheduler's part of a report, and asks it about the barriers that take long.
    pub fn watch(&mut self, own: &mut Membership, now: Duration) {
        let patience = own.clock.heartbeat * INQUIRY_HEARTBEATS;
        if let Some(request) = self.stalled.take_if(|request| now - request.found >= patience)
            && !own.has_ended()
        {
            self.publish(own, &request, "", now);
        }
        if !own.is_running() {
            return;
        }
        for (&ticket, barrier) in &self.barriers {
            let waited = now - barrier.since;
            let next_report = own.config.stall_warning.map(|first| barrier.reports.next(first));
            if has_passed(next_report, waited) || has_passed(own.config.stall_timeout, waited) {
                own.send(ToScheduler::Explain { ticket, group: barrier.group });
            }
        }
    }
}
