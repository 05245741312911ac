//! The descriptors 0 to 2, which belong to the program and may be closed, full or without a reader.

use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;

pub(super) const FIRST_FREE: RawFd = 3;

fn is_closed(number: RawFd) -> bool {
    // SAFETY: it takes only numbers, and changes nothing.
    unsafe { libc::fcntl(number, libc::F_GETFD) == -1 }
}

/// Fills those of 0 to 2 that are closed. A descriptor of ours that took such a number would get the program's output, or
/// be replaced by its `dup2`. A program may close them in the middle of a job, so call this before making each descriptor.
///
/// The placeholders stay. Like closed descriptors, they refuse reads and writes and do not reach an executed program.
pub(crate) fn reserve_standard_descriptors() {
    while (0..FIRST_FREE).any(is_closed) {
        let placeholder = |path| open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty());
        // An open takes the lowest free number, so it cannot replace what another thread has just put there.
        match placeholder("/dev/null").or_else(|_| placeholder("/")) {
            Ok(file) if file.as_raw_fd() < FIRST_FREE => _ = file.into_raw_fd(),
            _ => return,
        }
    }
}

/// What a short write to an output would meet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OutputState {
    Ready,
    Full,
    /// It is closed or has no reader.
    Gone,
}

pub(crate) fn state_of_output(output: BorrowedFd<'_>) -> OutputState {
    let mut watched = [PollFd::new(output, PollFlags::POLLOUT)];
    // An interrupted call reports no event, and so counts as full.
    let _ = poll(&mut watched, PollTimeout::ZERO);
    match watched[0].revents() {
        Some(PollFlags::POLLOUT) => OutputState::Ready,
        Some(events) if events.is_empty() => OutputState::Full,
        _ => OutputState::Gone,
    }
}

/// Blocks until the bytes are written, even if somebody has made the output non-blocking. It gives up on an error, and
/// can raise SIGPIPE in a thread that has not declined it.
pub(crate) fn write_output(output: BorrowedFd<'_>, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match nix::unistd::write(output, bytes) {
            Ok(written @ 1..) => bytes = &bytes[written..],
            Err(Errno::EAGAIN) => _ = poll(&mut [PollFd::new(output, PollFlags::POLLOUT)], PollTimeout::NONE),
            Err(Errno::EINTR) => {}
            Ok(_) | Err(_) => return,
        }
    }
}
