//! Waiting with a deadline, and waiting for several things at once.

use std::thread;
use std::time::{Duration, Instant};

/// The deadline of one wait. It is ample on a loaded host, and below the default `PS_PEER_TIMEOUT`, which must not
/// rescue a hung job.
pub const PATIENCE: Duration = Duration::from_secs(55);

/// Polls until `holds` does, and fails the test if that takes too long.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(start.elapsed().clamp(Duration::from_micros(500), Duration::from_millis(10)));
    }
}

/// Runs the variants of a test at the same time. This suits variants that mostly wait for a timer.
pub fn side_by_side<T: Send>(variants: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for variant in variants {
            // Panics and skips are reported under the thread's name.
            let thread = thread::Builder::new().name(test_name());
            thread.spawn_scoped(scope, || test(variant)).unwrap();
        }
    });
}

pub fn test_name() -> String {
    thread::current().name().unwrap_or("unnamed").into()
}
