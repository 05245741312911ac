//! Sending one push or pull.

use std::sync::Arc;

use super::customer::Customer;
use super::short_way::ShortWay;
use super::submission::Submission;
use super::task::{AskedKeys, Caller, DataTask};
use crate::base::config::Role;
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::customer::request::join::Slicing;
use crate::customer::request::owners::Owners;
use crate::customer::request::permutation::{Permutation, Permuted, ValueCopy};
use crate::customer::request::slice::{Share, Slice, check, slice};
use crate::customer::request::{Part, Purpose, Request};
use crate::gpu::{ReadyToken, ReadyTokens};
use crate::memory::{Few, Pool};
use crate::message::Hold;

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
/// finished. Except for the output, and the keys of a pull that has several or whose output has a token, they need not outlast the caller's inputs.
#[inline(always)]
pub(crate) unsafe fn submit(
    customer: &Customer,
    submission: &Submission<'_>,
    mut caller: impl Caller,
) -> Result<i32> {
    // Inputs must be dropped before the request finishes, for which it needs a hold.
    let inputs = caller.take_inputs();
    if inputs.is_none()
        && let Some(short_way) = ShortWay::of(customer, submission)
    {
        // SAFETY: as the caller promises.
        return unsafe { short_way.send(submission, caller.must_be_kept(), || caller) };
    }
    // SAFETY: as the caller promises.
    unsafe { submit_in_parts(customer, *submission, inputs, caller) }
}

/// # Safety
/// The submission's arrays and tokens stay valid for as long as [`submit`] requires.
#[cold]
#[inline(never)]
unsafe fn submit_in_parts(
    customer: &Customer,
    mut submission: Submission<'_>,
    inputs: Option<Hold>,
    caller: impl Caller,
) -> Result<i32> {
    let (memory, job_view) = (&customer.router.memory, customer.router.ready()?);
    submission.follow_default_streams()?;
    let submission = &submission;
    submission.check(job_view.me.role())?;
    if submission.slices.is_none() && !submission.pairs.keys.is_empty() {
        check(submission.pairs, submission.value_type.bytes)?;
    }
    let plan =
        Plan { slices: &[], slicing: Slicing::InOrder, inputs, gather: None, is_view: caller.sends_view() };
    let (by_range, custom);
    let plan = match submission.slices {
        Some(slices) => {
            custom = with_tokens(&memory.pool, slices)?;
            Plan { slices: &custom, slicing: Slicing::Custom, ..plan }
        }
        None if submission.pairs.keys.is_empty() => plan,
        None => {
            let Some(owners) = job_view.owners else {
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

/// The slices of a program's slicer, of which those on a GPU without an event wait for its default streams.
#[inline(never)]
fn with_tokens<'a>(pool: &Arc<Pool>, slices: &[Slice<'a>]) -> Result<Few<Slice<'a>>> {
    let mut slices = Few::collect(pool, slices.len(), slices.iter().copied())?;
    for (_, share) in slices.iter_mut() {
        share.ready = ReadyToken::of_array(share.ready, share.content().gpu)?;
    }
    Ok(slices)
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
    // Replies can go straight to the output only if they follow each other there.
    let output = submission.output.filter(|_| matches!(slicing, Slicing::InOrder));
    let (shape, output_start) = (submission.shape(), submission.output_start());
    let task = DataTask { keys: AskedKeys::of(keys), slicing, shape, output_start, caller };
    let mut request = Request::new(memory, purpose, parts, output, submission.has_callback, task)?;
    let must_be_deferred = gather.is_some();
    request.is_without_lens = submission.lens_capacity.is_none();
    request.own_inputs(inputs);
    if let Some(mut gather) = gather {
        request.gather_later(memory, move |memory| gather.run(memory))?;
    }

    let issue = customer.issue(request)?;
    for &(rank, share) in slices {
        let meta = submission.meta(share, slices.len() == 1);
        let mut tokens = tokens_of(share);
        if !must_be_deferred {
            tokens = tokens.pending().unwrap_or(tokens);
        }
        // SAFETY: as the caller promises.
        unsafe { issue.send(NodeId::new(Role::Server, rank), meta, share.content(), tokens, is_view) };
    }
    Ok(issue.timestamp)
}
