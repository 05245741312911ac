//! A member's barriers, and the reports of those and of requests that stall.

use std::time::Duration;

use super::{Effect, Member, Phase};
use crate::base::id::{Group, NodeId};
use crate::postoffice::state::{Pacing, has_passed};
use crate::wire::control::ToScheduler;

/// The heartbeats for which a report waits to learn what the other workers have sent.
const INQUIRY_HEARTBEATS: u32 = 3;

pub(super) struct Barrier {
    group: Group,
    is_final: bool,
    /// When the wait began, as far as is known. The scheduler may say that it was later.
    since: Duration,
    pacing: Pacing,
}

/// A report that waits for the scheduler's part of it.
pub(super) struct StalledRequest {
    text: String,
    advice: &'static str,
    key: Option<u64>,
    fails: bool,
    asked: Duration,
}

impl Member {
    pub fn enter_barrier(&mut self, ticket: u64, group: Group, is_final: bool, now: Duration) {
        self.barriers.insert(ticket, Barrier { group, is_final, since: now, pacing: Pacing::default() });
        if matches!(self.phase, Phase::Running) {
            self.send(ToScheduler::Barrier { ticket, group, is_final });
        }
        self.release_if_orphaned();
    }

    pub(super) fn release_if_orphaned(&mut self) {
        if !self.is_orphaned() {
            return;
        }
        for (ticket, Barrier { group, is_final, .. }) in std::mem::take(&mut self.barriers) {
            let scheduler = self.describe(NodeId::SCHEDULER);
            let failure = (!is_final)
                .then(|| format!("the barrier of {group} needs {scheduler}, which has left the job"));
            self.effects.push_back(Effect::Released { ticket, failure });
        }
    }

    pub(super) fn release(&mut self, ticket: u64, failure: Option<String>) {
        let Some(barrier) = self.barriers.remove(&ticket) else { return };
        self.has_passed_finalize |= barrier.is_final;
        self.effects.push_back(Effect::Released { ticket, failure });
    }

    pub(super) fn report_barrier(&mut self, ticket: u64, waited: Duration, text: String, now: Duration) {
        let Some(barrier) = self.barriers.get_mut(&ticket) else { return };
        barrier.since = now.saturating_sub(waited);
        if has_passed(self.config.stall_timeout, waited) {
            self.fail(format!("PS_STALL_TIMEOUT has passed: {text}"));
        } else if barrier.pacing.is_due(self.config.stall_warning, waited) {
            self.effects.push_back(Effect::Warn(text));
        }
    }

    /// Warns of a request, or `fails` the job for it, once it is known which workers have sent the same key.
    pub fn report_request(
        &mut self,
        text: String,
        advice: &'static str,
        key: Option<u64>,
        fails: bool,
        now: Duration,
    ) {
        if self.stalled_request.is_some() {
            return;
        }
        self.stalled_request = Some(StalledRequest { text, advice, key, fails, asked: now });
        match key.filter(|_| self.config.num_workers > 1 && matches!(self.phase, Phase::Running)) {
            Some(key) => self.send(ToScheduler::ExplainKey { key }),
            None => self.publish_stall("", now),
        }
    }

    pub(super) fn hear_of_key(&mut self, key: u64, explanation: &str, now: Duration) {
        if self.stalled_request.as_ref().is_some_and(|stalled| stalled.key == Some(key)) {
            self.publish_stall(&format!(". {explanation}"), now);
        }
    }

    fn publish_stall(&mut self, sequel: &str, now: Duration) {
        let Some(StalledRequest { text, advice, fails, .. }) = self.stalled_request.take() else { return };
        // A silent node holds up all who wait for it, however right their programs are.
        let text = match self.silence(now) {
            Some(silence) => format!("{text}. {silence}{sequel}"),
            None => format!("{text}. {advice}{sequel}"),
        };
        if fails { self.fail(text) } else { self.effects.push_back(Effect::Warn(text)) }
    }

    pub(super) fn watch_waits(&mut self, now: Duration) {
        let patience = self.heartbeat * INQUIRY_HEARTBEATS;
        if self.stalled_request.as_ref().is_some_and(|stalled| now - stalled.asked >= patience) {
            self.publish_stall("", now);
        }
        for (&ticket, barrier) in self.barriers.iter().filter(|_| matches!(self.phase, Phase::Running)) {
            let next_report = self.config.stall_warning.map(|first| barrier.pacing.next(first));
            if [next_report, self.config.stall_timeout]
                .into_iter()
                .any(|limit| has_passed(limit, now - barrier.since))
            {
                let question = ToScheduler::Explain { ticket, group: barrier.group };
                self.effects.push_back(Effect::Send(self.uplink.session.write(question)));
            }
        }
    }
}
