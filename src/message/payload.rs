//! What a sender hands over: bytes to copy, or memory that it lends.

use super::lent::Lent;
use super::node_memory::NodeMemory;
use crate::base::error::Result;
use crate::memory::Content;

/// Messages up to this size are copied when they are sent, which costs less than keeping track of them. It leaves
/// room for keys and lengths beside 4 KiB of values.
pub(crate) const SMALL_BYTES: usize = (4 << 10) + 512;

pub(crate) enum Payload<'a> {
    /// Copied before the call returns.
    Borrowed(Content<'a>),
    Lent(Lent),
}

impl Payload<'_> {
    pub const EMPTY: Self = Self::Borrowed(Content { host: [&[], &[], &[], &[]], gpu: None });

    pub fn content(&self) -> Content<'_> {
        match self {
            Self::Borrowed(content) => *content,
            Self::Lent(lent) => lent.content(),
        }
    }

    pub fn into_lent(self, memory: &NodeMemory) -> Result<Lent> {
        match self {
            Self::Borrowed(content) => Lent::copy_of(memory, content),
            Self::Lent(lent) => Ok(lent),
        }
    }
}
