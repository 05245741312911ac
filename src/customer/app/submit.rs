//! Sending one push or pull.

use bytemuck::Pod;

use super::customer::Customer;
use crate::base::config::Role;
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::customer::request::join::{Join, Slicing};
use crate::customer::request::owners::{Key, Owners};
use crate::customer::request::permutation::{Permutation, Permuted, ValueCopy};
use crate::customer::request::replies::Shape;
use crate::customer::request::slice::{Share, Slice, check, slice};
use crate::customer::request::{OutputRegion, Part, Purpose, Request, Task};
use crate::gpu::ReadyTokens;
use crate::memory::Few;
use crate::message::{Hold, NodeMemory};
use crate::wire::frame::value_type::ValueType;
use crate::wire::frame::{Meta, TargetDevice};

/// What a request asks of the servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Sends values.
    Push,
    /// Asks for values.
    Pull,
    /// Sends values, and gets values in reply.
    PushPull,
}

impl Operation {
    pub(crate) fn pushes(self) -> bool {
        self != Self::Pull
    }

    pub(crate) fn pulls(self) -> bool {
        self != Self::Push
    }
}

/// What a request may say besides its data. The default is 0 for both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Any number, for the server's handler.
    pub cmd: i32,
    /// A higher one overtakes lower ones that are still queued, and so does its reply.
    pub priority: i32,
}

impl Options {
    /// These options with another `cmd`.
    pub fn cmd(self, cmd: i32) -> Self {
        Self { cmd, ..self }
    }

    /// These options with another priority.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }
}

/// A push or pull, as its caller states it.
pub(crate) struct Submission<'a> {
    pub operation: Operation,
    pub options: Options,
    /// A pull has keys only.
    pub pairs: Share<'a>,
    pub value_type: ValueType,
    /// The type and number of the device that the program names for the receiver.
    pub target_device: TargetDevice,
    /// What a program's own slicer has made of the pairs.
    pub slices: Option<&'a [Slice<'a>]>,
    /// The output as it is now, if it is not empty.
    pub output: Option<OutputRegion>,
    /// The size of the output for lengths, if there is one. 0 if it is to grow.
    pub lens_capacity: Option<usize>,
    pub has_callback: bool,
}

impl<'a> Submission<'a> {
    /// One for values of type `T`, without an output or a callback.
    #[inline]
    pub fn of<T: Pod>(operation: Operation, options: Options, pairs: Share<'a>) -> Self {
        Self {
            operation,
            options,
            pairs: if operation.pushes() { pairs } else { Share::of_keys(pairs.keys) },
            value_type: ValueType::of::<T>(),
            target_device: TargetDevice::default(),
            slices: None,
            output: None,
            lens_capacity: None,
            has_callback: false,
        }
    }

    fn check(&self, role: Role) -> Result<()> {
        if role != Role::Worker {
            return Err(Error::misuse(format_args!(
                "only a worker can push or pull, and this node is a {role}"
            )));
        }
        if self.value_type.bytes == 0 {
            return Err(Error::misuse("a value cannot have a size of 0 bytes"));
        }
        let keys = self.pairs.keys.len();
        if self.operation.pulls() && keys > 0 && self.slices.is_some_and(<[_]>::is_empty) {
            return Err(Error::misuse(format_args!(
                "the slicer has given none of a pull's {keys} keys to a server"
            )));
        }
        match self.lens_capacity {
            Some(count @ 1..) if count != keys => {
                Err(Error::misuse(format_args!("the output for lens has {count} elements for {keys} keys")))
            }
            _ => Ok(()),
        }
    }
}

/// The side of a request that its API provides: the output, the callback, and what owns the arrays.
pub(crate) trait Caller: Send + 'static {
    /// Takes the replies to a pull.
    fn join(&mut self, _replies: Join<'_>) -> Result<()> {
        Ok(())
    }

    /// Called once, if the submission has a callback.
    fn call_back(&mut self, _result: Result<()>) {}

    /// What keeps the submission's arrays valid, if it may be dropped once they have been delivered. A pull reads its
    /// keys again after that.
    fn take_inputs(&mut self) -> Option<Hold> {
        None
    }

    /// Whether the program keeps the values anyway, so that they cost no memory while they are queued.
    fn sends_view(&self) -> bool {
        false
    }
}

