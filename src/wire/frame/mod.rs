//! The frames of a data link: a tag byte, fields of fixed size, and for some the bytes that they announce.

mod envelope;
mod field;
mod rendezvous;
mod small;
#[cfg(test)]
mod tests;
pub(crate) mod value_type;

use self::field::{Decoded, Field};
use super::Malformed;

pub(crate) use envelope::{BODY, Envelope, KEYS, LENS, Meta, SECTIONS, Stream, TargetDevice, VALS};
pub(crate) use rendezvous::{Descriptor, Notice};
pub(crate) use small::{ReadFrame, SmallFrame, SmallHeader};

/// The length of [`Frame::Acknowledgement`].
pub(crate) const ACKNOWLEDGEMENT_BYTES: usize = 10;

/// Declares the frames with their tags, so that encoding and decoding cannot drift apart.
macro_rules! frames {
    ($($(#[$doc:meta])* $tag:literal => $name:ident { $($field:ident: $kind:ty),+ },)+) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub(crate) enum Frame {
            $($(#[$doc])* $name { $($field: $kind),+ },)+
        }

        impl Frame {
            #[inline(always)]
            pub fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name { $($field),+ } => {
                        out.push($tag);
                        $($field.encode(out);)+
                    })+
                }
            }

            #[inline(always)]
            fn take(input: &mut &[u8]) -> Decoded<Self> {
                match u8::decode(input)? {
                    $($tag => Ok(Self::$name { $($field: Field::decode(input)?),+ }),)+
                    tag => Err(Some(Malformed(format!("a frame has the unknown tag {tag:#04x}")))),
                }
            }
        }
    };
}

frames! {
    /// The first frame each way. `features` says what the sender's transport can do.
    1 => Open { features: u32 },
    /// Starts a message, whose first `fragment` bytes follow. It interrupts any unfinished one.
    2 => Message { envelope: Envelope, fragment: u32 },
    /// `fragment` more bytes of the latest unfinished message follow.
    3 => More { fragment: u32 },
    /// Starts a message, and asks the receiver to fetch what the descriptor describes. The first `fragment` bytes of the
    /// rest follow. A link numbers these requests from 0.
    4 => Rendezvous { envelope: Envelope, fragment: u32, descriptor: Descriptor },
    /// The receiver has fetched all of this rendezvous.
    5 => Completion { number: u64 },
    /// The receiver does not fetch this rendezvous. The transport gives `reason` its meaning.
    6 => Refusal { number: u64, reason: u8 },
    /// Starts the bytes of a rendezvous that has been refused. The first `fragment` of them follow.
    7 => Resend { number: u64, fragment: u32 },
    /// From one end of the transport to the other.
    8 => Notice { notice: Notice },
    /// The receiver has handled requests of this cost since its last such frame for the stream.
    9 => Credit { stream: Stream, refund: u64 },
    /// The sender has read this many bytes of a resumable link. If it `asks`, it wants an acknowledgement in return.
    10 => Acknowledgement { received: u64, asks: bool },
    /// The last frame: the sender leaves in order, or because the job has failed for this cause.
    11 => Goodbye { failure: Option<String> },
    /// A small message, all of whose bytes follow. With those it is a [`SmallFrame`].
    12 => Small { header: SmallHeader },
}

impl Frame {
    /// The frame at the start of `bytes` and its length, or `None` if it is not all there yet.
    #[inline(always)]
    pub fn decode(bytes: &[u8]) -> Result<Option<(Self, usize)>, Malformed> {
        let mut input = bytes;
        match Self::take(&mut input) {
            Ok(frame) => Ok(Some((frame, bytes.len() - input.len()))),
            Err(None) => Ok(None),
            Err(Some(malformed)) => Err(malformed),
        }
    }
}
