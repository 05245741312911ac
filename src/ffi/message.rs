//! Messages as C sees them.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::arguments::{array, required};
use super::context::{Owned, pslite_release};
use super::gpu::pslite_memory;
use super::meta::pslite_meta;
use super::node::pslite_node;
use super::status::pslite_status;
use crate::api::Node;
use crate::api::untyped::{Buffer, Content, Message, NodeMemory, ReadyTokens, SmallMessage};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::wire::frame::{BODY, KEYS, LENS, Meta, VALS};

/// Some bytes. `data` may be null if there are none.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_bytes {
    /// Writable in a received message, and only read in one to send.
    pub data: *mut c_void,
    /// The number of bytes.
    pub size: usize,
}

/// A request or a reply.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_message {
    /// To answer a request, send its own meta back.
    pub meta: pslite_meta,
    /// The keys, a `uint64_t` each.
    pub keys: pslite_bytes,
    /// The values of all keys, one key's after another's.
    pub vals: pslite_bytes,
    /// How many values each key has, an `int32_t` each.
    pub lens: pslite_bytes,
    /// The text of a command.
    pub body: pslite_bytes,
    /// Where the values are. Received ones are on a GPU only in a receive buffer.
    pub memory: pslite_memory,
}

/// A message that has arrived. Its arrays stay valid until their blocks are given to `pslite_free`.
#[repr(C)]
pub struct pslite_received {
    /// The structure itself is valid only during the handler's call.
    pub message: pslite_message,
    /// Holds the arrays. Null if it would be empty.
    pub block: *mut c_void,
    /// Null, or a separate block that holds the values.
    pub vals_block: *mut c_void,
    /// If the values are in a buffer of `pslite_customer_receive_into`, its context. Else null.
    pub vals_context: *mut c_void,
}

impl From<Message> for pslite_received {
    #[inline(always)]
    fn from(received: Message) -> Self {
        let meta = pslite_meta::new(received.sender, &received.meta);
        let memory = pslite_memory::of(received.vals().gpu());
        let [keys, vals, lens, body] =
            [KEYS, VALS, LENS, BODY].map(|section| received.extent(section).as_raw().into());
        let owner = received.receive_buffer().and_then(|buffer| buffer.owner.downcast_ref::<Owned>());
        let vals_context = owner.map_or(std::ptr::null_mut(), Owned::context);
        let (block, vals_block) = received.into_blocks();
        Self {
            message: pslite_message { meta, keys, vals, lens, body, memory },
            block: into_raw(block),
            vals_block: into_raw(vals_block),
            vals_context,
        }
    }
}

impl From<SmallMessage> for pslite_received {
    #[inline(always)]
    fn from(received: SmallMessage) -> Self {
        let (meta, memory) =
            (pslite_meta::new(received.sender.id, &received.meta()), pslite_memory::of(None));
        let [keys, vals, lens, body] = received.raw_sections();
        Self {
            message: pslite_message {
                meta,
                keys: keys.into(),
                vals: vals.into(),
                lens: lens.into(),
                body: body.into(),
                memory,
            },
            block: into_raw(received.into_block()),
            vals_block: std::ptr::null_mut(),
            vals_context: std::ptr::null_mut(),
        }
    }
}

impl From<NonNull<[u8]>> for pslite_bytes {
    #[inline(always)]
    fn from(bytes: NonNull<[u8]>) -> Self {
        Self { data: bytes.as_ptr().cast(), size: bytes.len() }
    }
}

#[inline(always)]
fn into_raw(block: Option<Buffer>) -> *mut c_void {
    block.map_or(std::ptr::null_mut(), |block| block.into_raw().as_ptr().cast())
}

/// A message of the program's whose fields have been checked.
pub(super) struct Outgoing<'a> {
    pub peer: NodeId,
    pub meta: Meta,
    pub content: Content<'a>,
    pub ready: ReadyTokens,
}

impl pslite_message {
    /// # Safety
    /// The arrays and the event are valid for `'a`.
    #[inline(always)]
    pub(super) unsafe fn open<'a>(&self, node_memory: &NodeMemory) -> Result<Outgoing<'a>> {
        // SAFETY: the caller promises that the arrays and the event are valid.
        unsafe {
            let keys = array(self.keys.data.cast::<u8>(), self.keys.size, "keys")?;
            let lens = array(self.lens.data.cast::<u8>(), self.lens.size, "lens")?;
            let body = array(self.body.data.cast::<u8>(), self.body.size, "body")?;
            let vals = self.memory.values(node_memory, self.vals.data, self.vals.size)?;
            let ready = ReadyTokens::of(self.memory.event());
            // Last, or each of its fields would be saved across the checks of the arrays.
            let (peer, meta) = self.meta.open()?;
            Ok(Outgoing { peer, meta, content: Content::new(keys, vals, lens, body), ready })
        }
    }

    /// # Safety
    /// The arrays and the event are valid for `'a`.
    #[inline(always)]
    pub(super) unsafe fn open_reply<'a>(&self, node_memory: &NodeMemory) -> Result<Outgoing<'a>> {
        // SAFETY: as the caller promises.
        let outgoing = unsafe { self.open(node_memory) }?;
        Ok(Outgoing { meta: Meta { request: false, output_bytes: 0, ..outgoing.meta }, ..outgoing })
    }

    /// Sends the message as it is, and takes the owner if its arrays are not copied.
    ///
    /// # Safety
    /// The arrays and the event are valid until the owner is dropped, or without one during the call.
    pub(super) unsafe fn send(&self, node: &Node, owner: &mut Option<Owned>) -> Result<()> {
        // SAFETY: the caller promises that the arrays and the event are valid for as long as the node needs them.
        unsafe {
            let Outgoing { peer, meta, content, ready } = self.open(node.memory())?;
            node.send(peer, meta, content, ready, owner)
        }
    }
}

/// Sends any message as it is. If `release` is null the arrays are copied, for which the call waits for their event.
/// Otherwise they must stay valid until it is called with `context`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_send(
    node: *mut pslite_node,
    message: *const pslite_message,
    context: *mut c_void,
    release: pslite_release,
) -> pslite_status {
    // SAFETY: the handle is live, the message is readable, and its arrays are valid until the context is released.
    unsafe {
        let mut owner = Owned::if_released(context, release);
        pslite_node::call(node, |shared| required(message, "message")?.send(&shared.node, &mut owner))
    }
}
