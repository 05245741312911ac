//! App objects: their handlers, commands, replies and waits.

use std::ffi::{c_char, c_void};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::arguments::{array, null_argument, required, required_output, required_text, store, target_of};
use super::context::{Owned, pslite_release};
use super::handler::CHandler;
use super::message::{Outgoing, pslite_message, pslite_received};
use super::meta::pslite_meta;
use super::node::pslite_node;
use super::shared_node::SharedNode;
use super::status::{guard, pslite_status};
use crate::api::untyped::{Customer, Handles, Payload};
use crate::base::error::{Error, Result};
use crate::wire::frame::Stream;
use crate::wire::frame::value_type::ValueType;

/// A handler of pushes and pulls. They wait until one is set.
pub const PSLITE_HANDLES_DATA: i32 = 0;
/// A handler of commands, whose calls never overlap with those for data. Commands wait for one while the
/// customer has no handler for data either, and its node has not gone on to a barrier. Then they get an empty reply.
pub const PSLITE_HANDLES_COMMANDS: i32 = 1;
/// A handler of the replies to commands, and on a bare customer of all replies. It runs on the thread of the
/// callbacks.
pub const PSLITE_HANDLES_REPLIES: i32 = 2;
/// Added to a `PSLITE_HANDLES_*`, it makes the handler's `meta.peer` the id of the sender's instance, and not of its node.
pub const PSLITE_WITH_INSTANCE_IDS: i32 = 256;

/// An app object: it makes requests, handles them, or both. It has a thread for handlers and one for callbacks.
pub struct pslite_customer {
    pub(super) customer: Customer,
    pub(super) shared: Arc<SharedNode>,
    /// `None` if the handler for data was set without a type.
    served_type: OnceLock<Option<ValueType>>,
}

impl pslite_customer {
    /// Runs a C function whose error tells the program of a failure.
    ///
    /// # Safety
    /// The pointer is null, or a live handle.
    #[inline(always)]
    pub(super) unsafe fn call(
        customer: *const Self,
        body: impl FnOnce(&Self) -> Result<()>,
    ) -> pslite_status {
        guard(|| {
            // SAFETY: the caller promises a live handle or null.
            let handle = unsafe { required(customer, "customer") }?;
            handle.shared.reporting(|| body(handle))
        })
    }
}

/// Is given a message, and must free its blocks sooner or later.
pub type pslite_handler =
    Option<unsafe extern "C" fn(context: *mut c_void, received: *const pslite_received)>;

/// Makes a customer, before or after the node's start. On a server or the scheduler, requests go to the
/// customer whose id is its app id. A `bare` one speaks a protocol of its own through `pslite_node_send`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_new(
    node: *mut pslite_node,
    app: i32,
    id: i32,
    bare: bool,
    customer: *mut *mut pslite_customer,
) -> pslite_status {
    // SAFETY: the handle is live, and the output is writable.
    unsafe { pslite_customer_new_instance(node, app, id, 0, bare, customer) }
}

/// Makes one of the `DMLC_GROUP_SIZE` instances of a customer. Each has its own threads, and its requests go to
/// the same instance on the other node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_new_instance(
    node: *mut pslite_node,
    app: i32,
    id: i32,
    instance: u8,
    bare: bool,
    customer: *mut *mut pslite_customer,
) -> pslite_status {
    guard(|| {
        let output = required_output(customer, "customer")?;
        // SAFETY: the handle is live.
        let shared = unsafe { pslite_node::share(node) }?;
        let stream = Stream { app, customer: id, instance: instance.into() };
        let customer = shared.node.customer(stream, bare, Some(Box::new(shared.failure_filter())))?;
        let handle = Box::new(pslite_customer { customer, shared, served_type: OnceLock::new() });
        // SAFETY: the output is writable.
        unsafe { output.write(Box::into_raw(handle)) };
        Ok(())
    })
}

/// Abandons the unfinished requests, and returns once their memory is not in use and no handler or callback
/// runs, other than the caller. Until then, handlers and callbacks may still use the handle. Make no request afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_close(customer: *mut pslite_customer) {
    // SAFETY: the handle is live.
    if let Some(handle) = unsafe { customer.as_ref() } {
        guard(|| {
            handle.customer.close();
            Ok(())
        });
    }
}

/// Closes the customer, and gives the handle up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_free(customer: *mut pslite_customer) {
    if !customer.is_null() {
        guard(|| {
            // SAFETY: the handle is a box. Handlers may use it until it is closed, and nothing does afterwards.
            unsafe {
                pslite_customer_close(customer);
                drop(Box::from_raw(customer));
            }
            Ok(())
        });
    }
}

