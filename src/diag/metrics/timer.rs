//! Times the events that a sampler has chosen.

use std::time::{Duration, Instant};

use super::sampler::Weight;
use crate::base::sync::Mutex;
use crate::wire::status::Histogram;

/// A stopwatch counts these steps in 48 bits, which last for 52 days.
const STEP_NANOSECONDS: u64 = 16;
const STEP_MASK: u64 = (1 << 48) - 1;

/// When an event began. It is as small as the spare bytes in a request's slot.
#[derive(Clone, Copy)]
pub(crate) struct Stopwatch {
    weight: Weight,
    steps: [u8; 6],
}

pub(crate) struct Timer {
    made: Instant,
    /// Only chosen events take this lock, and no other is taken under it.
    histogram: Mutex<Histogram>,
}

impl Default for Timer {
    fn default() -> Self {
        Self { made: Instant::now(), histogram: Mutex::default() }
    }
}

impl Timer {
    fn steps(&self) -> u64 {
        self.made.elapsed().as_nanos() as u64 / STEP_NANOSECONDS
    }

    #[cold]
    pub fn start(&self, weight: Weight) -> Stopwatch {
        let [steps @ .., _, _] = self.steps().to_le_bytes();
        Stopwatch { weight, steps }
    }

    #[cold]
    pub fn stop(&self, Stopwatch { weight, steps }: Stopwatch) {
        let mut start = [0; 8];
        start[..steps.len()].copy_from_slice(&steps);
        let steps = self.steps().wrapping_sub(u64::from_le_bytes(start)) & STEP_MASK;
        self.histogram.lock().add(Duration::from_nanos(steps * STEP_NANOSECONDS), weight.get());
    }

    pub fn read(&self) -> Histogram {
        self.histogram.lock().clone()
    }
}
