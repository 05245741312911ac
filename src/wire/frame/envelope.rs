//! What a message says about itself.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use crate::wire::control::Incarnation;

/// A message has keys, values, lengths and a body.
pub(crate) const SECTIONS: usize = 4;
pub(crate) const KEYS: usize = 0;
pub(crate) const VALS: usize = 1;
pub(crate) const LENS: usize = 2;
pub(crate) const BODY: usize = 3;

/// One app object on each node. Requests are admitted for each stream apart, so that one app's blocked
/// handler does not hold up another app.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Stream {
    pub app: i32,
    pub customer: i32,
    /// Under `DMLC_GROUP_SIZE`, a node has this app several times over, and each talks to its like.
    pub instance: u32,
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "app {} (customer {}", self.app, self.customer)?;
        if self.instance > 0 {
            write!(f, ", instance {}", self.instance)?;
        }
        f.write_str(")")
    }
}

/// The device that a message's values are meant for, as ps-lite names it. The library only carries it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, BorshSerialize, BorshDeserialize)]
#[repr(C)]
pub(crate) struct TargetDevice {
    /// ps-lite's `DeviceType`, or 0.
    pub kind: u8,
    pub id: i8,
}

/// What a message says about itself. It travels as it is laid out here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub(crate) struct Meta {
    pub stream: Stream,
    pub timestamp: i32,
    pub head: i32,
    pub priority: i32,
    pub request: bool,
    pub push: bool,
    pub pull: bool,
    /// A `SimpleApp` command or its reply.
    pub command: bool,
    /// Answered by the library once the requests before it have been handled.
    pub fence: bool,
    /// A reply that rejects its request. Its body is the reason, and it has no arrays.
    pub error: bool,
    /// How many of keys, values and lengths the sender named, empty or not.
    pub arrays: u8,
    /// ps-lite's `DataType` of each array.
    pub types: [u8; 3],
    pub target_device: TargetDevice,
    /// The process that it is from or for, or 0 for whichever holds the rank. A link sets it on arrival, whatever the
    /// frame says, and takes no message that is for an earlier process.
    pub incarnation: Incarnation,
    /// The size of a pull's output buffer, if one server answers it.
    pub output_bytes: u64,
}

impl Meta {
    /// A message overtakes those for which this is lower. Replies come first, since they never wait for credit.
    pub fn precedence(&self) -> (bool, i32) {
        (!self.request, self.priority)
    }

    /// The meta of an answer that carries nothing.
    pub fn reply(&self) -> Self {
        Self {
            request: false,
            arrays: 0,
            types: [0; 3],
            target_device: TargetDevice::default(),
            output_bytes: 0,
            ..*self
        }
    }

    /// The meta of an answer that fails the request, for the reason in its body.
    pub fn error_reply(&self) -> Self {
        Self { error: true, ..self.reply() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub(crate) struct Envelope {
    pub meta: Meta,
    pub sizes: [u64; SECTIONS],
}

impl Envelope {
    /// The bytes of all sections, saturating, since a peer may claim anything.
    pub fn total(&self) -> u64 {
        self.sizes.iter().fold(0, |sum, &size| sum.saturating_add(size))
    }
}
