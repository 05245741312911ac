use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::base::sys::locked::{page_bytes, pages_within};

const MIB: usize = 1 << 20;

/// Buffers of one length that come to about so many bytes.
fn burst(pool: &Arc<Pool>, len: usize, bytes: usize) -> Vec<Buffer> {
    (0..bytes.div_ceil(len)).map(|_| pool.buffer(len).unwrap()).collect()
}

/// A pool's ticks in virtual time.
struct Clock(Instant);

impl Clock {
    /// Ticks once a second, after that second's load.
    fn run(&mut self, pool: &Pool, seconds: u32, mut load: impl FnMut()) {
        for _ in 0..seconds {
            load();
            self.0 += Duration::from_secs(1);
            pool.tick(self.0);
        }
    }
}

/// How many of these bytes the kernel has in memory. Pages that are no longer mapped count as gone.
fn bytes_in_memory(addresses: std::ops::Range<usize>) -> usize {
    let is_resident = |&page: &usize| {
        let mut state = 0;
        // SAFETY: the kernel checks the address, and writes one byte for the one page.
        unsafe { libc::mincore(std::ptr::without_provenance_mut(page), 1, &raw mut state) };
        state & 1 != 0
    };
    pages_within(&addresses).step_by(page_bytes()).filter(is_resident).count() * page_bytes()
}

proptest! {
    #![proptest_config(crate::base::seeded_cases())]

    #[test]
    fn a_length_gets_the_smallest_class_that_fits(bits in 0..48u32, fraction: usize) {
        let len = (1usize << bits) - fraction % (1 << bits);
        let class = class_of(len);
        prop_assert!(capacity_of(class) >= len && capacity_of(class).is_multiple_of(ALIGNMENT));
        prop_assert!(class == 0 || capacity_of(class - 1) < len);
    }
}

#[test]
fn buffers_are_apart_aligned_and_outlive_their_pool() {
    let pool = Pool::new();
    let sizes = [0, 1, 256, 257, 70_000, (256 << 10) - 1, 3 << 20].into_iter().cycle().take(100);
    let mut buffers: Vec<_> = sizes.map(|len| pool.buffer(len).unwrap()).collect();
    drop(pool);
    for (index, buffer) in buffers.iter_mut().enumerate() {
        buffer.fill(index as u8);
    }
    for (index, buffer) in buffers.iter().enumerate() {
        assert_eq!(buffer.as_ptr() as usize % ALIGNMENT, 0);
        assert!(buffer.iter().all(|&byte| byte == index as u8));
    }
}

#[test]
fn a_pool_goes_with_the_last_buffer_of_any_class() {
    let pool = Pool::new();
    let (alive, mut buffers) = (Arc::downgrade(&pool), vec![]);
    drop(pool.buffer(1));
    buffers.extend([1, 1, 5000, 1 << 20].map(|len| pool.buffer(len).unwrap()));
    drop(pool);
    while let Some(_buffer) = buffers.pop() {
        assert!(alive.strong_count() > 0);
    }
    assert_eq!(alive.strong_count(), 0);
}

#[test]
fn a_thread_keeps_few_blocks_of_one_pool_and_gives_all_back() {
    let (pool, other) = (Pool::new(), Pool::new());
    let cache = pool.cache_on_this_thread();
    drop(other.cache_on_this_thread());
    drop([burst(&pool, 64, MIB), burst(&pool, 1000, 9000), burst(&pool, 5000, MIB), burst(&other, 64, 640)]);
    assert!((1..MIB / 4).contains(&pool.used_bytes()) && other.used_bytes() == 0);
    let kept = pool.used_bytes();
    let reused = burst(&pool, 1000, 9000);
    assert_eq!(pool.used_bytes(), kept);
    drop((reused, cache));
    assert_eq!((pool.used_bytes(), Arc::strong_count(&pool)), (0, 1));
}

