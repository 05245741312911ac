//! A C function as an app's handler.

use std::ffi::c_void;
use std::sync::Weak;

use super::context::Owned;
use super::message::pslite_received;
use super::numbering::Numbering;
use super::shared_node::SharedNode;
use crate::api::untyped::{Handle, Message, Replier, SmallMessage};
use crate::wire::frame::value_type::ValueType;

pub(super) struct CHandler {
    pub handler: unsafe extern "C" fn(context: *mut c_void, received: *const pslite_received),
    pub owned: Owned,
    /// Requests that do not fit it are rejected.
    pub served_type: Option<ValueType>,
    pub replier: Replier,
    /// The node, if the handler is given the ids of instances. A handler that frees the node must not keep it.
    pub numbered_by: Option<Weak<SharedNode>>,
}

impl CHandler {
    #[cold]
    #[inline(never)]
    fn handle_in_full(&self, message: SmallMessage) {
        self.handle(message.into());
    }

    #[inline(always)]
    fn call(&self, received: pslite_received) {
        // SAFETY: the handler takes its context, and the message's blocks.
        unsafe { (self.handler)(self.owned.context(), &received) }
    }
}

impl Handle for CHandler {
    #[inline(never)]
    fn handle(&self, message: Message) {
        if self.served_type.is_some_and(|served_type| !self.replier.admits(&message, served_type)) {
            return;
        }
        let (sender, mut received) = (message.sender, pslite_received::from(message));
        if let Some(shared) = self.numbered_by.as_ref().and_then(Weak::upgrade) {
            let meta = &mut received.message.meta;
            meta.peer = Numbering { group_size: shared.group_size() }.instance_id(sender, meta.instance);
        }
        self.call(received);
    }

    fn handle_small(&self, message: SmallMessage) {
        let fits = |own: ValueType| own.clearly_fits(&message.meta(), message.header().sizes());
        // Leaving out the rare empty one spares the others a branch in the middle of their conversion.
        if self.numbered_by.is_some() || message.is_empty() || !self.served_type.is_none_or(fits) {
            return self.handle_in_full(message);
        }
        self.call(message.into());
    }
}
