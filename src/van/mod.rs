//! Links to peers: ordered, flow-controlled messages over any transport.

mod arrivals;
mod batch;
mod bodies;
pub(crate) mod channel;
pub(crate) mod connect;
mod crew;
mod downloads;
mod driver;
mod duty;
mod end;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
pub(crate) mod handshake;
mod imports;
mod inbox;
mod journal;
mod leave;
mod link;
pub(crate) mod listen;
mod message;
mod outbox;
mod pipe;
pub(crate) mod rdma;
mod report;
mod sender;
pub(crate) mod shm;
mod socket;
mod tcp;
#[cfg(all(test, not(feature = "loom-models")))]
mod tests;

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};

use self::crew::Crew;
use self::driver::Driver;
use self::inbox::Inbox;
use self::journal::Journal;
use self::link::Link;
use self::outbox::Outbox;
use self::pipe::Pipe;
use self::rdma::{Fabric, NoRdma};
use crate::config::Role;
use crate::error::{Error, Result};
use crate::id::NodeId;
use crate::latest::Latest;
use crate::memory::{Content, Lent, Place, Pool};
use crate::sync::Mutex;
use crate::sys::Poller;
use crate::trace::{Departures, Trace};
use crate::wire::control::{Holder, Incarnation};
use crate::wire::frame::{Envelope, Meta};

pub(crate) use crew::crew_size;
pub(crate) use end::{CLOSED_WITHOUT_GOODBYE, End};
pub(crate) use leave::wait_until;
pub(crate) use link::Break;
pub(crate) use message::Message;
pub(crate) use outbox::SMALL_BYTES;
pub(crate) use tcp::read_some;

/// The layer above. `place` and `deliver` run under a link's lock, so they must be quick, run no user code,
/// and send only with [`Urgency::Locked`].
pub(crate) trait Sink {
    /// What a delivery has finished with. It is dropped outside the lock, so it may run deleters.
    type Spent;

    /// The caller's memory into which the values of this message may go.
    fn place(&self, from: NodeId, envelope: &Envelope) -> Option<Place>;

    /// The same once the keys have come. If `may_move`, the values are still to be read, and every earlier request
    /// that is yet to be delivered is in line for a buffer.
    fn prepare(&self, _message: &mut Message, _may_move: bool) {}

    fn deliver(&self, message: Message) -> Option<Self::Spent>;

    /// Nothing more arrives from the peer, and what is sent to it is dropped.
    fn link_ended(&self, peer: Holder, end: End);

    /// Runs under the link's lock.
    fn link_broke(&self, peer: Holder, broken: Break);

    /// A message waits for a peer to which there is no link yet.
    fn needs_link(&self, peer: NodeId);
}

pub(crate) enum Payload<'a> {
    /// Copied before the call returns.
    Borrowed(Content<'a>),
    Lent(Lent),
}

impl Payload<'_> {
    pub const EMPTY: Self = Self::Borrowed(Content { host: [&[], &[], &[], &[]], gpu: None });

    pub fn content(&self) -> Content<'_> {
        match self {
            Self::Borrowed(content) => *content,
            Self::Lent(lent) => lent.content(),
        }
    }

    pub fn into_lent(self, pool: &Arc<Pool>) -> Result<Lent> {
        match self {
            Self::Borrowed(content) => Lent::copy_of(pool, content),
            Self::Lent(lent) => Ok(lent),
        }
    }
}

/// Whether the calling thread should write a message itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    Now,
    /// More messages are likely, and may share a system call.
    Soon,
    /// Now if nothing is unanswered on the link, else soon.
    Request,
    /// The caller holds a lock, so another thread writes.
    Locked,
}

pub(crate) fn check_size(bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit {
        return Err(Error::misuse(format_args!(
            "a message of {bytes} bytes exceeds PS_MAX_MESSAGE_BYTES={limit}"
        )));
    }
    Ok(())
}