#[test]
fn a_returned_block_is_reused_without_growth() {
    let pool = Pool::new();
    let first = pool.buffer(1 << 20).unwrap().as_ptr();
    assert_eq!((pool.buffer(1 << 20).unwrap().as_ptr(), pool.growths()), (first, 1));
}

#[test]
fn many_small_blocks_do_not_make_large_ones_look_idle() {
    let pool = Pool::new();
    let _small: Vec<_> = (0..3000).map(|_| pool.buffer(128 << 10).unwrap()).collect();
    let growths = pool.growths();
    for len in [1 << 20, 2 << 20].repeat(5) {
        pool.buffer(len).unwrap();
    }
    assert_eq!(pool.growths(), growths + 2);
}

#[test]
fn an_impossible_size_is_an_error() {
    assert!(Pool::new().buffer(usize::MAX).is_err_and(|error| error.message().contains("cannot allocate")));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::base::seeded_cases() })]

    #[test]
    fn live_buffers_keep_their_bytes_while_memory_changes_size(
        steps in prop::collection::vec((0..22u32, any::<usize>(), any::<prop::sample::Index>(), 0..8u8), 1..120),
    ) {
        let (pool, mut live) = (Pool::new(), Vec::<(Buffer, Vec<u8>)>::new());
        for ((bits, fraction, victim, action), mark) in steps.into_iter().zip(1u8..) {
            match action {
                0 => pool.give_back_all(),
                1 => pool.empty_lists(&mut pool.backing.lock()),
                2..5 if !live.is_empty() => {
                    let (buffer, expected) = live.swap_remove(victim.index(live.len()));
                    prop_assert!(*buffer == *expected);
                }
                _ => {
                    let bytes = vec![mark; fraction % (1 << bits)];
                    let mut buffer = pool.buffer(bytes.len()).unwrap();
buffer.copy_from_slice(&bytes);
live.push((buffer, bytes));
                }
            }
        }
        prop_assert!(live.into_iter().all(|(buffer, expected)| *buffer == *expected));
        pool.trim();
        prop_assert_eq!(pool.resident_bytes(), 0);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, ..crate::base::seeded_cases() })]

    /// Each phase has bursts of several sizes at once, which leave gaps that the next phase's blocks do not fit.
    #[test]
    fn rounds_of_unlike_phases_keep_the_pages_that_they_take(
        phases in prop::collection::vec(prop::collection::vec((16..26u32, any::<usize>(), 1..60usize), 1..6), 2..5),
    ) {
        let (pool, mut clock) = (Pool::new(), Clock(Instant::now()));
        let run = |&(bits, fraction, mebibytes): &(u32, usize, usize)| {
            burst(&pool, (1 << bits) + fraction % (1 << bits), mebibytes * MIB)
        };
        let round = || phases.iter().for_each(|phase| drop(phase.iter().map(run).collect::<Vec<_>>()));
        clock.run(&pool, 2, round);
        for _ in 0..6 {
            let (growths, bytes) = (pool.growths(), pool.resident_bytes());
            clock.run(&pool, 1, round);
            prop_assert!(pool.growths() == growths || pool.resident_bytes() > bytes, "pages were exchanged");
        }
    }
}

#[test]
fn sizes_that_drift_up_or_down_share_their_memory() {
    let rising: Vec<_> = (0..24).map(|step| (3000.0 * 1.55f64.powi(step)) as usize).collect();
    for lens in [rising.clone(), rising.into_iter().rev().collect()] {
        let (pool, mut peak) = (Pool::new(), 0);
        for len in lens {
            let _buffers = burst(&pool, len, 40 * MIB);
            peak = pool.used_bytes().max(peak);
            assert!(pool.resident_bytes() <= peak + 2 * SLACK, "at {len} bytes");
        }
    }
}

