//! A link's stream of bytes within a host.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::sync::Arc;

use socket2::Socket;

use super::doorbell::SocketDoorbell;
use super::peer_memory::PeerMemory;
use super::reader::Reader;
use super::remote::Remote;
use super::ring::Rings;
use super::writer::Writer;
use crate::base::sys::interfaces::Interface;
use crate::base::sys::{CachePadded, Guarded, Ready, Stores};
use crate::gpu::GpuMemory;
use crate::memory::{Pool, Segment};
use crate::transport::{Capabilities, Description, LinkSocket, Rendezvous, Transport};
use crate::wire::frame::SmallFrame;
use crate::wire::status::Route;

/// The length of a link's segment. Rings shrink as the job grows, since every pair has two.
pub(crate) fn segment_bytes(peers: u32) -> usize {
    let share = (8 << 20) / peers.max(1).next_power_of_two() as usize;
    Rings::segment_bytes(share.clamp(64 << 10, 1 << 20))
}

pub(crate) struct ShmTransport {
    doorbell: Arc<SocketDoorbell>,
    rings: Rings,
    writer: CachePadded<Writer>,
    reader: CachePadded<Reader>,
    peer_memory: PeerMemory,
}

impl ShmTransport {
    /// `remote` is set if this process can read the peer's memory.
    pub fn new(
        socket: Guarded<Socket>,
        segment: Segment,
        is_creator: bool,
        remote: Option<Remote>,
        pool: &Arc<Pool>,
        gpu: &Arc<GpuMemory>,
    ) -> Self {
        let (doorbell, rings) = (Arc::new(SocketDoorbell::new(socket)), Rings::new(segment, is_creator));
        let peer_memory = PeerMemory::new(doorbell.clone(), rings.clone(), remote, pool.clone(), gpu.clone());
        let (writer, reader) = (Writer::new(rings.outgoing.clone()), Reader::new(rings.incoming.clone()));
        Self { doorbell, rings, writer: CachePadded(writer), reader: CachePadded(reader), peer_memory }
    }

    /// Has messages go through the ring at all sizes at which that is faster.
    pub fn choose_by_size(&mut self) {
        self.peer_memory.choose_by_size();
    }

    /// The peer acquires our cursor before it replies, in a process that ThreadSanitizer does not see. This shows it that a
    /// request was read from its buffer before the reply overwrites that.
    #[inline(always)]
    fn show_order_to_sanitizer(&self) {
        #[cfg(thread_sanitizer)]
        self.rings.outgoing.header().written.total();
    }

    fn read_with(&self, slices: &mut [IoSliceMut<'_>], stores: Stores) -> io::Result<usize> {
        // Loaded first, so that all that the peer wrote before it hung up is read.
        let has_hung_up = self.doorbell.has_hung_up();
        self.show_order_to_sanitizer();
        match self.reader.read(slices, stores, || self.doorbell.ring())? {
            0 if has_hung_up => Err(ErrorKind::UnexpectedEof.into()),
            read => Ok(read),
        }
    }
}

impl Transport for ShmTransport {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_polled: true,
            has_cheap_writes: true,
            is_read_in_place: false,
            may_pin_pages: true,
            is_local: true,
        }
    }

    fn describe(&self, _: &[Interface]) -> Description {
        let direct = self.peer_memory.is_read_by_peer();
        let name = if direct { "shm (direct)" } else { "shm (ring)" }.into();
        Description { name, route: Route::Shm { direct }, flows: 1, devices: Vec::new(), interface: None }
    }

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.writer.write(slices, || self.doorbell.ring())
    }

    fn write_small(&self, frame: &SmallFrame<'_>) -> Option<bool> {
        self.writer.write_small(frame)
    }

    fn wake_peer(&self) {
        self.doorbell.ring();
    }

    fn has_room(&self) -> bool {
        self.writer.has_room()
    }

    fn read(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.read_with(slices, Stores::Cached)
    }

    fn read_cold(&self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.read_with(slices, Stores::NonTemporal)
    }

    fn peek(&self, into: &mut [u8]) -> usize {
        let len = self.reader.peek(into);
        self.show_order_to_sanitizer();
        len
    }

    fn skip(&self, len: usize) {
        if self.reader.skip(len) {
            self.doorbell.ring();
        }
    }

    fn has_input(&self) -> bool {
        self.reader.has_input() || self.doorbell.has_hung_up()
    }

    fn arm(&self) {
        self.reader.ask_for_doorbell();
        self.writer.ask_for_doorbell();
    }

    fn socket(&self) -> &LinkSocket {
        &self.doorbell.socket
    }

    fn handle_event(&self, _: Ready) {
        self.doorbell.silence();
    }

    fn halt(&self) {
        self.peer_memory.unmap();
    }

    fn release(&self) {
        self.rings.release();
    }

    fn rendezvous(&self) -> Option<&dyn Rendezvous> {
        Some(&self.peer_memory)
    }
}
