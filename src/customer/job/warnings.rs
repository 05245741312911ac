//! Warnings that every message may give rise to, and that must not flood the log.

use std::fmt::Display;
use std::sync::{Arc, Once};
use std::time::Instant;

use crate::base::sync::Mutex;
use crate::diag::log::{Log, Throttle};

pub(crate) struct Warnings {
    log: Arc<Log>,
    made: Instant,
    throttle: Mutex<Throttle>,
    full_queues: Once,
}

impl Warnings {
    pub fn new(log: Arc<Log>) -> Self {
        Self { log, made: Instant::now(), throttle: Mutex::default(), full_queues: Once::new() }
    }

    pub fn throttled(&self, text: impl Display) {
        self.throttle.lock().warn(&self.log, self.made.elapsed(), text);
    }

    /// Says once that a queue grows past `PS_SEND_QUEUE_BYTES`.
    pub fn full_queues(&self, text: impl FnOnce() -> String) {
        self.full_queues.call_once(|| self.log.warn(text()));
    }
}
