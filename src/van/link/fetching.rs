//! Copying what a peer on this host has lent, outside the receiver's lock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Link, Phase, add};
use crate::backend::Sink;
use crate::transport::End;
use crate::transport::pipe::{FetchError, MemoryPipe, Pipe};
use crate::van::Van;
use crate::van::arrivals::Arrivals;
use crate::van::chunk::Chunk;
use crate::van::outbox::Loan;
use crate::wire::Malformed;
use crate::wire::frame::Frame;

/// The reason with which a loan is declined if the lender's memory cannot be read any more.
pub(super) const UNREADABLE: u8 = u8::MAX;

/// Returns whether the peer's memory can still be read. The error is `None` if the link is about to end, and will say
/// why.
///
/// # Safety
/// The chunk is this thread's, and has not been returned.
unsafe fn fetch_chunk(pipe: &dyn MemoryPipe, chunk: &Chunk) -> Result<bool, Option<End>> {
    let mut is_readable = true;
    if !chunk.spans.is_empty() {
        // SAFETY: as the caller promises, so its messages are kept.
        match unsafe { pipe.fetch(&chunk.spans) } {
            Ok(()) => {}
            Err(FetchError::Withdrawn) => return Err(None),
            // The peer would crash if it read these addresses itself.
            Err(FetchError::Refused(cause)) if cause.raw_os_error() == Some(libc::EFAULT) => {
                return Err(Some(End::Lost(format!(
                    "its memory cannot be read: {cause}. It may have freed an array that it was still sending. If the \
                     array is memory of a device, set PS_SHM_COPY=ring"
                ))));
            }
            // The peer may have changed its user, or its main thread may have ended. If it is dead, its socket says so.
            Err(FetchError::Gone | FetchError::Refused(_)) => is_readable = false,
        }
    }
    let check = || if pipe.has_peer_withdrawn() { Err(None) } else { Ok(()) };
    if !chunk.shelved.is_empty() {
        // SAFETY: as the caller promises.
        unsafe { chunk.copy_from_shared_heap() };
        check()?;
    }
    if !chunk.copies.is_empty() {
        check()?;
        // SAFETY: as the caller promises.
        let copied = unsafe { chunk.copy_between_gpus() };
        check()?;
        copied.map_err(End::from)?;
    }
    Ok(is_readable)
}

impl Link {
    /// Asks the peer to send the loans that cannot be fetched. It runs under the receiver's lock.
    #[inline]
    pub(super) fn decline_unreadable(&self, arrivals: &mut Arrivals) {
        arrivals.decline_unreadable(|loan| self.announce(&Frame::Decline { loan, why: UNREADABLE }));
    }

    /// Sends a loan that the peer cannot fetch, and all later messages, in frames.
    pub(super) fn stop_lending(&self, sink: &impl Sink, loan: u64) -> Result<(), Malformed> {
        let declined = self.sender.with_outbox(|outbox| {
            outbox.lends = false;
            outbox.decline(loan, |loan| matches!(loan, Loan::Whole(_)))
        });
        if declined == Some(None) {
            return Err(Malformed(format!("loan {loan} cannot be declined")));
        }
        if self.lends.swap(false, Relaxed) {
            sink.stopped_lending(self.peer.id);
        }
        Ok(())
    }

    /// Fetches one chunk of a loan, and returns whether there was one.
    pub fn fetch(&self, van: &Van, sink: &impl Sink) -> bool {
        let Some(pipe) = self.pipe().and_then(Pipe::in_memory) else { return false };
        let mut receiver = self.receiver.lock();
        let claimed = if matches!(receiver.phase, Phase::Open) {
            receiver.inbox.arrivals.claim_chunk(&van.memory)
        } else {
            Ok(None)
        };
        let end = match claimed {
            Ok(None) => return false,
            Ok(Some(chunk)) => {
                self.unfetched_bytes.store(receiver.inbox.arrivals.unclaimed_bytes(), SeqCst);
                drop(receiver);
                // SAFETY: it is returned below.
                let fetched = unsafe { fetch_chunk(pipe, &chunk) };
                receiver = self.receiver.lock();
                add(&self.bytes_read, chunk.len as u64);
                if fetched == Ok(false) {
                    receiver.inbox.arrivals.stop_reading_process();
                }
                let completed = receiver.inbox.arrivals.return_chunk(&chunk, fetched.is_ok());
                if let Some(completed) = completed.as_ref().ok().filter(|completed| !completed.is_empty()) {
                    self.sender.with_outbox(|outbox| {
                        completed.iter().for_each(|&loan| outbox.stage(&Frame::Fetched { loan }))
                    });
                }
                fetched.err().flatten().or(completed.err().map(End::from))
            }
            Err(end) => Some(end),
        };
        if let (Some(end), Phase::Open) = (end, &receiver.phase) {
            receiver.phase = Phase::Ending(Some(end));
        }
        self.advance(van, sink, receiver, None);
        true
    }
}
