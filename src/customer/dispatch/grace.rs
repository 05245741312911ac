//! How long a command waits for its handler. ps-lite answers a command that has none with an empty reply, and programs
//! rely on that. But a program that is still setting its handlers would lose the command.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// The wait after the program has given a sign that it will set no handler for commands.
const GRACE: Duration = Duration::from_millis(500);
/// How often a waiting command looks for such a sign.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// Counts a node's barriers, or its calls of `Finalize`.
#[derive(Default)]
pub(crate) struct Calls {
    under_way: AtomicUsize,
    ended: AtomicU64,
}

/// A call that is under way.
pub(crate) struct Call<'a>(&'a Calls);

impl Calls {
    pub fn enter(&self) -> Call<'_> {
        self.under_way.fetch_add(1, Relaxed);
        Call(self)
    }

    pub fn is_under_way(&self) -> bool {
        self.under_way.load(Relaxed) > 0
    }

    pub fn ended(&self) -> u64 {
        self.ended.load(Relaxed)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
        self.0.under_way.fetch_sub(1, Relaxed);
    }
}

/// What a node's program is doing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub barriers_passed: u64,
    /// `Finalize` counts as one.
    pub is_in_barrier: bool,
    /// If it waits for a request: a number that changes whenever one finishes.
    pub waits_at: Option<u64>,
}

/// Why no handler is expected any more.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    MovedOn,
    /// The program waits for a request, which may in turn need the command's answer.
    Blocked(u64),
}

#[derive(Default)]
pub(crate) struct Grace {
    /// The barriers that say nothing about this app.
    barriers_before: u64,
    has_data_handler: bool,
    sign: Option<(Sign, Instant)>,
}

impl Grace {
    /// For an app that is made now. If the node has not started, its next barrier is that of `Start`.
    pub fn new(barriers_passed: u64, has_started: bool) -> Self {
        Self { barriers_before: barriers_passed + u64::from(!has_started), ..Self::default() }
    }

    /// The handler for commands may be the next thing that the program sets.
    pub fn note_data_handler(&mut self, now: Instant) {
        if !self.has_data_handler {
            (self.has_data_handler, self.sign) = (true, Some((Sign::MovedOn, now)));
        }
    }

    /// Takes in what the program does while a command waits.
    pub fn observe(&mut self, Progress { barriers_passed, is_in_barrier, waits_at }: Progress, now: Instant) {
        let has_moved_on = self.has_data_handler || is_in_barrier || barriers_passed > self.barriers_before;
        let sign = if has_moved_on { Some(Sign::MovedOn) } else { waits_at.map(Sign::Blocked) };
        if self.sign.map(|(earlier, _)| earlier) != sign {
            self.sign = sign.map(|sign| (sign, now));
        }
    }

    /// Whether a command gets the empty reply. Once one has, so do the next.
    pub fn has_lapsed(&self, now: Instant) -> bool {
        self.sign.is_some_and(|(_, since)| now >= since + GRACE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a command that waits from second 0 on gets the empty reply.
    fn answered_at(mut grace: Grace, progress_at: impl Fn(u64) -> Progress) -> Option<u64> {
        let start = Instant::now();
        (0..100).find(|&at| {
            let now = start + Duration::from_secs(at);
            grace.observe(progress_at(at), now);
            grace.has_lapsed(now)
        })
    }

    #[test]
    fn a_command_waits_until_the_program_moves_on() {
        assert_eq!(
            answered_at(Grace::new(1, true), |_| Progress { barriers_passed: 1, ..Progress::default() }),
            None
        );
        let enters = |at| Progress { is_in_barrier: at >= 10, ..Progress::default() };
        assert_eq!(answered_at(Grace::new(0, true), enters), Some(11));
    }

    #[test]
    fn the_barrier_of_start_says_nothing_about_an_app_made_before_it() {
        let passes = |at| Progress { barriers_passed: 1 + at / 10, ..Progress::default() };
        assert_eq!(answered_at(Grace::new(0, false), passes), Some(11));
    }

    #[test]
    fn only_a_wait_that_does_not_end_counts() {
        let waits = |at: u64| Progress { waits_at: Some(at.min(10)), ..Progress::default() };
        assert_eq!(answered_at(Grace::new(0, true), waits), Some(11));
    }

    #[test]
    fn the_handler_for_commands_may_follow_that_for_data() {
        let (mut grace, now) = (Grace::new(0, true), Instant::now());
        grace.note_data_handler(now);
        assert!(!grace.has_lapsed(now + GRACE / 2));
        assert!(grace.has_lapsed(now + GRACE));
    }
}
