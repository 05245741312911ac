//! The short way of small messages, for a backend that has one.

use std::any::Any;
use std::sync::Arc;

use super::Urgency;
use super::peers::{Count, Traffic};
use crate::base::error::Result;
use crate::message::{NodeMemory, SmallMessage};
use crate::wire::control::Holder;
use crate::wire::frame::{KEYS, Meta, ReadFrame, SmallFrame, SmallHeader, Stream};

/// What is left to do for a small message that has been queued.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum FollowUp {
    Nothing,
    /// It has been written, and the peer sleeps.
    WakePeer,
    /// It waits to be written. If it is due, holding it back for others would gain nothing.
    Write {
        is_due: bool,
    },
}

/// A link, as the sender of a small message sees it.
pub(crate) trait SmallLink<S> {
    /// Copies a message. It makes no system call and runs none of the program's code, so an endpoint may be locked.
    fn queue(&self, frame: &SmallFrame<'_>) -> Result<FollowUp>;

    fn follow_up(&self, sink: &S, follow_up: FollowUp, urgency: Urgency);
}

/// Whatever a sink wants to find again with a link's next messages of a stream.
pub(crate) type Recent = Option<(Stream, Arc<dyn Any + Send + Sync>)>;

/// The small messages at the front of what a link has read. A sink takes several under one of its locks.
pub(crate) struct SmallBatch<'a> {
    pub sender: Holder,
    /// The bytes that have not been taken.
    pub rest: &'a [u8],
    /// A larger message ends the batch.
    pub most_bytes: usize,
    /// The link's counts, which a message joins before its app can see it.
    pub traffic: &'a Traffic,
    pub replies: &'a Count,
}

impl<'a> SmallBatch<'a> {
    /// The meta of the next frame, which `peek` may still refuse.
    #[inline(always)]
    pub fn next_meta(&self) -> Option<Meta> {
        SmallHeader::at_start_of(self.rest).map(SmallHeader::meta)
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<ReadFrame<'a>> {
        // Fences are the link's own business.
        ReadFrame::decode(self.rest).filter(|frame| frame.total() <= self.most_bytes && !frame.meta().fence)
    }

    /// Takes the frame that `peek` has shown.
    #[inline(always)]
    pub fn take(&mut self, frame: ReadFrame<'_>) {
        let meta = frame.meta();
        self.rest = &self.rest[frame.len()..];
        self.traffic.count(&meta, frame.total() as u64, frame.header.sizes()[KEYS] as u64);
        if !meta.request {
            self.replies.add(1);
        }
    }

    /// A copy of one of its frames.
    #[inline(always)]
    pub fn message(&self, memory: &NodeMemory, frame: ReadFrame<'_>) -> Result<SmallMessage> {
        SmallMessage::copy_of(memory, self.sender, frame)
    }
}
