//! What all the links of a node share.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use super::polling::{ActiveLinks, IoThread};
use crate::base::sys::Poller;
use crate::diag::trace::Trace;
use crate::memory::{Gain, IN_PLACE_FROM, Promoter};
use crate::message::NodeMemory;
use crate::transport::Transport;

pub(super) struct Context {
    pub memory: NodeMemory,
    pub max_message_bytes: u64,
    /// How many messages each of a link's queues holds before it has to grow.
    pub queue_capacity: usize,
    /// What the messages in all outboxes keep alive.
    pub queued_bytes: Arc<AtomicU64>,
    pub trace: OnceLock<Arc<Trace>>,
    pub io_thread: IoThread,
    pub promoter: Promoter,
    pub active_links: Arc<ActiveLinks>,
    /// The sockets of the transports that are not polled. Every poll asks it, once it has any.
    pub sockets: Arc<Poller>,
    has_sockets: AtomicBool,
    /// The doorbells of polled transports and of devices. Only the I/O thread asks it.
    pub doorbells: Arc<Poller>,
}

impl Context {
    /// `ranks` is the larger of the numbers of workers and servers.
    pub fn new(
        memory: NodeMemory,
        ranks: u32,
        most_links: usize,
        max_message_bytes: u64,
    ) -> io::Result<Self> {
        Ok(Self {
            memory,
            max_message_bytes,
            queue_capacity: (16_384 / ranks.max(1) as usize).clamp(128, 1024),
            queued_bytes: Arc::default(),
            trace: OnceLock::new(),
            io_thread: IoThread::new()?,
            promoter: Promoter::default(),
            active_links: ActiveLinks::new(most_links),
            sockets: Arc::new(Poller::new()?),
            has_sockets: false.into(),
            doorbells: Arc::new(Poller::new()?),
        })
    }

    /// Counts a copy from or to values on the host.
    #[inline]
    pub fn note_copy(&self, values: Range<usize>, transport: Option<&dyn Transport>) {
        if values.len() >= IN_PLACE_FROM {
            let may_pin_pages = transport.is_some_and(|transport| transport.capabilities().may_pin_pages);
            self.promoter.note(values, if may_pin_pages { Gain::Large } else { Gain::Slight });
        }
    }

    pub fn has_sockets(&self) -> bool {
        self.has_sockets.load(Relaxed)
    }

    fn poller_of(&self, transport: &dyn Transport) -> &Arc<Poller> {
        if transport.capabilities().is_polled { &self.doorbells } else { &self.sockets }
    }

    pub fn watch(&self, transport: &dyn Transport, token: u64) -> io::Result<()> {
        self.has_sockets.fetch_or(!transport.capabilities().is_polled, SeqCst);
        transport.watch(self.poller_of(transport), token)
    }

    pub fn unwatch(&self, transport: &dyn Transport) {
        transport.socket().unwatch(self.poller_of(transport));
    }
}
