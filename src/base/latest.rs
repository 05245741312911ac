//! A value that is seldom replaced, and is read without a lock or a count.

use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::sync::Mutex;

/// Every value stays until the whole is dropped, since a reader may still have it. So keep old ones small.
pub(crate) struct Latest<T> {
    current: AtomicPtr<T>,
    all: Mutex<Vec<Arc<T>>>,
}

impl<T: Send + Sync> Latest<T> {
    pub fn new() -> Self {
        Self { current: AtomicPtr::default(), all: Mutex::default() }
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null or that of a value in `all`, which lives as long as `self`.
        unsafe { self.current.load(Acquire).as_ref() }
    }

    pub fn set(&self, value: T) -> &T {
        let (value, mut all) = (Arc::new(value), self.all.lock());
        self.current.store(Arc::as_ptr(&value).cast_mut(), Release);
        all.push(value);
        self.get().expect("it was just set")
    }
}
