//! Moves the memory that large values keep passing through to huge pages, whoever has allocated it.
//!
//! The kernel then pins and copies it 2 MiB at a time, and any copy misses the TLB less.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use crate::base::sync::{Condvar, Mutex};
use crate::base::sys::huge_pages::{self, HUGE_PAGE_BYTES};

/// So many huge pages are watched at once. Of two whose numbers are a multiple of this apart, the later displaces the other.
const WATCHED: usize = 8192;
/// Promotion copies the page once. That pays after about this much traffic, which is counted in KiB.
const FIRST_TRY_KIB: u64 = 2 * (HUGE_PAGE_BYTES as u64 >> 10);
/// A try fails while the pages are pinned for a copy, and a fork or the allocator may undo one. So tries go on, each
/// after twice the traffic of the last, up to this power of two.
const MOST_DOUBLINGS: u64 = 8;
/// Promotion fills the gaps of a page and copies what is shared, so only one that is nearly all private gets it.
const LEAST_PRIVATE_BYTES: usize = HUGE_PAGE_BYTES / 8 * 7;

/// What a copy gains from a huge page.
#[derive(Clone, Copy)]
pub(crate) enum Gain {
    /// Its link may pin the pages.
    Large,
    /// A socket only misses the TLB less, so promotion takes 32 times the traffic to pay.
    Slight,
}

/// The traffic through one huge page. It is kept in one word.
#[derive(Clone, Copy, Default)]
struct Heat {
    number: u64,
    tries: u64,
    /// Since the last try.
    kib: u64,
}

impl Heat {
    const KIB_BITS: u32 = 22;
    const TRIES_BITS: u32 = 4;

    fn unpack(word: u64) -> Self {
        let (kib, rest) = (word % (1 << Self::KIB_BITS), word >> Self::KIB_BITS);
        Self { number: rest >> Self::TRIES_BITS, tries: rest % (1 << Self::TRIES_BITS), kib }
    }

    fn pack(self) -> u64 {
        (self.number << Self::TRIES_BITS | self.tries) << Self::KIB_BITS | self.kib
    }
}

#[derive(Default)]
struct Due {
    numbers: ArrayVec<usize, 256>,
    is_stopped: bool,
}

/// It counts nothing until it is started.
#[derive(Default)]
pub(crate) struct Promoter {
    /// Threads may lose each other's updates, which delays or repeats a try.
    heats: OnceLock<Box<[AtomicU64]>>,
    due: Mutex<Due>,
    changed: Condvar,
}

impl Promoter {
    pub fn start(&self) {
        self.heats.get_or_init(|| (0..WATCHED).map(|_| 0.into()).collect());
    }

    /// Counts a copy from or to these addresses of the host.
    pub fn note(&self, addresses: Range<usize>, gain: Gain) {
        let Some(heats) = self.heats.get() else { return };
        let bytes_for_a_kib = match gain {
            Gain::Large => 1 << 10,
            Gain::Slight => 32 << 10,
        };
        for number in addresses.start / HUGE_PAGE_BYTES..addresses.end.div_ceil(HUGE_PAGE_BYTES) {
            let start = number * HUGE_PAGE_BYTES;
            let bytes = addresses.end.min(start + HUGE_PAGE_BYTES) - addresses.start.max(start);
            let (word, fresh) = (&heats[number % WATCHED], Heat { number: number as u64, ..Heat::default() });
            let mut heat = Some(Heat::unpack(word.load(Relaxed)))
                .filter(|heat| heat.number == fresh.number)
                .unwrap_or(fresh);
            let due_at = FIRST_TRY_KIB << heat.tries;
            heat.kib = due_at.min(heat.kib + bytes as u64 / bytes_for_a_kib);
            if heat.kib == due_at && self.enqueue(number) {
                heat = Heat { tries: MOST_DOUBLINGS.min(heat.tries + 1), ..fresh };
            }
            word.store(heat.pack(), Relaxed);
        }
    }

    /// Returns whether there was room.
    fn enqueue(&self, number: usize) -> bool {
        let has_room = self.due.lock().numbers.try_push(number).is_ok();
        if has_room {
            self.changed.notify_one();
        }
        has_room
    }

    /// Sleeps until a page is due. `None` after `stop`.
    fn next(&self) -> Option<usize> {
        let mut due = self.due.lock();
        while due.numbers.is_empty() && !due.is_stopped {
            due = self.changed.wait(due);
        }
        if due.is_stopped { None } else { due.numbers.pop_at(0) }
    }

    /// The body of the thread `ps-pages`. The kernel may have to compact memory first, for which no message should wait.
    pub fn run(&self) {
        while let Some(number) = self.next() {
            if huge_pages::private_bytes(number) >= LEAST_PRIVATE_BYTES {
                huge_pages::collapse(number);
            }
        }
    }

    pub fn stop(&self) {
        self.due.lock().is_stopped = true;
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// The pages that are due after each of so many copies of the range, with the number of that copy.
    fn tries(promoter: &Promoter, addresses: Range<usize>, copies: usize) -> Vec<(usize, usize)> {
        let mut tries = Vec::new();
        for copy in 1..=copies {
            promoter.note(addresses.clone(), Gain::Large);
            tries.extend(promoter.due.lock().numbers.drain(..).map(|number| (copy, number)));
        }
        tries
    }

    #[test]
    fn a_page_is_tried_after_traffic_that_doubles() {
        let promoter = Promoter::default();
        assert_eq!(tries(&promoter, 0..8 * MIB, 10), []);
        promoter.start();
        // Half of page 10, and all of page 11.
        assert_eq!(tries(&promoter, 21 * MIB..24 * MIB, 13), [(2, 11), (4, 10), (6, 11), (12, 10)]);
        let last_page = (1 << 56) - 2 * MIB..1 << 56;
        let copies = Vec::from_iter(tries(&promoter, last_page, 2100).into_iter().map(|(copy, _)| copy));
        assert_eq!(copies, [2, 6, 14, 30, 62, 126, 254, 510, 1022, 1534, 2046]);
    }

    #[test]
    fn a_slight_gain_takes_more_traffic() {
        let promoter = Promoter::default();
        promoter.start();
        let first_try = (1..).find(|_| {
            promoter.note(2 * MIB..4 * MIB, Gain::Slight);
            !promoter.due.lock().numbers.is_empty()
        });
        assert_eq!(first_try, Some(64));
    }

    #[test]
    fn a_page_that_finds_the_queue_full_is_tried_at_its_next_copy() {
        let promoter = Promoter::default();
        promoter.start();
        let tries = tries(&promoter, 0..300 * 2 * MIB, 3);
        assert!(tries.into_iter().eq((0..300).map(|number| (if number < 256 { 2 } else { 3 }, number))));
    }
}
