//! Messages as C sees them.

use std::ffi::c_void;

use super::array;
use super::gpu::pslite_memory;
use super::memory::{Owned, pslite_release};
use super::report::node_of;
use crate::customer::{Router, is_copied};
use crate::gpu::Events;
use crate::memory::{Buffer, Content};
use crate::message::{Hold, Lent, Message, NodeMemory, Payload};
use crate::wire::frame::{BODY, KEYS, LENS, Meta, Stream, VALS, value_type};
use crate::{Error, NodeId, Result};

/// Values of no stated type. Like any tag of ps-lite's `DataType` that is not listed here, they match every type.
pub const PSLITE_TYPE_BYTES: u8 = 0;
/// Values of type `int16_t`.
pub const PSLITE_TYPE_INT16: u8 = 2;
/// Values of type `int32_t`.
pub const PSLITE_TYPE_INT32: u8 = 3;
/// Values of type `int64_t`.
pub const PSLITE_TYPE_INT64: u8 = 4;
/// Values of type `uint16_t`.
pub const PSLITE_TYPE_UINT16: u8 = 6;
/// Values of type `uint32_t`.
pub const PSLITE_TYPE_UINT32: u8 = 7;
/// Values of type `uint64_t`.
pub const PSLITE_TYPE_UINT64: u8 = 8;
/// Values of type `float`.
pub const PSLITE_TYPE_FLOAT: u8 = 9;
/// Values of type `double`.
pub const PSLITE_TYPE_DOUBLE: u8 = 10;

static_assertions::const_assert!(
    PSLITE_TYPE_BYTES == value_type::CHAR
        && PSLITE_TYPE_INT16 == value_type::INT16
        && PSLITE_TYPE_INT32 == value_type::INT32
        && PSLITE_TYPE_INT64 == value_type::INT64
        && PSLITE_TYPE_UINT16 == value_type::UINT16
        && PSLITE_TYPE_UINT32 == value_type::UINT32
        && PSLITE_TYPE_UINT64 == value_type::UINT64
        && PSLITE_TYPE_FLOAT == value_type::FLOAT
        && PSLITE_TYPE_DOUBLE == value_type::DOUBLE
);

/// What a message says about itself.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_meta {
    /// The id of the other node: the sender of a received message, and the receiver of one to send.
    pub peer: i32,
    /// The app id.
    pub app: i32,
    /// The customer id of the app that has made the request.
    pub customer: i32,
    /// The instance of that app. 0 without `DMLC_GROUP_SIZE`.
    pub instance: u8,
    /// Pairs a reply with its request.
    pub timestamp: i32,
    /// The `cmd` of a push or pull, or the `head` of a command.
    pub head: i32,
    /// Higher goes first.
    pub priority: i32,
    /// A request, and not a reply.
    pub request: bool,
    /// The request carries values.
    pub push: bool,
    /// The request asks for values.
    pub pull: bool,
    /// A command, or the reply to one.
    pub command: bool,
    /// How many of keys, values and lengths the sender names, empty or not. Only carried.
    pub arrays: u8,
    /// The `PSLITE_TYPE_*` of each of those. Only that of the values is checked.
    pub types: [u8; 3],
    /// ps-lite's `DeviceType` of the device that the sender means the values for, or 0. Only carried.
    pub dst_device_type: u8,
    /// That device's number. Only carried.
    pub dst_device_id: i8,
    /// The bytes that a pull has room for if one server answers it, else 0.
    pub room: u64,
    /// Which of the processes that have held the sender's rank has sent it. A reply that gives it back is not
    /// delivered to a later one. 0 is any.
    pub incarnation: u32,
    /// 1 in a reply whose values the program keeps anyway. They then do not count against `PS_SEND_QUEUE_BYTES`.
    pub is_view: u8,
}

/// Some bytes. `data` may be null if there are none.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_bytes {
    /// Writable in a received message, and only read in one to send.
    pub data: *mut c_void,
    /// In bytes.
    pub size: usize,
}

/// A request or a reply.
#[repr(C)]
pub struct pslite_message {
    /// To answer a request, send its own meta back.
    pub meta: pslite_meta,
    /// `uint64_t` each.
    pub keys: pslite_bytes,
    /// The values of all keys, one key's after another's.
    pub vals: pslite_bytes,
    /// `int32_t` each: how many values each key has.
    pub lens: pslite_bytes,
    /// The text of a command.
    pub body: pslite_bytes,
    /// That of the values. Received ones are on a GPU only in a receive buffer.
    pub memory: pslite_memory,
}

/// A message that has arrived. Its arrays stay valid until their blocks are given to `pslite_free`.
#[repr(C)]
pub struct pslite_received {
    /// The structure itself is valid only during the handler's call.
    pub message: pslite_message,
    /// Holds the arrays. Null if it would be empty.
    pub block: *mut c_void,
    /// Holds the values instead, unless it is null.
    pub vals_block: *mut c_void,
    /// If the values are in a buffer of `pslite_customer_receive_into`, its context. Else null.
    pub vals_context: *mut c_void,
}

