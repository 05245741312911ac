//! The standard locks without poisoning: a panic in user code fails the job, and the node must still
//! be able to say so and clean up.

use std::os::unix::thread::JoinHandleExt;
use std::sync::{self, PoisonError, TryLockError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::time::Instant;

use nix::sys::pthread::{Pthread, pthread_self};

use super::error::{Error, Result};

pub(crate) use std::sync::MutexGuard;

#[derive(Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct RwLock<T>(sync::RwLock<T>);

impl<T> RwLock<T> {
    pub const fn new(value: T) -> Self {
        Self(sync::RwLock::new(value))
    }

    pub fn read(&self) -> sync::RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> sync::RwLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct Condvar(sync::Condvar);

impl Condvar {
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(guard).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wait_for<'a, T>(&self, guard: MutexGuard<'a, T>, limit: Duration) -> MutexGuard<'a, T> {
        self.0.wait_timeout(guard, limit).unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// Tells running threads apart. The standard library's id would allocate on a program's own thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadId(Pthread);

impl ThreadId {
    pub fn current() -> Self {
        Self(pthread_self())
    }

    #[cfg(test)]
    pub fn made_up(number: Pthread) -> Self {
        Self(number)
    }

    pub fn of(thread: &JoinHandle<()>) -> Self {
        Self(thread.as_pthread_t() as Pthread)
    }
}

/// Starts a named thread with the stack that C++ handlers get from `std::thread`.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let builder = thread::Builder::new().name(name.into()).stack_size(8 << 20);
    builder.spawn(body).map_err(|cause| Error::system(format_args!("start the thread {name}"), cause))
}

/// Waits for a thread to end, unless it is the calling one.
pub(crate) fn join(thread: JoinHandle<()>) {
    if ThreadId::of(&thread) != ThreadId::current() {
        // The panic hook has already printed a panic, and the job has been failed with it.
        let _ = thread.join();
    }
}

/// Sleeps in growing steps until `is_done` or the limit, for the waits of starting and leaving. Returns
/// `is_done`.
pub(crate) fn wait_until(limit: Option<Duration>, mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        let waited = start.elapsed();
        if limit.is_some_and(|limit| waited >= limit) {
            return false;
        }
        std::thread::sleep((waited / 4).clamp(Duration::from_micros(100), Duration::from_millis(50)));
    }
    true
}
