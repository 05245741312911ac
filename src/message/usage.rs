//! Which of a server's addresses its replies are being sent from, and which hold pushes that are not yet handled.
//!
//! This goes by address, since a program may register any memory as a receive buffer at any time: the same again, a
//! part of another buffer, or an array that it has just answered with.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::ReceiveBuffer;
use crate::base::sync::{Condvar, Mutex};

/// More than a steady load is likely to have at once, so that a warm node does not allocate.
const FIRST_SLOTS: usize = 1024;

pub(crate) type Slot = u32;

pub(crate) fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

/// Ranges that are added and removed in constant time.
#[derive(Default)]
struct Ranges {
    /// A free slot has an empty range.
    slots: Vec<Range<usize>>,
    free: Vec<Slot>,
}

impl Ranges {
    fn insert(&mut self, addresses: Range<usize>) -> Slot {
        if let Some(slot) = self.free.pop() {
            self.slots[slot as usize] = addresses;
            return slot;
        }
        if self.slots.len() == self.slots.capacity() {
            self.slots.reserve(FIRST_SLOTS);
            self.free.reserve(self.slots.capacity());
        }
        self.slots.push(addresses);
        self.slots.len() as Slot - 1
    }

    fn remove(&mut self, slot: Slot) {
        self.slots[slot as usize] = 0..0;
        self.free.push(slot);
        if self.free.len() == self.slots.len() {
            // Searches are short again after a burst.
            self.slots.clear();
            self.free.clear();
        }
    }

    fn overlaps(&self, addresses: &Range<usize>) -> bool {
        self.slots.iter().any(|range| overlap(range, addresses))
    }
}

#[derive(Default)]
struct State {
    replies: Ranges,
    pushes: Ranges,
    /// How many threads wait for a reply to end.
    waiters: usize,
    /// The buffer of the push that was last given to the handler.
    handled: Weak<ReceiveBuffer>,
}

#[derive(Default)]
pub(crate) struct Usage {
    state: Mutex<State>,
    reply_ended: Condvar,
}

impl Usage {
    /// Takes addresses for a push's values, unless a reply or another push uses any of them.
    pub(crate) fn try_occupy(&self, addresses: Range<usize>) -> Option<Slot> {
        let mut state = self.state.lock();
        if state.replies.overlaps(&addresses) || state.pushes.overlaps(&addresses) {
            return None;
        }
        Some(state.pushes.insert(addresses))
    }

    /// Waits until no reply uses the addresses, and then takes them for a push's values, unless another push has any.
    pub(crate) fn occupy(&self, addresses: Range<usize>) -> Option<Slot> {
        let mut state = self.state.lock();
        while state.replies.overlaps(&addresses) {
            state.waiters += 1;
            state = self.reply_ended.wait(state);
            state.waiters -= 1;
        }
        if state.pushes.overlaps(&addresses) {
            return None;
        }
        Some(state.pushes.insert(addresses))
    }

    pub(crate) fn vacate(&self, slot: Slot) {
        self.state.lock().pushes.remove(slot);
    }

    pub(crate) fn note_handled(&self, buffer: &Arc<ReceiveBuffer>) {
        self.state.lock().handled = Arc::downgrade(buffer);
    }

    /// The buffer of the push that the handler has or last had. It may no longer be registered.
    pub fn handled_buffer(&self) -> Option<Arc<ReceiveBuffer>> {
        self.state.lock().handled.upgrade()
    }

    /// Keeps pushes out of a reply's addresses, and keeps the buffer that those are in, until the result is dropped.
    pub fn lend(self: &Arc<Self>, addresses: Range<usize>, buffer: Option<Arc<ReceiveBuffer>>) -> ReplyGuard {
        ReplyGuard { slot: self.state.lock().replies.insert(addresses), usage: self.clone(), _buffer: buffer }
    }
}

pub(crate) struct ReplyGuard {
    usage: Arc<Usage>,
    slot: Slot,
    _buffer: Option<Arc<ReceiveBuffer>>,
}

impl Drop for ReplyGuard {
    fn drop(&mut self) {
        let mut state = self.usage.state.lock();
        state.replies.remove(self.slot);
        if state.waiters > 0 {
            self.usage.reply_ended.notify_all();
        }
    }
}
