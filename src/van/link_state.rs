//! What any thread may know of a link without a lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

use crate::backend::peers::Peer;
use crate::wire::control::Holder;
use crate::wire::frame::Meta;

pub(super) struct LinkState {
    pub peer: Holder,
    /// The counts of the peer's rank.
    pub counts: Arc<Peer>,
    /// Requests sent less replies received.
    pub unanswered: AtomicI64,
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
    pub bytes_read: AtomicU64,
    /// What a polling thread could fetch now. Changed under the receiver's lock.
    pub unfetched_bytes: AtomicUsize,
}

impl LinkState {
    pub fn new(peer: Holder, counts: Arc<Peer>) -> Self {
        Self {
            peer,
            counts,
            unanswered: 0.into(),
            fences: 0.into(),
            is_open: false.into(),
            has_ended: false.into(),
            is_broken: false.into(),
            is_wanted: false.into(),
            bytes_read: 0.into(),
            unfetched_bytes: 0.into(),
        }
    }

    /// Whether a message is for this peer, and not for a predecessor. A replacement counts timestamps from 0 again,
    /// and would take a reply to the dead for its own.
    pub fn is_for(&self, meta: &Meta) -> bool {
        meta.incarnation == 0 || meta.incarnation >= self.peer.incarnation
    }

    /// The caller holds the receiver's lock, which spares an atomic addition.
    pub fn count_read(&self, bytes: usize) {
        self.bytes_read.store(self.bytes_read.load(Relaxed) + bytes as u64, Relaxed);
    }

    /// The caller holds the receiver's lock.
    pub fn set_unfetched(&self, bytes: usize) {
        if self.unfetched_bytes.load(Relaxed) != bytes {
            self.unfetched_bytes.store(bytes, SeqCst);
        }
    }
}