pub(crate) struct Van {
    pool: Arc<Pool>,
    max_message_bytes: u64,
    queue_capacity: usize,
    /// By node id.
    links: Box<[Latest<Link>]>,
    /// By node id: the process that messages go to, or will once it is there.
    incarnations: Box<[AtomicU32]>,
    /// The indices of the links that exist, in `..count`, so that polling skips the others.
    existing: Box<[AtomicUsize]>,
    count: AtomicUsize,
    /// Held to make a link. True once the van is closing, and makes no more.
    is_closing: Mutex<bool>,
    sockets: Arc<Poller>,
    has_sockets: AtomicBool,
    bells: Poller,
    driver: Driver,
    crew: Crew,
    /// Opened for the first link that may use it.
    fabric: OnceLock<std::result::Result<Fabric, NoRdma>>,
    pub trace: OnceLock<Arc<Trace>>,
}

impl Van {
    /// `peers` is the larger of the numbers of workers and servers.
    pub fn new(pool: Arc<Pool>, peers: u32, max_message_bytes: u64) -> io::Result<Self> {
        let ids = NodeId::new(Role::Worker, peers).index();
        Ok(Self {
            pool,
            max_message_bytes,
            queue_capacity: (16_384 / peers.max(1) as usize).clamp(128, 1024),
            links: (0..ids).map(|_| Latest::new()).collect(),
            incarnations: (0..ids).map(|_| 1.into()).collect(),
            existing: (0..ids).map(|_| 0.into()).collect(),
            count: 0.into(),
            is_closing: Mutex::new(false),
            sockets: Arc::new(Poller::new()?),
            has_sockets: false.into(),
            bells: Poller::new()?,
            driver: Driver::new()?,
            crew: Crew::default(),
            fabric: OnceLock::new(),
            trace: OnceLock::new(),
        })
    }

    fn link(&self, index: usize) -> Option<&Link> {
        self.links.get(index)?.get()
    }

    fn all_links(&self) -> impl Iterator<Item = &Link> {
        self.existing[..self.count.load(Acquire)].iter().filter_map(|index| self.link(index.load(Relaxed)))
    }

    fn link_to(&self, peer: Holder) -> Option<&Link> {
        self.link(peer.id.index()).filter(|link| link.peer == peer)
    }

    fn new_link(&self, peer: Holder) -> Link {
        let departures = self.trace.get().map(|trace| Departures::new(trace, peer.id));
        Link::new(
            peer,
            Outbox::new(self.pool.clone(), self.queue_capacity, departures),
            Inbox::new(self.queue_capacity),
        )
    }

    fn link_or_new(&self, id: NodeId) -> Option<&Link> {
        self.link(id.index()).or_else(|| self.add_link(id))
    }

    #[cold]
    fn add_link(&self, id: NodeId) -> Option<&Link> {
        let is_closing = self.is_closing.lock();
        let slot = self.links.get(id.index()).filter(|_| !*is_closing)?;
        slot.get().or_else(|| {
            let link = slot.set(self.new_link(Holder { id, incarnation: self.incarnation(id) }));
            self.existing[self.count.load(Relaxed)].store(id.index(), Relaxed);
            self.count.fetch_add(1, Release);
            Some(link)
        })
    }

    pub fn incarnation(&self, id: NodeId) -> Incarnation {
        self.incarnations.get(id.index()).map_or(1, |incarnation| incarnation.load(Acquire))
    }

    /// Gives up the link to an earlier process of this rank, with all that is on its way. Messages then wait for
    /// this one. Only one thread may call it.
    pub fn renew(&self, sink: &impl Sink, peer: Holder) {
        let index = peer.id.index();
        let Some(incarnation) =
            self.incarnations.get(index).filter(|own| own.load(Relaxed) < peer.incarnation)
        else {
            return;
        };
        let mut is_closing = self.is_closing.lock();
        if let Some(old) = self.link(index) {
            drop(is_closing);
            old.abort(self, sink);
            is_closing = self.is_closing.lock();
            if !*is_closing {
                let new = self.new_link(peer);
                new.inherit(old);
                self.links[index].set(new);
            }
        }
        // Last, so that whoever sees it finds the new link.
        incarnation.store(peer.incarnation, Release);
    }

