//! The parts of frames that only a link's transport understands.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::envelope::{KEYS, SECTIONS, VALS};

/// Where a receiver can fetch a message's values, or all of the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Descriptor {
    /// Which of the transport's kinds of memory, or which of its queues.
    pub kind: u32,
    /// 0 if it describes only the values. The other sections then follow its frame.
    is_whole: u32,
    /// What gives access to the memory, if that takes anything.
    pub key: u64,
    /// By section.
    pub addresses: [u64; SECTIONS],
}

impl Descriptor {
    pub fn of_message(kind: u32, addresses: [u64; SECTIONS]) -> Self {
        Self { kind, is_whole: 1, key: 0, addresses }
    }

    pub fn of_values(kind: u32, key: u64, address: u64) -> Self {
        let mut addresses = [0; SECTIONS];
        addresses[VALS] = address;
        Self { kind, is_whole: 0, key, addresses }
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole != 0
    }

    /// Which bytes of a message's concatenated sections it describes.
    pub fn range(&self, sizes: [usize; SECTIONS]) -> Range<usize> {
        if self.is_whole() { 0..sizes.iter().sum() } else { sizes[KEYS]..sizes[KEYS] + sizes[VALS] }
    }
}

/// What one end of a transport tells the other about memory that later descriptors name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Notice {
    pub kind: u64,
    pub key: u64,
    pub start: u64,
    pub len: u64,
    pub handle: [u8; 64],
}

impl Notice {
    /// One whose other fields are 0.
    pub fn of_kind(kind: u64) -> Self {
        Self { kind, ..Self::zeroed() }
    }
}
