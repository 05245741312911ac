//! Values in the library's own memory.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::arguments::required_output;
use super::node::pslite_node;
use super::status::{guard, pslite_status};
use crate::api::untyped::TensorMemory;

/// Bytes that peers on this host copy with a plain `memcpy`, and that RDMA uses in place. A forked child may only free
/// them.
pub struct pslite_tensor(TensorMemory);

/// Makes a tensor of zeros on a node that has started. That takes system calls, so keep it for many requests.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tensor_new(
    node: *mut pslite_node,
    bytes: usize,
    tensor: *mut *mut pslite_tensor,
) -> pslite_status {
    guard(|| {
        let tensor = required_output(tensor, "tensor")?;
        // SAFETY: the handle is live, and the pointer is writable.
        unsafe {
            let memory = pslite_node::get(node)?.node.tensor_memory(bytes)?;
            tensor.write(Box::into_raw(Box::new(pslite_tensor(memory))));
        }
        Ok(())
    })
}

/// A tensor's bytes, which start at a multiple of `PSLITE_ALIGNMENT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tensor_data(tensor: *const pslite_tensor) -> *mut c_void {
    // SAFETY: the handle is null or live.
    unsafe { tensor.as_ref() }.map_or(null_mut(), |tensor| tensor.0.as_raw().as_ptr().cast())
}

/// Frees a tensor that no request uses, on any thread and even after its node is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tensor_free(tensor: *mut pslite_tensor) {
    if !tensor.is_null() {
        // SAFETY: the handle came from `pslite_tensor_new`, and is not used again.
        drop(unsafe { Box::from_raw(tensor) });
    }
}
