//! Memory shared with one other process. It has no name, so a crash leaves nothing behind.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;

use memmap2::MmapOptions;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::stat::fstat;

use super::UnforkedMap;
use crate::base::sys::Guarded;

/// By its number, because glibc has had a function for it only since 2.27.
pub(super) fn memfd_create() -> io::Result<OwnedFd> {
    crate::base::sys::reserve_standard_descriptors();
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string.
    let file =
        nix::Error::result(unsafe { libc::syscall(libc::SYS_memfd_create, c"pslite".as_ptr(), flags) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(file as RawFd) })
}

/// Gives these bytes of a file their memory.
pub(super) fn back(file: &OwnedFd, bytes: Range<usize>) -> io::Result<()> {
    // A signal of the program's interrupts the reservation, and undoes it. In steps, it ends under a profiler too.
    const STEP: usize = 1 << 20;
    for start in bytes.clone().step_by(STEP) {
        let len = STEP.min(bytes.end - start);
        while let Err(cause) = fallocate(file, FallocateFlags::empty(), start as i64, len as i64) {
            if cause != nix::Error::EINTR {
                return Err(cause.into());
            }
        }
    }
    Ok(())
}

pub(crate) struct Segment(UnforkedMap);

impl Segment {
    /// A zeroed segment and the descriptor that shares it. It is fully backed, so that a shortage is an
    /// error now and not a SIGBUS later.
    pub fn create(len: usize) -> io::Result<(Self, Guarded<OwnedFd>)> {
        let file = Guarded::new(memfd_create()?);
        back(&file, 0..len)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&*file, FcntlArg::F_ADD_SEALS(seals))?;
        Ok((Self::open(&file, len)?, file))
    }

    /// Maps a peer's segment, if it has the agreed length and can never shrink.
    pub fn open(file: &OwnedFd, len: usize) -> io::Result<Self> {
        let seals = SealFlag::from_bits_retain(fcntl(file, FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) || fstat(file)?.st_size != len as i64 {
            return Err(io::Error::other(format!("the shared segment is not sealed at {len} bytes")));
        }
        let map = MmapOptions::new().len(len).map_raw(file.as_raw_fd())?;
        Ok(Self(UnforkedMap::new(map)?))
    }

    /// Lets go of the shared memory, and leaves zeros in its place. The peer still sees it as it was.
    pub fn detach(&self) {
        if self.0.is_missing() {
            return;
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
        // SAFETY: the range is this mapping's own and stays mapped, and its readers expect any change.
        unsafe { libc::mmap(self.0.as_mut_ptr().cast(), self.0.len(), access, flags, -1, 0) };
    }

    /// The page-aligned bytes. The peer may change them at any time.
    pub fn as_raw(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.0.as_mut_ptr()).expect("a mapping is not null");
        NonNull::slice_from_raw_parts(start, self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use std::mem::ManuallyDrop;

    use nix::sys::wait::{WaitStatus, waitpid};
    use nix::unistd::{ForkResult, fork};

    use super::*;

    #[test]
    fn a_forked_child_keeps_what_it_has_mapped_in_a_segments_place() {
        let ends: [fn(Segment); 2] = [drop, |segment| ManuallyDrop::new(segment).detach()];
        for end in ends {
            let (segment, _file) = Segment::create(1 << 16).unwrap();
            let (start, len) = (segment.as_raw().cast::<u8>(), segment.as_raw().len());
            // SAFETY: the child makes only system calls, and lacks the segment, so its addresses are free.
            unsafe {
                if let ForkResult::Parent { child } = fork().unwrap() {
                    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 42)));
                    continue;
                }
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
                libc::mmap(start.as_ptr().cast(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
                start.write_volatile(42);
                end(segment);
                libc::_exit(start.read_volatile().into());
            }
        }
    }
}
