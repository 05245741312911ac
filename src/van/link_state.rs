//! What any thread may know of a link without a lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::polling::Activity;
use crate::backend::peers::{Count, Peer};
use crate::base::sys::CachePadded;
use crate::wire::control::{Holder, Incarnation};
use crate::wire::frame::Meta;

pub(super) struct LinkState {
    pub peer: Holder,
    /// The counts of the peer's rank.
    pub counts: Arc<Peer>,
    pub activity: Arc<Activity>,
    /// The requests that have been sent. Changed under the sender's lock.
    requests: CachePadded<Count>,
    /// The replies that have been received. Changed under the receiver's lock.
    pub replies: CachePadded<Count>,
    /// Fences sent and not yet answered.
    pub fences: AtomicUsize,
    /// Whether the peer's first frame has come.
    pub is_open: AtomicBool,
    pub has_ended: AtomicBool,
    /// Whether its transport is between two connections. Changed under the receiver's lock.
    pub is_broken: AtomicBool,
    /// Whether a message has been queued while it had no transport.
    pub is_wanted: AtomicBool,
    /// The bytes of frames, and those that were fetched. Changed under the receiver's lock.
    pub bytes_read: CachePadded<AtomicU64>,
    /// The bytes of frames alone, which a resumable link acknowledges. Changed under the receiver's lock.
    pub received: CachePadded<AtomicU64>,
    /// What a polling thread could copy now. Changed under the receiver's lock.
    pub unfetched_bytes: AtomicUsize,
}

impl LinkState {
    pub fn new(peer: Holder, counts: Arc<Peer>, activity: Arc<Activity>) -> Self {
        Self {
            peer,
            counts,
            activity,
            requests: Default::default(),
            replies: Default::default(),
            fences: 0.into(),
            is_open: false.into(),
            has_ended: false.into(),
            is_broken: false.into(),
            is_wanted: false.into(),
            bytes_read: Default::default(),
            received: Default::default(),
            unfetched_bytes: 0.into(),
        }
    }

    /// Whether a message is for this peer, and not for a predecessor. A replacement counts timestamps from 0 again,
    /// and would take a reply to the dead for its own.
    pub fn is_for(&self, addressee: Incarnation) -> bool {
        addressee == 0 || addressee >= self.peer.incarnation
    }

    /// Requests sent less replies received.
    #[inline]
    pub fn unanswered(&self) -> i64 {
        self.requests.get().wrapping_sub(self.replies.get()) as i64
    }

    /// Counts a message under the sender's lock. A request is unanswered even if the link is not open to it.
    #[inline]
    pub fn count_sent(&self, meta: &Meta, bytes: u64, key_bytes: u64, is_open: bool) {
        self.requests.add(u64::from(meta.request && !meta.fence));
        if is_open {
            self.counts.sent.count(meta, bytes, key_bytes);
        }
    }

    /// The caller holds the receiver's lock, which spares an atomic addition.
    pub fn count_read(&self, bytes: usize) {
        self.bytes_read.store(self.bytes_read.load(Relaxed) + bytes as u64, Relaxed);
    }

    /// The caller holds the receiver's lock.
    pub fn count_received(&self, bytes: usize) {
        self.received.store(self.received.load(Relaxed) + bytes as u64, Relaxed);
        self.count_read(bytes);
    }

    /// The caller holds the receiver's lock.
    pub fn set_unfetched(&self, bytes: usize) {
        let before = self.unfetched_bytes.load(Relaxed);
        if before != bytes {
            self.unfetched_bytes.store(bytes, SeqCst);
            if before == 0 || bytes == 0 {
                self.activity.set_has_work(bytes > 0);
            }
        }
    }
}
