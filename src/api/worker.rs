//! The side that pushes and pulls.

use std::marker::PhantomData;
use std::ops::Range;
use std::time::Duration;

use bytemuck::Pod;

use super::batch::{Arrays, Batch, Borrowing, OwnedBatch, Owning, RawArrays};
use super::command::SimpleApp;
use super::gpu::GpuBatch;
use super::node::Node;
use super::request::Request;
use super::slices::{KeySlices, submit_in};
use super::tensor::TensorBatch;
use crate::base::error::Result;
use crate::customer::{Key, Operation, Options, Pairs, Submission, submit};

/// Pushes and pulls values of type `T`. Any number of threads may share it.
///
/// Dropping it abandons its unfinished requests.
///
/// # Examples
///
/// A worker stores two rows of three values, and reads one back:
///
/// ```
/// use pslite_rs::{Node, Options, Pairs, Result, Worker};
///
/// fn work(node: &Node) -> Result<()> {
///     let worker = Worker::<f32>::new(node, 0, 0)?;
///     worker.push(Pairs::new(&[10, 11], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), Options::default())?;
///
///     let mut row = [0.0; 3];
///     worker.pull(&[11], &mut row, &mut [], Options::default())?;
///     assert_eq!(row, [4.0, 5.0, 6.0]);
///     node.finalize()
/// }
/// # mod job { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rust/doc_job.rs")); }
/// # job::run_job(job::serve_rows, work);
/// ```
pub struct Worker<T> {
    app: SimpleApp,
    values: PhantomData<fn(T) -> T>,
}

impl<T: Pod + Send> Worker<T> {
    /// A worker that talks to the servers with this app id. `customer` tells it from this node's other
    /// workers of that app.
    ///
    /// # Errors
    ///
    /// If the node has an object with these ids already.
    pub fn new(node: &Node, app: i32, customer: i32) -> Result<Self> {
        Ok(Self { app: SimpleApp::new(node, app, customer)?, values: PhantomData })
    }

    /// The commands that share this worker's ids.
    pub fn commands(&self) -> &SimpleApp {
        &self.app
    }

    /// Sends values, and returns once every server concerned has answered.
    ///
    /// # Errors
    ///
    /// If the arrays do not fit each other, a server has left, or the job has failed.
    pub fn push(&self, pairs: Pairs<'_, T>, options: Options) -> Result<()> {
        let submission = Submission::of::<T>(Operation::Push, options, pairs.into());
        // SAFETY: the arrays are borrowed until the request has finished, which `wait` waits for.
        self.wait(unsafe { submit(self.app.requester(), &submission, ()) }?)
    }

    /// Fetches values into the start of `vals`, and returns how many there were. Unless `lens` is empty, it
    /// gets each key's count. Without it, all keys must have equally many values, and not none.
    ///
    /// # Errors
    ///
    /// If the arrays or the replies do not fit, a server has left, or the job has failed.
    pub fn pull(&self, keys: &[Key], vals: &mut [T], lens: &mut [i32], options: Options) -> Result<usize> {
        self.fetch(Operation::Pull, keys, vals, lens, options)
    }

    /// Pushes `vals` and `lens`, and overwrites them as [`pull`](Self::pull) does.
    ///
    /// # Errors
    ///
    /// If the arrays or the replies do not fit, a server has left, or the job has failed.
    pub fn push_pull(
        &self,
        keys: &[Key],
        vals: &mut [T],
        lens: &mut [i32],
        options: Options,
    ) -> Result<usize> {
        self.fetch(Operation::PushPull, keys, vals, lens, options)
    }

    fn fetch(
        &self,
        operation: Operation,
        keys: &[Key],
        vals: &mut [T],
        lens: &mut [i32],
        options: Options,
    ) -> Result<usize> {
        let mut received = 0;
        let arrays = RawArrays::on_host(keys, vals, lens);
        // SAFETY: everything is borrowed until the request has finished, which `wait` waits for: a request to
        // servers without a callback never needs the waiting thread.
        let timestamp = unsafe {
            let caller = Borrowing::new(arrays, &mut received);
            submit(self.app.requester(), &arrays.submission::<T>(operation, options), caller)
        }?;
        self.wait(timestamp)?;
        Ok(received)
    }

    /// Starts a request, and returns it as a future. It waits only for room in a queue past `PS_SEND_QUEUE_BYTES`.
    ///
    /// # Errors
    ///
    /// If the arrays do not fit each other, a server has left, or the job has failed.
    pub fn request<B: OwnedBatch<Value = T>>(
        &self,
        operation: Operation,
        batch: B,
        options: Options,
    ) -> Result<Request<B>> {
        Request::send(self.app.requester(), operation, batch, options, None)
    }

