//! The memory that a server's rows may take.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Without a limit it counts nothing, so that threads share no counter.
pub(in crate::table) struct Budget {
    limit: Option<u64>,
    used: AtomicU64,
}

impl Budget {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, used: 0.into() }
    }

    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Takes the bytes if the limit allows it. Nothing is always allowed.
    pub fn try_take(&self, bytes: u64) -> bool {
        let add = |limit, used: u64| Some(used + bytes).filter(|&total| total <= limit || bytes == 0);
        self.limit
            .is_none_or(|limit| self.used.fetch_update(Relaxed, Relaxed, |used| add(limit, used)).is_ok())
    }

    /// Sets the bytes aside if the limit allows it.
    pub fn reserve(self: &Arc<Self>, bytes: u64) -> Option<Reservation> {
        self.try_take(bytes).then(|| Reservation { budget: self.clone(), bytes })
    }

    /// Takes the bytes even beyond the limit.
    pub fn take(&self, bytes: u64) {
        if self.limit.is_some() {
            self.used.fetch_add(bytes, Relaxed);
        }
    }

    pub fn give_back(&self, bytes: u64) {
        if self.limit.is_some() {
            self.used.fetch_sub(bytes, Relaxed);
        }
    }
}

/// Room for the rows of a write that is yet to be applied. Dropping it gives the room back.
pub(in crate::table) struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.give_back(self.bytes);
    }
}
