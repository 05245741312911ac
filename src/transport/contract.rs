//! What a transport provides. Framing, order, credit and the rendezvous are written once, above it.

use std::any::Any;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use socket2::Socket;

use super::end::Break;
use super::rendezvous::Rendezvous;
use super::socket::LinkSocket;
use crate::base::sys::interfaces::Interface;
use crate::base::sys::{Guarded, Poller, Ready};
use crate::wire::frame::{Frame, SmallFrame};
use crate::wire::status::{Route, Statistics};

/// A transport may set this bit in the token of any of its sockets, to tell them apart in `handle_event`.
pub(crate) const TOKEN_FLAG: u64 = 1 << 63;

#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    /// Whether `has_input` tells without a system call. The socket is then only a doorbell, which rings for the next
    /// input after `arm`, and when a write that found no room can go on. Otherwise the socket itself shows both.
    pub is_polled: bool,
    /// Whether a write is only a copy into a small buffer, so that holding messages back to share one gains nothing.
    pub has_cheap_writes: bool,
    /// Whether the peer's adapter reads large values where they are, so that a copy of them would be the only one.
    pub is_read_in_place: bool,
    /// Whether a copy of large values may pin their pages, which takes longer the more there are.
    pub may_pin_pages: bool,
    /// Whether the peer is sure to be on this host.
    pub is_local: bool,
}

/// A link as reports show it.
pub(crate) struct Description {
    /// Such as "tcp on eth0 (4 flows)".
    pub name: String,
    pub route: Route,
    pub flows: u8,
    pub devices: Vec<String>,
    pub interface: Option<String>,
}

/// A reliable stream of bytes each way that never blocks. One thread writes at a time, and one reads.
pub(crate) trait Transport: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// `interfaces` are those of this host.
    fn describe(&self, interfaces: &[Interface]) -> Description;

    /// Adds the counters that only this transport knows.
    fn add_statistics(&self, _statistics: &mut Statistics) {}

    /// Writes what fits, which may be nothing.
    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize>;

    /// Writes all of a frame, or nothing. It makes no system call, so it may run under a lock. If it has written the
    /// frame, it returns whether the caller must then call `wake_peer`.
    fn write_small(&self, _frame: &SmallFrame<'_>) -> Option<bool> {
        None
    }

    fn wake_peer(&self) {}

    /// Whether a write may take something.
    fn has_room(&self) -> bool;

    /// Says that a write has fallen short. An event follows when there is room again.
    fn await_room(&self) {}

    /// Whether bytes that were written would still be lost if the link ended now.
    fn is_flushing(&self) -> bool {
        false
    }

    /// Reads what has arrived, which may be nothing. The end of the stream is an error.
    fn read(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize>;

    /// Reads as `read` does, into long slices that would only push other bytes out of the caches.
    fn read_cold(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.read(slices)
    }

    /// Copies the first bytes of what has arrived, if that takes no system call. They stay until `skip` or `read`.
    fn peek(&self, _into: &mut [u8]) -> usize {
        0
    }

    /// Takes so many of the bytes that `peek` has shown.
    fn skip(&self, _len: usize) {}

    /// Whether a polled transport has bytes, finished fetches or an error for its reader.
    fn has_input(&self) -> bool {
        false
    }

    /// Whether the next read fails, although no event will say so.
    fn has_failed(&self) -> bool {
        false
    }

    /// Has a polled transport ring its doorbell for the next input. Look for input and for room again afterwards.
    fn arm(&self) {}

    /// The socket that shows the peer's death, and that wakes a sleeping poller.
    fn socket(&self) -> &LinkSocket;

    /// Adds its sockets to a poller.
    fn watch(&self, poller: &Arc<Poller>, token: u64) -> io::Result<()> {
        self.socket().with(|socket| poller.add(socket.as_fd(), token)).unwrap_or(Ok(()))
    }

    /// Takes in what the poller has said of one of its sockets.
    fn handle_event(&self, ready: Ready);

    /// Stops whatever writes to this process's memory on the link's behalf. The link is ending.
    fn halt(&self) {}

    /// Sends a goodbye beside the stream, if `halt` has stopped that. Returns whether it goes that way.
    fn send_goodbye(&self, _goodbye: &Frame) -> bool {
        false
    }

    /// Ends the outgoing stream after what has been written.
    fn finish(&self) {
        self.socket().shut_down(Shutdown::Write);
    }

    /// Gives its memory back. The link has ended, and what a late thread reads or writes does not matter.
    fn release(&self) {}

    /// Set if the peer can fetch large messages by itself.
    fn rendezvous(&self) -> Option<&dyn Rendezvous> {
        None
    }

    /// Set if its connection can break and be made again.
    fn resumable(&self) -> Option<&dyn Resumable> {
        None
    }
}

/// One of the connections that carry a resumable link in turn. Its flows are made together, and break together.
#[derive(Clone, Copy)]
pub(crate) struct Connection {
    /// The dialler's number for it. Later ones have larger numbers.
    pub number: u64,
    pub is_dialled: bool,
    pub flows: u8,
    /// The two ends of the first flow.
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

/// What a connection has besides its sockets, of a type that only its transport knows.
pub(crate) type Equipment = Option<Box<dyn Any>>;

/// A transport that may lose what it has taken when its connection breaks. The link keeps what is not acknowledged,
/// and sends it again. Between two connections the transport takes nothing, and has nothing.
pub(crate) trait Resumable {
    /// The present connection, or the one that has broken last.
    fn connection(&self) -> Connection;

    /// Stops using the connection, and says how it has broken, given the error of a read. The sockets are closed afterwards.
    fn take_down(&self, cause: &io::Error) -> Break;

    /// Goes on over new sockets, which are yet to be watched. No thread may be reading or writing.
    fn reconnect(&self, flows: Vec<Guarded<Socket>>, equipment: Equipment);

    /// Records the connection that those sockets belong to, once it carries the link.
    fn confirm(&self, connection: Connection);
}

/// Hardware that several links share, and that is polled once for all of them.
pub(crate) trait Device: Send + Sync {
    /// Hands what has completed to the links' transports.
    fn poll(&self);

    /// Makes the next completion ring a doorbell. Look for input afterwards.
    fn arm(&self);

    fn doorbells(&self) -> Vec<BorrowedFd<'_>>;

    /// Answers the doorbell with this index. Returns false if its hardware has gone, and it may ring for ever.
    fn silence(&self, doorbell: usize) -> bool;
}
