//! Values in GPU memory.

use std::ffi::{c_char, c_void};

use super::node::pslite_node;
use super::status::{guard, pslite_status};
use super::{array, c_text, null_argument, required, writable};
use crate::Result;
use crate::gpu::Event;
use crate::memory::{Extent, GpuSpan, Values};
use crate::message::NodeMemory;

/// Where values are, and from when they may be used. All zeros is host memory that is ready.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_memory {
    /// Whether they are on a GPU. The call then checks that with CUDA's driver, which the first such call loads.
    pub on_gpu: bool,
    /// That GPU's number, as `cudaSetDevice` takes it.
    pub device: i32,
    /// Null, or a `cudaEvent_t` or `CUevent`. The values are neither read nor written until it has completed. It is in
    /// use for as long as they are.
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

    /// The bytes, if it says that they are on a GPU and there are any.
    #[inline]
    fn locate(
        &self,
        node_memory: &NodeMemory,
        data: *const c_void,
        len: usize,
        name: &str,
    ) -> Result<Option<GpuSpan>> {
        (self.on_gpu && len > 0).then(|| locate(node_memory, Some(self.device), data, len, name)).transpose()
    }

    #[inline]
    pub(super) fn extent(
        &self,
        node_memory: &NodeMemory,
        data: *mut c_void,
        len: usize,
        name: &str,
    ) -> Result<Extent> {
        self.locate(node_memory, data, len, name)?
            .map_or_else(|| writable(data.cast(), len, name).map(Extent::Host), |span| Ok(Extent::Gpu(span)))
    }

    /// # Safety
    /// If they are the host's, the bytes are valid for `'a`.
    #[inline]
    pub(super) unsafe fn values<'a>(
        &self,
        node_memory: &NodeMemory,
        data: *const c_void,
        len: usize,
    ) -> Result<Values<'a>> {
        Ok(match self.locate(node_memory, data, len, "vals")? {
            Some(span) => Values::Gpu(span),
            // SAFETY: as the caller promises.
            None => Values::Host(unsafe { array(data.cast(), len, "vals") }?),
        })
    }

    /// # Safety
    /// The event is valid for as long as the result is used.
    pub(super) unsafe fn event(&self) -> Option<Event> {
        // SAFETY: as the caller promises.
        unsafe { Event::new(self.ready) }
    }
}

fn locate(
    node_memory: &NodeMemory,
    device: Option<i32>,
    data: *const c_void,
    len: usize,
    name: &str,
) -> Result<GpuSpan> {
    node_memory.gpu.locate(device, data.addr(), len, name)
}

/// The number of the GPU that has this address, or -1 if none does or there is no driver. It loads the driver.
#[unsafe(no_mangle)]
pub extern "C" fn pslite_gpu_of(address: *const c_void) -> i32 {
    let mut number = None;
    guard(|| {
        number = crate::gpu::gpu_at(address.addr());
        Ok(())
    });
    number.map_or(-1, |number| number as i32)
}

/// Does now what the first transfer of this GPU memory would: checks it, and registers it for RDMA if the node has
/// that. It stays registered until it is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_pin_gpu(
    node: *mut pslite_node,
    data: *const c_void,
    bytes: usize,
) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live.
        let router = &unsafe { required(node, "node") }?.node.router;
        router.birth.check()?;
        if bytes > 0 {
            router.memory.pin(Extent::Gpu(locate(&router.memory, None, data, bytes, "the memory to pin")?));
        }
        Ok(())
    })
}

/// The values that have left or reached a node's GPU memory by one path, for one reason.
#[repr(C)]
pub struct pslite_gpu_path {
    /// "ipc", "rdma" or "staged".
    pub path: *const c_char,
    /// Why they have taken it, in words.
    pub reason: *const c_char,
    /// Their bytes.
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
        for traffic in unsafe { required(node, "node") }?.node.gpu_traffic() {
            let (path, reason) = (c_text(&traffic.path.to_string()), c_text(&traffic.reason));
            // SAFETY: the visitor takes its context.
            unsafe {
                visit(
                    context,
                    &pslite_gpu_path { path: path.as_ptr(), reason: reason.as_ptr(), bytes: traffic.bytes },
                )
            };
        }
        Ok(())
    })
}
