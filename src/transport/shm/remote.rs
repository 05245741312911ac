//! Reading another process's memory.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use arrayvec::ArrayVec;

use crate::base::sys::{LINE_BYTES, copy_raw, is_slow_copy};
use crate::memory::{Extent, Pool};
use crate::transport::{MAX_SPANS, Span};
use crate::wire::control::Witness;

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

    /// Copies the spans. One that the kernel would be slow at goes by way of the pool, which is several times as fast.
    ///
    /// # Safety
    /// As for `read`.
    pub(super) unsafe fn copy(&self, spans: &[Span], pool: &Arc<Pool>) -> Result<(), ReadError> {
        let mut straight = ArrayVec::<_, MAX_SPANS>::new();
        for &span in spans {
            let (from, to, len) =
                (span.address as usize, span.into.as_raw().as_ptr().cast::<u8>(), span.into.len());
            if is_slow_copy(from, to.addr(), len)
                && let Ok(mut buffer) = pool.buffer(LINE_BYTES + len)
            {
                let start = if is_slow_copy(from, buffer.as_ptr().addr(), len) { LINE_BYTES } else { 0 };
                let bounce = NonNull::from(&mut buffer[start..][..len]);
                // SAFETY: the buffer is this call's, and the caller vouches for the destination.
                unsafe {
                    self.read(&[Span { into: Extent::Host(bounce), ..span }])?;
                    copy_raw(bounce.as_ptr().cast(), to, len);
                }
            } else {
                straight.push(span);
            }
        }
        // SAFETY: as the caller promises.
        if straight.is_empty() { Ok(()) } else { unsafe { self.read(&straight) } }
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