#[test]
fn a_few_long_lived_blocks_do_not_hold_the_memory_between_them() {
    let (pool, mut kept) = (Pool::new(), Vec::new());
    for len in [2000, 3000, 5000, 9000, 20_000, 100_000, 700_000, 4000] {
        let buffers = burst(&pool, len, 50 * MIB);
        assert!(pool.resident_bytes() <= pool.used_bytes() + 2 * SLACK, "at {len} bytes");
        kept.extend(buffers.into_iter().step_by(50));
    }
}

#[test]
fn a_burst_goes_back_to_the_kernel_under_a_light_load_or_none() {
    for (len, light_load) in [(4000, 0), (4000, MIB), (100_000, MIB), (3 * MIB, 0), (200 * MIB, 0)] {
        let (pool, mut clock) = (Pool::new(), Clock(Instant::now()));
        let buffers = burst(&pool, len, 200 * MIB);
        let kept: Vec<_> = buffers.into_iter().skip(1).step_by(100).collect();
        clock.run(&pool, 3, || drop(burst(&pool, len, light_load)));
        assert!(pool.resident_bytes() <= pool.used_bytes() + SLACK + 4 * MIB, "at {len} bytes");
        drop(kept);
    }
}

#[test]
fn the_pages_really_go() {
    let pool = Pool::new();
    let (mut freed, _neighbour) = (pool.buffer(MIB / 2).unwrap(), pool.buffer(1).unwrap());
    freed.fill(1);
    let addresses = freed.as_ptr().addr()..freed.as_ptr().addr() + freed.len();
    assert!(bytes_in_memory(addresses.clone()) > 0);
    drop(freed);
    pool.trim();
    assert_eq!(bytes_in_memory(addresses), 0);
}

#[test]
fn a_burst_beyond_one_ticks_share_goes_back_in_several() {
    let (pool, mut clock) = (Pool::new(), Clock(Instant::now()));
    drop(burst(&pool, MIB, 2 * TICK_BYTES + 100 * MIB));
    clock.run(&pool, 2, || {});
    assert!(pool.resident_bytes() > TICK_BYTES);
    clock.run(&pool, 2, || {});
    assert!(pool.resident_bytes() <= SLACK + MIB);
}

#[test]
fn a_steady_load_takes_no_new_pages() {
    let mixed = |pool: &Arc<Pool>| {
        drop([500, 9000, 65_536, 4_096_000].map(|len| burst(pool, len, 2 * MIB + 10 * len)))
    };
    let in_phases = |pool: &Arc<Pool>| {
        for len in [40 * MIB, 30_000, 100 * MIB, MIB] {
            drop(burst(pool, len, 70 * MIB));
        }
    };
    for round in [mixed, in_phases] {
        let (pool, mut clock) = (Pool::new(), Clock(Instant::now()));
        clock.run(&pool, 4, || round(&pool));
        let growths = pool.growths();
        clock.run(&pool, 6, || round(&pool));
        assert_eq!(pool.growths(), growths);
    }
}

#[test]
fn a_load_with_long_pauses_soon_keeps_its_pages_until_it_ends() {
    let (pool, mut clock) = (Pool::new(), Clock(Instant::now()));
    let rounds_with_growth = (0..30).filter(|_| {
        let growths = pool.growths();
        drop(burst(&pool, MIB, 80 * MIB));
        clock.run(&pool, 20, || {});
        pool.growths() > growths
    });
    // The first, and one for each doubling from 1 s to 32 s.
    assert_eq!(rounds_with_growth.count(), 6);
    clock.run(&pool, 70, || {});
    assert!(pool.resident_bytes() <= SLACK + MIB);
}

#[test]
fn what_is_freed_after_the_node_has_left_goes_back_too() {
    let pool = Pool::new();
    let (hoard, _kept) = (burst(&pool, 20_000, 60 * MIB), pool.buffer(1).unwrap());
    pool.trim();
    drop(hoard);
    assert!(pool.resident_bytes() <= 2 * FREE_BYTES_AFTER_LEAVING);
}
