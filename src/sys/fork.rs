//! Keeps a forked child from harming its parent's job.
//!
//! A child that held our descriptors would hide its parent's death from the peers. A fork concerns the
//! whole process, so this is the only process-wide state below the C ABI.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::sync::{Mutex, MutexGuard};

static FORKS: AtomicU32 = AtomicU32::new(0);
/// Which descriptors are ours, by number. Held across a fork, so that none is half registered.
static OURS: Mutex<Vec<bool>> = Mutex::new(Vec::new());

thread_local! {
    static HELD_ACROSS_FORK: Cell<Option<ManuallyDrop<MutexGuard<'static, Vec<bool>>>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    HELD_ACROSS_FORK.set(Some(ManuallyDrop::new(OURS.lock())));
}

extern "C" fn in_parent() {
    drop(HELD_ACROSS_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    let Some(mut ours) = HELD_ACROSS_FORK.take().map(ManuallyDrop::into_inner) else { return };
    for (descriptor, _) in ours.drain(..).enumerate().filter(|&(_, is_ours)| is_ours) {
        // SAFETY: the descriptor's owner is now inherited, so it never uses or closes it again.
        unsafe { libc::close(descriptor as i32) };
    }
}

/// Remembers in which process something was made.
#[derive(Clone, Copy)]
pub(crate) struct Birth(u32);

impl Birth {
    pub fn now() -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers are functions of this library, which the C library forgets on unload.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        });
        Self(FORKS.load(Relaxed))
    }

    /// Whether this is a copy in a forked child, where its threads are gone and its locks may be held.
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }

    pub fn check(self) -> Result<()> {
        if self.is_inherited() {
            return Err(Error::misuse(
                "this process was forked from a node, and cannot use its parent's job",
            ));
        }
        Ok(())
    }
}

/// A descriptor that is closed in every forked child.
pub(crate) struct Guarded<T: AsFd> {
    descriptor: Option<T>,
    birth: Birth,
}

impl<T: AsFd> Guarded<T> {
    /// Forks wait for `open`, so it must not block.
    pub fn open<E: Into<io::Error>>(open: impl FnOnce() -> std::result::Result<T, E>) -> io::Result<Self> {
        let birth = Birth::now();
        let mut ours = OURS.lock();
        let descriptor = open().map_err(Into::into)?;
        let number = descriptor.as_fd().as_raw_fd() as usize;
        if ours.len() <= number {
            ours.resize(number + 1, false);
        }
        ours[number] = true;
        Ok(Self { descriptor: Some(descriptor), birth })
    }
}

impl<T: AsFd> Deref for Guarded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.descriptor.as_ref().expect("taken only by drop")
    }
}

impl<T: AsFd> Drop for Guarded<T> {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            return std::mem::forget(self.descriptor.take());
        }
        let mut ours = OURS.lock();
        ours[self.as_fd().as_raw_fd() as usize] = false;
        self.descriptor = None;
    }
}
