//! A node's life.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::arguments::{group_of, null_argument, required, required_output, required_text};
use super::context::Context;
use super::error_handler::pslite_error_handler;
use super::settings::{Lookup, pslite_lookup};
use super::shared_node::SharedNode;
use super::status::{guard, pslite_status, report};
use crate::api::ending;
use crate::base::config::Config;
use crate::base::error::{Error, Result};

/// A worker, a server or the scheduler. A process may have several.
pub struct pslite_node(());

/// A handle is one count of an `Arc<SharedNode>`.
impl pslite_node {
    pub(super) fn handle_of(shared: Arc<SharedNode>) -> *mut Self {
        Arc::into_raw(shared).cast_mut().cast()
    }

    /// # Safety
    /// The pointer is null, or a handle that is live for `'a`.
    pub(super) unsafe fn get<'a>(node: *const Self) -> Result<&'a SharedNode> {
        // SAFETY: a live handle points to a `SharedNode`.
        unsafe { required(node.cast(), "node") }
    }

    /// # Safety
    /// The pointer is null, or a live handle.
    pub(super) unsafe fn share(node: *const Self) -> Result<Arc<SharedNode>> {
        // SAFETY: a live handle is a count of an `Arc`, and this takes one more.
        unsafe {
            Self::get(node)?;
            Arc::increment_strong_count(node.cast::<SharedNode>());
            Ok(Arc::from_raw(node.cast()))
        }
    }

    /// Runs a C function whose error tells the program of a failure.
    ///
    /// # Safety
    /// The pointer is null, or a live handle.
    pub(super) unsafe fn call(
        node: *const Self,
        body: impl FnOnce(&SharedNode) -> Result<()>,
    ) -> pslite_status {
        guard(|| {
            // SAFETY: the caller promises a live handle or null.
            let shared = unsafe { Self::get(node) }?;
            shared.reporting(|| body(shared))
        })
    }
}

/// Makes a node that has not started. Pass `PSLITE_ABI_VERSION`: a header that the library does not know is
/// refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_new(abi_version: u32, node: *mut *mut pslite_node) -> pslite_status {
    guard(|| {
        let shared = SharedNode::new(abi_version)?;
        let output = required_output(node, "node")?;
        // SAFETY: the output is writable.
        unsafe { output.write(pslite_node::handle_of(shared)) };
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
            drop(unsafe { Arc::from_raw(node.cast::<SharedNode>()) });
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
    // SAFETY: the handle is live, and `lookup` takes its context.
    unsafe {
        let lookup = Lookup::new(lookup, context);
        pslite_node::call(node, |shared| {
            let config = match lookup {
                Some(lookup) => Config::from_lookup(|name| lookup.find(name))?,
                None => Config::from_env()?,
            };
            shared.start(&config)?;
            Ok(())
        })
    }
}

/// Blocks until every node of a group has called it. `group` is a sum of 1 for the scheduler, 2 for the
/// servers and 4 for the workers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_barrier(node: *mut pslite_node, group: i32) -> pslite_status {
    // SAFETY: the handle is live.
    unsafe { pslite_node::call(node, |shared| shared.node.barrier(group_of(group)?)) }
}

/// Leaves the job. With `barrier`, it first waits until this node's requests are handled and every other node
/// has finalized or left, and goes on serving meanwhile. The node has left even if the job has failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_finalize(node: *mut pslite_node, barrier: bool) -> pslite_status {
    // SAFETY: the handle is live.
    guard(|| unsafe { pslite_node::get(node) }?.finalize(barrier))
}

/// Ends the part of one further `pslite_node_start`, by the barrier of `pslite_node_finalize` or without it.
/// The node stays in the job. Starts that share its place are ended first, and wait for no barrier.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_finish_customer(node: *mut pslite_node, barrier: bool) -> pslite_status {
    // SAFETY: the handle is live.
    guard(|| unsafe { pslite_node::get(node) }?.node.finish_customer(barrier))
}

/// `PSLITE_OK` until the node's part is over. Then `PSLITE_ERROR_JOB_FAILED`, or `PSLITE_ERROR_ABANDONED` if
/// it has left in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_check(node: *const pslite_node) -> pslite_status {
    // SAFETY: the handle is live.
    guard(|| match unsafe { pslite_node::get(node) }?.node.closed() {
        Some(reason) => Err(reason.clone()),
        None => Ok(()),
    })
}

/// Whether the calling thread is in a handler or callback of this node. `pslite_node_finalize` waits for all
/// of those but its caller, though without `barrier` only for a second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_is_calling(node: *const pslite_node) -> bool {
    // SAFETY: the handle is live.
    unsafe { pslite_node::get(node) }.is_ok_and(|shared| shared.node.is_calling())
}

/// Fails the job on every node, naming this one and the reason.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_fail(node: *mut pslite_node, reason: *const c_char) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live, and the reason is a C string.
        unsafe { pslite_node::get(node)?.node.fail(&required_text(reason, "reason")?) };
        Ok(())
    })
}

/// Ends this node as a crash would, but with a reason. That fails the job, unless it waits for replacements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_die(node: *mut pslite_node, reason: *const c_char) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live, and the reason is a C string.
        unsafe { pslite_node::get(node)?.node.die(&required_text(reason, "reason")?) };
        Ok(())
    })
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
        let shared = unsafe { pslite_node::get(node) }?;
        if shared.is_governing() {
            return Err(Error::misuse("the node governs the process; use pslite_set_process_error_handler"));
        }
        // SAFETY: the handler takes its context.
        shared.node.on_failure(move |error| unsafe { handler(context.get(), report(error)) });
        Ok(())
    })
}

/// Ties the process to this node, as the C++ API does. Call it before the start.
///
/// At an exit, the node then leaves before the hooks and destructors that were set up earlier run. A callback runs only if
/// its request has succeeded. Unless `pslite_set_process_error_handler` has set a handler, a failure ends the process
/// where the program could not otherwise notice it; `docs/failures.md` has the table.
///
/// It replaces the handler of `pslite_node_on_failure`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_govern_process(node: *mut pslite_node) -> pslite_status {
    // SAFETY: the handle is live.
    guard(|| unsafe { pslite_node::share(node) }?.govern_process())
}

/// Whether `exit` has made a node leave. The errors that calls return from then on need no reporting.
#[unsafe(no_mangle)]
pub extern "C" fn pslite_process_is_exiting() -> bool {
    ending::exiting_thread().is_some()
}
