//! A node's endpoints by stream. Those of deleted app objects are removed.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::dispatch::Items;
use super::endpoint::Endpoint;
use crate::backend::Recent;
use crate::base::id::NodeId;
use crate::base::sync::RwLock;
use crate::message::NodeMemory;
use crate::wire::frame::Stream;

/// A sweep looks at every endpoint, so it waits for this many deletions, and for one in every four endpoints.
const DELETIONS_PER_SWEEP: usize = 8;

#[derive(Default)]
struct State {
    by_stream: BTreeMap<Stream, Arc<Endpoint>>,
    deletions: usize,
    /// Where a new endpoint starts to count. No removed one has got further, so a late reply to one of its requests
    /// matches none of a successor's.
    first_timestamp: i32,
    /// The peer that is being replaced, which a new endpoint's table must know of.
    renewing: Option<NodeId>,
}

pub(super) struct Endpoints {
    memory: NodeMemory,
    state: RwLock<State>,
}

/// The later of two timestamps, which wrap at 2^31.
fn later(one: i32, other: i32) -> i32 {
    if other.wrapping_sub(one) & i32::MAX < 1 << 30 { other } else { one }
}

impl Endpoints {
    pub fn new(memory: NodeMemory) -> Self {
        Self { memory, state: RwLock::default() }
    }

    pub fn get(&self, stream: Stream) -> Option<Arc<Endpoint>> {
        self.state.read().by_stream.get(&stream).cloned()
    }

    /// Looks in `recent` first, and leaves the endpoint there. While it is there, it is not removed.
    #[inline(always)]
    pub fn get_cached<'a>(&self, stream: Stream, recent: &'a mut Recent) -> Option<&'a Endpoint> {
        if recent.as_ref().is_none_or(|&(own, _)| own != stream) {
            *recent = Some((stream, self.get(stream)?));
        }
        recent.as_ref()?.1.downcast_ref()
    }

    pub fn get_or_new(&self, stream: Stream) -> Arc<Endpoint> {
        self.get(stream).unwrap_or_else(|| {
            let State { by_stream, first_timestamp, renewing, .. } = &mut *self.state.write();
            let new = || {
                let endpoint = Endpoint::new(stream, self.memory.clone(), *first_timestamp);
                endpoint.table.lock().renewing = *renewing;
                endpoint
            };
            by_stream.entry(stream).or_insert_with(new).clone()
        })
    }

    /// It neither allocates, nor holds a lock between its steps.
    pub fn iter(&self) -> impl Iterator<Item = Arc<Endpoint>> {
        let mut after = Bound::Unbounded;
        std::iter::from_fn(move || {
            let next = self.state.read().by_stream.range((after, Bound::Unbounded)).next()?.1.clone();
            after = Bound::Excluded(next.stream);
            Some(next)
        })
    }

    /// Has new endpoints hold back their messages to this peer, as the others do while it is being replaced.
    pub fn set_renewing(&self, peer: Option<NodeId>) {
        self.state.write().renewing = peer;
    }

    /// Counts an app object as deleted, and now and then removes the endpoints that nothing needs.
    pub fn note_deletion(&self) {
        let State { by_stream, deletions, first_timestamp, .. } = &mut *self.state.write();
        *deletions += 1;
        if *deletions < DELETIONS_PER_SWEEP.max(by_stream.len() / 4) {
            return;
        }
        *deletions = 0;
        by_stream.retain(|_, endpoint| {
            // No thread has an unshared endpoint, or can get it meanwhile.
            let is_needed =
                Arc::strong_count(endpoint) > 1 || !endpoint.requests.queue.lock().items.is_empty();
            if !is_needed {
                *first_timestamp = later(*first_timestamp, endpoint.table.lock().next_timestamp());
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
