//! A member's wait for a lost scheduler to be started again.

use std::time::Duration;

use super::joining::root_of;
use crate::base::config::Config;
use crate::base::pacing::{Pacing, has_passed};
use crate::base::text::seconds;

pub(super) struct SchedulerWait {
    since: Duration,
    /// `None` is no limit.
    limit: Option<Duration>,
    cause: String,
    reports: Pacing,
}

impl SchedulerWait {
    pub fn new(cause: String, limit: Option<Duration>, now: Duration) -> Self {
        Self { since: now, limit, cause, reports: Pacing::default() }
    }

    pub fn announce(&self) -> String {
        let limit = self.limit.map_or("without a limit".into(), |limit| {
            format!("for {} (PS_RECOVERY_TIMEOUT)", seconds(limit))
        });
        format!("{}. Requests go on, and barriers wait for its restart {limit}", self.cause)
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.limit.map(|limit| self.since + limit)
    }

    /// Returns a warning if one is due, or why the job fails.
    pub fn watch(
        &mut self,
        config: &Config,
        now: Duration,
        pause: Duration,
    ) -> Result<Option<String>, String> {
        self.since = (self.since + pause).min(now);
        let (waited, cause) = (now - self.since, &self.cause);
        if has_passed(self.limit, waited) {
            return Err(format!(
                "{cause}. No replacement came within {} (PS_RECOVERY_TIMEOUT)",
                seconds(waited)
            ));
        }
        Ok(self.reports.is_due(config.stall_warning, waited).then(|| {
            format!(
                "waiting for a scheduler for {}, since {cause}. Start it again at {}",
                seconds(waited),
                root_of(config)
            )
        }))
    }
}
