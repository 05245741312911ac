//! What both backends take into account when they send.

use crate::base::error::{Error, Result};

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

pub(crate) fn check_size(bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit {
        return Err(Error::misuse(format_args!(
            "a message of {bytes} bytes exceeds PS_MAX_MESSAGE_BYTES={limit}"
        )));
    }
    Ok(())
}
