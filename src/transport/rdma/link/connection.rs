//! One connection of an RDMA link: its rails, and all that is under way on them. If any fails, the link makes a new one.

use std::io::{self, IoSlice, IoSliceMut};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::blocks::OutgoingBlocks;
use super::descriptor::{Exposed, Location};
use super::farewell::Farewell;
use super::reads::{Destination, Reads};
use super::staging::StagedRails;
use super::stream::{BlockNote, Stream};
use crate::memory::addresses_of;
use crate::transport::rdma::nic::Kind;
use crate::transport::rdma::rail::Rail;
use crate::transport::rdma::registration::Registration;
use crate::transport::{End, LinkSocket, Source};
use crate::wire::Malformed;
use crate::wire::control::StagingOffer;
use crate::wire::frame::{Descriptor, Frame};

pub(crate) struct RdmaConnection {
    number: u64,
    staged: StagedRails,
    stream: Stream,
    blocks: OutgoingBlocks,
    reads: Reads,
    pub(super) farewell: Farewell,
    /// How many sends and reads had completed at the latest `advance`.
    seen: AtomicU64,
    /// From then on only the socket matters.
    is_halted: AtomicBool,
}

impl RdmaConnection {
    /// `number` is that of the TCP connection beside it.
    pub fn new(number: u64, staged: StagedRails, peer: StagingOffer) -> Result<Self, Malformed> {
        Ok(Self {
            number,
            stream: Stream::new(&staged, &peer)?,
            blocks: OutgoingBlocks::new(&staged),
            reads: Reads::new(&staged, peer)?,
            staged,
            farewell: Farewell::default(),
            seen: 0.into(),
            is_halted: false.into(),
        })
    }

    /// This end's ports.
    pub(super) fn ports(&self) -> Vec<String> {
        self.staged.rails.by_path().map(|rail| rail.offer.port.name.clone()).collect()
    }

    pub(super) fn registered_bytes(&self) -> usize {
        self.staged.registered_bytes()
    }

    fn is_halted(&self) -> bool {
        self.is_halted.load(Acquire)
    }

    fn failed_rail(&self) -> Option<(&Rail, &str)> {
        let mut rails = self.staged.rails.iter().filter(|_| !self.is_halted());
        rails.find_map(|rail| Some((rail, rail.failure()?)))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed_rail().is_some()
    }

    /// Which rail has failed, and how.
    pub(super) fn failure(&self) -> Option<String> {
        self.failed_rail().map(|(rail, status)| format!("RDMA from {} has failed: {status}", rail.name()))
    }

    pub(super) fn has_room(&self) -> bool {
        !self.is_halted() && self.stream.has_room(&self.staged)
    }