impl Caller for () {}

struct DataTask<C> {
    /// The keys as the caller gave them. Only a pull may use them, and only until it has finished.
    keys: *const [Key],
    slicing: Slicing,
    shape: Shape,
    caller: C,
}

// SAFETY: the keys are only read.
unsafe impl<C: Send> Send for DataTask<C> {}

impl<C: Caller> Task for DataTask<C> {
    fn join(&mut self, memory: &NodeMemory, parts: &mut [Part]) -> Result<()> {
        // SAFETY: only a pull is joined, before it finishes.
        let keys = unsafe { &*self.keys };
        self.caller.join(Join { memory, parts, keys, slicing: &self.slicing, shape: self.shape })
    }

    fn call_back(&mut self, result: Result<()>) {
        self.caller.call_back(result);
    }
}

/// What is sent to which server, and what it takes to keep that valid.
struct Plan<'a> {
    slices: &'a [Slice<'a>],
    slicing: Slicing,
    inputs: Option<Hold>,
    /// Fills the slices' values once they are ready.
    gather: Option<ValueCopy>,
    is_view: bool,
}

/// Sends a request, and returns its timestamp. On an error nothing is sent, and no callback runs.
///
/// # Safety
/// The submission's arrays and tokens stay valid until the caller is dropped or, if that is earlier, the request has
/// finished. Except for the keys of a pull and the output, they need not outlast the caller's inputs.
pub(crate) unsafe fn submit(
    customer: &Customer,
    submission: &Submission<'_>,
    mut caller: impl Caller,
) -> Result<i32> {
    let (memory, job_view) = (&customer.router.memory, customer.router.ready()?);
    submission.check(job_view.me.role())?;
    let plan = Plan {
        slices: &[],
        slicing: Slicing::InOrder,
        inputs: caller.take_inputs(),
        gather: None,
        is_view: caller.sends_view(),
    };
    let by_range;
    let plan = match submission.slices {
        Some(slices) => Plan { slices, slicing: Slicing::Custom, ..plan },
        None if submission.pairs.keys.is_empty() => plan,
        None => {
            check(submission.pairs, submission.value_type.bytes)?;
            let Some(owners) = Owners::new(job_view.roster.servers.len() as u32) else {
                return Err(Error::misuse("the job has no server to push to or pull from"));
            };
            by_range = slice(&memory.pool, submission.pairs, submission.value_type.bytes, owners)?;
            let Some(slices) = &by_range else {
                // SAFETY: as the caller promises.
                return unsafe { submit_permuted(customer, submission, owners, plan.inputs, caller) };
            };
            Plan { slices, ..plan }
        }
    };
    // SAFETY: as the caller promises.
    unsafe { send(customer, submission, plan, caller) }
}

/// Sends a copy of the pairs in which each server's keys are together.
///
/// # Safety
/// The submission's arrays and tokens stay valid for as long as [`submit`] requires.
#[inline(never)]
unsafe fn submit_permuted(
    customer: &Customer,
    submission: &Submission<'_>,
    owners: Owners,
    inputs: Option<Hold>,
    caller: impl Caller,
) -> Result<i32> {
    let (memory, value_bytes) = (&customer.router.memory, submission.value_type.bytes);
    let permutation = Permutation::new(&memory.pool, submission.pairs.keys, owners)?;
    // SAFETY: the request gets the owners of the submission's arrays and of the copies, whose bytes do not move with
    // them. It keeps them until the copies have been sent, which they are only after the gather.
    let (permuted, mut gather) =
        unsafe { Permuted::new(&memory.pool, submission.pairs.unbound(), value_bytes, &permutation) }?;
    let [ready, _] = ReadyTokens::of(submission.pairs.ready).pending()?.0;
    let gather = if ready.is_none() {
        gather.run(memory)?;
        None
    } else {
        Some(gather)
    };
    // SAFETY: the request keeps the copy, as one of its inputs.
    let copy = unsafe { permuted.share(&permutation).unbound() };
    let slices =
        slice(&memory.pool, Share { ready, ..copy }, value_bytes, owners)?.expect("the copy is grouped");
    let (slicing, inputs) = if submission.operation.pulls() {
        (Slicing::Permuted(permutation), Hold::owning(&memory.pool, (inputs, permuted))?)
    } else {
        // A push is never joined, so its permutation can go with its values.
        (Slicing::InOrder, Hold::owning(&memory.pool, (inputs, permuted, permutation))?)
    };
    // SAFETY: the slices lie in the copy and the permutation, which the plan's inputs and slicing own.
    unsafe {
        send(
            customer,
            submission,
            Plan { slices: &slices, slicing, inputs: Some(inputs), gather, is_view: false },
            caller,
        )
    }
}

