//! When a wait is reported, and when it is over.

use std::time::Duration;

const LONGEST_REPORT_GAP: Duration = Duration::from_secs(600);

/// Spaces out the reports about one wait: each comes after twice as long, up to a limit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pacing {
    reported: Duration,
}

impl Pacing {
    /// The length at which the wait is next reported, if its first report is due at `first`.
    pub fn next(self, first: Duration) -> Duration {
        first.max(self.reported + self.reported.min(LONGEST_REPORT_GAP.max(first)))
    }

    /// Whether a wait of this length is to be reported now. A shorter one than the last is another wait.
    pub fn is_due(&mut self, first: Option<Duration>, waited: Duration) -> bool {
        if waited < self.reported {
            *self = Self::default();
        }
        let is_due = first.is_some_and(|first| waited >= self.next(first));
        if is_due {
            self.reported = waited;
        }
        is_due
    }
}

/// Whether a wait has reached its limit. `None` is no limit.
pub(crate) fn has_passed(limit: Option<Duration>, waited: Duration) -> bool {
    limit.is_some_and(|limit| waited >= limit)
}