/// States that the customer serves values of a `PSLITE_TYPE_*`, which have `value_bytes` each. Call it once, before a
/// handler or a receive buffer is set.
///
/// A push or pull is then rejected, and reaches no handler or receive buffer, if its values are of another numeric
/// type or one of its arrays has no whole number of elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_set_value_type(
    customer: *mut pslite_customer,
    value_type: u8,
    value_bytes: usize,
) -> pslite_status {
    let set = |handle: &pslite_customer| {
        let value_type = ValueType::new(value_type, value_bytes)?;
        if handle.served_type.set(Some(value_type)).is_err() {
            return Err(Error::misuse(
                "a customer's value type can be set only once, and before its handler for data",
            ));
        }
        handle.customer.replier().expect_values(value_type)
    };
    // SAFETY: the handle is live.
    unsafe { pslite_customer::call(customer, set) }
}

/// Sets or replaces the handler for a `PSLITE_HANDLES_*`. `release` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_set_handler(
    customer: *mut pslite_customer,
    handles: i32,
    handler: pslite_handler,
    context: *mut c_void,
    release: pslite_release,
) -> pslite_status {
    // SAFETY: the header says that the context is released.
    let owned = unsafe { Owned::new(context, release) };
    let set = |handle: &pslite_customer| {
        let handler = handler.ok_or_else(|| null_argument("handler"))?;
        let numbered_by =
            if handles & PSLITE_WITH_INSTANCE_IDS != 0 { Some(Arc::downgrade(&handle.shared)) } else { None };
        let handles = match handles & !PSLITE_WITH_INSTANCE_IDS {
            PSLITE_HANDLES_DATA => Handles::Data,
            PSLITE_HANDLES_COMMANDS => Handles::Commands,
            PSLITE_HANDLES_REPLIES => Handles::Replies,
            _ => return Err(Error::misuse(format_args!("{handles} is not a kind of handler"))),
        };
        let served_type = match handles {
            Handles::Data => *handle.served_type.get_or_init(|| None),
            _ => None,
        };
        let replier = handle.customer.replier().clone();
        let handler = CHandler { handler, owned, served_type, replier, numbered_by };
        handle.customer.set_handler(handles, Arc::new(handler));
        Ok(())
    };
    // SAFETY: the handle is live.
    unsafe { pslite_customer::call(customer, set) }
}

/// Has `count` threads call the customer's handler for data at once. One sender's requests are still handled one at a
/// time and in order, and no call overlaps that of a command. The count starts at 1 and can only be raised, up to 256.
/// A customer with several threads cannot have receive buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_set_handler_threads(
    customer: *mut pslite_customer,
    count: u32,
) -> pslite_status {
    // SAFETY: the handle is live.
    unsafe { pslite_customer::call(customer, |handle| handle.customer.set_handler_threads(count as usize)) }
}

/// Sends a command to `target`, an id or a group. The body is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_command(
    customer: *mut pslite_customer,
    head: i32,
    body: *const c_void,
    body_bytes: usize,
    target: i32,
    timestamp: *mut i32,
) -> pslite_status {
    // SAFETY: the handle is live, the body readable and the output writable.
    unsafe {
        pslite_customer::call(customer, |handle| {
            let body = array(body.cast(), body_bytes, "body")?;
            store(timestamp, handle.customer.command(head, body, target_of(target)?)?);
            Ok(())
        })
    }
}

/// Answers a request, from any thread. It waits for room in a queue past `PS_SEND_QUEUE_BYTES`. If `release` is
/// null the arrays are copied, for which the call waits for their event. Otherwise they must stay valid until it is
/// called. It is no error that the asker has left, or that the job has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_respond(
    customer: *mut pslite_customer,
    reply: *const pslite_message,
    context: *mut c_void,
    release: pslite_release,
) -> pslite_status {
    // SAFETY: the handle is live, the reply is readable, and its arrays are valid until the context is released.
    unsafe {
        let mut owner = Owned::if_released(context, release);
        pslite_customer::call(customer, |handle| {
            let (replier, reply) = (handle.customer.replier(), required(reply, "reply")?);
            if owner.is_none() && reply.memory.is_plain() {
                let Outgoing { peer, meta, content, .. } = reply.open_reply(replier.memory()?)?;
                if replier.respond_if_small(peer, meta, content)? {
                    return Ok(());
                }
            }
            respond_in_full(handle, reply, &mut owner)
        })
    }
}

