//! An `Arc` whose memory comes from a pool.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::{Pool, PoolBox};
use crate::base::error::Result;

struct Counted<T> {
    owners: AtomicUsize,
    value: T,
}

pub(crate) struct PoolArc<T>(NonNull<Counted<T>>);

// SAFETY: as with `Arc`, any owner may read the value or drop it.
unsafe impl<T: Send + Sync> Send for PoolArc<T> {}
// SAFETY: a shared one can be cloned, and so is as good as an owner.
unsafe impl<T: Send + Sync> Sync for PoolArc<T> {}

impl<T> PoolArc<T> {
    pub fn new(pool: &Arc<Pool>, value: T) -> Result<Self> {
        Ok(Self(PoolBox::new(pool, Counted { owners: 1.into(), value })?.into_raw()))
    }

    fn counted(&self) -> &Counted<T> {
        // SAFETY: the box is freed only by its last owner.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for PoolArc<T> {
    fn clone(&self) -> Self {
        self.counted().owners.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl<T> Deref for PoolArc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Drop for PoolArc<T> {
    fn drop(&mut self) {
        if self.counted().owners.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: the pointer came from `into_raw`, and no other owner is left.
            drop(unsafe { PoolBox::from_raw(self.0) });
        }
    }
}
