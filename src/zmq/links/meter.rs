//! Measures what libzmq has yet to write to one peer. It tells only when it has done with a frame that it was lent, so
//! now and then a message's header is lent, and stands for all that has been queued since the last such header.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::backend::Backlog;
use crate::base::sync::{Mutex, MutexGuard};

const CHARGE_FROM_BYTES: u64 = 256 << 10;

pub(in crate::zmq) struct Meter {
    backlog: Arc<Mutex<Backlog>>,
    uncharged: AtomicU64,
}

/// Counts in the backlog until it is dropped.
pub(in crate::zmq) struct Charge {
    backlog: Arc<Mutex<Backlog>>,
    priority: i32,
    weight: u64,
}

impl Meter {
    /// `total` is the sum of the node's backlogs.
    pub fn new(total: Arc<AtomicU64>) -> Self {
        Self { backlog: Arc::new(Mutex::new(Backlog::new(total, 0))), uncharged: 0.into() }
    }

    pub fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock()
    }

    /// Counts a message. If the result is a charge, the message's header must keep it.
    pub fn count(&self, priority: i32, weight: u64) -> Option<Charge> {
        if self.uncharged.fetch_add(weight, Relaxed) + weight < CHARGE_FROM_BYTES {
            return None;
        }
        let weight = Some(self.uncharged.swap(0, Relaxed)).filter(|&weight| weight > 0)?;
        self.backlog().add(priority, weight);
        Some(Charge { backlog: self.backlog.clone(), priority, weight })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.backlog.lock().remove(self.priority, self.weight);
    }
}