/// # Safety
/// The reply's arrays and its event are valid until the owner is dropped, or without one during the call.
#[cold]
#[inline(never)]
unsafe fn respond_in_full(
    handle: &pslite_customer,
    reply: &pslite_message,
    owner: &mut Option<Owned>,
) -> Result<()> {
    let replier = handle.customer.replier();
    // SAFETY: as the caller promises.
    unsafe {
        let Outgoing { peer, meta, content, ready } = reply.open_reply(replier.memory()?)?;
        let mut payload = handle.shared.node.lend(content, ready, owner)?;
        if let Payload::Lent(lent) = &mut payload {
            lent.is_view = reply.meta.is_view != 0;
        }
        replier.respond(peer, meta, payload, ready)
    }
}

/// Answers a push, pull or command with an error, in place of `pslite_respond`. That request fails with
/// `PSLITE_ERROR_REJECTED` and a message that has the reason, and the job goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_reject(
    customer: *mut pslite_customer,
    request: *const pslite_meta,
    reason: *const c_char,
) -> pslite_status {
    // SAFETY: the handle is live, the meta readable, and the reason null or a C string.
    unsafe {
        pslite_customer::call(customer, |handle| {
            let (peer, meta) = required(request, "request")?.open()?;
            handle.customer.replier().reject(peer, &meta, &required_text(reason, "reason")?)
        })
    }
}

/// Blocks until a request has finished, and its callback too. Returns the request's status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_wait(customer: *mut pslite_customer, timestamp: i32) -> pslite_status {
    // SAFETY: the handle is live.
    unsafe { pslite_customer::call(customer, |handle| handle.customer.wait(timestamp)) }
}

/// Waits as `pslite_wait` does, but for no more than `seconds`, which may be 0 or infinite. If the request goes on after that,
/// the status is `PSLITE_OK` and `is_finished` is false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_wait_for(
    customer: *mut pslite_customer,
    timestamp: i32,
    seconds: f64,
    is_finished: *mut bool,
) -> pslite_status {
    // SAFETY: the handle is live, and the output writable.
    unsafe {
        pslite_customer::call(customer, |handle| {
            let is_finished = required_output(is_finished, "is_finished")?;
            if seconds.is_nan() {
                return Err(Error::misuse("the time to wait is not a number"));
            }
            let limit = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
            is_finished.write(handle.customer.wait_until(timestamp, Instant::now().checked_add(limit))?);
            Ok(())
        })
    }
}

/// Makes a timestamp for a request that the program sends itself. It finishes when the handler of replies has
/// seen one from each node of `target`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_new_request(
    customer: *mut pslite_customer,
    target: i32,
    timestamp: *mut i32,
) -> pslite_status {
    // SAFETY: the handle is live, and the output writable.
    unsafe {
        pslite_customer::call(customer, |handle| {
            store(timestamp, handle.customer.new_request(target_of(target)?)?);
            Ok(())
        })
    }
}

/// The replies counted for a request. A finished one keeps its count until some thousands more are made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_responses(
    customer: *mut pslite_customer,
    timestamp: i32,
    count: *mut u32,
) -> pslite_status {
    // SAFETY: the handle is live, and the output writable.
    unsafe {
        pslite_customer::call(customer, |handle| {
            store(count, handle.customer.responses(timestamp)?);
            Ok(())
        })
    }
}

/// Counts replies that will never come, for a timestamp from `pslite_customer_new_request`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_add_responses(
    customer: *mut pslite_customer,
    timestamp: i32,
    count: u32,
) -> pslite_status {
    // SAFETY: the handle is live.
    unsafe {
        pslite_customer::call(customer, |handle| handle.customer.add_responses(timestamp, count as usize))
    }
}

/// Hands the customer a copy of a message, as if it had arrived from `meta.peer`. It is an error if the job has
/// no such node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_customer_accept(
    customer: *mut pslite_customer,
    message: *const pslite_message,
) -> pslite_status {
    // SAFETY: the handle is live, and the message valid during the call.
    unsafe {
        pslite_customer::call(customer, |handle| {
            let node_memory = handle.customer.replier().memory()?;
            let Outgoing { peer: sender, meta, content, ready } =
                required(message, "message")?.open(node_memory)?;
            handle.customer.accept(sender, meta, content, ready)
        })
    }
}
