//! What a transport provides. Framing, order and flow control are written once, above it.

use std::io::{self, IoSlice, IoSliceMut};
use std::ptr::NonNull;

use super::rdma::RdmaPipe;
use super::shm::ShmPipe;
use super::socket::LinkSocket;
use super::tcp::TcpPipe;
use crate::wire::status::Route;

/// How many spans one fetch takes.
pub(crate) const MAX_SPANS: usize = 64;

/// Bytes of the peer's memory, and where to put them.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub address: u64,
    pub into: NonNull<[u8]>,
}

pub(crate) enum FetchError {
    /// The peer has taken its loans back. The link is about to end, and will say why.
    Withdrawn,
    /// There is no such process, or the pid is another's now.
    Gone,
    Refused(io::Error),
}

/// A reliable stream of bytes each way that never blocks. One thread writes at a time, and one reads.
pub(crate) trait Pipe: Send + Sync {
    /// Writes what fits, which may be nothing.
    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize>;

    /// Reads what has arrived, which may be nothing. The end of the stream is an error.
    fn read(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize>;

    /// Ends the outgoing stream after what has been written.
    fn finish(&self);

    /// Readable when there is something to do.
    fn socket(&self) -> &LinkSocket;

    /// `lends` says whether the peer fetches from this process.
    fn route(&self, lends: bool) -> Route;

    /// The further abilities of a pipe that lies in memory.
    fn in_memory(&self) -> Option<&dyn MemoryPipe> {
        None
    }

    /// A pipe whose connection can break, and be made again.
    fn as_tcp(&self) -> Option<&TcpPipe> {
        None
    }

    /// A pipe to a process on this host, whose GPU memory can be mapped.
    fn as_shm(&self) -> Option<&ShmPipe> {
        None
    }

    /// A pipe whose device reads large values by itself.
    fn as_rdma(&self) -> Option<&RdmaPipe> {
        None
    }
}

/// A pipe that is polled without system calls. Its socket is only a bell, which rings when a write that
/// found no room can go on, and for the next input after `arm`.
pub(crate) trait MemoryPipe {
    fn has_input(&self) -> bool;

    fn has_room(&self) -> bool;

    /// Look for input and for room again afterwards.
    fn arm(&self);

    fn silence(&self);

    /// Whether this process can read the peer's memory.
    fn fetches(&self) -> bool;

    /// # Safety
    /// The destinations are writable, and nothing else uses them during the call.
    unsafe fn fetch(&self, spans: &[Span]) -> Result<(), FetchError>;

    /// Makes the peer discard whatever it finishes fetching from now on.
    fn withdraw(&self);

    /// Whether what has been copied from the peer's memory so far may be wrong.
    fn has_peer_withdrawn(&self) -> bool;

    /// Gives the memory back. The link has ended, and what a late thread reads or writes does not matter.
    fn release(&self);
}
