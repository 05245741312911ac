//! A range of timestamps whose requests have all succeeded, so that `Wait` for one of them is one load.

use std::ops::Range;
#[cfg(not(all(test, feature = "loom-models")))]
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

#[cfg(all(test, feature = "loom-models"))]
use loom::sync::atomic::AtomicU64;

/// Both ends are in one word. Only the holder of the table's lock changes it.
#[derive(Default)]
pub(crate) struct Succeeded(AtomicU64);

impl Succeeded {
    #[inline]
    pub fn get(&self) -> Range<i32> {
        let word = self.0.load(Acquire);
        word as i32..(word >> 32) as i32
    }

    #[inline]
    pub(super) fn set(&self, Range { start, end }: Range<i32>) {
        self.0.store(u64::from(start as u32) | u64::from(end as u32) << 32, Release);
    }
}

#[cfg(all(test, feature = "loom-models"))]
mod loom_models {
    use loom::cell::UnsafeCell;
    use loom::sync::{Arc, Mutex};
    use loom::thread;

    use super::*;

    /// Two threads each fill an output and retire its request, and a third looks without the table's lock.
    #[test]
    fn a_request_that_is_shown_as_succeeded_has_its_output() {
        loom::model(|| {
            let shared =
                Arc::new((Succeeded::default(), Mutex::new([false; 2]), [0, 0].map(UnsafeCell::new)));
            let retirers = [0, 1].map(|timestamp| {
                let shared = shared.clone();
                thread::spawn(move || {
                    let (succeeded, table, outputs) = &*shared;
                    // SAFETY: loom fails the test if the waiter could be reading it.
                    outputs[timestamp].with_mut(|output| unsafe { *output = 7 });
                    let mut retired = table.lock().unwrap();
                    retired[timestamp] = true;
                    succeeded.set(0..retired.iter().take_while(|&&is_retired| is_retired).count() as i32);
                })
            });
            let (succeeded, _, outputs) = &*shared;
            for timestamp in succeeded.get() {
                // SAFETY: loom fails the test if a retirer could be writing it.
                assert_eq!(outputs[timestamp as usize].with(|output| unsafe { *output }), 7);
            }
            retirers.into_iter().for_each(|retirer| retirer.join().unwrap());
            assert_eq!(succeeded.get(), 0..2);
        });
    }
}