    fn poller_of(&self, pipe: &dyn Pipe) -> &Poller {
        if pipe.in_memory().is_some() { &self.bells } else { &self.sockets }
    }

    fn attach(&self, peer: Holder, pipe: Box<dyn Pipe>) -> io::Result<()> {
        let link = self.link_or_new(peer.id).filter(|link| link.peer == peer);
        let link = link.ok_or_else(|| io::Error::other("this node is leaving, or the peer has died"))?;
        self.has_sockets.fetch_or(pipe.in_memory().is_none(), SeqCst);
        link.attach(self, pipe)?;
        // A fault is announced once, and that may have been before the link had its pipe.
        link.pipe().and_then(Pipe::as_tcp).inspect(|pipe| pipe.look_for_fault());
        self.driver.kick();
        Ok(())
    }

    fn start_watching(&self, link: &Link, pipe: &dyn Pipe) -> io::Result<()> {
        let token = link.peer.id.index() as u64;
        match pipe.as_tcp() {
            Some(pipe) => pipe.start_watching(&self.sockets, token),
            None => pipe.socket().with(|socket| self.bells.add(socket.as_fd(), token)).unwrap_or(Ok(())),
        }
    }

    fn unwatch(&self, link: &Link) {
        if let Some(pipe) = link.pipe() {
            let poller = self.poller_of(pipe);
            pipe.socket().with_flows(|flows| flows.iter().for_each(|flow| poller.remove(flow.as_fd())));
        }
    }

    /// Whether the link still waits for a successor to this connection.
    pub fn is_broken(&self, peer: Holder, connection: u64) -> bool {
        self.link_to(peer).is_some_and(|link| {
            link.is_broken.load(SeqCst)
                && !link.has_ended.load(SeqCst)
                && link.connection().is_some_and(|own| own.number == connection)
        })
    }

    /// Breaks this connection, which the peer has found broken, unless it has a successor already.
    pub fn interrupt(&self, sink: &impl Sink, peer: Holder, connection: u64) {
        self.link_to(peer).and_then(|link| link.interrupt_before(self, sink, connection.saturating_add(1)));
    }

    /// Has each TCP link ask for a receipt, if it keeps something for which none has come.
    pub fn ask_for_receipts(&self, sink: &impl Sink) {
        for link in self.all_links().filter(|link| link.pipe().and_then(Pipe::as_tcp).is_some()) {
            link.sender.with_journal(Journal::urge);
            self.dispatch(sink, link, Urgency::Locked);
        }
    }

    /// Whether a message waits for a link to this peer to be made.
    pub fn is_wanted(&self, peer: NodeId) -> bool {
        self.link(peer.index()).is_some_and(|link| link.is_wanted.load(SeqCst))
    }

    /// Whether the link to this peer has carried a frame each way, or has at least ended.
    pub fn is_settled(&self, peer: NodeId) -> bool {
        self.link(peer.index()).is_some_and(|link| link.is_open.load(SeqCst) || link.has_ended.load(SeqCst))
    }

    pub fn is_attached(&self, peer: NodeId) -> bool {
        self.link(peer.index()).is_some_and(|link| link.pipe().is_some())
    }

