//! Buffers that are used again, so that a warm request allocates nothing.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use super::support::lock;

/// The idle buffers hold no more than this in all.
const MOST_IDLE_BYTES: usize = 256 << 20;

pub(super) trait Buffer: Default {
    /// The memory that it holds.
    fn bytes(&self) -> usize;
}

impl<T> Buffer for Vec<T> {
    fn bytes(&self) -> usize {
        self.capacity() * size_of::<T>()
    }
}

#[derive(Default)]
struct Idle<T> {
    buffers: Vec<T>,
    bytes: usize,
}

pub(super) struct Recycler<T> {
    idle: Mutex<Idle<T>>,
    process: u32,
}

impl<T: Buffer> Recycler<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { idle: Mutex::default(), process: std::process::id() })
    }

    /// A buffer with whatever its last user has left in it.
    pub fn take(self: &Arc<Self>) -> Recycled<T> {
        let mut idle = lock(&self.idle);
        let buffer = idle.buffers.pop().inspect(|buffer| idle.bytes -= buffer.bytes()).unwrap_or_default();
        Recycled { buffer, home: self.clone() }
    }

    fn give_back(&self, buffer: T) {
        let mut idle = match self.idle.try_lock() {
            Ok(idle) => idle,
            // In a forked child, the lock's holder does not exist.
            Err(_) if std::process::id() != self.process => return,
            Err(_) => lock(&self.idle),
        };
        if idle.bytes + buffer.bytes() <= MOST_IDLE_BYTES {
            idle.bytes += buffer.bytes();
            idle.buffers.push(buffer);
        }
    }
}

pub(super) struct Recycled<T: Buffer> {
    buffer: T,
    home: Arc<Recycler<T>>,
}

impl<T: Buffer> Deref for Recycled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.buffer
    }
}

impl<T: Buffer> DerefMut for Recycled<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.buffer
    }
}

impl<T: Buffer> Drop for Recycled<T> {
    fn drop(&mut self) {
        self.home.give_back(std::mem::take(&mut self.buffer));
    }
}
