//! Notes when the messages of one link are sent.

use std::sync::Arc;

use super::{Step, Trace};
use crate::base::id::NodeId;
use crate::wire::frame::Meta;

/// More than 64 KiB of frames can hold, so that a warm link never allocates.
const MESSAGES_IN_A_WRITE: usize = 1024;

pub(crate) struct Departures {
    trace: Arc<Trace>,
    peer: NodeId,
    /// The messages that go whole with the next write.
    staged: Vec<Meta>,
    /// The messages of which fragments are left. Each has interrupted the one before it.
    begun: Vec<Meta>,
}

impl Departures {
    pub fn new(trace: &Arc<Trace>, peer: NodeId) -> Box<Self> {
        let [staged, begun] = [(); 2].map(|()| Vec::with_capacity(MESSAGES_IN_A_WRITE));
        Box::new(Self { trace: trace.clone(), peer, staged, begun })
    }

    #[cold]
    pub fn stage(&mut self, meta: &Meta) {
        self.staged.push(*meta);
    }

    #[cold]
    pub fn begin(&mut self, meta: &Meta) {
        self.begun.push(*meta);
    }

    /// A write is being put together, which has all that is staged, and leaves this many messages unfinished.
    #[cold]
    pub fn leave(&mut self, unfinished: usize) {
        let finished = self.begun.drain(unfinished.min(self.begun.len())..);
        for meta in self.staged.drain(..).chain(finished) {
            self.trace.note(Step::Sent, self.peer, &meta);
        }
    }
}
