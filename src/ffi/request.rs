//! Pushes and pulls.

use std::ffi::c_void;
use std::sync::Arc;

use super::customer::pslite_customer;
use super::gpu::pslite_memory;
use super::memory::{Owned, pslite_release};
use super::node::pslite_node;
use super::status::{PSLITE_OK, pslite_status, report};
use super::{array, required, store, writable};
use crate::customer::Room;
use crate::customer::join::{Join, Output};
use crate::customer::slice::Share;
use crate::customer::submit::{Caller, Order, submit};
use crate::memory::Extent;
use crate::message::{Hold, NodeMemory};
use crate::wire::frame::value_type::ValueType;
use crate::{Error, Operation, Options, Result};

const VALS_NAME: &str = "the output for vals";
const LENS_NAME: &str = "the output for lens";

/// Keys and their values.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_pairs {
    /// In any order, and repeats are allowed. A request is copied first unless each server's keys are together.
    pub keys: *const u64,
    /// The number of keys.
    pub key_count: usize,
    /// The values of all keys, one key's after another's.
    pub vals: *const c_void,
    /// The bytes of all values.
    pub val_bytes: usize,
    /// How many values each key has.
    pub lens: *const i32,
    /// The number of keys, or 0 if all have equally many values.
    pub len_count: usize,
    /// That of the values.
    pub memory: pslite_memory,
}

/// One server's share of a request.
#[repr(C)]
pub struct pslite_slice {
    /// The server's rank.
    pub rank: u32,
    /// What it is sent.
    pub pairs: pslite_pairs,
}

/// Gives an output that was empty room for `count` elements, and returns it. Null fails the request.
pub type pslite_grow = Option<unsafe extern "C" fn(context: *mut c_void, count: usize) -> *mut c_void>;

/// An array that a pull writes to.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_output {
    /// It may be the memory that the request pushes.
    pub data: *mut c_void,
    /// In elements.
    pub count: usize,
    /// Used if `count` is 0, once the replies are in. May be null.
    pub grow: pslite_grow,
}

/// Is called once, on the customer's callback thread, when a request has finished. If the status is an error,
/// `pslite_last_error` has its message.
pub type pslite_callback = Option<unsafe extern "C" fn(context: *mut c_void, status: pslite_status)>;

/// A push, a pull or both. Start from zeros. The arrays that it points to stay in use until it has finished.
#[repr(C)]
pub struct pslite_request {
    /// Whether to send values.
    pub push: bool,
    /// Whether to ask for values.
    pub pull: bool,
    /// Whether `slices` says what each server gets. Otherwise the keys' ranges do.
    pub is_sliced: bool,
    /// A `PSLITE_TYPE_*`. The request fails if the server's values are of another numeric type.
    pub value_type: u8,
    /// As in `pslite_meta`.
    pub dst_device_type: u8,
    /// As in `pslite_meta`.
    pub dst_device_id: i8,
    /// Any number, for the server's handler.
    pub cmd: i32,
    /// A higher one overtakes lower ones that are still queued.
    pub priority: i32,
    /// The size of one value.
    pub value_bytes: usize,
    /// A pull alone sends only the keys.
    pub pairs: pslite_pairs,
    /// The list is read during the call.
    pub slices: *const pslite_slice,
    /// The length of `slices`.
    pub slice_count: usize,
    /// Where the replies' values go, in the order of the keys. It may be longer than they are.
    pub vals: pslite_output,
    /// That of `vals`, which does not grow if it is on a GPU.
    pub vals_memory: pslite_memory,
    /// Where their lengths go, one for each key. All zeros if they are not wanted.
    pub lens: pslite_output,
    /// Unless it is null, gets the number of values pulled.
    pub received: *mut usize,
    /// For the functions of this request.
    pub context: *mut c_void,
    /// May be null. It is not called if `pslite_submit` fails.
    pub callback: pslite_callback,
    /// May be null. It is called last, also if `pslite_submit` fails.
    pub release: pslite_release,
}

