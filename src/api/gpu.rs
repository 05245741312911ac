//! Values in GPU memory.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::batch::{Arrays, OwnedBatch, RawArrays};
use super::node::Node;
use crate::base::error::{Error, Result};
use crate::customer::{Key, Share};
use crate::gpu::ReadyToken;
use crate::memory::{Extent, GpuSpan, Values};
use crate::message::{Message, NodeMemory, ReceiveBuffer};

/// Values in the memory of a GPU. Clones and segments share them.
pub struct GpuArray<T> {
    span: GpuSpan,
    ready: Option<ReadyToken>,
    _owner: Arc<dyn Any + Send + Sync>,
    values: PhantomData<fn(T) -> T>,
}

impl<T> Clone for GpuArray<T> {
    fn clone(&self) -> Self {
        Self { _owner: self._owner.clone(), ..*self }
    }
}

impl<T: Pod> fmt::Debug for GpuArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} values at {:#x} on GPU {}", self.len(), self.address(), self.device())
    }
}

impl<T: Pod> GpuArray<T> {
    /// `len` values at a `CUdeviceptr`, on the GPU with this number. The first call loads CUDA's driver.
    ///
    /// # Errors
    ///
    /// If there is no driver or no such GPU, or that GPU does not have those bytes.
    ///
    /// # Safety
    ///
    /// The memory stays allocated until `owner` is dropped, and may be written by any request that is given it.
    pub unsafe fn new(
        device: i32,
        address: u64,
        len: usize,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        const { assert!(size_of::<T>() > 0) };
        let bytes = len.saturating_mul(size_of::<T>());
        let span =
            crate::gpu::locate(Some(device), address as usize, bytes.max(1), "the array")?.part(0..bytes);
        Ok(Self { span, ready: None, _owner: owner, values: PhantomData })
    }

    /// This array, but neither read nor written until a `CUevent` has completed. No call blocks for that. An array
    /// without an event waits for the default streams of its GPU.
    ///
    /// # Safety
    ///
    /// The event stays until the owner is dropped.
    pub unsafe fn ready_after(self, event: *mut c_void) -> Self {
        // SAFETY: as the caller promises.
        Self { ready: unsafe { ReadyToken::new(event) }, ..self }
    }

    /// This array, which a node's peers and adapters may use in place, and not through a device buffer. That lasts until
    /// the result and its clones are dropped, and needs memory from `cudaMalloc`.
    #[must_use]
    pub fn pinned(self, node: &Node) -> Self {
        if node.birth().is_inherited() {
            return self;
        }
        self.prepare(node.memory());
        // In this order, since the owner may free the memory.
        Self { _owner: Arc::new((node.memory().share_gpu(self.span), self._owner)), ..self }
    }

    /// Some of the values.
    ///
    /// # Panics
    ///
    /// If it does not have them.
    pub fn segment(&self, values: Range<usize>) -> Self {
        let [start, end] = [values.start, values.end].map(|index| index.saturating_mul(size_of::<T>()));
        Self { span: self.span.part(start..end), ..self.clone() }
    }

    /// The number of its GPU.
    pub fn device(&self) -> i32 {
        self.span.gpu as i32
    }

    /// Its `CUdeviceptr`.
    pub fn address(&self) -> u64 {
        self.span.start as u64
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.span.len / size_of::<T>()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.span.len == 0
    }

    /// Waits until the values are ready, and copies them to the host.
    ///
    /// # Errors
    ///
    /// If `into` has another length, or CUDA fails.
    pub fn copy_to_host(&self, into: &mut [T]) -> Result<()> {
        self.await_copy_of(into.len())?;
        crate::gpu::read(Values::Gpu(self.span), cast_slice_mut(into))
    }

    /// Waits until the array is ready, and overwrites it through the node's staging memory.
    ///
    /// # Errors
    ///
    /// If `values` has another length, or CUDA fails.
    pub fn copy_from_host(&self, node: &Node, values: &[T]) -> Result<()> {
        node.birth().check()?;
        self.await_copy_of(values.len())?;
        self.prepare(node.memory());
        // SAFETY: the constructor's caller has promised that the library may write to the array.
        unsafe { crate::gpu::write(&node.memory().gpu, Extent::Gpu(self.span), cast_slice(values)) }
    }

    fn await_copy_of(&self, len: usize) -> Result<()> {
        if len != self.len() {
            return Err(Error::misuse(format_args!("cannot copy between {len} values and {self:?}")));
        }
        ReadyToken::of_array(self.ready, Some(self.span))?.map_or(Ok(()), ReadyToken::wait)
    }

    /// The values of a request, if they are in a receive buffer on a GPU.
    pub(super) fn received_in(message: &Message) -> Option<Self> {
        let (span, owner) = (message.vals().gpu()?, message.receive_buffer()?.clone());
        Some(Self { span, ready: None, _owner: owner, values: PhantomData })
    }

    /// Sets a node up for transfers from and to this array's GPU.
    pub(super) fn prepare(&self, memory: &NodeMemory) {
        memory.gpu.prepare(self.span.gpu);
    }

    pub(super) fn into_receive_buffer(self, memory: &NodeMemory) -> Result<Arc<ReceiveBuffer>> {
        if self.ready.is_some() {
            return Err(Error::misuse("a receive buffer cannot wait for a CUDA event"));
        }
        self.prepare(memory);
        // SAFETY: the array keeps its bytes, which requests may write.
        Ok(unsafe { ReceiveBuffer::new(Extent::Gpu(self.span), Box::new(self)) })
    }
}

/// The arrays of a request or reply whose values are on a GPU.
#[derive(Clone)]
pub struct GpuBatch<T> {
    /// The keys, in any order. Repeats are allowed.
    pub keys: Vec<Key>,
    /// What is pushed, and where what is pulled goes. After a pull it is cut to the values received.
    pub vals: GpuArray<T>,
    /// How many values each key has, or empty if all have equally many. Unless it is empty, a pull writes to it.
    pub lens: Vec<i32>,
}

impl<T: Pod> GpuBatch<T> {
    pub(super) fn share(&self) -> Share<'_> {
        Share {
            keys: &self.keys,
            vals: Values::Gpu(self.vals.span),
            lens: &self.lens,
            ready: self.vals.ready,
        }
    }
}

// SAFETY: the vectors are its own, and the array's constructor has promised that requests may write the values.
unsafe impl<T: Pod> Arrays for GpuBatch<T> {
    fn raw(&mut self) -> RawArrays {
        RawArrays::new(&self.keys, Extent::Gpu(self.vals.span), &mut self.lens, self.vals.ready)
    }

    fn cut(&mut self, values: usize) {
        self.vals.span = self.vals.span.part(0..values * size_of::<T>());
    }

    fn prepare(&self, memory: &NodeMemory) {
        self.vals.prepare(memory);
    }
}

impl<T: Pod> OwnedBatch for GpuBatch<T> {
    type Value = T;
}
