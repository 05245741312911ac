//! The side that answers pushes and pulls.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::command::{SimpleApp, handler_from};
use super::gpu::{GpuArray, GpuBatch};
use super::node::Node;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::customer::{Handles, Key, Operation, Options, Pairs, Replier, Share};
use crate::gpu::ReadyTokens;
use crate::memory::ALIGNMENT;
use crate::message::{Lent, Message, Payload};
use crate::wire::frame::value_type::ValueType;
use crate::wire::frame::{KEYS, LENS, Meta, VALS};

/// Who has asked what. A copy of it is all that is needed to answer, at any time and from any thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    sender: NodeId,
    meta: Meta,
}

impl Origin {
    /// The worker.
    pub fn sender(&self) -> NodeId {
        self.sender
    }

    /// Counts the processes that have had the worker's id, up to the one that has sent this.
    pub fn incarnation(&self) -> u32 {
        self.meta.incarnation.max(1)
    }

    /// What the worker asks for.
    pub fn operation(&self) -> Operation {
        match (self.meta.push, self.meta.pull) {
            (true, true) => Operation::PushPull,
            (true, false) => Operation::Push,
            (false, _) => Operation::Pull,
        }
    }

    /// The options that the worker gave.
    pub fn options(&self) -> Options {
        Options { cmd: self.meta.head, priority: self.meta.priority }
    }

    fn reply_with<T: Pod>(&self, pairs: Share<'_>) -> Meta {
        Meta { arrays: pairs.arrays(), types: ValueType::of::<T>().tags(), ..self.meta.reply() }
    }
}

/// A request with its arrays, which stay valid for as long as it is kept, even beyond the node.
pub struct Received<T> {
    message: Message,
    values: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Received<T> {
    /// Whom to answer.
    pub fn origin(&self) -> Origin {
        Origin { sender: self.message.sender, meta: self.message.meta }
    }

    /// This server's share of the request. A pull has keys only.
    pub fn pairs(&self) -> Pairs<'_, T> {
        let [keys, vals, lens] = [KEYS, VALS, LENS].map(|section| self.message.section(section));
        Pairs { keys: cast_slice(keys), vals: cast_slice(vals), lens: cast_slice(lens) }
    }

    /// The values, to work on in place.
    pub fn vals_mut(&mut self) -> &mut [T] {
        cast_slice_mut(self.message.section_mut(VALS))
    }

    /// The values, if they have gone to a buffer of [`Server::receive_into_gpu`]. [`pairs`](Self::pairs) then has none.
    pub fn gpu_vals(&self) -> Option<GpuArray<T>> {
        GpuArray::received_in(&self.message)
    }
}

/// Answers requests. It waits only for room in a queue past `PS_SEND_QUEUE_BYTES`, and never runs a handler.
pub struct Responder<T> {
    replier: Replier,
    values: PhantomData<fn(T) -> T>,
}

impl<T> Clone for Responder<T> {
    fn clone(&self) -> Self {
        Self { replier: self.replier.clone(), values: PhantomData }
    }
}

impl<T: Pod> Responder<T> {
    /// A request for the handler, unless it does not fit `T` and has been rejected.
    #[inline]
    fn admit(&self, message: Message) -> Option<Received<T>> {
        let is_admitted = self.replier.admits(&message, ValueType::of::<T>());
        if is_admitted { Some(Received { message, values: PhantomData }) } else { None }
    }

    /// Answers with a copy of the pairs. A push needs none: pass `Pairs::default()`.
    ///
    /// # Errors
    ///
    /// If the reply is over `PS_MAX_MESSAGE_BYTES`. That the worker has left or the job has ended is none.
    pub fn respond(&self, to: &Origin, pairs: Pairs<'_, T>) -> Result<()> {
        let pairs = Share::from(pairs);
        let (meta, content) = (to.reply_with::<T>(pairs), pairs.content());
        if self.replier.respond_if_small(to.sender, meta, content)? {
            return Ok(());
        }
        self.replier.respond(to.sender, meta, Payload::Borrowed(content), ReadyTokens::default())
    }

    /// Answers without a copy. `owner`, such as an `Arc`, is kept until what `view` finds in it has been sent.
    ///
    /// # Errors
    ///
    /// If the reply is over `PS_MAX_MESSAGE_BYTES`.
    pub fn respond_with<O: Send + 'static>(
        &self,
        to: &Origin,
        owner: O,
        view: impl FnOnce(&O) -> Pairs<'_, T>,
    ) -> Result<()> {
        let mut meta = to.meta;
        let lent = Lent::owning(&self.replier.memory()?.pool, owner, |owner| {
            let pairs = Share::from(view(owner));
            meta = to.reply_with::<T>(pairs);
            pairs.content()
        })?;
        self.replier.respond(to.sender, meta, Payload::Lent(lent), ReadyTokens::default())
    }

    /// Answers from a GPU. `batch`, such as an `Arc` of one, is kept until its values have been sent.
    ///
    /// # Errors
    ///
    /// If the reply is over `PS_MAX_MESSAGE_BYTES`.
    pub fn respond_gpu(&self, to: &Origin, batch: impl Borrow<GpuBatch<T>> + Send + 'static) -> Result<()> {
        let (memory, mut meta, mut ready) = (self.replier.memory()?, to.meta, None);
        batch.borrow().vals.prepare(memory);
        let lent = Lent::owning(&memory.pool, batch, |batch| {
            let share = batch.borrow().share();
            meta = to.reply_with::<T>(share);
            ready = share.ready;
            share.content()
        })?;
        self.replier.respond(to.sender, meta, Payload::Lent(lent), ReadyTokens::of(ready))
    }

    /// Answers with an error. That request fails with [`ErrorKind::Rejected`](crate::ErrorKind::Rejected) and
    /// this reason, and the job goes on.
    ///
    /// # Errors
    ///
    /// In a forked child.
    pub fn reject(&self, to: &Origin, reason: &str) -> Result<()> {
        self.replier.reject(to.sender, &to.meta, reason)
    }
}