/// # Safety
/// The submission's arrays and tokens stay valid for as long as [`submit`] requires, and the plan's slices for as long
/// as its inputs and its slicing do.
#[inline(always)]
unsafe fn send(
    customer: &Customer,
    submission: &Submission<'_>,
    plan: Plan<'_>,
    mut caller: impl Caller,
) -> Result<i32> {
    let (memory, job_view) = (&customer.router.memory, customer.router.ready()?);
    let Plan { slices, slicing, inputs, gather, is_view } = plan;
    let tokens_of =
        |share: Share<'_>| ReadyTokens([share.ready, submission.output.and_then(|output| output.ready)]);
    for &(rank, share) in slices {
        job_view.roster.owner_of(NodeId::new(Role::Server, rank))?;
        job_view.check_size(share.content().total() as u64)?;
        // A token that cannot be used is an error now, before anything is sent.
        tokens_of(share).pending()?;
    }

    let (push, pull, keys) =
        (submission.operation.pushes(), submission.operation.pulls(), submission.pairs.keys);
    let purpose = Purpose::Data { push, pull, first_key: keys.first().copied(), keys: keys.len() };
    if slices.is_empty() {
        // As in ps-lite, a request that reaches no server completes in the caller.
        let timestamp =
            customer.issue(Request::new(memory, purpose, Few::One(None), None, false, ())?)?.timestamp;
        if submission.has_callback {
            caller.call_back(Ok(()));
        }
        return Ok(timestamp);
    }

    let parts =
        slices.iter().map(|&(rank, share)| Part::new(NodeId::new(Role::Server, rank), share.content()));
    let parts = Few::collect(&memory.pool, slices.len(), parts)?;
    let output_bytes = submission.output.map_or(0, OutputRegion::len);
    // Replies can go straight to the output only if they follow each other there.
    let output = submission.output.filter(|_| matches!(slicing, Slicing::InOrder));
    let shape = Shape {
        value_type: submission.value_type,
        output_bytes,
        wants_lens: submission.lens_capacity.is_some(),
    };
    let task = DataTask { keys, slicing, shape, caller };
    let mut request = Request::new(memory, purpose, parts, output, submission.has_callback, task)?;
    let must_be_deferred = gather.is_some();
    request.own_inputs(inputs);
    if let Some(mut gather) = gather {
        request.gather_later(memory, move |memory| gather.run(memory))?;
    }

    let issue = customer.issue(request)?;
    let Options { cmd: head, priority } = submission.options;
    for &(rank, share) in slices {
        let meta = Meta {
            head,
            priority,
            push,
            pull,
            arrays: share.arrays(),
            types: submission.value_type.tags(),
            target_device: submission.target_device,
            output_bytes: if slices.len() == 1 { output_bytes as u64 } else { 0 },
            ..Meta::default()
        };
        let mut tokens = tokens_of(share);
        if !must_be_deferred {
            tokens = tokens.pending().unwrap_or(tokens);
        }
        // SAFETY: as the caller promises.
        unsafe { issue.send(NodeId::new(Role::Server, rank), meta, share.content(), tokens, is_view) };
    }
    Ok(issue.timestamp)
}
