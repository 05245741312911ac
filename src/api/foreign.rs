//! Values in host memory that another library owns.

use std::ptr::NonNull;

use bytemuck::Pod;

use super::batch::{Arrays, OwnedBatch, RawArrays};
use crate::customer::Key;
use crate::memory::Extent;

/// The arrays of a request whose values stay where they are, such as in an array of NumPy's. `O` keeps them there.
pub struct ForeignBatch<T, O> {
    /// The keys, in any order. Repeats are allowed.
    pub keys: Vec<Key>,
    /// How many values each key has, or empty if all have equally many. Unless it is empty, a pull writes to it.
    pub lens: Vec<i32>,
    vals: NonNull<[T]>,
    _owner: O,
}

// SAFETY: the values are plain data, and their owner may be sent.
unsafe impl<T: Pod, O: Send> Send for ForeignBatch<T, O> {}

impl<T: Pod, O> ForeignBatch<T, O> {
    /// A batch without `lens`.
    ///
    /// # Safety
    ///
    /// The values are aligned, and stay valid until `owner` is dropped. Until the request that is given the batch has
    /// finished, nothing else writes to them. For a pull they are writable, and nothing else reads them either.
    pub unsafe fn new(keys: Vec<Key>, vals: NonNull<[T]>, owner: O) -> Self {
        Self { keys, lens: Vec::new(), vals, _owner: owner }
    }

    /// The number of values. After a pull, it is the number that were received.
    pub fn value_count(&self) -> usize {
        self.vals.len()
    }
}

// SAFETY: the vectors are its own, and the constructor's caller answers for the values.
unsafe impl<T: Pod, O: Send + 'static> Arrays for ForeignBatch<T, O> {
    fn raw(&mut self) -> RawArrays {
        let bytes = NonNull::slice_from_raw_parts(self.vals.cast(), self.vals.len() * size_of::<T>());
        RawArrays::new(&self.keys, Extent::Host(bytes), &mut self.lens, None)
    }

    fn cut(&mut self, values: usize) {
        self.vals = NonNull::slice_from_raw_parts(self.vals.cast(), values.min(self.vals.len()));
    }
}

impl<T: Pod, O: Send + 'static> OwnedBatch for ForeignBatch<T, O> {
    type Value = T;
}
