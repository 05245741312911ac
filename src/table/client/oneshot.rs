//! One value that a thread or a future waits for.

use std::sync::{Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;

use crate::table::support::lock;

pub(super) struct Oneshot<T> {
    state: Mutex<(Option<T>, Option<Waker>)>,
    is_set: Condvar,
}

impl<T> Oneshot<T> {
    pub fn new() -> Self {
        Self { state: Mutex::new((None, None)), is_set: Condvar::new() }
    }

    pub fn set(&self, value: T) {
        let (_, waker) = std::mem::replace(&mut *lock(&self.state), (Some(value), None));
        self.is_set.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }

    /// Returns whether the value is there.
    pub fn wait_timeout(&self, limit: Duration) -> bool {
        let waited = self.is_set.wait_timeout_while(lock(&self.state), limit, |(value, _)| value.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.0.is_some()
    }

    /// Returns whether the value is there. If not, it wakes `waker` when it comes.
    pub fn poll(&self, waker: &Waker) -> bool {
        let (value, stored) = &mut *lock(&self.state);
        if value.is_none() {
            *stored = Some(waker.clone());
        }
        value.is_some()
    }

    /// Waits for the value. Call it once.
    pub fn take(&self) -> T {
        let waited = self.is_set.wait_while(lock(&self.state), |(value, _)| value.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.take().expect("the wait was for it")
    }
}
