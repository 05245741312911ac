//! What both backends take into account when they send.

use crate::base::error::{Error, Result};
use crate::message::{Message, SmallMessage, cost};
use crate::wire::control::Holder;
use crate::wire::frame::Stream;

/// Whether the calling thread should write a message itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    Now,
    /// More messages are likely, and may share a system call.
    Soon,
    /// Now if nothing is unanswered on the link, else soon.
    Request,
    /// Now if nothing is unanswered on the link. Else the thread writes it when it has run the callbacks that are due.
    FromCallback,
    /// The thread writes it when it has handled the requests that wait.
    FromHandler,
    /// The caller holds a lock, so another thread writes.
    Locked,
}

/// Requests of one stream whose credit goes back to their sender.
#[derive(Clone, Copy)]
pub(crate) struct Handled {
    pub sender: Holder,
    pub stream: Stream,
    pub cost: u64,
}

impl Handled {
    #[inline]
    pub fn of(request: &Message) -> Self {
        let sender = Holder { id: request.sender, incarnation: request.meta.incarnation };
        Self { sender, stream: request.meta.stream, cost: request.cost() }
    }

    #[inline(always)]
    pub fn of_small(request: &SmallMessage) -> Self {
        let header = request.header();
        Self { sender: request.sender, stream: header.meta().stream, cost: cost(header.total() as u64) }
    }
}

#[inline]
pub(crate) fn check_size(bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit {
        return Err(too_large(bytes, limit));
    }
    Ok(())
}

#[cold]
fn too_large(bytes: u64, limit: u64) -> Error {
    Error::misuse(format_args!("a message of {bytes} bytes exceeds PS_MAX_MESSAGE_BYTES={limit}"))
}
