//! Passing a descriptor over a Unix socket, attached to one byte.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

use super::Guarded;
use super::standard::FIRST_FREE;

pub(crate) fn send_descriptor(socket: BorrowedFd<'_>, passed: BorrowedFd<'_>) -> io::Result<()> {
    let descriptors = [passed.as_raw_fd()];
    let rights = [ControlMessage::ScmRights(&descriptors)];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

/// Reads bytes, and puts a descriptor that comes with them into `passed`. Only that allocates.
pub(crate) fn receive_bytes(
    socket: BorrowedFd<'_>,
    bytes: &mut [u8],
    passed: &mut Option<Guarded<OwnedFd>>,
) -> io::Result<usize> {
    // Aligned as a header must be, and with room for one descriptor behind it.
    let (mut slices, mut space) = ([IoSliceMut::new(bytes)], [0usize; 3]);
    let space = Some(bytemuck::cast_slice_mut(&mut space));
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut slices, space, MsgFlags::MSG_CMSG_CLOEXEC)?;
    // An error says that the process has no room for the descriptor.
    for control in message.cmsgs().into_iter().flatten() {
        let ControlMessageOwned::ScmRights(numbers) = control else { continue };
        for number in numbers {
            // SAFETY: the kernel has just made this descriptor for us.
            let mut descriptor = unsafe { OwnedFd::from_raw_fd(number) };
            // Reserving the standard descriptors first would cost every read three system calls. A clone is above them.
            if number < FIRST_FREE {
                descriptor = descriptor.try_clone()?;
            }
            *passed = Some(Guarded::new(descriptor));
        }
    }
    Ok(message.bytes)
}

/// The socket must be readable.
pub(crate) fn receive_descriptor(socket: BorrowedFd<'_>) -> io::Result<Guarded<OwnedFd>> {
    let mut passed = None;
    receive_bytes(socket, &mut [0], &mut passed)?;
    passed.ok_or_else(|| io::Error::other("no descriptor came. If the peer runs, check `ulimit -n` here"))
}
