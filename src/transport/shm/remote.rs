//! Reading another process's memory.

use std::cell::Cell;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::stores::{LEAST_TIMED_BYTES, StoreChoice};
use crate::base::sys::{LINE_BYTES, Stores, is_slow_copy};
use crate::memory::{Extent, Pool};
use crate::transport::{MAX_SPANS, Span};
use crate::wire::control::Witness;

/// A bounce buffer of this size stays in a core's own cache.
const BOUNCE_BYTES: usize = 256 << 10;

thread_local! {
    /// A thread that reads the values itself finds other costs than one that copies them for another core.
    static STORES: Cell<StoreChoice> = const { Cell::new(StoreChoice::for_kernel_copies()) };
}

pub(super) enum ReadError {
    /// There is no such process, or the pid is another's now.
    Gone,
    Refused(io::Error),
}

/// A process that has proved to be the peer.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pid: libc::pid_t,
    witness: Witness,
}

impl Remote {
    /// Tries to read the peer's witness, which ptrace rules and seccomp filters may forbid.
    pub fn probe(pid: libc::pid_t, witness: Witness) -> io::Result<Self> {
        let remote = Self { pid, witness };
        // SAFETY: there is no destination.
        match unsafe { remote.read(&[]) } {
            Ok(()) => Ok(remote),
            Err(ReadError::Gone) => Err(io::Error::other("the process is not visible from this one")),
            Err(ReadError::Refused(cause)) => Err(cause),
        }
    }

    /// Copies the spans.
    ///
    /// # Safety
    /// As for `read`.
    pub(super) unsafe fn copy(&self, spans: &[Span], pool: &Arc<Pool>) -> Result<(), ReadError> {
        let bytes = spans.iter().map(|span| span.into.len()).sum();
        // SAFETY: as the caller promises.
        let copy = |stores| unsafe { self.copy_with(stores, spans, pool) };
        STORES.with(|choice| StoreChoice::time_in(choice, bytes, copy))
    }

    /// The kernel has no non-temporal stores, and is slow at some distances. Such a span goes by way of a bounce buffer,
    /// unless memory is short.
    ///
    /// # Safety
    /// As for `read`.
    unsafe fn copy_with(&self, stores: Stores, spans: &[Span], pool: &Arc<Pool>) -> Result<(), ReadError> {
        let mut straight = ArrayVec::<_, MAX_SPANS>::new();
        for &span in spans {
            let len = span.into.len();
            let needs_bounce = stores == Stores::NonTemporal && len >= LEAST_TIMED_BYTES
                || is_slow_copy(span.address as usize, span.into.addresses().start, len);
            if needs_bounce && let Ok(mut buffer) = pool.buffer(BOUNCE_BYTES + LINE_BYTES) {
                // SAFETY: as the caller promises.
                unsafe { self.read_through(&mut buffer, stores, span) }?;
            } else {
                straight.push(span);
            }
        }
        // SAFETY: as the caller promises.
        if straight.is_empty() { Ok(()) } else { unsafe { self.read(&straight) } }
    }

    /// # Safety
    /// As for `read`.
    unsafe fn read_through(&self, buffer: &mut [u8], stores: Stores, span: Span) -> Result<(), ReadError> {
        let is_slow_too = is_slow_copy(span.address as usize, buffer.as_ptr().addr(), BOUNCE_BYTES);
        let buffer = &mut buffer[if is_slow_too { LINE_BYTES } else { 0 }..];
        for start in (0..span.into.len()).step_by(BOUNCE_BYTES) {
            let part = span.into.part(start..span.into.len().min(start + BOUNCE_BYTES));
            let (bounce, address) = (&mut buffer[..part.len()], span.address.wrapping_add(start as u64));
            // SAFETY: the buffer is borrowed exclusively, and the caller vouches for the destination.
            unsafe {
                self.read(&[Span { address, into: Extent::Host(NonNull::from(&mut *bounce)), ..span }])?;
                stores.copy(bounce.as_ptr(), part.as_raw().as_ptr().cast(), part.len());
            }
        }
        Ok(())
    }