impl pslite_pairs {
    /// A slicer may make its arrays from pointers, and so lose what the whole says of their memory.
    fn cut_from(&self, whole: &Self) -> Self {
        let is_part = self.vals.addr().wrapping_sub(whole.vals.addr()) < whole.val_bytes;
        let ready = if self.memory.ready.is_null() { whole.memory.ready } else { self.memory.ready };
        Self { memory: if is_part { pslite_memory { ready, ..whole.memory } } else { self.memory }, ..*self }
    }

    /// # Safety
    /// The arrays and the event are valid for `'a`.
    unsafe fn open<'a>(&self, node_memory: &NodeMemory, with_values: bool) -> Result<Share<'a>> {
        // SAFETY: as the caller promises.
        unsafe {
            let keys = array(self.keys, self.key_count, "keys")?;
            if !with_values {
                return Ok(Share::of_keys(keys));
            }
            Ok(Share {
                keys,
                vals: self.memory.values(node_memory, self.vals, self.val_bytes)?,
                ready: self.memory.event(),
                lens: array(self.lens, self.len_count, "lens")?,
            })
        }
    }
}

impl pslite_output {
    fn is_wanted(&self) -> bool {
        self.count > 0 || self.grow.is_some()
    }
}

struct Foreign {
    value_bytes: usize,
    vals: Extent,
    /// If the output is empty, and may grow.
    grow_vals: pslite_grow,
    lens: pslite_output,
    received: *mut usize,
    callback: pslite_callback,
    /// The node, if it governs the process and there is a callback.
    governor: Option<Arc<pslite_node>>,
    owned: Owned,
    inputs: Option<Hold>,
    is_view: bool,
}

// SAFETY: the header says that a request's arrays and functions are used on any thread.
unsafe impl Send for Foreign {}

impl Foreign {
    /// Has an output that was empty grow, unless nothing has come for it.
    fn grow(&self, grow: pslite_grow, count: usize, name: &str) -> Result<Option<*mut c_void>> {
        // SAFETY: the function takes the request's context.
        match grow.filter(|_| count > 0).map(|grow| unsafe { grow(self.owned.context(), count) }) {
            Some(data) if data.is_null() => {
                Err(Error::system(format_args!("grow {name} to {count} elements"), "out of memory"))
            }
            grown => Ok(grown),
        }
    }
}

// SAFETY: the arrays are the request's to write, and no link uses them during the join.
unsafe impl Output for Foreign {
    fn vals(&mut self, bytes: usize) -> Result<Extent> {
        let grown = self.grow(self.grow_vals, bytes / self.value_bytes, VALS_NAME)?;
        grown.map_or(Ok(self.vals), |data| writable(data.cast(), bytes, VALS_NAME).map(Extent::Host))
    }

    fn lens(&mut self, count: usize) -> Result<&mut [i32]> {
        let pslite_output { data, count: room, grow } = self.lens;
        let grown = self.grow(grow.filter(|_| room == 0), count, LENS_NAME)?;
        let (data, count) = grown.map_or((data, room), |data| (data, count));
        // SAFETY: as above.
        Ok(unsafe { writable(data.cast(), count, LENS_NAME)?.as_mut() })
    }
}

impl Caller for Foreign {
    fn join(&mut self, replies: Join<'_>) -> Result<()> {
        let values = replies.write_to(self)?;
        // SAFETY: the pointer is null or the request's to write.
        unsafe { store(self.received, values) };
        Ok(())
    }

    fn call_back(&mut self, result: Result<()>) {
        let status = match (result, &self.governor) {
            (Ok(()), _) => PSLITE_OK,
            (Err(error), None) => report(&error),
            (Err(error), Some(node)) => return node.lose_callback(error),
        };
        // SAFETY: the function takes the request's context.
        self.callback.inspect(|callback| unsafe { callback(self.owned.context(), status) });
    }

    fn sends_view(&self) -> bool {
        self.is_view
    }

    fn take_inputs(&mut self) -> Option<Hold> {
        self.inputs.take()
    }
}

