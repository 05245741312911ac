//! How the fields of a frame are laid out: most as they are in memory.

use bytemuck::checked::{CheckedBitPattern, try_pod_read_unaligned};

use super::envelope::{Envelope, Meta, Stream};
use super::rendezvous::{Descriptor, Notice};
use crate::wire::Malformed;

const _: () = assert!(cfg!(target_endian = "little"), "frames are little-endian");

/// Longer causes are cut, so that a goodbye always fits the receiver's buffer.
const MAX_CAUSE_BYTES: usize = 4096;

/// `Err(None)` asks for more bytes.
pub(super) type Decoded<T> = Result<T, Option<Malformed>>;

pub(super) trait Field: Sized {
    fn encode(&self, out: &mut Vec<u8>);

    /// Takes its bytes off the front of `input`.
    fn decode(input: &mut &[u8]) -> Decoded<Self>;
}

#[inline(always)]
fn take<T: CheckedBitPattern>(input: &mut &[u8]) -> Decoded<T> {
    let bytes = input.split_off(..size_of::<T>()).ok_or(None)?;
    try_pod_read_unaligned(bytes).map_err(|_| Some(Malformed("a flag is neither 0 nor 1".into())))
}

macro_rules! plain_fields {
    ($($kind:ty),+) => {$(
        impl Field for $kind {
            #[inline(always)]
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(bytemuck::bytes_of(self));
            }

            #[inline(always)]
            fn decode(input: &mut &[u8]) -> Decoded<Self> {
                take(input)
            }
        }
    )+};
}

plain_fields!(bool, u8, u32, u64, Descriptor, Notice);

impl Field for Stream {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.instance);
        out.extend([self.app, self.customer].map(i32::to_le_bytes).as_flattened());
    }

    fn decode(input: &mut &[u8]) -> Decoded<Self> {
        Ok(Self { instance: take(input)?, app: take(input)?, customer: take(input)? })
    }
}

impl Field for Envelope {
    fn encode(&self, out: &mut Vec<u8>) {
        let meta = &self.meta;
        let flags = [meta.request, meta.push, meta.pull, meta.command, meta.fence, meta.error];
        let mut bytes = [0; 68];
        bytes[0] = flags.iter().enumerate().map(|(bit, &set)| u8::from(set) << bit).sum();
        bytes[1] = meta.arrays;
        bytes[2..5].copy_from_slice(&meta.types);
        bytes[5..8].copy_from_slice(&[meta.bound_for.0, meta.bound_for.1 as u8, meta.stream.instance]);
        let ints = [meta.stream.app, meta.stream.customer, meta.timestamp, meta.head, meta.priority];
        bytes[8..28].copy_from_slice(ints.map(i32::to_le_bytes).as_flattened());
        bytes[28..36].copy_from_slice(&meta.room.to_le_bytes());
        bytes[36..].copy_from_slice(self.sizes.map(u64::to_le_bytes).as_flattened());
        out.extend_from_slice(&bytes);
    }

    #[inline(always)]
    fn decode(input: &mut &[u8]) -> Decoded<Self> {
        let [flags, arrays]: [u8; 2] = take(input)?;
        if flags >> 6 != 0 || arrays > 3 {
            return Err(Some(Malformed(format!("a message has the flags {flags:#04x} and {arrays} arrays"))));
        }
        let [request, push, pull, command, fence, error] =
            [0, 1, 2, 3, 4, 5].map(|bit| flags >> bit & 1 != 0);
        let (types, bound_for, stream) = (take(input)?, (take(input)?, take(input)?), Stream::decode(input)?);
        let ([timestamp, head, priority], room) = (take::<[i32; 3]>(input)?, take(input)?);
        let meta = Meta {
            stream,
            timestamp,
            head,
            priority,
            request,
            push,
            pull,
            command,
            fence,
            error,
            arrays,
            types,
            bound_for,
            room,
            incarnation: 0,
        };
        Ok(Self { meta, sizes: take(input)? })
    }
}

/// The cause of a failure, if there is one.
impl Field for Option<String> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.is_some().encode(out);
        if let Some(cause) = self {
            let cause = &cause.as_bytes()[..cause.len().min(MAX_CAUSE_BYTES)];
            (cause.len() as u32).encode(out);
            out.extend(cause);
        }
    }

    fn decode(input: &mut &[u8]) -> Decoded<Self> {
        if !bool::decode(input)? {
            return Ok(None);
        }
        let len = u32::decode(input)? as usize;
        if len > MAX_CAUSE_BYTES {
            return Err(Some(Malformed(format!("a goodbye claims {len} bytes of text"))));
        }
        Ok(Some(String::from_utf8_lossy(input.split_off(..len).ok_or(None)?).into_owned()))
    }
}