    /// Has the kernel copy the spans. The witness is read last in the same call, so a reused pid is never believed.
    ///
    /// # Safety
    /// The destinations are writable memory of the host, and nothing else uses them during the call.
    unsafe fn read(&self, spans: &[Span]) -> Result<(), ReadError> {
        let mut seen = !self.witness.value;
        let mut here = ArrayVec::<_, { MAX_SPANS + 1 }>::new();
        let mut there = here.clone();
        let wanted =
            spans.iter().map(|span| (span.into.as_raw().as_ptr().cast(), span.address, span.into.len()));
        let mut expected = 0;
        for (into, address, iov_len) in wanted.chain([((&raw mut seen).cast(), self.witness.address, 8)]) {
            here.push(libc::iovec { iov_base: into, iov_len });
            there.push(libc::iovec { iov_base: address as *mut _, iov_len });
            expected += iov_len as isize;
        }
        let count = here.len() as libc::c_ulong;
        // SAFETY: the kernel writes only to the destinations and `seen`, and checks the peer's addresses.
        let read =
            unsafe { libc::process_vm_readv(self.pid, here.as_ptr(), count, there.as_ptr(), count, 0) };
        match (read, nix::Error::last()) {
            (-1, nix::Error::ESRCH) => Err(ReadError::Gone),
            (-1, cause) => Err(ReadError::Refused(cause.into())),
            _ if read != expected => Err(ReadError::Refused(nix::Error::EFAULT.into())),
            _ if seen != self.witness.value => Err(ReadError::Gone),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::NodeMemory;

    const PAGE_BYTES: usize = 4096;
    const LEN: usize = 3 * PAGE_BYTES + 5;
    static WITNESS: u64 = 7;

    fn this_process() -> Remote {
        let witness = Witness { address: (&raw const WITNESS).expose_provenance() as u64, value: WITNESS };
        Remote { pid: std::process::id() as libc::pid_t, witness }
    }

    fn span(address: usize, into: &mut [u8]) -> Span {
        Span { kind: 0, address: address as u64, into: Extent::Host(into.into()) }
    }

    #[test]
    fn spans_arrive_whole_at_every_distance() {
        let (pool, from) = (NodeMemory::new().pool, Vec::from_iter((0..LEN).map(|at| 1 + (at % 251) as u8)));
        let mut room = vec![0; PAGE_BYTES + 2 * LEN + 1];
        for offset in 0..PAGE_BYTES {
            room.fill(0);
            let (first, second) = room[offset..][..2 * LEN].split_at_mut(LEN);
            let spans = [first, second].map(|into| span(from.as_ptr().expose_provenance(), into));
            // SAFETY: the destinations are this test's.
            assert!(unsafe { this_process().copy(&spans, &pool) }.is_ok());
            let expected = [&vec![0; offset], &from, &from, &vec![0; PAGE_BYTES + 1 - offset]];
            assert!(room == expected.map(Vec::as_slice).concat(), "at {offset}");
        }
    }

    #[test]
    fn a_span_of_several_bounce_buffers_arrives_whole_wherever_the_buffer_lies() {
        const LEN: usize = 2 * BOUNCE_BYTES + 77;
        let from = Vec::from_iter((0..LEN).map(|at| 1 + (at % 251) as u8));
        let mut buffer = vec![0; PAGE_BYTES + BOUNCE_BYTES + LINE_BYTES];
        let kinds = [Stores::Cached, Stores::NonTemporal];
        for (offset, stores) in
            (0..PAGE_BYTES).step_by(16).flat_map(|offset| kinds.map(|stores| (offset, stores)))
        {
            let (mut into, buffer) = (vec![0; LEN], &mut buffer[offset..][..BOUNCE_BYTES + LINE_BYTES]);
            let span = span(from.as_ptr().expose_provenance(), &mut into);
            // SAFETY: the destination is this test's.
            assert!(unsafe { this_process().read_through(buffer, stores, span) }.is_ok());
            assert!(into == from, "{stores:?} at {offset}");
        }
    }

    #[test]
    fn a_source_that_is_not_mapped_is_refused_on_the_way_through_the_pool() {
        let mut room = vec![0; LEN];
        let unmapped = room.as_ptr().addr().wrapping_sub(16) % PAGE_BYTES;
        // SAFETY: the destination is this test's.
        let copied = unsafe { this_process().copy(&[span(unmapped, &mut room)], &NodeMemory::new().pool) };
        assert!(
            matches!(copied, Err(ReadError::Refused(cause)) if cause.raw_os_error() == Some(libc::EFAULT))
        );
    }
}