/// # Safety
/// The request's pointers are as the header says.
unsafe fn submit_foreign(
    handle: &pslite_customer,
    request: &pslite_request,
    owned: Owned,
    inputs: Option<Owned>,
    is_view: bool,
) -> Result<i32> {
    let pslite_request { push, pull, is_sliced, value_bytes, vals, lens, received, callback, .. } = *request;
    let operation = match (push, pull) {
        (true, true) => Operation::PushPull,
        (true, false) => Operation::Push,
        (false, true) => Operation::Pull,
        (false, false) => return Err(Error::misuse("a request must push, pull or both")),
    };
    let (node_memory, memory) = (handle.customer.replier.memory()?, request.vals_memory);
    let room_bytes = if pull { vals.count.saturating_mul(value_bytes) } else { 0 };
    let (grow_vals, vals) = (
        vals.grow.filter(|_| vals.count == 0 && !memory.on_gpu),
        memory.extent(node_memory, vals.data, room_bytes, VALS_NAME)?,
    );
    let lens_room = (pull && lens.is_wanted())
        .then(|| writable(lens.data.cast::<i32>(), lens.count, LENS_NAME))
        .transpose()?;
    // SAFETY: as the caller promises, the arrays stay valid and are the request's until it has finished.
    unsafe {
        let pairs = request.pairs.open(node_memory, push)?;
        let slices = array(request.slices, if is_sliced { request.slice_count } else { 0 }, "slices")?;
        let slices = slices
            .iter()
            .map(|slice| Ok((slice.rank, slice.pairs.cut_from(&request.pairs).open(node_memory, true)?)))
            .collect::<Result<Vec<_>>>()?;
        let order = Order {
            operation,
            options: Options { cmd: request.cmd, priority: request.priority },
            pairs,
            value_type: ValueType::new(request.value_type, value_bytes)?,
            slices: is_sliced.then_some(&slices),
            bound_for: (request.dst_device_type, request.dst_device_id),
            room: pull.then(|| Room::new(vals, memory.event())),
            lens_room: lens_room.map(|lens| lens.len()),
            has_callback: callback.is_some(),
        };
        let inputs = inputs.map(|inputs| Hold::owning(&node_memory.pool, inputs)).transpose()?;
        let governor = (callback.is_some() && handle.node.fate.is_governed()).then(|| handle.node.clone());
        store(received, 0);
        submit(
            &handle.customer,
            &order,
            Foreign {
                value_bytes,
                vals,
                grow_vals,
                lens,
                received,
                callback,
                governor,
                owned,
                inputs,
                is_view,
            },
        )
    }
}

/// Starts a request, from any thread. It waits only for room in a queue past `PS_SEND_QUEUE_BYTES`. One that
/// reaches no server finishes, with its callback, before the call returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_submit(
    customer: *mut pslite_customer,
    request: *const pslite_request,
    timestamp: *mut i32,
) -> pslite_status {
    // SAFETY: the conditions are the same.
    unsafe { pslite_submit_lending(customer, request, std::ptr::null_mut(), None, false, timestamp) }
}

/// The same, and says when the arrays that are sent can be freed, which may be long before the answer comes.
///
/// `release_inputs` is called with `inputs` once those of `pairs` and `slices` have been delivered, or if the job has
/// recovery or the call fails, when the request is over. The keys in `pairs` of a request that pulls stay in use until
/// it has finished. `is_view` says that the program keeps the values anyway, so that they do not count against
/// `PS_SEND_QUEUE_BYTES`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_submit_lending(
    customer: *mut pslite_customer,
    request: *const pslite_request,
    inputs: *mut c_void,
    release_inputs: pslite_release,
    is_view: bool,
    timestamp: *mut i32,
) -> pslite_status {
    // SAFETY: the handle is live, the request as the header says, and the output writable.
    unsafe {
        let owned = request.as_ref().map_or_else(
            || Owned::new(std::ptr::null_mut(), None),
            |request| Owned::new(request.context, request.release),
        );
        let inputs = release_inputs.map(|_| Owned::new(inputs, release_inputs));
        pslite_customer::call(customer, |handle| {
            submit_foreign(handle, required(request, "request")?, owned, inputs, is_view)
                .map(|issued| store(timestamp, issued))
        })
    }
}
