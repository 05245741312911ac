//! What the kernel knows about a TCP connection.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

/// The kernel's figures of a connection. Those that an old kernel lacks are 0.
fn info_of(socket: BorrowedFd<'_>) -> libc::tcp_info {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the structure consists of integers, and the kernel writes at most `len` bytes of it.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut len,
        );
        info
    }
}

/// The bytes a second at which the kernel means to send, if it says.
pub(crate) fn pace_of(socket: BorrowedFd<'_>) -> Option<u64> {
    Some(info_of(socket).tcpi_pacing_rate).filter(|&rate| rate > 0)
}

/// The time since anything came from the other end, even a bare acknowledgement. The kernel keeps it after the
/// connection has failed.
pub(crate) fn silence_of(socket: BorrowedFd<'_>) -> Duration {
    let info = info_of(socket);
    Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into())
}
