//! A clock for the hot path.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// The time since boot, to within the kernel's tick. It costs a fraction of `Instant::now`.
#[inline]
pub(crate) fn coarse_clock() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC_COARSE).expect("Linux has this clock").into()
}
