//! A message that waits in a link's outbox.

use arrayvec::ArrayVec;

use super::credit::Charge;
use super::rendezvous::{Exposed, Large};
use crate::base::error::Result;
use crate::memory::{Buffer, PoolBox};
use crate::message::NodeMemory;
use crate::wire::frame::{Meta, ReadFrame, SmallFrame};

/// The frame of one key with 64 bytes of values fits.
const INLINE_BYTES: usize = 120;

/// The encoded frame of a small message.
pub(crate) enum Encoded {
    Inline(ArrayVec<u8, INLINE_BYTES>),
    Pooled(Buffer),
}

impl Encoded {
    pub fn new(memory: &NodeMemory, frame: &SmallFrame<'_>) -> Result<Self> {
        if frame.len() <= INLINE_BYTES {
            let mut bytes = ArrayVec::new();
            frame.encode(|part| bytes.try_extend_from_slice(part).expect("the frame fits"));
            return Ok(Self::Inline(bytes));
        }
        let mut buffer = memory.pool.buffer(frame.len())?;
        let mut rest = &mut *buffer;
        frame.encode(|part| rest.split_off_mut(..part.len()).expect("the frame fits").copy_from_slice(part));
        Ok(Self::Pooled(buffer))
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Pooled(buffer) => buffer,
        }
    }
}

pub(crate) enum Body {
    Small(Encoded),
    Large(PoolBox<Large>),
    Exposed(PoolBox<Exposed>),
    /// What the peer has refused to fetch in the rendezvous with this number.
    Refused(u64, PoolBox<Large>),
}

impl Body {
    pub fn meta(&self) -> Meta {
        match self {
            Self::Small(frame) => ReadFrame::decode(frame.bytes()).expect("it was encoded here").meta(),
            Self::Large(large) | Self::Refused(_, large) => large.envelope.meta,
            Self::Exposed(exposed) => exposed.envelope.meta,
        }
    }
}

pub(super) struct Queued {
    pub is_request: bool,
    pub charge: Charge,
    /// Among those of one priority, lower numbers go first.
    pub number: u64,
    /// What it adds to its queue's backlog.
    pub weight: u64,
    pub body: Body,
}

impl Queued {
    /// As [`Meta::precedence`] has it.
    pub fn precedence(&self) -> (bool, i32) {
        (!self.is_request, self.charge.priority)
    }
}