    pub(super) fn write(&self, slices: &[IoSlice<'_>]) -> usize {
        if self.is_halted() { 0 } else { self.stream.write(&self.staged, slices) }
    }

    pub(super) fn is_flushing(&self) -> bool {
        let (confirmed, sent) = self.stream.confirmed_and_sent(&self.staged);
        confirmed < sent && !self.is_halted()
    }

    fn completed(&self) -> u64 {
        self.staged.rails.iter().map(|rail| rail.done(Kind::Send) + rail.done(Kind::Read)).sum()
    }

    pub(super) fn has_input(&self) -> bool {
        let has_news = || self.stream.has_input(&self.staged) || self.completed() > self.seen.load(Relaxed);
        !self.is_halted() && has_news() || self.farewell.has_ended() || self.has_failed()
    }

    pub(super) fn read(&self, socket: &LinkSocket, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        if self.is_halted() {
            return self.farewell.error(u64::MAX).map_or(Ok(0), Err);
        }
        let take_note = |note: BlockNote| match note.len {
            0 => self.reads.note_filled(&self.staged, note.block),
            _ => self.blocks.take_request(&self.staged, note),
        };
        let read = self
            .stream
            .read(&self.staged, slices, take_note)
            .map_err(|malformed| io::Error::other(End::from(malformed)))?;
        if read > 0 {
            return Ok(read);
        }
        let Some(failure) = self.failure() else {
            return self.farewell.error(self.stream.received()).map_or(Ok(0), Err);
        };
        // A peer that leaves halts its rails first.
        self.farewell.listen(socket);
        Err(self.farewell.error(u64::MAX).unwrap_or_else(|| io::Error::other(failure)))
    }

    pub(super) fn say_goodbye(&self, socket: &LinkSocket, goodbye: &Frame) {
        self.farewell.say(socket, self.stream.confirmed_and_sent(&self.staged).0, goodbye);
    }

    /// Once this returns, neither a device nor a thread touches a program's memory for this connection.
    pub(super) fn halt(&self) {
        self.is_halted.store(true, Release);
        self.reads.halt();
        self.blocks.halt();
        self.staged.rails.iter().for_each(Rail::halt);
    }

    /// Lets the peer read registered values where they are, on the host or on this GPU.
    pub(super) fn expose_in_place(
        &self,
        registration: &Registration,
        address: usize,
        gpu: Option<u32>,
    ) -> Descriptor {
        let rails = &self.staged.rails;
        let keys = rails.keys(&registration.regions, |region| region.remote_key);
        let location = Location::InPlace { address: address as u64, keys };
        Exposed { location, paths: rails.nearest_to(gpu) }.describe(self.number)
    }

    /// # Safety
    /// Once the peer has the descriptor, the values stay valid until `withdraw` or `halt`.
    pub(super) unsafe fn expose_through_blocks(&self, values: &[u8]) -> Descriptor {
        // SAFETY: as the caller promises.
        let location = Location::ThroughBlocks(unsafe { self.blocks.expose(values) });
        Exposed { location, paths: self.staged.rails.nearest_to(None) }.describe(self.number)
    }

    /// Ends an exposure of this end's.
    pub(super) fn withdraw(&self, descriptor: &Descriptor) {
        if let Some(Exposed { location: Location::ThroughBlocks(exposure), .. }) =
            Exposed::read(descriptor, self.number)
        {
            self.blocks.withdraw(exposure);
        }
    }

    /// The peer's descriptor, with the best paths to the host or to this GPU. `None` if it is of another connection.
    pub(super) fn route(&self, descriptor: &Descriptor, gpu: Option<u32>) -> Option<Descriptor> {
        Some(
            Exposed::read(descriptor, self.number)?
                .preferring(self.staged.rails.nearest_to(gpu))
                .describe(self.number),
        )
    }

    /// # Safety
    /// As for `Reader::start_read`.
    pub(super) unsafe fn start_read(
        &self,
        number: u64,
        source: &Source,
        offset: usize,
        bytes: NonNull<[u8]>,
    ) -> usize {
        let Some(exposed) = Exposed::read(&source.descriptor, self.number) else { return 0 };
        let registration = source.lease.as_deref().and_then(|lease| lease.downcast_ref::<Registration>());
        // A pageable bounce buffer is not registered.
        let registration = registration.filter(|own| own.covers(&addresses_of(bytes)));
        let keys = registration.map(|own| self.staged.rails.keys(&own.regions, |region| region.local_key));
        let into = Destination { bytes, keys };
        // SAFETY: as the caller promises, and the source keeps the registration.
        let (len, request) = unsafe { self.reads.start(&self.staged, number, (exposed, offset), into) };
        request.into_iter().for_each(|request| self.stream.send_note(&self.staged, request));
        len
    }

    /// Goes on with whatever has waited for a completion.
    pub(super) fn advance(&self) {
        let completed = self.completed();
        if self.seen.swap(completed, Relaxed) != completed {
            self.reads.advance(&self.staged);
            self.stream.pump(&self.staged);
        }
    }

    pub(super) fn take_finished_read(&self) -> Option<(u64, usize)> {
        self.reads.take_finished()
    }

    pub(super) fn uncopied_bytes(&self) -> usize {
        self.reads.uncopied_bytes() + self.blocks.uncopied_bytes()
    }

    /// Empties or fills one block, and returns its bytes.
    pub(super) fn copy_next(&self) -> Option<usize> {
        self.reads.copy_next().or_else(|| {
            let BlockNote { block, len, .. } = self.blocks.copy_next(&self.staged)?;
            self.stream.send_note(&self.staged, BlockNote { block, ..BlockNote::default() });
            Some(len as usize)
        })
    }
}