    /// Ends the link to a peer that has left, unless it is connected and so will end in its own time.
    pub fn forget(&self, sink: &impl Sink, peer: Holder) {
        match self.link_to(peer) {
            Some(link) if link.is_delivering() => {
                if link.live_pipe().is_none() {
                    link.end(self, sink, Some(End::Left));
                }
            }
            Some(_) if *self.is_closing.lock() => {}
            // A link that was lost has not said so, and requests would wait for the peer for ever.
            _ => sink.link_ended(peer, End::Left),
        }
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
        let total = envelope.total();
        check_size(total, self.max_message_bytes)?;
        let Some(link) = self.link_or_new(peer).filter(|link| link.is_for(&meta)) else { return Ok(()) };
        let ask = || meta.request && !meta.fence && link.unanswered.fetch_add(1, Relaxed) <= 0;
        let count = |outbox: &Outbox| {
            link.sent.count(&meta, total);
            outbox.is_worth_a_write()
        };
        // A payload outlives the lock, since its hold may not be dropped under it.
        let (is_first, queued) = if total <= SMALL_BYTES as u64 && payload.content().gpu.is_none() {
            let sections = payload.content().host;
            let push = |outbox: &mut Outbox| outbox.push_small(envelope, sections).map(|()| count(outbox));
            match link.live_pipe().and_then(Pipe::as_shm).filter(|_| urgency != Urgency::Locked) {
                Some(ring) => (ask(), link.sender.write_through(ring, push)),
                None => (ask(), link.sender.with_outbox(push)),
            }
        } else {
            let mut body = Some(self.body_of(link, envelope, payload.into_lent(&self.pool)?)?);
            let push = |outbox: &mut Outbox| {
                outbox.enqueue(envelope, body.take().expect("it is queued once"));
                Ok(count(outbox))
            };
            (ask(), link.sender.with_outbox(push))
        };
        if link.pipe().is_none() && !link.is_wanted.swap(true, SeqCst) {
            sink.needs_link(peer);
        }
        let is_worth_a_write = queued.transpose()?.unwrap_or(false);
        let is_due = is_worth_a_write || urgency == Urgency::Request && is_first;
        self.dispatch(sink, link, if is_due && urgency != Urgency::Locked { Urgency::Now } else { urgency });
        Ok(())
    }

    pub fn is_rdma(&self, peer: NodeId) -> bool {
        self.link(peer.index()).and_then(|link| link.pipe()?.as_rdma()).is_some()
    }

    /// Sees to it that a link's output is written.
    fn dispatch(&self, sink: &impl Sink, link: &Link, urgency: Urgency) {
        let Some(pipe) = link.live_pipe() else { return };
        let is_write_free = pipe.in_memory().is_some() && pipe.as_rdma().is_none();
        let writes = urgency == Urgency::Now || urgency != Urgency::Locked && is_write_free;
        if writes {
            self.flush(sink, link, pipe);
        }
        // Work that a device has refused completes nothing, and so wakes nobody.
        if link.sender.can_flush(pipe) || pipe.as_rdma().is_some_and(|pipe| pipe.has_failed()) {
            self.driver.see_to_it();
        }
    }

    fn flush(&self, sink: &impl Sink, link: &Link, pipe: &dyn Pipe) -> bool {
        let watch_room = || pipe.as_tcp().into_iter().for_each(|pipe| pipe.watch_room(true));
        link.sender.can_flush(pipe)
            && link.sender.flush(pipe, &link.bytes_read, watch_room).unwrap_or_else(|cause| {
                let hint = if cause.raw_os_error() == Some(libc::EFAULT) {
                    ". Was an array freed while it was being sent?"
                } else {
                    ""
                };
                let lost = |cause| End::Lost(format!("writing to it failed: {cause}{hint}"));
                sink.link_ended(link.peer, cause.downcast().unwrap_or_else(lost));
                false
            })
    }

    /// Gives a peer the credit of a request back.
    pub fn count_handled(&self, sink: &impl Sink, request: &Message, urgency: Urgency) {
        let Some(link) = self.link(request.sender.index()).filter(|link| link.is_for(&request.meta)) else {
            return;
        };
        if link.sender.with_outbox(|outbox| outbox.count_handled(request.meta.stream, request.cost()))
            == Some(true)
        {
            // A ring holds little, so what the grant lets in must not wait for the handler to run out of work.
            if link.is_on_this_host() {
                self.driver.expect_bulk();
            }
            self.dispatch(sink, link, urgency);
        }
    }
}
