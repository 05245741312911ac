//! Values in GPU memory.

use std::any::Any;
use std::borrow::Borrow;
use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Key, Operation, Options, Origin, Received, Responder, Server, Worker};
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::customer::Room;
use crate::customer::join::Output;
use crate::customer::owning::Owning;
use crate::customer::slice::Share;
use crate::customer::submit::{Order, submit};
use crate::gpu::{Event, Events};
use crate::memory::{Extent, GpuSpan, Values};
use crate::message::{Lent, Payload, ReceiveBuffer};

/// Values in the memory of a GPU, which the host never touches. Clones and segments share them.
pub struct GpuArray<T> {
    span: GpuSpan,
    ready: Option<Event>,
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

    /// The same, which is neither read nor written until a `CUevent` has completed. No call blocks for that.
    ///
    /// # Safety
    ///
    /// The event stays until the owner is dropped.
    pub unsafe fn ready_after(self, event: *mut c_void) -> Self {
        // SAFETY: as the caller promises.
        Self { ready: unsafe { Event::new(event) }, ..self }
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
}

/// The arrays of a request or reply whose values are on a GPU.
#[derive(Clone)]
pub struct GpuBatch<T> {
    /// As in [`Pairs`](super::Pairs).
    pub keys: Vec<Key>,
    /// What is pushed, and where what is pulled goes. After a pull it is cut to the values received.
    pub vals: GpuArray<T>,
    /// As in [`Batch`](super::Batch).
    pub lens: Vec<i32>,
}

impl<T: Pod> GpuBatch<T> {
    fn share(&self) -> Share<'_> {
        Share {
            keys: &self.keys,
            vals: Values::Gpu(self.vals.span),
            lens: &self.lens,
            ready: self.vals.ready,
        }
    }
}

// SAFETY: the array's constructor has promised that requests may write it.
unsafe impl<T> Output for GpuBatch<T> {
    fn vals(&mut self, _bytes: usize) -> Result<Extent> {
        Ok(Extent::Gpu(self.vals.span))
    }

    fn lens(&mut self, _count: usize) -> Result<&mut [i32]> {
        Ok(&mut self.lens)
    }
}

impl<T: Pod + Send> Worker<T> {
    /// As [`submit`](Self::submit), for values on a GPU. When `done` is called, all that was pulled is there.
    ///
    /// # Errors
    ///
    /// As for [`submit`](Self::submit).
    pub fn submit_gpu(
        &self,
        operation: Operation,
        batch: GpuBatch<T>,
        options: Options,
        done: impl FnOnce(Result<()>, GpuBatch<T>) + Send + 'static,
    ) -> Result<i32> {
        let customer = self.commands().requester();
        let GpuArray { span, ready, .. } = batch.vals;
        customer.replier.memory()?.gpu.prepare(span.gpu);
        let done = move |pulled: Result<Option<usize>>, mut batch: GpuBatch<T>| {
            let cut = |pulled: usize| batch.vals.span.len = pulled * size_of::<T>();
            done(pulled.map(|pulled| pulled.map_or((), cut)), batch)
        };
        // SAFETY: the task owns the batch, whose elements do not move with it, until its callback.
        unsafe {
            let (keys, lens) = (&*std::ptr::from_ref(&batch.keys[..]), &*std::ptr::from_ref(&batch.lens[..]));
            let share = Share { keys, vals: Values::Gpu(span), lens, ready };
            let order = Self::order(operation, options, share)
                .with_output(Room::new(Extent::Gpu(span), ready), lens.len());
            submit(customer, &Order { has_callback: true, ..order }, Owning::new(batch, done))
        }
    }
}

impl<T: Pod> Responder<T> {
    /// Answers from a GPU. `batch`, such as an `Arc` of one, is kept until its values have been sent.
    ///
    /// # Errors
    ///
    /// As for [`respond`](Self::respond).
    pub fn respond_gpu(&self, to: &Origin, batch: impl Borrow<GpuBatch<T>> + Send + 'static) -> Result<()> {
        let (memory, mut meta, mut events) = (self.replier.memory()?, to.meta, Events::default());
        let lent = Lent::owning(&memory.pool, batch, |batch| {
            let share = batch.borrow().share();
            (meta, events.0[0]) = (to.reply_with::<T>(share), share.ready);
            share.content()
        })?;
        lent.content().gpu.inspect(|span| memory.gpu.prepare(span.gpu));
        self.replier.respond(to.sender(), meta, Payload::Lent(lent), events)
    }
}

impl<T: Pod> Server<T> {
    /// From now on, the values that this worker pushes with this first key go to the start of `buffer`, where
    /// [`Received::gpu_vals`] finds them. They stay until the handler has returned and the next such push arrives. A
    /// longer push is rejected.
    ///
    /// # Errors
    ///
    /// If the buffer has an event.
    pub fn receive_into_gpu(&self, worker: NodeId, key: Key, buffer: GpuArray<T>) -> Result<()> {
        if buffer.ready.is_some() {
            return Err(Error::misuse("a receive buffer cannot wait for a CUDA event"));
        }
        let customer = &self.commands().customer;
        customer.replier.memory()?.gpu.prepare(buffer.span.gpu);
        // SAFETY: the array keeps its bytes, which requests may write.
        customer.receive_into(worker, key, unsafe {
            ReceiveBuffer::new(Extent::Gpu(buffer.span), Box::new(buffer))
        })
    }
}

impl<T: Pod> Received<T> {
    /// The values, if they have gone to a buffer of [`Server::receive_into_gpu`]. [`pairs`](Self::pairs) then has none.
    pub fn gpu_vals(&self) -> Option<GpuArray<T>> {
        let (span, owner) = (self.message.vals().gpu()?, self.message.receive_buffer()?.clone());
        Some(GpuArray { span, ready: None, _owner: owner, values: PhantomData })
    }
}
