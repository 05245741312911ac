//! How much memory the messages of one queue keep alive.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::message::Payload;
use crate::wire::frame::VALS;

/// About what the library keeps for an unfinished request, besides its arrays.
const MESSAGE_OVERHEAD: u64 = 1536;
/// About what it keeps for a small request to one server, or for a small reply.
pub(crate) const SMALL_OVERHEAD: u64 = 256;

/// The bytes that a message keeps alive until it has been sent.
#[inline]
pub(crate) fn weight_of(payload: &Payload<'_>) -> u64 {
    let content = payload.content();
    let is_view = matches!(payload, Payload::Lent(lent) if lent.is_view);
    let kept = content.total() - if is_view { content.section(VALS).len() } else { 0 };
    MESSAGE_OVERHEAD + kept as u64
}

/// The queue that a message would join.
pub(crate) struct Pressure {
    /// What it keeps alive.
    pub bytes: u64,
    /// Changes whenever the peer takes something from it.
    pub progress: u64,
}

pub(crate) struct Backlog {
    /// The priorities that have any bytes, in order.
    by_priority: Vec<(i32, u64)>,
    bytes: u64,
    removals: u64,
    /// The sum of all the node's backlogs, which a sender reads without a lock.
    total: Arc<AtomicU64>,
}

impl Backlog {
    pub fn new(total: Arc<AtomicU64>, priorities: usize) -> Self {
        Self { by_priority: Vec::with_capacity(priorities), bytes: 0, removals: 0, total }
    }

    fn find(&self, priority: i32) -> Result<usize, usize> {
        self.by_priority.binary_search_by_key(&priority, |&(own, _)| own)
    }

    pub fn add(&mut self, priority: i32, weight: u64) {
        match self.find(priority) {
            Ok(index) => self.by_priority[index].1 += weight,
            Err(index) => self.by_priority.insert(index, (priority, weight)),
        }
        self.bytes += weight;
        self.total.fetch_add(weight, Relaxed);
    }

    pub fn remove(&mut self, priority: i32, weight: u64) {
        let index = self.find(priority).expect("the message has been added");
        self.by_priority[index].1 -= weight;
        if self.by_priority[index].1 == 0 {
            self.by_priority.remove(index);
        }
        self.bytes -= weight;
        self.removals += 1;
        self.total.fetch_sub(weight, Relaxed);
    }

    pub fn pressure(&self) -> Pressure {
        Pressure { bytes: self.bytes, progress: self.removals }
    }

    /// Adds to the sums the bytes that a message of this priority would overtake, and those that it would follow.
    pub fn add_around(&self, priority: i32, (behind, ahead): (u64, u64)) -> (u64, u64) {
        let (Ok(index) | Err(index)) = self.find(priority);
        let lower: u64 = self.by_priority[..index].iter().map(|&(_, bytes)| bytes).sum();
        (behind + lower, ahead + self.bytes - lower)
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}
