//! The arrays of a push or pull, and how a request gets them and gives them back.

use std::ptr::NonNull;

use bytemuck::{Pod, cast_slice_mut};

use crate::base::error::Result;
use crate::customer::{Caller, Join, Key, Operation, Options, Output, OutputRegion, Share, Submission};
use crate::gpu::ReadyToken;
use crate::memory::{Extent, Values};
use crate::message::NodeMemory;

/// The arrays of a request that runs in the background. They come back with its result, to be used again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch<T> {
    /// The keys, in any order. Repeats are allowed.
    pub keys: Vec<Key>,
    /// What is pushed, and where what is pulled goes. A pull grows it if it is empty, and afterwards it is
    /// cut to the values received.
    pub vals: Vec<T>,
    /// How many values each key has, or empty if all have equally many. Unless it is empty, a pull writes the lengths
    /// of the reply to it.
    pub lens: Vec<i32>,
}

/// Where a request's arrays are. It pushes from `vals` and `lens`, and pulls into them.
#[derive(Clone, Copy)]
pub(crate) struct RawArrays {
    keys: NonNull<[Key]>,
    vals: Extent,
    lens: NonNull<[i32]>,
    ready: Option<ReadyToken>,
}

impl RawArrays {
    pub fn new(keys: &[Key], vals: Extent, lens: &mut [i32], ready: Option<ReadyToken>) -> Self {
        Self { keys: keys.into(), vals, lens: lens.into(), ready }
    }

    pub fn on_host<T: Pod>(keys: &[Key], vals: &mut [T], lens: &mut [i32]) -> Self {
        Self::new(keys, Extent::Host(cast_slice_mut(vals).into()), lens, None)
    }

    /// # Safety
    /// The arrays stay valid, and only the request uses them, until it has finished.
    #[inline]
    pub unsafe fn submission<'a, T: Pod>(self, operation: Operation, options: Options) -> Submission<'a> {
        let Self { keys, vals, lens, ready } = self;
        // SAFETY: as the caller promises. A part of the input is overwritten only once its server has it.
        let (pairs, output) = unsafe {
            let input = match vals {
                Extent::Host(bytes) => Values::Host(bytes.as_ref()),
                Extent::Gpu(span) => Values::Gpu(span),
            };
            (
                Share { keys: keys.as_ref(), vals: input, lens: lens.as_ref(), ready },
                OutputRegion::new(vals, ready),
            )
        };
        let mut submission = Submission::of::<T>(operation, options, pairs);
        if operation.pulls() {
            submission.output = Some(output);
            // A Rust caller whose `lens` is empty wants no lengths.
            submission.lens_capacity = Some(lens.len()).filter(|&count| count > 0);
        }
        submission
    }
}

/// A request's arrays, in any kind of memory.
///
/// # Safety
/// The arrays of `raw` do not move with their owner, and stay valid until it is dropped or grows. The values and the
/// lengths may be written.
pub(crate) unsafe trait Arrays: Send + 'static {
    fn raw(&mut self) -> RawArrays;

    /// Gives values that are empty this size, if they can grow.
    fn grow(&mut self, _bytes: usize) {}

    /// Keeps only the values that a pull has written, if the array can shrink. Its elements stay where they are.
    fn cut(&mut self, _values: usize) {}

    /// Sets a node up for transfers from and to this kind of memory.
    fn prepare(&self, _memory: &NodeMemory) {}
}

/// The arrays that a [`Request`](crate::Request) can own: a [`Batch`](crate::Batch), [`ForeignBatch`](crate::ForeignBatch),
/// [`GpuBatch`](crate::GpuBatch) or [`TensorBatch`](crate::TensorBatch).
#[expect(
    private_bounds,
    reason = "only the library's own batches keep the promises that a request relies on"
)]
pub trait OwnedBatch: Arrays {
    /// The type of the values.
    type Value: Pod;
}

impl<T: Pod + Send> OwnedBatch for Batch<T> {
    type Value = T;
}

// SAFETY: the vectors are its own.
unsafe impl<T: Pod + Send> Arrays for Batch<T> {
    fn raw(&mut self) -> RawArrays {
        RawArrays::on_host(&self.keys, &mut self.vals, &mut self.lens)
    }

    fn grow(&mut self, bytes: usize) {
        if self.vals.is_empty() {
            self.vals.resize(bytes / size_of::<T>(), T::zeroed());
        }
    }

    fn cut(&mut self, values: usize) {
        self.vals.truncate(values);
    }
}

// SAFETY: `Arrays` promises that the values may be written.
unsafe impl<A: Arrays> Output for A {
    fn vals(&mut self, bytes: usize) -> Result<Extent> {
        self.grow(bytes);
        Ok(self.raw().vals)
    }

    fn lens(&mut self, _count: usize) -> Result<&mut [i32]> {
        // SAFETY: `Arrays` promises that the lengths may be written, and their owner is borrowed exclusively.
        Ok(unsafe { self.raw().lens.as_mut() })
    }
}

/// The caller of a request who waits for it, and lends it the arrays meanwhile.
pub(super) struct Borrowing {
    arrays: RawArrays,
    received: NonNull<usize>,
}

// SAFETY: the pointers stand for borrows of plain data.
unsafe impl Send for Borrowing {}

impl Borrowing {
    /// # Safety
    /// The arrays and `received` stay valid, and only the request uses them, until it has finished.
    pub unsafe fn new(arrays: RawArrays, received: &mut usize) -> Self {
        Self { arrays, received: received.into() }
    }
}

// SAFETY: only the request asks for the arrays, and the constructor's promise holds until that has finished.
unsafe impl Arrays for Borrowing {
    fn raw(&mut self) -> RawArrays {
        self.arrays
    }
}

impl Caller for Borrowing {
    fn join(&mut self, replies: Join<'_>) -> Result<()> {
        let values = replies.write_to(self)?;
        // SAFETY: the request has not finished, so the constructor's promise holds.
        unsafe { self.received.write(values) };
        Ok(())
    }
}

/// The caller of a request that runs in the background: it owns the arrays, and hands them to the callback.
pub(super) struct Owning<A, F> {
    pulled: Option<usize>,
    /// `None` once the callback has run.
    rest: Option<(A, F)>,
}

impl<A, F: FnOnce(Result<Option<usize>>, A)> Owning<A, F> {
    /// `done` learns how many values have been written to the arrays, if any replies were joined.
    pub fn new(arrays: A, done: F) -> Self {
        Self { pulled: None, rest: Some((arrays, done)) }
    }
}

impl<A: Arrays, F: FnOnce(Result<Option<usize>>, A) + Send + 'static> Caller for Owning<A, F> {
    fn join(&mut self, replies: Join<'_>) -> Result<()> {
        let (arrays, _) = self.rest.as_mut().expect("the callback comes last");
        let values = replies.write_to(arrays)?;
        arrays.cut(values);
        self.pulled = Some(values);
        Ok(())
    }

    fn call_back(&mut self, result: Result<()>) {
        let (arrays, done) = self.rest.take().expect("the callback runs once");
        done(result.map(|()| self.pulled), arrays);
    }
}
