//! The queue of peers to dial, and the count of the threads that do so.

use std::collections::{BTreeSet, VecDeque};

use crate::base::id::NodeId;
use crate::wire::control::Holder;

/// An address that leads nowhere takes seconds to show it, so several peers are dialled at once.
const MOST_THREADS: usize = 8;

#[derive(Default)]
pub(super) struct Dials {
    /// Each process is dialled once, unless that fails.
    begun: BTreeSet<Holder>,
    waiting: VecDeque<Holder>,
    under_way: Vec<Holder>,
    threads: usize,
    /// Whether the node is leaving, and makes no more links.
    pub is_closed: bool,
}

impl Dials {
    pub fn has_begun(&self, peer: Holder) -> bool {
        self.begun.contains(&peer)
    }

    /// Queues a peer, unless it has been before. Returns whether the caller must start one more thread.
    pub fn add(&mut self, peer: Holder) -> bool {
        if self.is_closed || !self.begun.insert(peer) {
            return false;
        }
        self.waiting.push_back(peer);
        let needs_thread = self.threads < MOST_THREADS.min(self.waiting.len() + self.under_way.len());
        self.threads += usize::from(needs_thread);
        needs_thread
    }

    /// Lets a peer be queued again.
    pub fn forget(&mut self, peer: Holder) {
        self.begun.remove(&peer);
    }

    /// The next peer for a thread that has dealt with `done`. The thread ends when there is none.
    pub fn next(&mut self, done: Option<Holder>) -> Option<Holder> {
        self.under_way.retain(|&peer| Some(peer) != done);
        let next = self.waiting.pop_front();
        match next {
            Some(peer) => self.under_way.push(peer),
            None => self.threads -= 1,
        }
        next
    }

    pub fn unfinished(&self) -> Vec<NodeId> {
        self.under_way.iter().chain(&self.waiting).map(|peer| peer.id).collect()
    }
}
