//! Blocks of a node's pool.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::customer::pslite_customer;
use super::status::{guard, pslite_status};
use super::{Context, null_argument, required};
use crate::memory::{ALIGNMENT, Buffer, SCRATCH_BYTES};
use crate::van::SMALL_BYTES;

/// Every block, and every received array, starts at a multiple of this.
pub const PSLITE_ALIGNMENT: usize = 64;
/// The owner of a block may also use this many bytes just before it.
pub const PSLITE_SCRATCH_BYTES: usize = 48;
/// The arrays of a push or reply of at most this many bytes in all are copied before the call returns.
pub const PSLITE_COPIED_BYTES: usize = 4096;

static_assertions::const_assert!(
    PSLITE_ALIGNMENT == ALIGNMENT
        && PSLITE_SCRATCH_BYTES == SCRATCH_BYTES
        && PSLITE_COPIED_BYTES <= SMALL_BYTES
);

/// Is called once, on any thread, when the library has no more use for a context and what belongs to it.
pub type pslite_release = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// A context that is released when this is dropped.
pub(super) struct Owned {
    context: Context,
    release: pslite_release,
}

impl Owned {
    /// # Safety
    /// `release` may be called once with the context.
    pub unsafe fn new(context: *mut c_void, release: pslite_release) -> Self {
        Self { context: Context(context), release }
    }

    pub fn context(&self) -> *mut c_void {
        self.context.get()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: as the constructor's caller has promised.
        self.release.inspect(|release| unsafe { release(self.context.get()) });
    }
}

/// A block from the pool of the customer's node. Once the pool is warm, this makes no heap allocation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_alloc(
    customer: *mut pslite_customer,
    bytes: usize,
    block: *mut *mut c_void,
) -> pslite_status {
    guard(|| {
        let block = NonNull::new(block).ok_or_else(|| null_argument("block"))?;
        // SAFETY: the handle is live, and the pointer is writable.
        unsafe {
            block.write(
                required(customer, "customer")?
                    .customer
                    .replier
                    .pool()?
                    .buffer(bytes)?
                    .into_raw()
                    .as_ptr()
                    .cast(),
            )
        };
        Ok(())
    })
}

/// Frees a block from `pslite_alloc` or of a received message, on any thread and even after its node is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_free(block: *mut c_void) {
    if let Some(block) = NonNull::new(block) {
        // SAFETY: the block came from `Buffer::into_raw`, and is not used again.
        unsafe { Buffer::free_raw(block.cast()) };
    }
}
