//! The credit of the requests that one handler thread takes, which it gives back several at a time.

use std::time::Duration;

use crate::backend::{Handled, Urgency};
use crate::base::branch::unlikely;
use crate::base::sys::coarse_clock;
use crate::customer::router::Router;

/// What a busy thread keeps back is far less than a link lets go unrefunded anyway.
const MOST_KEPT_COST: u64 = 64 << 10;

pub(super) struct Refunds<'a> {
    router: &'a Router,
    kept: Option<Handled>,
    /// When the last were given back. A slow handler's sender must see steady progress.
    given_at: Duration,
}

impl<'a> Refunds<'a> {
    pub fn new(router: &'a Router) -> Self {
        Self { router, kept: None, given_at: Duration::ZERO }
    }

    /// Only a request that `is_timed` pays for a look at the clock. Within a second, all of a slow handler's are.
    #[inline(always)]
    pub fn add(&mut self, handled: Handled, is_timed: bool) {
        let kept = match &mut self.kept {
            Some(kept) if (kept.sender, kept.stream) == (handled.sender, handled.stream) => {
                kept.cost += handled.cost;
                kept
            }
            _ => {
                self.give_back();
                self.kept.insert(handled)
            }
        };
        let now = if unlikely(is_timed) { coarse_clock() } else { self.given_at };
        if unlikely(kept.cost >= MOST_KEPT_COST || now != self.given_at) {
            self.given_at = now;
            self.give_back();
        }
    }

    pub fn give_back(&mut self) {
        if let Some(handled) = self.kept.take() {
            self.router.give_credit(handled, Urgency::Now);
        }
    }
}

impl Drop for Refunds<'_> {
    fn drop(&mut self) {
        self.give_back();
    }
}
