//! How long memory must lie unused before it goes back to the kernel.
//!
//! The time starts short, so that a burst is soon forgotten. It doubles whenever the pool has to fetch again what it
//! gave back, so that a load with long pauses, such as a training step, soon stops paying for page faults.

use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(64);

/// What has gone back to the kernel lately.
struct Returned {
    last: Instant,
    bytes: usize,
    regrown: usize,
}

pub(super) struct Decay {
    period: Duration,
    began: Instant,
    returned: Option<Returned>,
}

impl Decay {
    pub fn new(now: Instant) -> Self {
        Self { period: SHORTEST, began: now, returned: None }
    }

    pub fn has_period_ended(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.began) >= self.period
    }

    pub fn begin_period(&mut self, now: Instant) {
        self.began = now;
        if self
            .returned
            .as_ref()
            .is_some_and(|returned| now.saturating_duration_since(returned.last) > LONGEST)
        {
            // The load has not come back for that memory.
            (self.period, self.returned) = (SHORTEST, None);
        }
    }

    pub fn note_returned(&mut self, bytes: usize, now: Instant) {
        if bytes > 0 {
            let earlier = self.returned.as_ref().map_or(0, |returned| returned.bytes);
            self.returned = Some(Returned { last: now, bytes: earlier + bytes, regrown: 0 });
        }
    }

    pub fn note_growth(&mut self, bytes: usize) {
        let Some(returned) = &mut self.returned else { return };
        returned.regrown += bytes;
        if returned.regrown >= returned.bytes / 2 {
            (self.period, self.returned) = (LONGEST.min(2 * self.period), None);
        }
    }
}
