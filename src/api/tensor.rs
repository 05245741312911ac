//! Values in the library's own memory.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::{Key, Node, Operation, Options, Worker};
use crate::base::error::{Error, Result};
use crate::customer::join::Output;
use crate::customer::owning::Owning;
use crate::customer::submit::{Order, submit};
use crate::memory::{ALIGNMENT, Extent, TensorMemory};

/// A slice that peers on this host copy with a plain `memcpy`, and that RDMA uses in place. It may outlive its node.
///
/// Making and dropping one takes system calls, so keep it for many requests. Using it in a forked child panics.
pub struct Tensor<T> {
    memory: TensorMemory,
    values: PhantomData<T>,
}

impl<T: Pod> Deref for Tensor<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        assert!(!self.memory.is_missing(), "a forked child cannot use its parent's tensors");
        // SAFETY: the tensor owns the bytes, and peers only read them.
        cast_slice(unsafe { self.memory.as_raw().as_ref() })
    }
}

impl<T: Pod> DerefMut for Tensor<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        assert!(!self.memory.is_missing(), "a forked child cannot use its parent's tensors");
        // SAFETY: as above, and the tensor is borrowed exclusively.
        cast_slice_mut(unsafe { self.memory.as_raw().as_mut() })
    }
}

impl Node {
    /// A tensor of `len` zeros.
    ///
    /// # Errors
    ///
    /// If the node has not started, or there is no memory.
    pub fn tensor<T: Pod>(&self, len: usize) -> Result<Tensor<T>> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= ALIGNMENT) };
        Ok(Tensor { memory: self.tensor_memory(len.saturating_mul(size_of::<T>()))?, values: PhantomData })
    }

    pub(crate) fn tensor_memory(&self, bytes: usize) -> Result<TensorMemory> {
        self.router.birth.check()?;
        let config = self.config().ok_or_else(|| Error::misuse("a tensor needs a node that has started"))?;
        TensorMemory::new(
            &self.router.memory.pool,
            bytes,
            if config.allows_shm { config.shm_pool_bytes } else { 0 },
        )
    }
}

/// The arrays of a request that runs in the background, with its values in a [`Tensor`].
pub struct TensorBatch<T> {
    /// As in [`Pairs`](super::Pairs).
    pub keys: Vec<Key>,
    /// What is pushed, and where what is pulled goes. It keeps its length.
    pub vals: Tensor<T>,
    /// As in [`Batch`](super::Batch).
    pub lens: Vec<i32>,
}

// SAFETY: the values are its own.
unsafe impl<T> Output for TensorBatch<T> {
    fn vals(&mut self, _bytes: usize) -> Result<Extent> {
        Ok(Extent::Host(self.vals.memory.as_raw()))
    }

    fn lens(&mut self, _count: usize) -> Result<&mut [i32]> {
        Ok(&mut self.lens)
    }
}

impl<T: Pod + Send> Worker<T> {
    /// As [`submit`](Self::submit), for a tensor. The result counts the values that were pulled.
    ///
    /// # Errors
    ///
    /// As for [`submit`](Self::submit).
    pub fn submit_tensor(
        &self,
        operation: Operation,
        mut batch: TensorBatch<T>,
        options: Options,
        done: impl FnOnce(Result<usize>, TensorBatch<T>) + Send + 'static,
    ) -> Result<i32> {
        let (keys, vals, lens) = (&batch.keys[..], cast_slice_mut(&mut batch.vals), &mut batch.lens[..]);
        // SAFETY: the task owns the arrays, whose elements do not move with it, until its callback.
        unsafe {
            let order = Self::order_in_place(operation, options, keys.into(), vals.into(), lens.into());
            let task = Owning::new(batch, |pulled, batch| done(pulled.map(Option::unwrap_or_default), batch));
            submit(self.commands().requester(), &Order { has_callback: true, ..order }, task)
        }
    }
}