    /// Starts a push as [`request`](Self::request) does, and sends each slice of its keys to the server of that rank, whichever
    /// keys that owns. Slices may overlap, so that one request can write to several copies.
    ///
    /// # Errors
    ///
    /// Also if the batch has `lens`, or a slice is not within its keys.
    pub fn request_sliced(
        &self,
        slices: &[(u32, Range<usize>)],
        batch: Batch<T>,
        options: Options,
    ) -> Result<Request<Batch<T>>> {
        Request::send(self.app.requester(), Operation::Push, batch, options, Some(slices))
    }

    /// [`request_sliced`](Self::request_sliced) with a callback, as [`submit`](Self::submit) has.
    ///
    /// # Errors
    ///
    /// Those of `request_sliced`. Then `done` is not called.
    pub fn submit_sliced(
        &self,
        slices: &[(u32, Range<usize>)],
        batch: Batch<T>,
        options: Options,
        done: impl FnOnce(Result<()>, Batch<T>) + Send + 'static,
    ) -> Result<i32> {
        self.submit_owned(Operation::Push, batch, options, Some(slices), move |pushed, batch| {
            done(pushed.map(drop), batch)
        })
    }

    /// From now on, a server's replacement gets every push that is not finished, even if its predecessor had answered its own
    /// share. That is for servers which copy their values from each other: what one of them lacks then still comes from here.
    pub fn repeat_unfinished_pushes(&self) {
        self.app.customer.repeat_unfinished_pushes();
    }

    /// Starts a request and returns its timestamp. It waits only for room in a queue past `PS_SEND_QUEUE_BYTES`.
    /// `done` gets the result and the arrays, on the worker's callback thread, and may make further requests.
    ///
    /// # Errors
    ///
    /// If the arrays do not fit each other, a server has left, or the job has failed. Then `done` is not called.
    pub fn submit(
        &self,
        operation: Operation,
        batch: Batch<T>,
        options: Options,
        done: impl FnOnce(Result<()>, Batch<T>) + Send + 'static,
    ) -> Result<i32> {
        self.submit_owned(operation, batch, options, None, move |pulled, batch| done(pulled.map(drop), batch))
    }

    /// Starts a request with values on a GPU, and returns its timestamp. When `done` is called, on the worker's
    /// callback thread, all that was pulled is there.
    ///
    /// # Errors
    ///
    /// If the arrays do not fit each other, a server has left, or the job has failed. Then `done` is not called.
    pub fn submit_gpu(
        &self,
        operation: Operation,
        batch: GpuBatch<T>,
        options: Options,
        done: impl FnOnce(Result<()>, GpuBatch<T>) + Send + 'static,
    ) -> Result<i32> {
        batch.prepare(self.app.requester().replier().memory()?);
        self.submit_owned(operation, batch, options, None, move |pulled, batch| done(pulled.map(drop), batch))
    }

    /// Starts a request with values in a tensor, and returns its timestamp. `done` gets the number of values that were
    /// pulled, on the worker's callback thread.
    ///
    /// # Errors
    ///
    /// If the arrays do not fit each other, a server has left, or the job has failed. Then `done` is not called.
    pub fn submit_tensor(
        &self,
        operation: Operation,
        batch: TensorBatch<T>,
        options: Options,
        done: impl FnOnce(Result<usize>, TensorBatch<T>) + Send + 'static,
    ) -> Result<i32> {
        self.submit_owned(operation, batch, options, None, |pulled, batch| {
            done(pulled.map(Option::unwrap_or_default), batch)
        })
    }

    #[inline(always)]
    fn submit_owned<A: Arrays>(
        &self,
        operation: Operation,
        mut arrays: A,
        options: Options,
        slices: Option<&KeySlices>,
        done: impl FnOnce(Result<Option<usize>>, A) + Send + 'static,
    ) -> Result<i32> {
        // SAFETY: the request owns the arrays, whose elements do not move with them, until its callback.
        unsafe {
            let submission =
                Submission { has_callback: true, ..arrays.raw().submission::<T>(operation, options) };
            submit_in(slices, self.app.requester(), &submission, Owning::new(arrays, done))
        }
    }

    /// Blocks until a request has finished and its callback has returned.
    ///
    /// # Errors
    ///
    /// The request's error, or a misuse if the wait could never end.
    pub fn wait(&self, timestamp: i32) -> Result<()> {
        self.app.wait(timestamp)
    }

    /// Waits as [`wait`](Self::wait) does, but no longer than `limit`. Returns false if the request goes on.
    ///
    /// # Errors
    ///
    /// The request's error, or a misuse if the wait could never end.
    pub fn wait_timeout(&self, timestamp: i32, limit: Duration) -> Result<bool> {
        self.app.wait_timeout(timestamp, limit)
    }
}
