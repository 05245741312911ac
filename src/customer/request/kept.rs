//! In a job that replaces dead nodes, a request keeps its messages, for the replacement of a server that does not
//! answer.

use crate::base::error::Result;
use crate::gpu::ReadyTokens;
use crate::memory::PoolBox;
use crate::message::{Hold, Lent, NodeMemory, Payload};
use crate::wire::control::Incarnation;
use crate::wire::frame::Meta;

pub(crate) struct KeptMessage {
    /// Its incarnation is that of the process to which the message has gone, or 0 if it has not gone yet.
    pub meta: Meta,
    /// Counts the messages of one customer.
    pub number: u64,
    message: Lent,
    ready: ReadyTokens,
}

/// A kept message that is to be sent again.
pub(crate) struct Replay {
    pub number: u64,
    pub meta: Meta,
    pub message: Lent,
    pub ready: ReadyTokens,
}

impl KeptMessage {
    /// # Safety
    /// A lent payload stays valid until the task of the request that keeps the result is dropped.
    pub unsafe fn new(
        memory: &NodeMemory,
        meta: Meta,
        payload: &Payload<'_>,
        ready: ReadyTokens,
    ) -> Result<PoolBox<Self>> {
        let message = match payload {
            Payload::Borrowed(content) => Lent::copy_of(memory, *content)?,
            // SAFETY: as the caller promises, and it is read only under a hold on the request.
            Payload::Lent(lent) => unsafe { Lent::new(lent.content(), Hold::owning(&memory.pool, ())?) },
        };
        PoolBox::new(&memory.pool, Self { meta, number: 0, message, ready })
    }

    /// Addresses the message to a later process of its rank.
    ///
    /// # Safety
    /// `hold` is one on the request that keeps this message.
    pub unsafe fn resend_to(&mut self, incarnation: Incarnation, hold: Hold) -> Replay {
        self.meta.incarnation = incarnation;
        // SAFETY: the hold keeps the request, and so its task and this message, from being dropped.
        let message = unsafe { Lent::new(self.message.content(), hold) };
        Replay { number: self.number, meta: self.meta, message, ready: self.ready }
    }
}
