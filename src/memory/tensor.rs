//! Memory that a program takes for its own values, of the kind that its links move fastest.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Buffer, IN_PLACE_FROM, Pool, addresses_of};
use crate::base::error::Result;
use crate::base::sys::Birth;

enum Home {
    SharedHeap(Arc<Pool>, Birth),
    Private(#[expect(dead_code, reason = "the field exists to be dropped")] Buffer),
}

/// Aligned bytes that start as zeros.
pub(crate) struct TensorMemory {
    bytes: NonNull<[u8]>,
    home: Home,
}

// SAFETY: it is the only owner of its bytes.
unsafe impl Send for TensorMemory {}
// SAFETY: it gives out only their address.
unsafe impl Sync for TensorMemory {}

impl TensorMemory {
    /// The first call's `budget` sizes the shared heap. What finds no place there is private, and as good as any other memory.
    pub fn new(pool: &Arc<Pool>, len: usize, budget: u64) -> Result<Self> {
        let shared = if len >= IN_PLACE_FROM && budget > 0 {
            pool.tensors.open(budget).and_then(|heap| heap.take(len))
        } else {
            None
        };
        let Some(bytes) = shared else {
            let mut buffer = pool.buffer(len)?;
            buffer.fill(0);
            let bytes = NonNull::slice_from_raw_parts(buffer.as_raw(), len);
            return Ok(Self { bytes, home: Home::Private(buffer) });
        };
        pool.tensors.shared_bytes.fetch_add(len as u64, Relaxed);
        pool.registrar.adopt(addresses_of(bytes)).unwrap_or_else(|why| pool.registrar.complain(why));
        Ok(Self { bytes, home: Home::SharedHeap(pool.clone(), Birth::now()) })
    }

    pub fn as_raw(&self) -> NonNull<[u8]> {
        self.bytes
    }

    /// Whether this is a forked child, which lacks the bytes.
    pub fn is_missing(&self) -> bool {
        matches!(self.home, Home::SharedHeap(_, birth) if birth.is_inherited())
    }
}

impl Drop for TensorMemory {
    fn drop(&mut self) {
        let (Home::SharedHeap(pool, _), false) = (&self.home, self.is_missing()) else { return };
        pool.registrar.disown(addresses_of(self.bytes));
        pool.tensors.shared_bytes.fetch_sub(self.bytes.len() as u64, Relaxed);
        // SAFETY: they came from this shared heap, and their owner is going.
        unsafe { pool.tensors.shared_heap().expect("the bytes are on it").put_back(self.bytes) };
    }
}
