//! A node's life.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use super::process::Fate;
use super::status::{guard, pslite_status, report};
use super::{Context, c_text, null_argument, required};
use crate::{Config, Error, Group, Node, Result};

/// The version of the functions and structures in this header. A library serves its own and all earlier ones.
pub const PSLITE_ABI_VERSION: u32 = 1;

/// A worker, a server or the scheduler. A process may have several.
pub struct pslite_node {
    pub(super) node: Node,
    pub(super) fate: Fate,
}

impl pslite_node {
    /// Runs a C function whose error tells the program of a failure.
    ///
    /// # Safety
    /// The pointer is null, or a live handle.
    pub(super) unsafe fn call(node: *const Self, body: impl FnOnce(&Self) -> Result<()>) -> pslite_status {
        guard(|| {
            // SAFETY: as the caller promises.
            let node = unsafe { required(node, "node") }?;
            body(node).inspect_err(|error| node.fate.note_taken(error))
        })
    }

    /// # Safety
    /// The pointer is null, or a live handle.
    pub(super) unsafe fn share(node: *const Self) -> Result<Arc<Self>> {
        // SAFETY: a handle is a count of an `Arc`, and this takes one more.
        unsafe {
            required(node, "node")?;
            Arc::increment_strong_count(node);
            Ok(Arc::from_raw(node))
        }
    }
}

/// Gives the value of a setting, or null if it is unset. The text must last until the next call.
pub type pslite_lookup =
    Option<unsafe extern "C" fn(context: *mut c_void, name: *const c_char) -> *const c_char>;

/// Hears of an error. `pslite_last_error` has the message.
pub type pslite_error_handler = Option<unsafe extern "C" fn(context: *mut c_void, status: pslite_status)>;

/// Makes a node that has not started. Pass `PSLITE_ABI_VERSION`: a header that the library does not know is
/// refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_new(abi_version: u32, node: *mut *mut pslite_node) -> pslite_status {
    guard(|| {
        if !(1..=PSLITE_ABI_VERSION).contains(&abi_version) {
            return Err(Error::misuse(format_args!(
                "the program was built with headers of ABI version {abi_version}, and pslite_rs {} has version \
                 {PSLITE_ABI_VERSION}; build it with this library's headers",
                env!("CARGO_PKG_VERSION")
            )));
        }
        if node.is_null() {
            return Err(null_argument("node"));
        }
        let handle = Arc::new(pslite_node { node: Node::new(), fate: Fate::default() });
        // SAFETY: the pointer is writable.
        unsafe { node.write(Arc::into_raw(handle).cast_mut()) };
        Ok(())
    })
}

/// Gives the handle up. The node goes once its customers are freed too.
///
/// If it has not been finalized, the exit of the process ends it: in order with status 0, and else as a death. If the
/// process goes on instead, a worker fails the job, after `PS_PEER_TIMEOUT` at the latest, and any other node leaves.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_free(node: *mut pslite_node) {
    if !node.is_null() {
        guard(|| {
            // SAFETY: the handle is a count of an `Arc`, and is not used again.
            drop(unsafe { Arc::from_raw(node) });
            Ok(())
        });
    }
}

/// Reads the settings, through `lookup` or else from the environment, and joins the job. Returns when the job
/// is complete and this node's links work, without a barrier.
///
/// Each further call, made while the first one waits, makes a worker count as one more of `DMLC_NUM_WORKER`. One that
/// finds the job complete, or is made on another role, shares the node's place, and adds nothing to what barriers need.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_start(
    node: *mut pslite_node,
    lookup: pslite_lookup,
    context: *mut c_void,
) -> pslite_status {
    // SAFETY: the conditions are the same.
    unsafe { pslite_node_start_customer(node, lookup, context, std::ptr::null_mut()) }
}

/// Like `pslite_node_start`, and also says whether this call shares the node's place. `shares_place` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_start_customer(
    node: *mut pslite_node,
    lookup: pslite_lookup,
    context: *mut c_void,
    shares_place: *mut bool,
) -> pslite_status {
    let ask = |lookup: unsafe extern "C" fn(_, _) -> *const c_char, name: &str| {
        // SAFETY: the function returns null or a C string.
        let value =
            unsafe { lookup(context, c_text(name).as_ptr()).as_ref().map(|first| CStr::from_ptr(first)) };
        value.map(|value| value.to_string_lossy().into_owned())
    };
    let start = |handle: &pslite_node| {
        let config =
            lookup.map_or_else(Config::from_env, |lookup| Config::from_lookup(|name| ask(lookup, name)))?;
        let started = handle.node.start(&config);
        if started.is_err() && handle.node.router.closed().is_some() {
            handle.fate.note_failed_start();
        }
        let identity = started?;
        if !shares_place.is_null() {
            // SAFETY: the pointer is writable.
            unsafe { shares_place.write(identity.shares_place) };
        }
        Ok(())
    };
    // SAFETY: the handle is live.
    unsafe { pslite_node::call(node, start) }
}

