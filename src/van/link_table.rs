//! A node's links by peer: making and replacing them, sending on them, and ending them in order.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, OnceLock};

use super::context::Context;
use super::link::Link;
use super::link_state::LinkState;
use super::polling::Activity;
use super::report;
use super::send::{Outbox, RetransmitBuffer};
use crate::backend::peers::PeerTable;
use crate::backend::{Handled, LinkStatus, Pressure, Sink, Urgency, check_size};
use crate::base::config::Role;
use crate::base::error::Result;
use crate::base::extensible::Extensible;
use crate::base::id::NodeId;
use crate::base::latest::Latest;
use crate::base::sync::Mutex;
use crate::base::sys::Ready;
use crate::diag::trace::Trace;
use crate::message::{NodeMemory, Payload};
use crate::transport::{Device, End, TOKEN_FLAG, Transport};
use crate::wire::control::{Holder, Roster};
use crate::wire::frame::{Envelope, Meta, Stream};
use crate::wire::status::{LinkInfo, Statistics};

/// A transport has at most one device.
const MAX_DEVICES: usize = 4;
/// The high half of a doorbell's token is 0 for a link, or else one more than its device's index.
const DEVICE_SHIFT: u32 = 32;

pub(crate) struct LinkTable {
    pub(super) context: Arc<Context>,
    pub peers: Arc<PeerTable>,
    /// By node id.
    links: Extensible<Latest<Link>>,
    /// The indices of the links that exist, in `..count`, so that polling skips the others.
    existing: Extensible<AtomicUsize>,
    count: AtomicUsize,
    /// Held to make a link. True once the node has said goodbye, and makes no more.
    is_closing: Mutex<bool>,
    /// Filled from the start, as links come to need them.
    devices: [OnceLock<Arc<dyn Device>>; MAX_DEVICES],
}

impl LinkTable {
    /// `ranks` is the larger of the numbers of workers and servers.
    pub fn new(
        memory: NodeMemory,
        peers: Arc<PeerTable>,
        ranks: u32,
        max_message_bytes: u64,
    ) -> io::Result<Self> {
        Ok(Self {
            context: Arc::new(Context::new(memory, ranks, peers.len(), max_message_bytes)?),
            links: Extensible::new(peers.len(), Latest::new),
            existing: Extensible::new(peers.len(), AtomicUsize::default),
            peers,
            count: 0.into(),
            is_closing: Mutex::new(false),
            devices: Default::default(),
        })
    }

    /// Makes room for a link to each peer, after their table has been extended.
    pub fn extend(&self) {
        self.context.active_links.extend_to(self.peers.len());
        self.existing.extend_to(self.peers.len(), AtomicUsize::default);
        self.links.extend_to(self.peers.len(), Latest::new);
    }

    /// Has the links that are made from now on note their departures.
    pub fn start_trace(&self, trace: Arc<Trace>) {
        self.context.trace.get_or_init(|| trace);
    }

    pub(super) fn at(&self, index: usize) -> Option<&Link> {
        self.links.get(index)?.get()
    }

