//! Links to peers: ordered, flow-controlled messages over any transport.

mod arrivals;
mod backend;
mod backoff;
mod batch;
mod bodies;
pub(crate) mod bootstrap;
mod chunk;
pub(crate) mod connect;
mod credit;
mod crew;
mod driver;
mod duty;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod inbox;
mod journal;
mod leave;
mod link;
mod outbox;
mod report;
mod sender;
mod sending;
mod spin;
#[cfg(all(test, not(feature = "loom-models")))]
mod tests;

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use self::crew::Crew;
use self::driver::Driver;
use self::inbox::Inbox;
use self::journal::Journal;
use self::link::Link;
use self::outbox::Outbox;
use crate::backend::{Sink, Urgency};
use crate::base::config::Role;
use crate::base::id::NodeId;
use crate::base::latest::Latest;
use crate::base::sync::Mutex;
use crate::base::sys::Poller;
use crate::diag::trace::{Departures, Trace};
use crate::message::NodeMemory;
use crate::transport::End;
use crate::transport::pipe::Pipe;
use crate::transport::rdma::{Fabric, NoRdma};
use crate::wire::control::{Holder, Incarnation};

pub(crate) use crew::crew_size;

pub(crate) struct Van {
    memory: NodeMemory,
    max_message_bytes: u64,
    queue_capacity: usize,
    /// What the messages in all outboxes keep alive.
    queued_bytes: Arc<AtomicU64>,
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
    pub fn new(memory: NodeMemory, peers: u32, max_message_bytes: u64) -> io::Result<Self> {
        let ids = NodeId::new(Role::Worker, peers).index();
        Ok(Self {
            memory,
            max_message_bytes,
            queue_capacity: (16_384 / peers.max(1) as usize).clamp(128, 1024),
            queued_bytes: Arc::default(),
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
            Outbox::new(self.memory.clone(), self.queue_capacity, self.queued_bytes.clone(), departures),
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
}
