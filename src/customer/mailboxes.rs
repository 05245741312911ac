//! A node's mailboxes by stream. Those of deleted app objects are removed.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::mailbox::Mailbox;
use crate::id::NodeId;
use crate::memory::Pool;
use crate::sync::RwLock;
use crate::wire::frame::Stream;

/// A sweep looks at every mailbox, so it waits for this many deletions, and for one in every four mailboxes.
const DELETIONS_PER_SWEEP: usize = 8;

#[derive(Default)]
struct State {
    by_stream: BTreeMap<Stream, Arc<Mailbox>>,
    deletions: usize,
    /// Where a new mailbox starts to count. No removed one has got further, so a late reply to one of its requests
    /// matches none of a successor's.
    first_timestamp: i32,
    /// What a new mailbox's table starts with.
    renewing: Option<NodeId>,
}

pub(super) struct Mailboxes {
    pool: Arc<Pool>,
    state: RwLock<State>,
}

/// The later of two timestamps, which wrap at 2^31.
fn later(one: i32, other: i32) -> i32 {
    if other.wrapping_sub(one) & i32::MAX < 1 << 30 { other } else { one }
}

impl Mailboxes {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self { pool, state: RwLock::default() }
    }

    pub fn get(&self, stream: Stream) -> Option<Arc<Mailbox>> {
        self.state.read().by_stream.get(&stream).cloned()
    }

    pub fn get_or_new(&self, stream: Stream) -> Arc<Mailbox> {
        self.get(stream).unwrap_or_else(|| {
            let State { by_stream, first_timestamp, renewing, .. } = &mut *self.state.write();
            let new = || {
                let mailbox = Mailbox::new(stream, self.pool.clone(), *first_timestamp);
                mailbox.table.lock().renewing = *renewing;
                mailbox
            };
            by_stream.entry(stream).or_insert_with(new).clone()
        })
    }

    /// It neither allocates, nor holds a lock between its steps.
    pub fn iter(&self) -> impl Iterator<Item = Arc<Mailbox>> {
        let mut after = Bound::Unbounded;
        std::iter::from_fn(move || {
            let next = self.state.read().by_stream.range((after, Bound::Unbounded)).next()?.1.clone();
            after = Bound::Excluded(next.stream);
            Some(next)
        })
    }

    /// Has new mailboxes hold back their messages to this peer, as the others do while it is being replaced.
    pub fn set_renewing(&self, peer: Option<NodeId>) {
        self.state.write().renewing = peer;
    }

    /// Counts an app object as deleted, and now and then removes the mailboxes that nothing needs.
    pub fn note_deletion(&self) {
        let State { by_stream, deletions, first_timestamp, .. } = &mut *self.state.write();
        *deletions += 1;
        if *deletions < DELETIONS_PER_SWEEP.max(by_stream.len() / 4) {
            return;
        }
        *deletions = 0;
        by_stream.retain(|_, mailbox| {
            // No thread has an unshared mailbox, or can get it meanwhile.
            let is_needed = Arc::strong_count(mailbox) > 1 || !mailbox.requests.lock().queue.is_empty();
            if !is_needed {
                *first_timestamp = later(*first_timestamp, mailbox.table.lock().next_timestamp());
            }
            is_needed
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_timestamp_may_have_wrapped() {
        assert_eq!([later(3, 9), later(9, 3), later(i32::MAX - 1, 5), later(5, i32::MAX - 1)], [9, 9, 5, 5]);
    }
}
