//! Keeps a forked child from harming its parent's job.
//!
//! A child that held our descriptors would hide its parent's death from the peers. A fork concerns the
//! whole process, so this is the only process-wide state below the C ABI.

use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crate::base::error::{Error, Result};

static FORKS: AtomicU32 = AtomicU32::new(0);
/// A bit for each descriptor that is ours, up to Linux's usual ceiling.
///
/// No lock is held across a fork, since the program's own fork handlers may wait for requests, and so for this
/// node's threads. The price is that a child forked in the instant of an open keeps that one descriptor. The
/// parent's death then shows as silence.
static OURS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);

fn mark(descriptor: &impl AsFd, is_ours: bool) {
    let number = descriptor.as_fd().as_raw_fd() as usize;
    let (Some(word), bit) = (OURS.get(number / 64), 1 << (number % 64)) else { return };
    WORDS_USED.fetch_max(number / 64 + 1, Relaxed);
    if is_ours {
        word.fetch_or(bit, Relaxed)
    } else {
        word.fetch_and(!bit, Relaxed)
    };
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    for (index, word) in OURS[..WORDS_USED.load(Relaxed)].iter().enumerate() {
        let bits = word.swap(0, Relaxed);
        for bit in (0..64).filter(|bit| bits >> bit & 1 != 0) {
            // SAFETY: the descriptor's owner is now inherited, so it never uses or closes it again.
            unsafe { libc::close((index * 64 + bit) as i32) };
        }
    }
}

/// Remembers in which process something was made.
#[derive(Clone, Copy)]
pub(crate) struct Birth(u32);

impl Birth {
    pub fn now() -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handler is a function of this library, which the C library forgets on unload.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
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
    pub fn new(descriptor: T) -> Self {
        let birth = Birth::now();
        mark(&descriptor, true);
        Self { descriptor: Some(descriptor), birth }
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
        mark(&**self, false);
    }
}
