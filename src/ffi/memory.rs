//! Blocks of a node's pool, and a program's own memory.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::arguments::{check_array, node_of, required, required_output};
use super::context::{Owned, pslite_release};
use super::customer::pslite_customer;
use super::gpu::pslite_memory;
use super::node::pslite_node;
use super::status::{guard, pslite_status};
use crate::api::untyped::{ALIGNMENT, Buffer, ReceiveBuffer, SCRATCH_BYTES, SMALL_BYTES};
use crate::base::error::Error;

/// Every block, and every received array, starts at a multiple of this.
pub const PSLITE_ALIGNMENT: usize = 64;
/// The owner of a block may also use this many bytes just before it.
pub const PSLITE_SCRATCH_BYTES: usize = 48;
/// The arrays of a push or reply of at most this many bytes in all are copied before the call returns, unless
/// its values are on a GPU or have an event.
pub const PSLITE_COPIED_BYTES: usize = 4608;

static_assertions::const_assert!(
    PSLITE_ALIGNMENT == ALIGNMENT
        && PSLITE_SCRATCH_BYTES == SCRATCH_BYTES
        && PSLITE_COPIED_BYTES <= SMALL_BYTES
);

/// A block from the pool of the customer's node. Once the pool is warm, this makes no heap allocation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_alloc(
    customer: *mut pslite_customer,
    bytes: usize,
    block: *mut *mut c_void,
) -> pslite_status {
    guard(|| {
        let output = required_output(block, "block")?;
        // SAFETY: the handle is live.
        let buffer =
            unsafe { required(customer, "customer") }?.customer.replier().memory()?.pool.buffer(bytes)?;
        // SAFETY: the output is writable.
        unsafe { output.write(buffer.into_raw().as_ptr().cast()) };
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

/// Pins memory, so that RDMA sends from it and pulls into it without a copy, or undoes that. Without RDMA it has no
/// effect. What cannot be registered is copied, with one warning. Unpin memory before it is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_set_pinned(
    node: *mut pslite_node,
    data: *const c_void,
    bytes: usize,
    is_pinned: bool,
) -> pslite_status {
    guard(|| {
        if bytes > 0 {
            check_array(data.cast::<u8>(), bytes, "the memory to pin")?;
        }
        let start = data.expose_provenance();
        // SAFETY: the handle is live.
        unsafe { pslite_node::get(node) }?.node.set_pinned(start..start.saturating_add(bytes), is_pinned);
        Ok(())
    })
}

/// From now on, the handler finds in these bytes the values that the worker with this id pushes with this first key,
/// and `context` in `pslite_received`. They are pinned, and must stay valid until `release` is called. A longer push
/// is rejected. `memory` is all zeros for the host's, and cannot have an event.
///
/// A further call for the same worker and key replaces the buffer, also for the pushes that are queued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_receive_into(
    customer: *mut pslite_customer,
    worker: i32,
    key: u64,
    data: *mut c_void,
    bytes: usize,
    memory: pslite_memory,
    context: *mut c_void,
    release: pslite_release,
) -> pslite_status {
    // SAFETY: the header says that the context is released.
    let owner = Box::new(unsafe { Owned::new(context, release) });
    guard(|| {
        let worker = node_of(worker)?;
        if !memory.ready.is_null() {
            return Err(Error::misuse("a receive buffer cannot wait for a CUDA event"));
        }
        // SAFETY: the handle is live.
        let customer = &unsafe { required(customer, "customer") }?.customer;
        let buffer = memory.extent(customer.replier().memory()?, data, bytes, "the receive buffer")?;
        // SAFETY: the bytes are valid until the context is released.
        customer.receive_into(worker, key, unsafe { ReceiveBuffer::new(buffer, owner) })
    })
}
