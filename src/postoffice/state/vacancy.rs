//! The wait for a node that the job cannot do without.

use std::time::Duration;

use crate::base::config::Config;
use crate::base::pacing::{Pacing, has_passed};
use crate::base::text::seconds;

pub(super) struct Vacancy {
    since: Duration,
    /// Who was lost, and how.
    pub cause: String,
    reports: Pacing,
}

impl Vacancy {
    pub fn new(cause: String, now: Duration) -> Self {
        Self { since: now, cause, reports: Pacing::default() }
    }

    /// A sentence that says for how long `what` is awaited.
    pub fn announce(config: &Config, what: &str) -> String {
        match config.recovery_timeout {
            Some(limit) => format!("Waiting {} for {what} (PS_RECOVERY_TIMEOUT)", seconds(limit)),
            None => format!("Waiting for {what}, without a limit"),
        }
    }

    pub fn deadline(&self, limit: Option<Duration>) -> Option<Duration> {
        limit.map(|limit| self.since + limit)
    }

    pub fn describe(&self, now: Duration) -> String {
        format!(
            "waiting for a replacement for {}, since {}. Start that node again, with the same settings",
            seconds(self.waited(now)),
            self.cause
        )
    }

    pub fn waited(&self, now: Duration) -> Duration {
        now - self.since
    }

    /// Returns whether a warning is due, or why the job fails. A `limit` of `None` is none.
    pub fn watch(
        &mut self,
        limit: Option<Duration>,
        config: &Config,
        now: Duration,
        pause: Duration,
    ) -> Result<bool, String> {
        self.since = (self.since + pause).min(now);
        let (waited, cause) = (self.waited(now), &self.cause);
        if has_passed(limit, waited) {
            return Err(format!(
                "{cause}. No replacement came within {} (PS_RECOVERY_TIMEOUT)",
                seconds(waited)
            ));
        }
        Ok(self.reports.is_due(config.stall_warning, waited))
    }
}
