//! Links to peers: ordered, flow-controlled messages over any transport.

mod batch;
pub(crate) mod channel;
pub(crate) mod connect;
mod driver;
mod duty;
mod inbox;
mod leave;
mod link;
pub(crate) mod listen;
mod message;
mod outbox;
mod pipe;
mod report;
mod sender;
mod shm;
mod tcp;
#[cfg(all(test, not(feature = "loom-models")))]
mod tests;

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use self::driver::Driver;
use self::inbox::Inbox;
use self::link::Link;
use self::outbox::Outbox;
use self::pipe::Pipe;
use crate::config::Role;
use crate::error::{Error, Result};
use crate::id::NodeId;
use crate::memory::{Lent, Place, Pool, Sections};
use crate::sync::Mutex;
use crate::sys::Poller;
use crate::wire::frame::{Envelope, Meta, Stream};

pub(crate) use leave::wait_until;
pub(crate) use message::Message;
pub(crate) use outbox::SMALL_BYTES;
pub use pipe::Route;
pub use report::{LinkInfo, Statistics};

pub(crate) const CLOSED_WITHOUT_GOODBYE: &str =
    "its connection closed without a goodbye, so it was killed or crashed";

/// Why a link has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// The peer has left in order.
    Left,
    /// The peer says that the job has failed for this cause.
    Failed(String),
    /// What went wrong, with the peer as "it".
    Lost(String),
    /// The same, where this node sees only a symptom, and others may know the cause.
    Vanished(String),
}

/// The layer above. `place` and `deliver` run under a link's lock, so they must be quick, run no user code,
/// and send only with [`Urgency::Locked`].
pub(crate) trait Sink {
    /// What a delivery has finished with. It is dropped outside the lock, so it may run deleters.
    type Spent;

    /// The caller's memory into which the values of this message may go.
    fn place(&self, from: NodeId, envelope: &Envelope) -> Option<Place>;

    fn deliver(&self, message: Message) -> Option<Self::Spent>;

    /// Nothing more arrives from the peer, and what is sent to it is dropped.
    fn link_ended(&self, peer: NodeId, end: End);

    /// A message waits for a peer to which there is no link yet.
    fn needs_link(&self, peer: NodeId);
}

pub(crate) enum Payload<'a> {
    /// Copied before the call returns.
    Borrowed(Sections<'a>),
    Lent(Lent),
}

