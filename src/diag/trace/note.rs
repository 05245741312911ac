//! What the threads of a node note about a message.

use std::time::Duration;

use crate::base::id::NodeId;
use crate::wire::frame::{Meta, Stream};

/// What happens to a request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Queued(Contents),
    /// A link has begun the write that ends it, or that asks for its rendezvous.
    Sent,
    Arrived(Contents),
    HandlerCalled,
    HandlerReturned,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Contents {
    pub bytes: usize,
    pub first_key: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Note {
    /// By the wall clock, which is the only one that hosts have in common.
    pub time: Duration,
    pub step: Step,
    pub peer: NodeId,
    pub stream: Stream,
    pub timestamp: i32,
    pub priority: i32,
    pub incarnation: u32,
    pub is_request: bool,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Push,
    Pull,
    PushPull,
    Command,
    Other,
}

impl Kind {
    pub fn of(meta: &Meta) -> Self {
        match (meta.command, meta.push, meta.pull) {
            (true, ..) => Self::Command,
            (_, true, true) => Self::PushPull,
            (_, true, false) => Self::Push,
            (_, false, true) => Self::Pull,
            (_, false, false) => Self::Other,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Push => "push",
            Self::Pull => "pull",
            Self::PushPull => "push-pull",
            Self::Command => "command",
            Self::Other => "request",
        }
    }
}

/// The notes that were left out, since too many were waiting.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub notes: u64,
    pub from: Duration,
    pub until: Duration,
}
