//! Values in GPU memory.

use std::ffi::{c_char, c_void};

use super::arguments::{array, c_text, null_argument, writable};
use super::node::pslite_node;
use super::status::{guard, guard_value, pslite_status};
use crate::api::untyped::{Extent, GpuSpan, NodeMemory, ReadyToken, Values, gpu_at};
use crate::base::error::Result;

/// Where values are, and from when they may be used. All zeros is host memory that is ready.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_memory {
    /// Whether the values are on a GPU. The call then checks that with CUDA's driver, which the first such call loads.
    pub on_gpu: bool,
    /// The number of the values' GPU, as `cudaSetDevice` takes it.
    pub device: i32,
    /// Null, or a `cudaEvent_t` or `CUevent`. The values are neither read nor written until it has completed. It is in
    /// use for as long as they are. Without one, values on a GPU wait for its default streams.
    pub ready: *mut c_void,
}

impl pslite_memory {
    pub(super) fn of(gpu: Option<GpuSpan>) -> Self {
        Self {
            on_gpu: gpu.is_some(),
            device: gpu.map_or(0, |span| span.gpu as i32),
            ready: std::ptr::null_mut(),
        }
    }

    /// Whether it is the host's, and has no event.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        !self.on_gpu && self.ready.is_null()
    }

    /// Where the bytes are on a GPU, or `None` if they are the host's or there are none.
    #[inline(always)]
    fn locate(
        &self,
        node_memory: &NodeMemory,
        data: *const c_void,
        len: usize,
        name: &str,
    ) -> Result<Option<GpuSpan>> {
        if !self.on_gpu || len == 0 {
            return Ok(None);
        }
        Ok(Some(node_memory.gpu.locate(Some(self.device), data.addr(), len, name)?))
    }

    #[inline(always)]
    pub(super) fn extent(
        &self,
        node_memory: &NodeMemory,
        data: *mut c_void,
        len: usize,
        name: &str,
    ) -> Result<Extent> {
        Ok(match self.locate(node_memory, data, len, name)? {
            Some(span) => Extent::Gpu(span),
            None => Extent::Host(writable(data.cast(), len, name)?),
        })
    }

    /// # Safety
    /// If they are the host's, the bytes are valid for `'a`.
    #[inline(always)]
    pub(super) unsafe fn values<'a>(
        &self,
        node_memory: &NodeMemory,
        data: *const c_void,
        len: usize,
    ) -> Result<Values<'a>> {
        Ok(match self.locate(node_memory, data, len, "vals")? {
            Some(span) => Values::Gpu(span),
            // SAFETY: the caller promises that the host's bytes are valid.
            None => Values::Host(unsafe { array(data.cast(), len, "vals") }?),
        })
    }

    /// # Safety
    /// The event is valid for as long as the result is used.
    pub(super) unsafe fn event(&self) -> Option<ReadyToken> {
        // SAFETY: the caller promises that the event stays valid.
        unsafe { ReadyToken::new(self.ready) }
    }
}

/// The number of the GPU that has this address, or -1 if none does or there is no driver. It loads the driver.
#[unsafe(no_mangle)]
pub extern "C" fn pslite_gpu_of(address: *const c_void) -> i32 {
    guard_value(-1, || Ok(gpu_at(address.addr()).map_or(-1, |number| number as i32)))
}

/// Lets CUDA IPC and RDMA use this GPU memory in place, if it is from `cudaMalloc`. Undo that with
/// `pslite_node_set_pinned` before the memory is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_pin_gpu(
    node: *mut pslite_node,
    data: *const c_void,
    bytes: usize,
) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live.
        let node = &unsafe { pslite_node::get(node) }?.node;
        node.birth().check()?;
        if bytes > 0 {
            let span = node.memory().gpu.locate(None, data.addr(), bytes, "the memory to pin")?;
            if let Some(shared) = node.memory().share_gpu(span) {
                node.memory().gpu.shared.pin(span.addresses(), shared);
            }
        }
        Ok(())
    })
}

/// The values that have left or reached a node's GPU memory by one path, for one reason.
#[repr(C)]
pub struct pslite_gpu_path {
    /// "ipc", "rdma" or "staged".
    pub path: *const c_char,
    /// Why the values have taken this path, in words.
    pub reason: *const c_char,
    /// The bytes of the values.
    pub bytes: u64,
}

/// Is shown one path, which is valid during the call.
pub type pslite_gpu_path_visitor =
    Option<unsafe extern "C" fn(context: *mut c_void, path: *const pslite_gpu_path)>;

/// Shows each path that the node has used to `visit`, on the calling thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_gpu_paths(
    node: *const pslite_node,
    visit: pslite_gpu_path_visitor,
    context: *mut c_void,
) -> pslite_status {
    guard(|| {
        let visit = visit.ok_or_else(|| null_argument("visit"))?;
        // SAFETY: the handle is live.
        for traffic in unsafe { pslite_node::get(node) }?.node.gpu_traffic() {
            let path = c_text(&traffic.path.to_string());
            let reason = c_text(&traffic.reason);
            let shown =
                pslite_gpu_path { path: path.as_ptr(), reason: reason.as_ptr(), bytes: traffic.bytes };
            // SAFETY: the visitor takes its context.
            unsafe { visit(context, &shown) };
        }
        Ok(())
    })
}
