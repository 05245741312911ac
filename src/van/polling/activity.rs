//! Which links are worth a look in every pass, so that idle ones cost a pass nothing.
//!
//! The set of active links is only a hint. Each pass also sweeps a few of the others in turn, and the I/O thread looks
//! at all before it sleeps.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(all(test, feature = "loom-models")))]
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

#[cfg(all(test, feature = "loom-models"))]
use loom::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use crate::base::branch::unlikely;
use crate::base::extensible::Extensible;

const WORD_BITS: usize = u64::BITS as usize;
/// A link leaves the set once so many sweeps have found that it has moved nothing.
const IDLE_SWEEPS: u8 = 16;

/// A node's links, by their positions in the order in which they were made.
pub(crate) struct ActiveLinks {
    words: Extensible<AtomicU64>,
    /// Where the next sweep begins. Threads may lose each other's updates, which repeats a look.
    next_swept: AtomicUsize,
    /// How many halves of links have work that no file descriptor announces. This is exact.
    with_work: AtomicUsize,
}

impl ActiveLinks {
    pub fn new(most_links: usize) -> Arc<Self> {
        let words = Extensible::new(most_links.div_ceil(WORD_BITS), || 0.into());
        Arc::new(Self { words, next_swept: 0.into(), with_work: 0.into() })
    }

    pub fn extend_to(&self, most_links: usize) {
        self.words.extend_to(most_links.div_ceil(WORD_BITS), || 0.into());
    }

    /// The active ones among the first `count`.
    #[inline]
    pub fn positions(&self, count: usize) -> impl Iterator<Item = usize> {
        (0..count.div_ceil(WORD_BITS)).flat_map(|index| {
            let mut bits = self.words[index].load(Relaxed);
            std::iter::from_fn(move || {
                let bit = bits.trailing_zeros() as usize;
                bits &= bits.checked_sub(1)?;
                Some(index * WORD_BITS + bit)
            })
        })
    }

    /// The next `len` of `count` links, or all of them.
    #[inline]
    pub fn sweep(&self, count: usize, len: usize) -> impl Iterator<Item = usize> + use<> {
        let wrap = move |position| if position < count { position } else { position - count };
        let (first, len) = (self.next_swept.load(Relaxed).min(count), len.min(count));
        self.next_swept.store(wrap(first + len), Relaxed);
        (first..first + len).map(wrap)
    }

    /// Whether any link may have output or something to fetch.
    #[inline]
    pub fn may_have_work(&self) -> bool {
        self.with_work.load(Acquire) > 0
    }
}

/// One link's entry.
pub(crate) struct Activity {
    links: Arc<ActiveLinks>,
    position: usize,
    idle_sweeps: AtomicU8,
}

impl Activity {
    pub fn new(links: &Arc<ActiveLinks>, position: usize) -> Arc<Self> {
        Arc::new(Self { links: links.clone(), position, idle_sweeps: IDLE_SWEEPS.into() })
    }

    pub fn position(&self) -> usize {
        self.position
    }

    fn word_and_bit(&self) -> (&AtomicU64, u64) {
        (&self.links.words[self.position / WORD_BITS], 1 << (self.position % WORD_BITS))
    }

    #[inline]
    pub fn note_active(&self) {
        if unlikely(self.idle_sweeps.load(Relaxed) != 0) {
            self.idle_sweeps.store(0, Relaxed);
            let (word, bit) = self.word_and_bit();
            if word.load(Relaxed) & bit == 0 {
                word.fetch_or(bit, Relaxed);
            }
        }
    }

    /// Counts a sweep in which the link has moved nothing.
    #[inline]
    pub fn note_idle(&self) {
        let sweeps = self.idle_sweeps.load(Relaxed) + 1;
        if sweeps <= IDLE_SWEEPS {
            self.idle_sweeps.store(sweeps, Relaxed);
        }
        if sweeps == IDLE_SWEEPS {
            let (word, bit) = self.word_and_bit();
            word.fetch_and(!bit, Relaxed);
        }
    }

    /// Says that a half of the link has begun or ceased to have work. The two alternate, under that half's lock.
    pub fn set_has_work(&self, has_work: bool) {
        if has_work {
            self.links.with_work.fetch_add(1, Release);
            self.note_active();
        } else {
            self.links.with_work.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(all(test, not(feature = "loom-models")))]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_active_until_sweeps_keep_finding_it_idle() {
        let links = ActiveLinks::new(200);
        let entries = [3, 64, 130].map(|position| Activity::new(&links, position));
        entries.iter().for_each(|entry| entry.note_active());
        for sweep in 1..=2 * IDLE_SWEEPS {
            entries.iter().for_each(|entry| entry.note_idle());
            entries[1].note_active();
            let expected: &[usize] = if sweep < IDLE_SWEEPS { &[3, 64, 130] } else { &[64] };
            assert_eq!(Vec::from_iter(links.positions(131)), expected);
        }
    }

    #[test]
    fn sweeps_take_turns_among_all_links() {
        let links = ActiveLinks::new(10);
        let swept = [3, 3, 99, 2].map(|len| Vec::from_iter(links.sweep(5, len)));
        assert_eq!(swept, [&[0, 1, 2][..], &[3, 4, 0], &[1, 2, 3, 4, 0], &[1, 2]]);
        assert_eq!(links.sweep(0, 4).count(), 0);
    }
}

#[cfg(all(test, feature = "loom-models"))]
mod loom_models {
    use loom::thread;

    use super::*;
    use crate::van::polling::election::Election;

    /// One link gets work while another finishes its own, and the spinner leaves.
    #[test]
    fn work_is_seen_by_the_spinner_that_leaves_or_its_maker_finds_none() {
        loom::model(|| {
            let (links, election) = (ActiveLinks::new(2), Arc::new(Election::default()));
            let [new, old] = [0, 1].map(|position| Activity::new(&links, position));
            old.set_has_work(true);
            assert!(election.start_spinning());
            let maker = thread::spawn({
                let election = election.clone();
                move || {
                    new.set_has_work(true);
                    election.lacks_poller()
                }
            });
            old.set_has_work(false);
            let is_seen = election.stop_spinning() && links.may_have_work();
            assert!(maker.join().unwrap() || is_seen);
        });
    }

    /// The two may cross, and leave a busy link out of the set.
    #[test]
    fn a_link_that_wakes_as_it_is_dropped_is_active_again_after_one_more_sweep() {
        loom::model(|| {
            let links = ActiveLinks::new(1);
            let entry = Activity::new(&links, 0);
            entry.note_active();
            (1..IDLE_SWEEPS).for_each(|_| entry.note_idle());
            let waker = thread::spawn({
                let entry = entry.clone();
                move || entry.note_active()
            });
            entry.note_idle();
            waker.join().unwrap();
            entry.note_idle();
            entry.note_active();
            assert_eq!(Vec::from_iter(links.positions(1)), [0]);
        });
    }
}