impl Payload<'_> {
    pub fn sections(&self) -> Sections<'_> {
        match self {
            Self::Borrowed(sections) => *sections,
            Self::Lent(lent) => lent.sections(),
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

pub(crate) struct Van {
    pool: Arc<Pool>,
    max_message_bytes: u64,
    queue_capacity: usize,
    /// By node id.
    links: Box<[OnceLock<Box<Link>>]>,
    /// The indices of the links that exist, in `..count`, so that polling skips the others.
    existing: Box<[AtomicUsize]>,
    count: AtomicUsize,
    /// Held to make a link. True once the van is closing, and makes no more.
    is_closing: Mutex<bool>,
    sockets: Poller,
    has_sockets: AtomicBool,
    bells: Poller,
    driver: Driver,
}

impl Van {
    /// `peers` is the larger of the numbers of workers and servers.
    pub fn new(pool: Arc<Pool>, peers: u32, max_message_bytes: u64) -> io::Result<Self> {
        let ids = NodeId::new(Role::Worker, peers).index();
        Ok(Self {
            pool,
            max_message_bytes,
            queue_capacity: (16_384 / peers.max(1) as usize).clamp(128, 1024),
            links: (0..ids).map(|_| OnceLock::new()).collect(),
            existing: (0..ids).map(|_| 0.into()).collect(),
            count: 0.into(),
            is_closing: Mutex::new(false),
            sockets: Poller::new()?,
            has_sockets: false.into(),
            bells: Poller::new()?,
            driver: Driver::new()?,
        })
    }

    fn link(&self, index: usize) -> Option<&Link> {
        self.links.get(index)?.get().map(|link| &**link)
    }

    fn all_links(&self) -> impl Iterator<Item = &Link> {
        self.existing[..self.count.load(Acquire)].iter().filter_map(|index| self.link(index.load(Relaxed)))
    }

    /// The link to a peer, and whether this call made it.
    fn link_or_new(&self, peer: NodeId) -> Option<(&Link, bool)> {
        if let Some(link) = self.link(peer.index()) {
            return Some((link, false));
        }
        let is_closing = self.is_closing.lock();
        let slot = self.links.get(peer.index()).filter(|_| !*is_closing)?;
        let is_new = slot.get().is_none();
        let link = slot.get_or_init(|| {
            let outbox = Outbox::new(self.pool.clone(), self.queue_capacity);
            Box::new(Link::new(peer, outbox, Inbox::new(self.queue_capacity)))
        });
        if is_new {
            self.existing[self.count.load(Relaxed)].store(peer.index(), Relaxed);
            self.count.fetch_add(1, Release);
        }
        Some((link, is_new))
    }

    fn poller_of(&self, pipe: &dyn Pipe) -> &Poller {
        if pipe.in_memory().is_some() { &self.bells } else { &self.sockets }
    }

    fn attach(&self, peer: NodeId, pipe: Box<dyn Pipe>) -> io::Result<()> {
        let (link, _) = self.link_or_new(peer).ok_or_else(|| io::Error::other("this node is leaving"))?;
        self.has_sockets.fetch_or(pipe.in_memory().is_none(), SeqCst);
        link.attach(pipe, |pipe| self.poller_of(pipe).add(pipe.descriptor(), peer.index() as u64))?;
        self.driver.kick();
        Ok(())
    }

    fn unwatch(&self, link: &Link) {
        if let Some(pipe) = link.pipe() {
            self.poller_of(pipe).remove(pipe.descriptor());
        }
    }

    /// Whether the link to this peer has carried a frame each way, or has at least ended.
    pub fn is_settled(&self, peer: NodeId) -> bool {
        self.link(peer.index()).is_some_and(|link| link.is_open.load(SeqCst) || link.has_ended.load(SeqCst))
    }

    pub fn is_attached(&self, peer: NodeId) -> bool {
        self.link(peer.index()).is_some_and(|link| link.pipe().is_some())
    }

    /// Ends the link to a peer that has left, unless it is connected and so will end in its own time.
    pub fn forget(&self, sink: &impl Sink, peer: NodeId) {
        match self.link(peer.index()) {
            Some(link) if link.pipe().is_none() => link.end(self, sink, Some(End::Left)),
            Some(_) => {}
            None => sink.link_ended(peer, End::Left),
        }
    }

    pub fn check_size(&self, bytes: u64) -> Result<()> {
        if bytes > self.max_message_bytes {
            let limit = self.max_message_bytes;
            return Err(Error::misuse(format_args!(
                "a message of {bytes} bytes exceeds PS_MAX_MESSAGE_BYTES={limit}"
            )));
        }
        Ok(())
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
        let envelope = Envelope { meta, sizes: payload.sections().map(|section| section.len() as u64) };
        let total = envelope.total();
        self.check_size(total)?;
        let Some((link, is_new)) = self.link_or_new(peer) else { return Ok(()) };
        // These outlive the lock, since their holds may not be dropped under it.
        let (small, mut large) = match payload {
            small if total <= SMALL_BYTES as u64 => (Some(small), None),
            Payload::Borrowed(sections) => (None, Some(Lent::copy_of(&self.pool, sections)?)),
            Payload::Lent(lent) => (None, Some(lent)),
        };
        let is_first = meta.request && !meta.fence && link.unanswered.fetch_add(1, Relaxed) <= 0;
        let queued = link.sender.with_outbox(|outbox| -> Result<bool> {
            if let Some(small) = &small {
                outbox.push_small(envelope, small.sections())?;
            } else if let Some(large) = large.take() {
                outbox.push_large(envelope, large);
            }
            link.sent.count(&meta, total);
            Ok(outbox.is_worth_a_write())
        });
        if is_new {
            sink.needs_link(peer);
        }
        let is_worth_a_write = queued.transpose()?.unwrap_or(false);
        let is_due = is_worth_a_write || urgency == Urgency::Request && is_first;
        self.dispatch(sink, link, if is_due && urgency != Urgency::Locked { Urgency::Now } else { urgency });
        Ok(())
    }

    /// Sees to it that a link's output is written.
    fn dispatch(&self, sink: &impl Sink, link: &Link, urgency: Urgency) {
        let Some(pipe) = link.live_pipe() else { return };
        let writes = urgency == Urgency::Now || urgency != Urgency::Locked && pipe.in_memory().is_some();
        if writes {
            self.flush(sink, link, pipe);
        }
        if link.sender.can_flush(pipe) {
            self.driver.see_to_it();
        }
    }

    fn flush(&self, sink: &impl Sink, link: &Link, pipe: &dyn Pipe) -> bool {
        let watch_room = || self.sockets.watch_writable(pipe.descriptor(), link.peer.index() as u64, true);
        link.sender.can_flush(pipe)
            && link.sender.flush(pipe, watch_room).unwrap_or_else(|cause| {
                // If the peer has closed, the reader says why, once it has read what the peer sent last.
                if !matches!(cause.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) {
                    let hint = if cause.raw_os_error() == Some(libc::EFAULT) {
                        ". Was an array freed while it was being sent?"
                    } else {
                        ""
                    };
                    sink.link_ended(link.peer, End::Lost(format!("writing to it failed: {cause}{hint}")));
                }
                false
            })
    }

    /// Gives a peer the credit of a request back.
    pub fn count_handled(&self, sink: &impl Sink, peer: NodeId, stream: Stream, cost: u64, urgency: Urgency) {
        let Some(link) = self.link(peer.index()) else { return };
        if link.sender.with_outbox(|outbox| outbox.count_handled(stream, cost)) == Some(true) {
            self.dispatch(sink, link, urgency);
        }
    }
}
