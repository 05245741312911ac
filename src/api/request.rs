//! A push or pull as a future.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::batch::OwnedBatch;
use super::slices::{KeySlices, submit_in};
use crate::base::error::Result;
use crate::base::sync::Mutex;
use crate::base::sys::Birth;
use crate::customer::{Caller, Customer, Join, Operation, Options, Watch};
use crate::memory::PoolArc;

/// The arrays, until the program takes them back. The library shares them, since a request may outlive its handle.
type SharedBatch<B> = PoolArc<Mutex<Option<B>>>;

struct Sharing<B>(SharedBatch<B>);

impl<B: OwnedBatch> Caller for Sharing<B> {
    fn join(&mut self, replies: Join<'_>) -> Result<()> {
        let mut shared = self.0.lock();
        let batch = shared.as_mut().expect("the batch is taken only after the request has finished");
        let values = replies.write_to(batch)?;
        batch.cut(values);
        Ok(())
    }
}

/// A push or pull that is under way, from [`Worker::request`](crate::Worker::request). It is a future, which needs no
/// particular runtime, and a thread can also [wait](Self::wait) for it. Either gives the batch back.
///
/// Dropping it does not cancel the request. It keeps its worker's ids in use until then.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// use pslite_rs::{Batch, Node, Operation, Options, Result, Worker};
///
/// fn work(node: &Node) -> Result<()> {
///     let worker = Worker::<f32>::new(node, 0, 0)?;
///     let batch = Batch { keys: vec![7], vals: vec![1.0, 2.0, 3.0], lens: Vec::new() };
///     let request = worker.request(Operation::PushPull, batch, Options::default())?;
///     while !request.wait_timeout(Duration::from_secs(1)) {
///         println!("still waiting");
///     }
///     // In an async function, `request.await?`.
///     assert_eq!(request.wait()?.vals, [1.0, 2.0, 3.0]);
///     node.finalize()
/// }
/// # mod job { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rust/doc_job.rs")); }
/// # job::run_job(job::serve_rows, work);
/// ```
#[must_use = "only its result says whether the request has succeeded"]
pub struct Request<B> {
    timestamp: i32,
    batch: ManuallyDrop<SharedBatch<B>>,
    /// Set once the program has waited in vain.
    watch: OnceLock<Watch>,
    customer: Arc<Customer>,
    birth: Birth,
}

impl<B: OwnedBatch> Request<B> {
    pub(super) fn send(
        customer: &Arc<Customer>,
        operation: Operation,
        mut batch: B,
        options: Options,
        slices: Option<&KeySlices>,
    ) -> Result<Self> {
        let (memory, arrays) = (customer.replier().memory()?, batch.raw());
        batch.prepare(memory);
        let batch = PoolArc::new(&memory.pool, Mutex::new(Some(batch)))?;
        // SAFETY: the caller shares the arrays, whose elements do not move with them. They are taken out only after the
        // request has finished.
        let timestamp = unsafe {
            submit_in(
                slices,
                customer,
                &arrays.submission::<B::Value>(operation, options),
                Sharing(batch.clone()),
            )
        }?;
        let (batch, customer) = (ManuallyDrop::new(batch), customer.clone());
        Ok(Self { timestamp, batch, watch: OnceLock::new(), customer, birth: Birth::now() })
    }

    /// The number by which logs and traces know the request.
    pub fn timestamp(&self) -> i32 {
        self.timestamp
    }

    /// Blocks until the request has finished, but no longer than `limit`. Returns whether it has, with or without success.
    pub fn wait_timeout(&self, limit: Duration) -> bool {
        let waited = self.customer.wait_until(self.timestamp, Instant::now().checked_add(limit));
        if waited == Ok(false) && !limit.is_zero() {
            // A program that waits in slices must not look idle between them.
            self.watch();
        }
        waited.unwrap_or(true)
    }

    /// Returns whether the request has finished. If not, its end wakes `waker`, in place of an earlier one.
    pub fn poll_finished(&self, waker: &Waker) -> bool {
        self.wait_timeout(Duration::ZERO) || !self.watch().register(waker)
    }

    fn watch(&self) -> &Watch {
        self.watch.get_or_init(|| Watch::new(self.customer.clone(), self.timestamp))
    }

    /// Blocks until the request has finished. After a pull, the batch has the values that were received.
    ///
    /// # Errors
    ///
    /// The request's error.
    pub fn wait(self) -> Result<B> {
        self.finish()
    }

    fn finish(&self) -> Result<B> {
        self.customer.wait(self.timestamp)?;
        Ok(self.batch.lock().take().expect("a future is not polled after it has completed"))
    }
}

impl<B: OwnedBatch> Future for Request<B> {
    type Output = Result<B>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<B>> {
        if !self.poll_finished(context.waker()) {
            return Poll::Pending;
        }
        let request = self.get_mut();
        request.watch.take();
        Poll::Ready(request.finish())
    }
}

/// Nothing in it refers to its own address.
impl<B> Unpin for Request<B> {}

impl<B> Drop for Request<B> {
    fn drop(&mut self) {
        // A forked child must not touch the pool, whose locks may be held for ever.
        if !self.birth.is_inherited() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.batch) };
        }
    }
}
