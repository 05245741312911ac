//! Values in the library's own memory.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::batch::{Arrays, OwnedBatch, RawArrays};
use crate::base::error::Result;
use crate::customer::Key;
use crate::memory::{ALIGNMENT, TensorMemory};

/// A slice that peers on this host copy with a plain `memcpy`, and that RDMA uses in place. It may outlive its node.
///
/// Making and dropping one takes system calls, so keep it for many requests. Using it in a forked child panics.
pub struct Tensor<T> {
    memory: TensorMemory,
    values: PhantomData<T>,
}

impl<T: Pod> Tensor<T> {
    /// `allocate` is given a number of bytes.
    pub(super) fn new(len: usize, allocate: impl FnOnce(usize) -> Result<TensorMemory>) -> Result<Self> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= ALIGNMENT) };
        Ok(Self { memory: allocate(len.saturating_mul(size_of::<T>()))?, values: PhantomData })
    }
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
        // SAFETY: the tensor owns the bytes and is borrowed exclusively, and peers only read them.
        cast_slice_mut(unsafe { self.memory.as_raw().as_mut() })
    }
}

/// The arrays of a request that runs in the background, with its values in a [`Tensor`].
pub struct TensorBatch<T> {
    /// The keys, in any order. Repeats are allowed.
    pub keys: Vec<Key>,
    /// What is pushed, and where what is pulled goes. It keeps its length.
    pub vals: Tensor<T>,
    /// How many values each key has, or empty if all have equally many. Unless it is empty, a pull writes to it.
    pub lens: Vec<i32>,
}

// SAFETY: the vectors and the tensor are its own.
unsafe impl<T: Pod + Send> Arrays for TensorBatch<T> {
    fn raw(&mut self) -> RawArrays {
        RawArrays::on_host(&self.keys, &mut self.vals, &mut self.lens)
    }
}

impl<T: Pod + Send> OwnedBatch for TensorBatch<T> {
    type Value = T;
}
