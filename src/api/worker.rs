//! The side that pushes and pulls.

use std::marker::PhantomData;
use std::ptr::NonNull;

use bytemuck::{Pod, cast_slice_mut};

use super::{Key, Node, Operation, Options, Pairs, SimpleApp};
use crate::base::error::Result;
use crate::customer::Room;
use crate::customer::join::{Join, Output};
use crate::customer::owning::Owning;
use crate::customer::slice::Share;
use crate::customer::submit::{Caller, Order, submit};
use crate::memory::Extent;
use crate::wire::frame::value_type::ValueType;

/// The arrays of a request that runs in the background. They come back with its result, to be used again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch<T> {
    /// As in [`Pairs`].
    pub keys: Vec<Key>,
    /// What is pushed, and where what is pulled goes. A pull grows it if it is empty, and afterwards it is
    /// cut to the values received.
    pub vals: Vec<T>,
    /// As in [`Pairs`]. Unless it is empty, a pull writes the lengths of the reply to it.
    pub lens: Vec<i32>,
}

// SAFETY: the values are its own.
unsafe impl<T: Pod> Output for Batch<T> {
    fn vals(&mut self, bytes: usize) -> Result<Extent> {
        if self.vals.is_empty() {
            self.vals.resize(bytes / size_of::<T>(), T::zeroed());
        }
        Ok(Extent::Host(cast_slice_mut(&mut self.vals).into()))
    }

    fn lens(&mut self, _count: usize) -> Result<&mut [i32]> {
        Ok(&mut self.lens)
    }
}

/// The outputs of a caller that waits for the request.
struct Borrowing {
    vals: NonNull<[u8]>,
    lens: NonNull<[i32]>,
    received: NonNull<usize>,
}

// SAFETY: the pointers stand for exclusive borrows of plain data.
unsafe impl Send for Borrowing {}

// SAFETY: the caller is still waiting, and no link uses the memory during the join.
unsafe impl Output for Borrowing {
    fn vals(&mut self, _bytes: usize) -> Result<Extent> {
        Ok(Extent::Host(self.vals))
    }

    fn lens(&mut self, _count: usize) -> Result<&mut [i32]> {
        // SAFETY: as above.
        Ok(unsafe { self.lens.as_mut() })
    }
}

impl Caller for Borrowing {
    fn join(&mut self, replies: Join<'_>) -> Result<()> {
        let values = replies.write_to(self)?;
        // SAFETY: the caller is still waiting.
        unsafe { self.received.write(values) };
        Ok(())
    }
}

/// Pushes and pulls values of type `T`. Any number of threads may share it.
///
/// Dropping it abandons its unfinished requests.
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

    pub(super) fn order<'a>(operation: Operation, options: Options, pairs: Share<'a>) -> Order<'a> {
        Order {
            operation,
            options,
            pairs: if operation.pushes() { pairs } else { Share::of_keys(pairs.keys) },
            value_type: ValueType::of::<T>(),
            bound_for: (0, 0),
            slices: None,
            room: None,
            lens_room: None,
            has_callback: false,
        }
    }

    /// # Safety
    /// The arrays stay valid, and only the request uses them, until it has finished.
    pub(super) unsafe fn order_in_place<'a>(
        operation: Operation,
        options: Options,
        keys: NonNull<[Key]>,
        vals: NonNull<[u8]>,
        lens: NonNull<[i32]>,
    ) -> Order<'a> {
        // SAFETY: as the caller promises. A part of the input is overwritten only once its server has it.
        let (pairs, room) = unsafe {
            (
                Pairs { keys: keys.as_ref(), vals: vals.as_ref(), lens: lens.as_ref() },
                Room::new(Extent::Host(vals), None),
            )
        };
        Self::order(operation, options, pairs.into()).with_output(room, lens.len())
    }

    /// Sends values, and returns once every server concerned has answered.
    ///
    /// # Errors
    ///
    /// If the arrays do not fit each other, a server has left, or the job has failed.
    pub fn push(&self, pairs: Pairs<'_, T>, options: Options) -> Result<()> {
        // SAFETY: the arrays are borrowed until the request has finished, which `wait` waits for.
        self.wait(unsafe {
            submit(self.app.requester(), &Self::order(Operation::Push, options, pairs.into()), ())
        }?)
    }

    /// Fetches values into the start of `vals`, and returns how many there were. Unless `lens` is empty, it
    /// gets each key's count. Without it, all keys must have equally many values, and not none.
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push), and if the replies do not fit.
    pub fn pull(&self, keys: &[Key], vals: &mut [T], lens: &mut [i32], options: Options) -> Result<usize> {
        self.router(Operation::Pull, keys, vals, lens, options)
    }

    /// Pushes `vals` and `lens`, and overwrites them as [`pull`](Self::pull) does.
    ///
    /// # Errors
    ///
    /// As for [`pull`](Self::pull).
    pub fn push_pull(
        &self,
        keys: &[Key],
        vals: &mut [T],
        lens: &mut [i32],
        options: Options,
    ) -> Result<usize> {
        self.router(Operation::PushPull, keys, vals, lens, options)
    }

    fn router(
        &self,
        operation: Operation,
        keys: &[Key],
        vals: &mut [T],
        lens: &mut [i32],
        options: Options,
    ) -> Result<usize> {
        let mut received = 0;
        let (vals, lens) = (NonNull::from(cast_slice_mut(vals)), NonNull::from(lens));
        let task = Borrowing { vals, lens, received: NonNull::from(&mut received) };
        // SAFETY: everything is borrowed until the request has finished, which `wait` waits for: a request to
        // servers without a callback never needs the waiting thread.
        let timestamp = unsafe {
            submit(
                self.app.requester(),
                &Self::order_in_place(operation, options, keys.into(), vals, lens),
                task,
            )
        };
        self.wait(timestamp?).map(|()| received)
    }

    /// Starts a request and returns its timestamp. It waits only for room in a queue past `PS_SEND_QUEUE_BYTES`.
    /// `done` gets the result and the arrays, on the worker's callback thread, and may make further requests.
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push). Then `done` is not called.
    pub fn submit(
        &self,
        operation: Operation,
        mut batch: Batch<T>,
        options: Options,
        done: impl FnOnce(Result<()>, Batch<T>) + Send + 'static,
    ) -> Result<i32> {
        let (keys, vals, lens) = (&batch.keys[..], cast_slice_mut(&mut batch.vals), &mut batch.lens[..]);
        let done = move |pulled: Result<Option<usize>>, mut batch: Batch<T>| {
            done(pulled.map(|pulled| batch.vals.truncate(pulled.unwrap_or(usize::MAX))), batch)
        };
        // SAFETY: the task owns the vectors, whose elements do not move with it, until its callback.
        unsafe {
            let order = Self::order_in_place(operation, options, keys.into(), vals.into(), lens.into());
            submit(self.app.requester(), &Order { has_callback: true, ..order }, Owning::new(batch, done))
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
}
