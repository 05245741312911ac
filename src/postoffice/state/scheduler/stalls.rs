//! Noticing a job that can never move again: by a cycle of barriers, or by a standstill.

use std::time::Duration;

use super::deadlock;
use super::job::Job;
use super::liveness::Liveness;
use super::standstill::{Finding, Standstill};

#[derive(Default)]
pub(super) struct StallDetector {
    standstill: Standstill,
    has_cycle: bool,
}

impl StallDetector {
    /// Whether a standstill or a deadlock is suspected, which only the nodes' usage can confirm.
    pub fn wants_usage(&self) -> bool {
        self.has_cycle || self.standstill.is_suspected()
    }

    pub fn watch(
        &mut self,
        job: &Job,
        liveness: &Liveness,
        now: Duration,
        pause: Duration,
    ) -> Option<Finding> {
        let finding = self.standstill.watch(job, liveness, now, pause);
        self.has_cycle = deadlock::is_suspected(job);
        if self.has_cycle
            && let Some(cycle) = deadlock::prove(job, now)
        {
            return Some(Finding::Failure(cycle));
        }
        finding
    }
}
