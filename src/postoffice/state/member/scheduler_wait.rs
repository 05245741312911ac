//! A member's wait for a lost scheduler to be started again.

use std::time::Duration;

use super::joining::root_of;
use crate::base::config::Config;
use crate::base::text::seconds;
use crate::postoffice::state::vacancy::Vacancy;

pub(super) struct SchedulerWait {
    vacancy: Vacancy,
    /// The scheduler's setting, and not this node's. `None` is no limit.
    limit: Option<Duration>,
}

impl SchedulerWait {
    pub fn new(cause: String, limit: Option<Duration>, now: Duration) -> Self {
        Self { vacancy: Vacancy::new(cause, now), limit }
    }

    pub fn announce(&self) -> String {
        let limit = self.limit.map_or("without a limit".into(), |limit| {
            format!("for {} (PS_RECOVERY_TIMEOUT)", seconds(limit))
        });
        format!("{}. Requests go on, and barriers wait for its restart {limit}", self.vacancy.cause)
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.vacancy.deadline(self.limit)
    }

    /// Returns a warning if one is due, or why the job fails.
    pub fn watch(
        &mut self,
        config: &Config,
        now: Duration,
        pause: Duration,
    ) -> Result<Option<String>, String> {
        Ok(self.vacancy.watch(self.limit, config, now, pause)?.then(|| {
            format!(
                "waiting for a scheduler for {}, since {}. Start it again at {}",
                seconds(self.vacancy.waited(now)),
                self.vacancy.cause,
                root_of(config)
            )
        }))
    }
}