impl From<Message> for pslite_received {
    fn from(received: Message) -> Self {
        let Meta {
            stream: Stream { app, customer, instance },
            timestamp,
            head,
            priority,
            request,
            push,
            pull,
            command,
            arrays,
            types,
            bound_for: (dst_device_type, dst_device_id),
            room,
            incarnation,
            ..
        } = received.meta;
        let peer = received.sender.number();
        let meta = pslite_meta {
            peer,
            app,
            customer,
            instance,
            timestamp,
            head,
            priority,
            request,
            push,
            pull,
            command,
            arrays,
            types,
            dst_device_type,
            dst_device_id,
            room,
            is_view: 0,
            incarnation,
        };
        let memory = pslite_memory::of(received.vals().gpu());
        let [keys, vals, lens, body] = [KEYS, VALS, LENS, BODY].map(|section| {
            let bytes = received.extent(section).as_raw();
            pslite_bytes { data: bytes.as_ptr().cast(), size: bytes.len() }
        });
        let owner =
            received.receive_buffer().and_then(|receive_buffer| receive_buffer.owner.downcast_ref::<Owned>());
        let vals_context = owner.map_or(std::ptr::null_mut(), Owned::context);
        let (block, vals_block) = received.into_blocks();
        let raw = |block: Option<Buffer>| {
            block.map_or(std::ptr::null_mut(), |block| block.into_raw().as_ptr().cast())
        };
        Self {
            message: pslite_message { meta, keys, vals, lens, body, memory },
            block: raw(block),
            vals_block: raw(vals_block),
            vals_context,
        }
    }
}

impl pslite_meta {
    /// The other node, and the rest.
    #[inline]
    pub(super) fn open(&self) -> Result<(NodeId, Meta)> {
        let pslite_meta {
            peer,
            app,
            customer,
            instance,
            timestamp,
            head,
            priority,
            request,
            push,
            pull,
            command,
            arrays,
            types,
            dst_device_type,
            dst_device_id,
            room,
            incarnation,
            is_view: _,
        } = *self;
        let peer = node_of(peer)?;
        if arrays > 3 {
            return Err(Error::misuse(format_args!("a message has at most 3 arrays, not {arrays}")));
        }
        let stream = Stream { app, customer, instance };
        let meta = Meta {
            stream,
            timestamp,
            head,
            priority,
            request,
            push,
            pull,
            command,
            fence: false,
            error: false,
            arrays,
            types,
            bound_for: (dst_device_type, dst_device_id),
            room,
            incarnation,
        };
        Ok((peer, meta))
    }
}

impl pslite_message {
    /// # Safety
    /// The arrays and the event are valid for `'a`.
    pub(super) unsafe fn open<'a>(
        &self,
        node_memory: &NodeMemory,
    ) -> Result<(NodeId, Meta, Content<'a>, Events)> {
        let (peer, meta) = self.meta.open()?;
        // SAFETY: as the caller promises.
        let section = |bytes: pslite_bytes, name| unsafe { array(bytes.data.cast::<u8>(), bytes.size, name) };
        let (keys, lens, body) =
            (section(self.keys, "keys")?, section(self.lens, "lens")?, section(self.body, "body")?);
        // SAFETY: as the caller promises.
        let (vals, ready) = unsafe {
            (self.memory.values(node_memory, self.vals.data, self.vals.size)?, self.memory.event())
        };
        Ok((peer, meta, Content::new(keys, vals, lens, body), Events([ready, None])))
    }
}

/// Keeps the caller's context while its sections are in use.
pub(super) struct Loan(Option<Owned>);

impl Loan {
    /// # Safety
    /// As for [`Owned::new`].
    pub unsafe fn new(context: *mut c_void, release: pslite_release) -> Self {
        // SAFETY: as the caller promises.
        Self(release.map(|_| unsafe { Owned::new(context, release) }))
    }

    /// Lends what cannot be copied quickly, if there is an owner to keep it valid. The rest is copied when it is sent.
    ///
    /// # Safety
    /// The content stays valid until the context is released, or without one for `'a`.
    pub unsafe fn payload<'a>(
        &mut self,
        router: &Router,
        content: Content<'a>,
        events: Events,
    ) -> Result<Payload<'a>> {
        let Some(owner) = self.0.take_if(|_| !is_copied(&content, events)) else {
            return Ok(Payload::Borrowed(content));
        };
        let hold = Hold::owning(&router.memory.pool, (owner, router.foreign_loans.clone()))?;
        // SAFETY: as the caller promises.
        Ok(Payload::Lent(unsafe { Lent::new(content, hold) }))
    }
}
