//! For how long nothing has moved on a node's links.

use std::time::{Duration, Instant};

use crate::base::sync::Mutex;

/// The latest count of what has moved, and when it was first seen.
#[derive(Default)]
pub(crate) struct Quiet(Mutex<Option<(u64, Instant)>>);

impl Quiet {
    /// Takes a count that changes with every movement. Returns for how long it has been seen to stand still.
    pub fn observe(&self, movement: u64, now: Instant) -> Duration {
        let mut latest = self.0.lock();
        latest.take_if(|(seen, _)| *seen != movement);
        now - latest.get_or_insert((movement, now)).1
    }
}