/// Handles the pushes and pulls of values of type `T` for one app id.
///
/// Once it has a handler, dropping it does not stop it, as [`SimpleApp`] explains. [`close`](Self::close) does.
///
/// # Examples
///
/// A server keeps the sum of what is pushed to each key, and rejects a push that does not have one value for each:
///
/// ```
/// use std::collections::HashMap;
///
/// use pslite_rs::{Key, Node, Operation, Pairs, Result, Server};
///
/// fn serve(node: &Node) -> Result<()> {
///     let mut sums = HashMap::<Key, f32>::new();
///     Server::<f32>::new(node, 0)?.set_handler(move |request, responder| {
///         let (origin, Pairs { keys, vals, .. }) = (request.origin(), request.pairs());
///         let answered = if origin.operation() != Operation::Pull && vals.len() != keys.len() {
///             responder.reject(&origin, "each key takes one value")
///         } else {
///             for (&key, value) in keys.iter().zip(vals) {
///                 *sums.entry(key).or_default() += value;
///             }
///             let reply: Vec<f32> = keys.iter().map(|key| sums.get(key).copied().unwrap_or(0.0)).collect();
///             responder.respond(&origin, Pairs::new(keys, &reply))
///         };
///         if let Err(error) = answered {
///             eprintln!("cannot answer {}: {error}", origin.sender());
///         }
///     });
///     // Serves until every worker has finalized.
///     node.finalize()
/// }
/// # mod job { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rust/doc_job.rs")); }
/// # job::run_job(serve, job::check_sums);
/// ```
pub struct Server<T> {
    app: SimpleApp,
    values: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Server<T> {
    /// A server without a handler. Requests wait for one, also those that came before this call.
    ///
    /// # Errors
    ///
    /// If the node has a server with this app id already.
    pub fn new(node: &Node, app: i32) -> Result<Self> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= ALIGNMENT) };
        let app = SimpleApp::new(node, app, app)?;
        app.customer.replier().expect_values(ValueType::of::<T>())?;
        Ok(Self { app, values: PhantomData })
    }

    /// Returns once no handler runs and the handlers have been dropped. Requests then wait for the next server with
    /// this app id.
    pub fn close(self) {
        self.app.close();
    }

    /// The commands that share this server's id. Their handler never overlaps with that of the data.
    pub fn commands(&self) -> &SimpleApp {
        &self.app
    }

    /// For answering outside the handler.
    pub fn responder(&self) -> Responder<T> {
        Responder { replier: self.app.customer.replier().clone(), values: PhantomData }
    }

    /// From now on, the values that this worker pushes with this first key go to the start of `buffer`, where
    /// [`Received::gpu_vals`] finds them. They stay until the handler has returned and the next such push arrives. A
    /// longer push is rejected.
    ///
    /// # Errors
    ///
    /// If the buffer has an event.
    pub fn receive_into_gpu(&self, worker: NodeId, key: Key, buffer: GpuArray<T>) -> Result<()> {
        let customer = &self.app.customer;
        customer.receive_into(worker, key, buffer.into_receive_buffer(customer.replier().memory()?)?)
    }

    /// Sets what is called for each request, one at a time, on the server's own thread. Each must be answered
    /// once, sooner or later. A panic fails the job.
    ///
    /// A request whose values are of another numeric type, or are no whole number of `T`, is rejected instead.
    pub fn set_handler(&self, mut handle: impl FnMut(Received<T>, &Responder<T>) + Send + 'static) {
        let responder = self.responder();
        let handler = handler_from(move |message| {
            if let Some(request) = responder.admit(message) {
                handle(request, &responder);
            }
        });
        self.app.serve(Handles::Data, handler);
    }

    /// Sets a handler as [`set_handler`](Self::set_handler) does, and has `threads` threads call it at once. One worker's
    /// requests are still handled one at a time and in order, and no call overlaps that of a command.
    ///
    /// # Errors
    ///
    /// If the server has more threads already, `threads` is over 256, or the server has a receive buffer.
    pub fn set_concurrent_handler(
        &self,
        threads: usize,
        handle: impl Fn(Received<T>, &Responder<T>) + Send + Sync + 'static,
    ) -> Result<()> {
        self.app.customer.set_handler_threads(threads)?;
        let responder = self.responder();
        let handler = move |message| {
            if let Some(request) = responder.admit(message) {
                handle(request, &responder);
            }
        };
        self.app.serve(Handles::Data, Arc::new(handler));
        Ok(())
    }
}
