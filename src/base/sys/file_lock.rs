//! A lock on a whole file, which ends with its holder's process.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};

pub(crate) struct FileLock<'a>(BorrowedFd<'a>);

fn flock(file: BorrowedFd<'_>, operation: libc::c_int) -> io::Result<()> {
    // SAFETY: it takes only numbers, and the descriptor is open.
    Ok(nix::Error::result(unsafe { libc::flock(file.as_raw_fd(), operation) }).map(drop)?)
}

impl<'a> FileLock<'a> {
    /// `None` while another holds the lock.
    pub fn try_new(file: BorrowedFd<'a>) -> io::Result<Option<Self>> {
        match flock(file, libc::LOCK_EX | libc::LOCK_NB) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => Ok(None),
            locked => locked.map(|()| Some(Self(file))),
        }
    }
}

impl Drop for FileLock<'_> {
    fn drop(&mut self) {
        // Closing the file would release it too.
        let _ = flock(self.0, libc::LOCK_UN);
    }
}
