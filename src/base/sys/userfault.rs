//! A `userfaultfd`, used only to hear when pages leave their addresses.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

use super::{Guarded, kernel_text, reserve_standard_descriptors};

/// With it, from Linux 5.11 on, no privilege is needed.
const USER_MODE_ONLY: libc::c_int = 1;
const API_VERSION: u64 = 0xAA;
/// The events of `mremap`, `madvise` and `munmap`.
const FEATURES: u64 = 1 << 2 | 1 << 3 | 1 << 6;
/// No page is ever write-protected, so in this mode no fault is ours to handle.
const MODE_WRITE_PROTECT: u64 = 2;
const MODE_WAKE_NOBODY: u64 = 2;
const EVENT_REMAP: u8 = 0x14;

/// The numbers of the requests.
const REGISTER: u32 = 0x00;
const WRITE_PROTECT: u32 = 0x06;
const HANDSHAKE: u32 = 0x3F;

/// Earlier kernels forget the changes that are under way when any one ends, which makes `is_settled` wrong.
const COUNTS_CHANGES_FROM: [u32; 2] = [5, 15];
/// It came later, and so marks a vendor's older kernel that has that fix too.
const FEATURE_EXACT_ADDRESS: u64 = 1 << 11;

fn kernel_version() -> [u32; 2] {
    let release = kernel_text("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
    [(); 2].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
}

pub(crate) struct Userfault(Guarded<OwnedFd>);

impl Userfault {
    pub fn open() -> io::Result<Self> {
        reserve_standard_descriptors();
        let open = |flags: libc::c_int| {
            // SAFETY: the call takes no pointer.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | libc::O_NONBLOCK | flags)
            })
        };
        let number = open(USER_MODE_ONLY)
            .or_else(|cause| if cause == Errno::EINVAL { open(0) } else { Err(cause) })?;
        // SAFETY: the descriptor is new.
        let opened = Self(Guarded::new(unsafe { OwnedFd::from_raw_fd(number as libc::c_int) }));
        let [_, features, _] = opened.request(HANDSHAKE, [API_VERSION, FEATURES, 0])?;
        if features & FEATURE_EXACT_ADDRESS == 0 && kernel_version() < COUNTS_CHANGES_FROM {
            return Err(io::Error::other("before Linux 5.15 it cannot tell whether an event is on its way"));
        }
        Ok(opened)
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(Guarded::new(self.0.try_clone()?)))
    }

    fn request<const WORDS: usize>(&self, number: u32, mut words: [u64; WORDS]) -> nix::Result<[u64; WORDS]> {
        let request = libc::_IOWR::<[u64; WORDS]>(API_VERSION as u32, number);
        // SAFETY: the request includes the size of its argument, and none of those used here changes a page's contents.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, words.as_mut_ptr()) })?;
        Ok(words)
    }

    /// From now on, a call that takes any of these pages away waits until its event has been read, or until every copy of
    /// the descriptor is closed.
    pub fn watch(&self, pages: &Range<usize>) -> io::Result<()> {
        Ok(self
            .request(REGISTER, [pages.start as u64, pages.len() as u64, MODE_WRITE_PROTECT, 0])
            .map(drop)?)
    }

    /// Whether every event so far has been read. `page` is any that is watched.
    ///
    /// `munmap` frees its addresses before it queues its event. In between, only this request's refusal shows that.
    pub fn is_settled(&self, page: &Range<usize>) -> bool {
        self.request(WRITE_PROTECT, [page.start as u64, page.len() as u64, MODE_WAKE_NOBODY]).is_ok()
    }

    /// The addresses of the next event. Reading it lets the call that has caused it go on.
    pub fn next_event(&self) -> Option<Range<usize>> {
        let mut message = [0u64; 4];
        nix::unistd::read(self, bytemuck::bytes_of_mut(&mut message)).ok()?;
        let [_, start, end, len] = message.map(|word| word as usize);
        Some(if message[0].to_ne_bytes()[0] == EVENT_REMAP { start..start + len } else { start..end })
    }
}

impl AsFd for Userfault {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
