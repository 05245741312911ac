//! Reading another process's memory.

use std::io;

use arrayvec::ArrayVec;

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

    /// Copies the spans. The witness is read last in the same call, so a reused pid is never believed.
    ///
    /// # Safety
    /// The destinations are writable memory of the host, and nothing else uses them during the call.
    pub(super) unsafe fn read(&self, spans: &[Span]) -> Result<(), ReadError> {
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
