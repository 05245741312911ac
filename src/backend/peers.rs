//! The table of a node's peers, which both backends and the control plane share.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::base::config::Role;
use crate::base::extensible::Extensible;
use crate::base::id::NodeId;
use crate::base::sys::CachePadded;
use crate::wire::control::{Holder, Incarnation};
use crate::wire::frame::Meta;
use crate::wire::status::Statistics;

/// A counter whose writers keep each other out, by a lock or by being one thread, which spares an atomic addition.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn add(&self, more: u64) {
        self.0.store(self.get() + more, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A program's messages in one direction.
#[derive(Default)]
pub(crate) struct Traffic {
    messages: Count,
    requests: Count,
    /// Those of the requests alone.
    key_bytes: Count,
    bytes: Count,
}

impl Traffic {
    #[inline]
    pub fn count(&self, meta: &Meta, bytes: u64, key_bytes: u64) {
        self.messages.add(u64::from(!meta.fence));
        self.bytes.add(bytes);
        if meta.request && !meta.fence {
            self.requests.add(1);
            self.key_bytes.add(key_bytes);
        }
    }

    pub fn requests(&self) -> u64 {
        self.requests.get()
    }

    /// The keys of the requests.
    pub fn keys(&self) -> u64 {
        self.key_bytes.get() / size_of::<u64>() as u64
    }

    pub fn messages(&self) -> u64 {
        self.messages.get()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.get()
    }
}

/// One rank. Its counts go on when a replacement takes the rank.
pub(crate) struct Peer {
    /// The process that messages go to, or will once it is there.
    incarnation: AtomicU32,
    /// The latest process that has left in order, or 0.
    left: AtomicU32,
    pub sent: CachePadded<Traffic>,
    pub received: CachePadded<Traffic>,
    pub reconnections: AtomicU64,
}

impl Peer {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            incarnation: 1.into(),
            left: 0.into(),
            sent: Default::default(),
            received: Default::default(),
            reconnections: 0.into(),
        })
    }
}

pub(crate) struct PeerTable {
    /// By node id.
    peers: Extensible<Arc<Peer>>,
    /// Spares each request a look at all its peers.
    has_any_left: AtomicBool,
}

impl PeerTable {
    /// `ranks` is the larger of the numbers of workers and servers.
    pub fn new(ranks: u32) -> Self {
        Self {
            peers: Extensible::new(NodeId::new(Role::Worker, ranks).index(), Peer::new),
            has_any_left: false.into(),
        }
    }

    /// Makes room for all the workers that an elastic job may get, which only the roster says.
    pub fn extend_to(&self, ranks: u32) {
        self.peers.extend_to(NodeId::new(Role::Worker, ranks).index(), Peer::new);
    }

    /// One more than the largest index of an id.
    pub fn len(&self) -> usize {
        self.peers.len()
    }

    pub fn get(&self, id: NodeId) -> Option<&Arc<Peer>> {
        self.peers.get(id.index())
    }

    /// The process that has this rank, or is to have it.
    pub fn holder(&self, id: NodeId) -> Holder {
        Holder { id, incarnation: self.incarnation(id) }
    }

    pub fn incarnation(&self, id: NodeId) -> Incarnation {
        self.get(id).map_or(1, |peer| peer.incarnation.load(Acquire))
    }

    /// Makes this the process that messages for its rank go to. Call it once the link for it is in place.
    pub fn set_holder(&self, holder: Holder) {
        if let Some(peer) = self.get(holder.id) {
            peer.incarnation.store(holder.incarnation, Release);
        }
    }

    /// Whether this is the process that messages for its rank go to.
    pub fn is_current(&self, holder: Holder) -> bool {
        self.incarnation(holder.id) == holder.incarnation
    }

    pub fn note_left(&self, holder: Holder) {
        if let Some(peer) = self.get(holder.id) {
            peer.left.fetch_max(holder.incarnation, SeqCst);
            self.has_any_left.store(true, SeqCst);
        }
    }

    #[inline]
    pub fn has_any_left(&self) -> bool {
        self.has_any_left.load(SeqCst)
    }

    /// Whether the process of this rank has left, and no other has taken its place.
    pub fn has_left(&self, id: NodeId) -> bool {
        self.get(id).is_some_and(|peer| peer.left.load(SeqCst) == peer.incarnation.load(Acquire))
    }

    pub fn messages_sent(&self) -> u64 {
        self.peers.iter().map(|peer| peer.sent.messages()).sum()
    }

    pub fn has_sent_request(&self) -> bool {
        self.peers.iter().any(|peer| peer.sent.requests.get() > 0)
    }

    /// Fills in the counters of messages and reconnections.
    pub fn add_to(&self, statistics: &mut Statistics) {
        for peer in self.peers.iter() {
            statistics.messages_sent += peer.sent.messages();
            statistics.messages_received += peer.received.messages();
            statistics.bytes_sent += peer.sent.bytes();
            statistics.bytes_received += peer.received.bytes();
            statistics.reconnections += peer.reconnections.load(Relaxed);
        }
    }
}