/// Blocks until every node of a group has called it. `group` is a sum of 1 for the scheduler, 2 for the
/// servers and 4 for the workers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_barrier(node: *mut pslite_node, group: i32) -> pslite_status {
    let invalid = || {
        Error::misuse(format_args!(
            "{group} is not a group: a sum of kScheduler, kServerGroup and kWorkerGroup"
        ))
    };
    // SAFETY: the handle is live.
    unsafe {
        pslite_node::call(node, |handle| handle.node.barrier(Group::from_number(group).ok_or_else(invalid)?))
    }
}

/// Leaves the job. With `barrier`, it first waits until this node's requests are handled and every other node
/// has finalized or left, and goes on serving meanwhile. The node has left even if the job has failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_finalize(node: *mut pslite_node, barrier: bool) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live.
        let handle = unsafe { required(node, "node") }?;
        handle.fate.note_leaving();
        let left = if barrier { handle.node.finalize() } else { handle.node.leave() };
        handle.note_finalized(&left);
        left
    })
}

/// Ends the part of one further `pslite_node_start`, by the barrier of `pslite_node_finalize` or without it.
/// The node stays in the job. Starts that share its place are ended first, and wait for no barrier.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_finish_customer(node: *mut pslite_node, barrier: bool) -> pslite_status {
    // SAFETY: the handle is live.
    guard(|| unsafe { required(node, "node") }?.node.finish_customer(barrier))
}

/// `PSLITE_OK` until the node's part is over. Then `PSLITE_ERROR_JOB_FAILED`, or `PSLITE_ERROR_ABANDONED` if
/// it has left in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_check(node: *const pslite_node) -> pslite_status {
    // SAFETY: the handle is live.
    guard(|| unsafe { required(node, "node") }?.node.router.closed().cloned().map_or(Ok(()), Err))
}

/// Whether the calling thread is in a handler or callback of this node. `pslite_node_finalize` waits for all
/// of those but its caller.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_is_calling(node: *const pslite_node) -> bool {
    // SAFETY: the handle is live.
    let router = unsafe { node.as_ref() }.map(|handle| &handle.node.router);
    router.is_some_and(|router| !router.birth.is_inherited() && router.is_calling())
}

/// # Safety
/// The handle is live, and the reason is a C string.
unsafe fn end_for(node: *mut pslite_node, reason: *const c_char, end: fn(&Node, &str)) -> pslite_status {
    guard(|| {
        // SAFETY: as the caller promises.
        let (handle, reason) =
            unsafe { (required(node, "node")?, CStr::from_ptr(required(reason, "reason")?)) };
        end(&handle.node, &reason.to_string_lossy());
        Ok(())
    })
}

/// Fails the job on every node, naming this one and the reason.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_fail(node: *mut pslite_node, reason: *const c_char) -> pslite_status {
    // SAFETY: the conditions are the same.
    unsafe { end_for(node, reason, Node::fail) }
}

/// Ends this node as a crash would, but with a reason. That fails the job, unless it waits for replacements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_die(node: *mut pslite_node, reason: *const c_char) -> pslite_status {
    // SAFETY: the conditions are the same.
    unsafe { end_for(node, reason, Node::die) }
}

/// Sets what is called, once and on a thread of the library, if the job fails from now on. A node that governs the process
/// refuses it: use `pslite_set_process_error_handler` there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_on_failure(
    node: *mut pslite_node,
    handler: pslite_error_handler,
    context: *mut c_void,
) -> pslite_status {
    let context = Context(context);
    guard(|| {
        let handler = handler.ok_or_else(|| null_argument("handler"))?;
        // SAFETY: the handle is live.
        let handle = unsafe { required(node, "node") }?;
        if handle.fate.is_governed() {
            return Err(Error::misuse("the node governs the process; use pslite_set_process_error_handler"));
        }
        // SAFETY: the handler takes its context.
        handle.node.on_failure(move |error| unsafe { handler(context.get(), report(error)) });
        Ok(())
    })
}
