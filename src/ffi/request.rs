//! Pushes and pulls.

use std::ffi::c_void;

use super::arguments::{array, required, store, writable};
use super::context::{Owned, pslite_release};
use super::customer::pslite_customer;
use super::gpu::pslite_memory;
use super::status::{PSLITE_OK, pslite_status, report};
use crate::api::untyped::{
    Caller, Extent, Hold, Join, NodeMemory, Output, OutputRegion, Share, ShortWay, Submission, submit,
};
use crate::api::{Operation, Options};
use crate::base::error::{Error, Result};
use crate::wire::frame::TargetDevice;
use crate::wire::frame::value_type::ValueType;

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
    /// Where the values are.
    pub memory: pslite_memory,
}

/// One server's share of a request.
#[repr(C)]
pub struct pslite_slice {
    /// The server's rank.
    pub rank: u32,
    /// What the server is sent.
    pub pairs: pslite_pairs,
}

/// Gives an output that was empty room for `count` elements, and returns it. Null fails the request.
pub type pslite_grow = Option<unsafe extern "C" fn(context: *mut c_void, count: usize) -> *mut c_void>;

/// An array that a pull writes to.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_output {
    /// The first element. The array may be the memory that the request pushes.
    pub data: *mut c_void,
    /// The number of elements.
    pub count: usize,
    /// Is called once the replies are in, if `count` is 0. May be null.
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
    /// ps-lite's `DeviceType` of the device that the values are meant for, or 0. The server's handler gets it.
    pub dst_device_type: u8,
    /// The number of the device that the values are meant for. The server's handler gets it.
    pub dst_device_id: i8,
    /// Any number, for the server's handler.
    pub cmd: i32,
    /// A request of higher priority overtakes lower ones that are still queued.
    pub priority: i32,
    /// The size of one value.
    pub value_bytes: usize,
    /// What is sent. A pull alone sends only the keys.
    pub pairs: pslite_pairs,
    /// Each server's share, if `is_sliced`. The list is read during the call.
    pub slices: *const pslite_slice,
    /// The length of `slices`.
    pub slice_count: usize,
    /// Where the replies' values go, in the order of the keys. It may be longer than they are.
    pub vals: pslite_output,
    /// Where the output `vals` is. On a GPU it does not grow.
    pub vals_memory: pslite_memory,
    /// Where the replies' lengths go, one for each key. All zeros if they are not wanted.
    pub lens: pslite_output,
    /// Unless it is null, gets the number of values pulled.
    pub received: *mut usize,
    /// Is given to `callback`, `release` and the outputs' `grow`.
    pub context: *mut c_void,
    /// Is called when the request has finished, but not if `pslite_submit` fails. May be null.
    pub callback: pslite_callback,
    /// Is called last, also if `pslite_submit` fails. May be null.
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
    #[inline(always)]
    unsafe fn open<'a>(&self, node_memory: &NodeMemory, with_values: bool) -> Result<Share<'a>> {
        // SAFETY: the caller promises that the arrays and the event are valid.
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

/// The side of a request that the program provides: its outputs, its callback, and the owners of its arrays.
struct CCaller {
    value_bytes: usize,
    vals: Extent,
    /// Set if the output for values is empty, and may grow.
    grow_vals: pslite_grow,
    lens: pslite_output,
    received: *mut usize,
    callback: pslite_callback,
    owned: Owned,
    inputs: Option<Hold>,
    is_view: bool,
}

// SAFETY: the header says that a request's arrays and functions are used on any thread.
unsafe impl Send for CCaller {}

impl CCaller {
    /// Makes an empty output grow, and returns its new memory. `None` if it cannot grow, or nothing has come for it.
    #[cold]
    fn grow(&self, grow: pslite_grow, count: usize, name: &str) -> Result<Option<*mut c_void>> {
        let Some(grow) = grow.filter(|_| count > 0) else { return Ok(None) };
        // SAFETY: the function takes the request's context.
        let data = unsafe { grow(self.owned.context(), count) };
        if data.is_null() {
            return Err(Error::system(format_args!("grow {name} to {count} elements"), "out of memory"));
        }
        Ok(Some(data))
    }
}

// SAFETY: the arrays are the request's to write, and no link uses them during the join.
unsafe impl Output for CCaller {
    #[inline(always)]
    fn vals(&mut self, bytes: usize) -> Result<Extent> {
        if self.grow_vals.is_none() {
            return Ok(self.vals);
        }
        match self.grow(self.grow_vals, bytes / self.value_bytes, VALS_NAME)? {
            Some(data) => Ok(Extent::Host(writable(data.cast(), bytes, VALS_NAME)?)),
            None => Ok(self.vals),
        }
    }

    fn lens(&mut self, count: usize) -> Result<&mut [i32]> {
        let grow = if self.lens.count == 0 { self.lens.grow } else { None };
        let mut lens = match self.grow(grow, count, LENS_NAME)? {
            Some(data) => writable(data.cast(), count, LENS_NAME)?,
            None => writable(self.lens.data.cast(), self.lens.count, LENS_NAME)?,
        };
        // SAFETY: the array is the request's to write until it has finished.
        Ok(unsafe { lens.as_mut() })
    }
}

impl Caller for CCaller {
    #[inline(always)]
    fn join(&mut self, replies: Join<'_>) -> Result<()> {
        let values = replies.write_to(self)?;
        // SAFETY: the pointer is null or the request's to write.
        unsafe { store(self.received, values) };
        Ok(())
    }

    fn call_back(&mut self, result: Result<()>) {
        let status = result.map_or_else(|error| report(&error), |()| PSLITE_OK);
        if let Some(callback) = self.callback {
            // SAFETY: the function takes the request's context.
            unsafe { callback(self.owned.context(), status) };
        }
    }

    fn must_be_kept(&self) -> bool {
        self.owned.is_released()
    }

    fn sends_view(&self) -> bool {
        self.is_view
    }

    fn take_inputs(&mut self) -> Option<Hold> {
        self.inputs.take()
    }
}

impl pslite_request {
    #[inline(always)]
    fn operation(&self) -> Result<Operation> {
        match (self.push, self.pull) {
            (true, true) => Ok(Operation::PushPull),
            (true, false) => Ok(Operation::Push),
            (false, true) => Ok(Operation::Pull),
            (false, false) => Err(Error::misuse("a request must push, pull or both")),
        }
    }

    /// Each server's rank and share, as the program's slicer has made them.
    ///
    /// # Safety
    /// The list of slices is readable, and their arrays and events are valid for `'a`.
    unsafe fn open_slices<'a>(&self, node_memory: &NodeMemory) -> Result<Vec<(u32, Share<'a>)>> {
        // SAFETY: the caller promises the list, and all that it points to.
        unsafe {
            let slices = array(self.slices, self.slice_count, "slices")?;
            slices
                .iter()
                .map(|slice| Ok((slice.rank, slice.pairs.cut_from(&self.pairs).open(node_memory, true)?)))
                .collect()
        }
    }

    /// The request without its slices, and where its values go.
    ///
    /// # Safety
    /// The request's arrays and events are valid for `'a`, and its output until it has finished.
    #[inline(always)]
    unsafe fn open<'a>(
        &self,
        node_memory: &NodeMemory,
        operation: Operation,
    ) -> Result<(Submission<'a>, Extent)> {
        let (pushes, pulls) = (operation.pushes(), operation.pulls());
        let output_bytes = if pulls { self.vals.count.saturating_mul(self.value_bytes) } else { 0 };
        let vals = self.vals_memory.extent(node_memory, self.vals.data, output_bytes, VALS_NAME)?;
        let mut lens_capacity = None;
        if pulls && self.lens.is_wanted() {
            lens_capacity = Some(writable(self.lens.data.cast::<i32>(), self.lens.count, LENS_NAME)?.len());
        }
        // SAFETY: as the caller promises.
        let (pairs, output) = unsafe {
            (self.pairs.open(node_memory, pushes)?, OutputRegion::new(vals, self.vals_memory.event()))
        };
        let submission = Submission {
            operation,
            options: Options { cmd: self.cmd, priority: self.priority },
            pairs,
            value_type: ValueType::new(self.value_type, self.value_bytes)?,
            slices: None,
            target_device: TargetDevice { kind: self.dst_device_type, id: self.dst_device_id },
            output: if pulls { Some(output) } else { None },
            lens_capacity,
            has_callback: self.callback.is_some(),
        };
        // SAFETY: the pointer is null or the request's to write.
        unsafe { store(self.received, 0) };
        Ok((submission, vals))
    }

    /// Its caller, as long as nothing is lent.
    #[inline(always)]
    fn caller(&self, vals: Extent, owned: Owned) -> CCaller {
        CCaller {
            value_bytes: self.value_bytes,
            vals,
            grow_vals: if self.vals.count == 0 && !self.vals_memory.on_gpu { self.vals.grow } else { None },
            lens: self.lens,
            received: self.received,
            callback: self.callback,
            owned,
            inputs: None,
            is_view: false,
        }
    }

    /// # Safety
    /// The request's arrays and events stay valid until `owned` is dropped. Those that it only sends need not outlast
    /// `inputs`.
    #[inline(always)]
    unsafe fn submit(
        &self,
        handle: &pslite_customer,
        owned: Owned,
        inputs: Option<Owned>,
        is_view: bool,
    ) -> Result<i32> {
        // SAFETY: the caller promises that the arrays and events are valid for as long as the request has their owners.
        unsafe {
            if inputs.is_some()
                || self.is_sliced
                || !self.pairs.memory.is_plain()
                || !self.vals_memory.is_plain()
            {
                return self.submit_in_full(handle, owned, inputs, is_view);
            }
            // The compiler makes a short way for each, without GPUs, events, slices and what only the others need.
            match self.operation()? {
                Operation::Push => self.submit_plain(handle, Operation::Push, owned, is_view),
                Operation::Pull => self.submit_plain(handle, Operation::Pull, owned, is_view),
                Operation::PushPull => self.submit_plain(handle, Operation::PushPull, owned, is_view),
            }
        }
    }

    /// # Safety
    /// The request's arrays stay valid until `owned` is dropped.
    #[inline(always)]
    unsafe fn submit_plain(
        &self,
        handle: &pslite_customer,
        operation: Operation,
        owned: Owned,
        is_view: bool,
    ) -> Result<i32> {
        // SAFETY: as the caller promises.
        unsafe {
            let (submission, vals) = self.open(handle.customer.replier().memory()?, operation)?;
            let Some(short_way) = ShortWay::of(&handle.customer, &submission) else {
                return self.submit_in_full(handle, owned, None, is_view);
            };
            short_way.send(
                &submission,
                owned.is_released(),
                #[inline(always)]
                move || self.caller(vals, owned),
            )
        }
    }

    /// # Safety
    /// As for [`submit`](Self::submit).
    #[cold]
    #[inline(never)]
    unsafe fn submit_in_full(
        &self,
        handle: &pslite_customer,
        owned: Owned,
        inputs: Option<Owned>,
        is_view: bool,
    ) -> Result<i32> {
        let node_memory = handle.customer.replier().memory()?;
        // SAFETY: the caller promises that the arrays and events are valid for as long as the request has their owners.
        unsafe {
            let (submission, vals) = self.open(node_memory, self.operation()?)?;
            let slices = if self.is_sliced { Some(self.open_slices(node_memory)?) } else { None };
            let inputs = inputs.map(|inputs| Hold::owning(&node_memory.pool, inputs)).transpose()?;
            let mut caller = self.caller(vals, owned);
            (caller.inputs, caller.is_view) = (inputs, is_view);
            submit(&handle.customer, &Submission { slices: slices.as_deref(), ..submission }, caller)
        }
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
    // SAFETY: the handle is live, the request's pointers are as its comments say, and the output is null or writable.
    unsafe { pslite_submit_lending(customer, request, std::ptr::null_mut(), None, false, timestamp) }
}

/// Starts a request as `pslite_submit` does, and says when the arrays that it sends can be freed, which may be long
/// before the answer comes.
///
/// `release_inputs` is called with `inputs` once those of `pairs` and `slices` have been delivered, or if the job has
/// recovery or the call fails, when the request is over. The keys in `pairs` of a request that pulls stay in use until
/// it has finished, unless there is only one and the output has no event. `is_view` says that the program keeps the values anyway, so that they do not count against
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
    // SAFETY: the handle is live, the request's pointers are as its comments say, and the output is null or writable.
    unsafe {
        let owned = match request.as_ref() {
            Some(request) => Owned::new(request.context, request.release),
            None => Owned::new(std::ptr::null_mut(), None),
        };
        let inputs = Owned::if_released(inputs, release_inputs);
        pslite_customer::call(customer, |handle| {
            store(timestamp, required(request, "request")?.submit(handle, owned, inputs, is_view)?);
            Ok(())
        })
    }
}