    /// How many links exist.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.count.load(Acquire)
    }

    /// A link by its position in the order in which they were made.
    #[inline]
    pub(super) fn nth(&self, position: usize) -> Option<&Link> {
        self.at(self.existing.get(position)?.load(Relaxed))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Link> {
        (0..self.len()).filter_map(|position| self.nth(position))
    }

    /// How many workers and servers are known to run on this host, apart from this node.
    pub(super) fn local_peers(&self) -> usize {
        let peers = self.iter().filter(|link| link.state.peer.id.role() != Role::Scheduler);
        peers.filter_map(Link::live_transport).filter(|transport| transport.capabilities().is_local).count()
    }

    /// The link to this very process.
    pub(super) fn to(&self, peer: Holder) -> Option<&Link> {
        self.at(peer.id.index()).filter(|link| link.state.peer == peer)
    }

    /// The link to this very process, if it has its transport.
    pub(super) fn attached_to(&self, peer: Holder) -> Option<&Link> {
        self.to(peer).filter(|link| link.transport().is_some())
    }

    fn new_link(&self, peer: Holder, position: usize) -> Link {
        let counts = self.peers.get(peer.id).expect("the tables have the same ids");
        Link::new(
            &self.context,
            LinkState::new(peer, counts.clone(), Activity::new(&self.context.active_links, position)),
        )
    }

    fn get_or_add(&self, id: NodeId) -> Option<&Link> {
        self.at(id.index()).or_else(|| self.add(id))
    }

    #[cold]
    fn add(&self, id: NodeId) -> Option<&Link> {
        let is_closing = self.is_closing.lock();
        let slot = self.links.get(id.index()).filter(|_| !*is_closing)?;
        slot.get().or_else(|| {
            let position = self.count.load(Relaxed);
            let link = slot.set(self.new_link(self.peers.holder(id), position));
            self.existing[position].store(id.index(), Relaxed);
            self.count.fetch_add(1, Release);
            Some(link)
        })
    }

    /// Gives the link to this peer its transport.
    pub(super) fn attach(&self, peer: Holder, transport: Box<dyn Transport>) -> io::Result<()> {
        let link = self.get_or_add(peer.id).filter(|link| link.state.peer == peer);
        let link = link.ok_or_else(|| io::Error::other("this node is leaving, or the peer has died"))?;
        link.attach(transport)?;
        // A fault is announced once, and that may have been before the link had its transport.
        if let Some(transport) = link.transport().filter(|transport| transport.resumable().is_some()) {
            transport.handle_event(Ready {
                token: link.token() | TOKEN_FLAG,
                readable: true,
                writable: false,
            });
        }
        self.context.io_thread.wake_now();
        Ok(())
    }

    /// Has every poll include a device, and the I/O thread watch it.
    pub(super) fn add_device(&self, device: Arc<dyn Device>) -> io::Result<()> {
        let _adding = self.is_closing.lock();
        let index = self.devices().count();
        for (doorbell, token) in device.doorbells().into_iter().zip((index as u64 + 1) << DEVICE_SHIFT..) {
            self.context.doorbells.add(doorbell, token)?;
        }
        self.devices[index].get_or_init(|| device);
        Ok(())
    }

    pub(super) fn devices(&self) -> impl Iterator<Item = &dyn Device> {
        self.devices.iter().map_while(|device| device.get().map(Arc::as_ref))
    }

    /// Passes an event of either poller on to its device or transport. Returns the link, if it is one's.
    pub(super) fn handle_event(&self, ready: Ready) -> Option<&Link> {
        let (token, index) = (ready.token & !TOKEN_FLAG, ready.token as u32 as usize);
        if let Some(device) = (token >> DEVICE_SHIFT).checked_sub(1) {
            let device = self.devices().nth(device as usize)?;
            if !device.silence(index) {
                self.context.doorbells.remove(device.doorbells()[index]);
            }
            return None;
        }
        let link = self.at(index)?;
        link.transport()?.handle_event(ready);
        Some(link)
    }

    /// Gives up the link to an earlier process of this rank, with all that is on its way. Messages then wait for
    /// this one. Only one thread may call it.
    pub fn renew(&self, sink: &impl Sink, peer: Holder) {
        if self.peers.get(peer.id).is_none() || self.peers.incarnation(peer.id) >= peer.incarnation {
            return;
        }
        let mut is_closing = self.is_closing.lock();
        if let Some(old) = self.at(peer.id.index()) {
            drop(is_closing);
            old.abort(sink);
            is_closing = self.is_closing.lock();
            if !*is_closing {
                self.links[peer.id.index()].set(self.new_link(peer, old.state.activity.position()));
            }
        }
        // Last, so that whoever sees it finds the new link.
        self.peers.set_holder(peer);
    }

    /// Ends the link to a peer that has been written off, with all that is on its way.
    pub fn cut(&self, sink: &impl Sink, peer: Holder) {
        if let Some(link) = self.to(peer) {
            link.abort(sink);
        }
        sink.link_ended(peer, End::Left);
    }

    /// Queues a message, and never waits for the peer. If the link has ended, the message is dropped, and
    /// the sink has been or will be told.
    pub fn send(
        &self,
        sink: &impl Sink,
        peer: NodeId,
        meta: Meta,
        payload: Payload<'_>,
        urgency: Urgency,
    ) -> Result<()> {
        let envelope = Envelope { meta, sizes: payload.content().sizes().map(|size| size as u64) };
        check_size(envelope.total(), self.context.max_message_bytes)?;
        match self.get_or_add(peer) {
            Some(link) if link.state.is_for(meta.incarnation) => link.send(sink, envelope, payload, urgency),
            _ => Ok(()),
        }
    }

    /// Gives a peer the credit of requests back.
    pub fn count_handled(&self, sink: &impl Sink, handled: Handled, urgency: Urgency) {
        let Holder { id, incarnation } = handled.sender;
        if let Some(link) = self.at(id.index()).filter(|link| link.state.is_for(incarnation)) {
            link.count_handled(sink, handled, urgency);
        }
    }

    /// Gives back the memory of queues whose burst is over.
    pub fn trim(&self) {
        for link in self.iter() {
            link.sender.with_outbox(Outbox::trim);
        }
    }

    /// How many queued bytes have a lower priority than this, and how many have not.
    pub fn queued_around(&self, priority: i32) -> (u64, u64) {
        self.iter().fold((0, 0), |sums, link| {
            link.sender.with_outbox(|outbox| outbox.add_around(priority, sums)).unwrap_or(sums)
        })
    }

    /// The queue that such a message would join, if there is one.
    pub fn pressure(&self, peer: NodeId, meta: &Meta) -> Option<Pressure> {
        let sender = &self.at(peer.index())?.sender;
        sender.with_outbox(|outbox| outbox.pressure(meta, sender.bytes.load(Relaxed)))?
    }

    /// Says that a stream's app object has been deleted. What it has queued is still sent.
    pub fn close_stream(&self, stream: Stream) {
        for link in self.iter() {
            link.sender.with_outbox(|outbox| outbox.close_stream(stream));
        }
    }

    /// Whether the peer's adapter reads large values where they are, so that a copy of them would be the only one.
    pub fn reads_in_place(&self, peer: NodeId) -> bool {
        self.at(peer.index())
            .and_then(Link::transport)
            .is_some_and(|transport| transport.capabilities().is_read_in_place)
    }

    /// Has each resumable link ask for an acknowledgement, if it keeps something for which none has come.
    pub fn ask_for_acknowledgements(&self, sink: &impl Sink) {
        for link in self.iter() {
            if link.sender.with_unacknowledged(RetransmitBuffer::urge).is_some() {
                link.dispatch(sink, Urgency::Locked);
            }
        }
    }

    /// Has adapters and peers let go of the GPU memory that the program has freed.
    pub fn forget_freed_gpu_memory(&self, sink: &impl Sink) {
        self.context.memory.gpu.shared.remove_freed();
        self.iter().for_each(|link| link.revoke_freed(sink));
    }

    /// Whether the link still waits for a successor to this connection.
    pub fn is_broken(&self, peer: Holder, connection: u64) -> bool {
        self.to(peer).is_some_and(|link| {
            link.state.is_broken.load(SeqCst)
                && !link.state.has_ended.load(SeqCst)
                && link.connection().is_some_and(|own| own.number == connection)
        })
    }

    /// Whether this connection is the link's, and works as far as is known.
    pub fn is_carried_by(&self, peer: Holder, connection: u64) -> bool {
        let link = self.to(peer).filter(|link| link.live_transport().is_some());
        link.and_then(Link::connection).is_some_and(|own| own.number == connection)
    }

    /// Breaks this connection, unless it has a successor already.
    pub fn interrupt(&self, sink: &impl Sink, peer: Holder, connection: u64, why: &str) {
        if let Some(link) = self.to(peer) {
            link.interrupt_before(sink, connection.saturating_add(1), why);
        }
    }

    /// Whether a message waits for a link to this peer to be made.
    pub fn is_wanted(&self, peer: NodeId) -> bool {
        self.at(peer.index()).is_some_and(|link| link.state.is_wanted.load(SeqCst))
    }

    pub fn is_attached(&self, peer: NodeId) -> bool {
        self.at(peer.index()).is_some_and(|link| link.transport().is_some())
    }

    /// Ends the link to a peer that has left, unless it is connected and so will end in its own time.
    pub fn forget(&self, sink: &impl Sink, peer: Holder) {
        match self.to(peer) {
            Some(link) if link.is_delivering() => {
                if link.live_transport().is_none() {
                    link.end(sink, Some(End::Left));
                }
            }
            Some(_) if *self.is_closing.lock() => {}
            // A link that was lost has not said so, and requests would wait for the peer for ever.
            _ => sink.link_ended(peer, End::Left),
        }
    }

    /// Asks each peer that owes a reply to say when it has handled every request sent so far.
    pub fn send_fences(&self, sink: &impl Sink) -> Result<()> {
        for link in self.iter().filter(|link| link.state.unanswered() != 0) {
            for stream in link.sender.with_outbox(|outbox| outbox.requested_streams()).unwrap_or_default() {
                let meta = Meta { stream, request: true, fence: true, priority: i32::MIN, ..Meta::default() };
                link.state.fences.fetch_add(1, SeqCst);
                self.send(sink, link.state.peer.id, meta, Payload::EMPTY, Urgency::Now)?;
            }
        }
        Ok(())
    }

    /// One for each link that exists.
    pub fn statuses(&self) -> Vec<LinkStatus> {
        self.iter().map(report::status).collect()
    }

    /// Makes a goodbye the last frame of every link. Each lets go of the program's memory as soon as no
    /// thread is copying it, and ends when the peer has closed its side.
    pub fn say_goodbye(&self, sink: &impl Sink, failure: Option<&str>) {
        *self.is_closing.lock() = true;
        self.iter().for_each(|link| link.say_goodbye(sink, failure));
    }

    /// Changes whenever a link moves bytes.
    pub fn movement(&self) -> u64 {
        self.iter().map(|link| link.sender.bytes.load(Relaxed) + link.state.bytes_read.load(Relaxed)).sum()
    }

    /// All counters but those of requests.
    pub fn statistics(&self) -> Statistics {
        let mut statistics = self.context.memory.statistics();
        self.peers.add_to(&mut statistics);
        self.iter()
            .filter_map(Link::transport)
            .for_each(|transport| transport.add_statistics(&mut statistics));
        statistics
    }

    /// The connected links by peer.
    pub fn links(&self, roster: &Roster) -> Vec<LinkInfo> {
        report::describe(self.iter(), roster)
    }

    /// The transports in use with their peers, such as "shm (direct) to server 0; tcp on eth0 to server 1".
    pub fn summary(&self) -> String {
        report::summarize(self.iter())
    }

    /// Where this node's messages to a peer are, for a report about a stall.
    pub fn whereabouts(&self, peer: NodeId) -> String {
        report::whereabouts(self.at(peer.index()))
    }
}
