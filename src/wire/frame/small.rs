//! The frame of a small message, which has all its bytes behind a header that is read in place.

use bytemuck::{Pod, Zeroable, bytes_of, from_bytes};

use super::envelope::{Envelope, Meta, SECTIONS, Stream, TargetDevice};
use super::field::{Decoded, Field};

/// That of [`Frame::Small`](super::Frame::Small).
const TAG: u8 = 12;
const HEADER_BYTES: usize = size_of::<SmallHeader>();

const REQUEST: u8 = 1 << 0;
const PUSH: u8 = 1 << 1;
const PULL: u8 = 1 << 2;
const COMMAND: u8 = 1 << 3;
const FENCE: u8 = 1 << 4;
const ERROR: u8 = 1 << 5;

/// A small message's envelope. It travels as it is laid out here, and any bytes are valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct SmallHeader {
    tag: u8,
    flags: u8,
    arrays: u8,
    types: [u8; 3],
    target_device: TargetDevice,
    stream: Stream,
    timestamp: i32,
    head: i32,
    priority: i32,
    output_bytes: u64,
    sizes: [u16; SECTIONS],
}

impl SmallHeader {
    #[inline(always)]
    pub(super) fn new(meta: &Meta, sizes: [u16; SECTIONS]) -> Self {
        let Meta { stream, timestamp, head, priority, arrays, types, target_device, output_bytes, .. } =
            *meta;
        let flags = (u8::from(meta.request) * REQUEST)
            | (u8::from(meta.push) * PUSH)
            | (u8::from(meta.pull) * PULL)
            | (u8::from(meta.command) * COMMAND)
            | (u8::from(meta.fence) * FENCE)
            | (u8::from(meta.error) * ERROR);
        Self {
            tag: TAG,
            flags,
            arrays,
            types,
            target_device,
            stream,
            timestamp,
            head,
            priority,
            output_bytes,
            sizes,
        }
    }

    /// `None` if the bytes begin with another frame, or lack some of the header.
    #[inline(always)]
    pub fn at_start_of(bytes: &[u8]) -> Option<&Self> {
        let header @ [TAG, ..] = bytes.first_chunk::<HEADER_BYTES>()? else { return None };
        Some(from_bytes(header))
    }

    #[inline(always)]
    pub fn meta(&self) -> Meta {
        let Self { flags, types, target_device, stream, timestamp, head, priority, output_bytes, .. } = *self;
        Meta {
            stream,
            timestamp,
            head,
            priority,
            request: flags & REQUEST != 0,
            push: flags & PUSH != 0,
            pull: flags & PULL != 0,
            command: flags & COMMAND != 0,
            fence: flags & FENCE != 0,
            error: flags & ERROR != 0,
            arrays: self.arrays & 3,
            types,
            target_device,
            incarnation: 0,
            output_bytes,
        }
    }

    #[inline(always)]
    pub fn sizes(&self) -> [usize; SECTIONS] {
        let [keys, vals, lens, body] = self.sizes;
        [keys.into(), vals.into(), lens.into(), body.into()]
    }

    /// The bytes of all sections.
    #[inline(always)]
    pub fn total(&self) -> usize {
        let [keys, vals, lens, body] = self.sizes();
        keys + vals + lens + body
    }

    pub fn envelope(&self) -> Envelope {
        Envelope { meta: self.meta(), sizes: self.sizes.map(u64::from) }
    }
}

/// As a field it lacks its first byte, which is the frame's tag.
impl Field for SmallHeader {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&bytes_of(self)[1..]);
    }

    fn decode(input: &mut &[u8]) -> Decoded<Self> {
        let mut bytes = [TAG; HEADER_BYTES];
        bytes[1..].copy_from_slice(input.split_off(..HEADER_BYTES - 1).ok_or(None)?);
        Ok(*from_bytes(&bytes))
    }
}

/// A small message to send, whose sections are borrowed from its sender.
pub(crate) struct SmallFrame<'a> {
    header: SmallHeader,
    sections: [&'a [u8]; SECTIONS],
    total: usize,
}

impl<'a> SmallFrame<'a> {
    /// No section has more than 65,535 bytes.
    #[inline(always)]
    pub fn new(meta: &Meta, sections @ [keys, vals, lens, body]: [&'a [u8]; SECTIONS]) -> Self {
        debug_assert!(sections.iter().all(|section| u16::try_from(section.len()).is_ok()));
        let sizes = [keys.len() as u16, vals.len() as u16, lens.len() as u16, body.len() as u16];
        let total = keys.len() + vals.len() + lens.len() + body.len();
        Self { header: SmallHeader::new(meta, sizes), sections, total }
    }

    #[inline(always)]
    pub fn meta(&self) -> Meta {
        self.header.meta()
    }

    #[inline(always)]
    pub fn set_timestamp(&mut self, timestamp: i32) {
        self.header.timestamp = timestamp;
    }

    #[inline(always)]
    pub fn key_bytes(&self) -> usize {
        let [keys, ..] = self.sections;
        keys.len()
    }

    /// The bytes of all sections.
    #[inline(always)]
    pub fn total(&self) -> usize {
        self.total
    }

    /// The bytes of the frame.
    #[inline(always)]
    pub fn len(&self) -> usize {
        HEADER_BYTES + self.total
    }

    /// Gives `put` the frame's bytes, one part after another.
    #[inline(always)]
    pub fn encode(&self, mut put: impl FnMut(&[u8])) {
        put(bytes_of(&self.header));
        if self.total == 0 {
            return;
        }
        let [keys, others @ ..] = &self.sections;
        // Most requests have one key, whose copy then needs no call.
        match <&[u8; size_of::<u64>()]>::try_from(*keys) {
            Ok(key) => put(key),
            Err(_) => put(keys),
        }
        for section in others {
            if !section.is_empty() {
                put(section);
            }
        }
    }
}

/// A whole small frame, among the bytes that a link has read.
#[derive(Clone, Copy)]
pub(crate) struct ReadFrame<'a> {
    pub header: &'a SmallHeader,
    /// The sections, one after another.
    body: &'a [u8],
}

impl<'a> ReadFrame<'a> {
    /// The frame at the start of `bytes`, if that is a small one and all of it is there.
    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let header = SmallHeader::at_start_of(bytes)?;
        Some(Self { header, body: bytes[HEADER_BYTES..].get(..header.total())? })
    }

    #[inline(always)]
    pub fn meta(&self) -> Meta {
        self.header.meta()
    }

    #[inline(always)]
    pub fn sections(&self) -> [&'a [u8]; SECTIONS] {
        let [keys, vals, lens, _] = self.header.sizes();
        let (keys, rest) = self.body.split_at(keys);
        let (vals, rest) = rest.split_at(vals);
        let (lens, body) = rest.split_at(lens);
        [keys, vals, lens, body]
    }

    /// The bytes of all sections.
    #[inline(always)]
    pub fn total(&self) -> usize {
        self.body.len()
    }

    /// The bytes of the frame.
    #[inline(always)]
    pub fn len(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }
}
