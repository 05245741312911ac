//! The errors of finished requests, which `Wait` may ask for at any later time.

use std::collections::{BTreeMap, VecDeque};

use crate::base::error::Error;

/// How many errors are kept whole.
const RECENT: usize = 4096;
/// How many timestamps share one error once theirs are no longer recent.
const SPAN: i32 = 4096;
const WORDS: usize = SPAN as usize / 64;

/// Which of `SPAN` consecutive requests have failed, at one bit each.
struct Span {
    failed: [u64; WORDS],
    example: Error,
    are_all_alike: bool,
}

/// A timestamp's span, its word there, and its bit in that.
fn locate(timestamp: i32) -> (i32, usize, u64) {
    (timestamp / SPAN, (timestamp % SPAN) as usize / 64, 1 << (timestamp % 64))
}

#[derive(Default)]
pub(super) struct Failures {
    recent: BTreeMap<i32, Error>,
    /// The timestamps of `recent`, the oldest failure first.
    order: VecDeque<i32>,
    older: BTreeMap<i32, Span>,
}

impl Failures {
    pub fn add(&mut self, timestamp: i32, error: Error) {
        self.recent.insert(timestamp, error);
        self.order.push_back(timestamp);
        if self.order.len() > RECENT
            && let Some(oldest) = self.order.pop_front()
            && let Some(error) = self.recent.remove(&oldest)
        {
            let (span, word, bit) = locate(oldest);
            let new = || Span { failed: [0; WORDS], example: error.clone(), are_all_alike: true };
            let span = self.older.entry(span).or_insert_with(new);
            span.failed[word] |= bit;
            span.are_all_alike &= span.example == error;
        }
    }

    /// For a timestamp that has wrapped around, and is given to a new request.
    pub fn forget(&mut self, timestamp: i32) {
        self.recent.remove(&timestamp);
        let (span, word, bit) = locate(timestamp);
        if let Some(span) = self.older.get_mut(&span) {
            span.failed[word] &= !bit;
        }
    }

    pub fn get(&self, timestamp: i32) -> Option<Error> {
        if let Some(error) = self.recent.get(&timestamp) {
            return Some(error.clone());
        }
        let (span, word, bit) = locate(timestamp);
        let Span { example, are_all_alike, .. } =
            self.older.get(&span).filter(|span| span.failed[word] & bit != 0)?;
        if *are_all_alike {
            return Some(example.clone());
        }
        Some(Error::new(
            example.kind(),
            format_args!(
                "the request with timestamp {timestamp} has failed, and only the latest {RECENT} errors are kept. One \
                 from about that time was: {example}"
            ),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_failure_stays_known_while_few_errors_are_kept() {
        let mut failures = Failures::default();
        (0..100_000).step_by(3).for_each(|timestamp| failures.add(timestamp, Error::misuse(timestamp)));
        assert!((0..100_000).all(|timestamp| failures.get(timestamp).is_some() == (timestamp % 3 == 0)));
        assert_eq!(failures.get(99_999), Some(Error::misuse(99_999)));
        assert!(failures.get(6).unwrap().message().starts_with("the request with timestamp 6 has failed"));
        assert!(failures.recent.len() + failures.older.len() < RECENT + 30);

        failures.forget(6);
        assert!(failures.get(6).is_none() && failures.get(9).is_some());
    }

    #[test]
    fn requests_that_fail_together_keep_their_cause() {
        let mut failures = Failures::default();
        (0..3 * RECENT as i32).for_each(|timestamp| failures.add(timestamp, Error::misuse("the cause")));
        assert_eq!(failures.get(0), Some(Error::misuse("the cause")));
    }
}
