//! How the fields of a frame are laid out: most as they are in memory.

use bytemuck::checked::{CheckedBitPattern, try_pod_read_unaligned};

use super::envelope::{Envelope, Stream};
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

plain_fields!(bool, u8, u32, u64, Stream, Descriptor, Notice);

impl Field for Envelope {
    #[inline(always)]
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(bytemuck::bytes_of(self));
    }

    #[inline(always)]
    fn decode(input: &mut &[u8]) -> Decoded<Self> {
        let envelope: Self = take(input)?;
        match envelope.meta.arrays {
            0..=3 => Ok(envelope),
            arrays => Err(Some(Malformed(format!("a message has {arrays} arrays")))),
        }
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
