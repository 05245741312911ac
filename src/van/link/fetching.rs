//! Copying what a peer on this host has lent, outside the receiver's lock.

use std::sync::atomic::Ordering::SeqCst;

use super::{Link, Phase, add};
use crate::van::chunk::Chunk;
use crate::van::pipe::{FetchError, MemoryPipe, Pipe};
use crate::van::{End, Sink, Van};
use crate::wire::frame::Frame;

fn end_for(error: FetchError) -> Option<End> {
    match error {
        FetchError::Withdrawn => None,
        FetchError::Gone => Some(End::Vanished(
            "its memory is gone, so it was killed or its main thread has ended; for the latter, set PS_SHM_COPY=ring".into(),
        )),
        FetchError::Refused(cause) => Some(End::Lost(format!(
            "its memory cannot be read: {cause}. Either it freed an array that it was still sending, or it no \
             longer allows such reads; for the latter, set PS_SHM_COPY=ring"
        ))),
    }
}

/// The error is `None` if the link is about to end, and will say why.
///
/// # Safety
/// The chunk is this thread's, and has not been returned.
unsafe fn fetch_chunk(pipe: &dyn MemoryPipe, chunk: &Chunk) -> Result<(), Option<End>> {
    if !chunk.spans.is_empty() {
        // SAFETY: as the caller promises, so its messages are kept.
        unsafe { pipe.fetch(&chunk.spans) }.map_err(end_for)?;
    }
    let check = || if pipe.has_peer_withdrawn() { Err(None) } else { Ok(()) };
    if !chunk.shelved.is_empty() {
        // SAFETY: as the caller promises.
        unsafe { chunk.copy_from_shelf() };
        check()?;
    }
    if !chunk.copies.is_empty() {
        check()?;
        // SAFETY: as the caller promises.
        let copied = unsafe { chunk.copy_between_gpus() };
        check()?;
        copied.map_err(End::from)?;
    }
    Ok(())
}

impl Link {
    /// Fetches one chunk of a loan, and returns whether there was one.
    pub fn fetch(&self, van: &Van, sink: &impl Sink) -> bool {
        let Some(pipe) = self.pipe().and_then(Pipe::in_memory) else { return false };
        let mut receiver = self.receiver.lock();
        let claimed = if matches!(receiver.phase, Phase::Open) {
            receiver.inbox.arrivals.claim_chunk(&van.pool)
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
