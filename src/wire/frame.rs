//! The frames of a data link: a tag byte, fields of fixed size, and for some the bytes they announce.

pub(crate) mod value_type;

use std::fmt;

use super::Malformed;
use super::control::Incarnation;

/// A message has keys, values, lengths and a body.
pub(crate) const SECTIONS: usize = 4;
pub(crate) const KEYS: usize = 0;
pub(crate) const VALS: usize = 1;
pub(crate) const LENS: usize = 2;
pub(crate) const BODY: usize = 3;

pub(crate) type Handle = [u8; 64];
/// Longer causes are cut, so that a goodbye always fits the receiver's buffer.
const MAX_CAUSE_BYTES: usize = 4096;
const ENVELOPE_BYTES: usize = 68;
pub(crate) const RECEIPT_BYTES: usize = 10;

const OPEN: u8 = 1;
const MESSAGE: u8 = 2;
const MORE: u8 = 3;
const LOAN: u8 = 4;
const FETCHED: u8 = 5;
const CREDIT: u8 = 6;
const LEFT: u8 = 7;
const FAILED: u8 = 8;
const RECEIPT: u8 = 9;
const OFFER: u8 = 10;
const SHARE: u8 = 11;
const EXPORT: u8 = 12;
const REVOKE: u8 = 13;
const DECLINE: u8 = 14;
const VALUES: u8 = 15;
const SHARED_HEAP: u8 = 16;
const SHARED_HEAP_MAPPED: u8 = 17;
const SHELVED: u8 = 18;

/// One app object on each node. Requests are admitted for each stream apart, so that one app's blocked
/// handler does not hold up another app.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stream {
    pub app: i32,
    pub customer: i32,
    /// Under `DMLC_GROUP_SIZE`, a node has this app several times over, and each talks to its like.
    pub instance: u8,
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

/// What a message says about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    /// ps-lite's `DeviceType` and number of the device that the values are meant for. Only carried.
    pub bound_for: (u8, i8),
    /// The bytes that a pull has room for, if one server answers it.
    pub room: u64,
    /// The process that it is from or for, or 0 for whichever holds the rank. It does not travel: a link sets it
    /// on arrival, and takes no message that is for an earlier process.
    pub incarnation: Incarnation,
}

impl Meta {
    /// Messages of a higher rank overtake. Replies come first, since they never wait for credit.
    pub fn rank(&self) -> (bool, i32) {
        (!self.request, self.priority)
    }

    /// The meta of an answer that carries nothing.
    pub fn reply(&self) -> Self {
        Self { request: false, arrays: 0, types: [0; 3], bound_for: (0, 0), room: 0, ..*self }
    }

    /// The meta of an answer that fails the request, for the reason in its body.
    pub fn error_reply(&self) -> Self {
        Self { error: true, ..self.reply() }
    }
}

/// Where a peer can read a message's values by RDMA, and over which of the link's queue pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub address: u64,
    pub key: u32,
    pub lane: u8,
}

/// How the receiver of an offer gets its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    Rdma(Grant),
    /// From this address in a block of GPU memory that has been exported.
    Ipc {
        block: u64,
        address: u64,
    },
    /// From this offset in the sender's shared heap.
    SharedHeap {
        offset: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub meta: Meta,
    pub sizes: [u64; SECTIONS],
}

impl Envelope {
    /// The bytes of all sections, saturating, since a peer may claim anything.
    pub fn total(&self) -> u64 {
        self.sizes.iter().fold(0, |sum, &size| sum.saturating_add(size))
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let meta = &self.meta;
        let flags = [meta.request, meta.push, meta.pull, meta.command, meta.fence, meta.error];
        let mut bytes = [0; ENVELOPE_BYTES];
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
    fn decode(input: &mut Input<'_>) -> Decoded<Self> {
        let [flags, arrays] = input.array()?;
        if flags >> 6 != 0 || arrays > 3 {
            return Err(Some(Malformed(format!("a message has the flags {flags:#04x} and {arrays} arrays"))));
        }
        let [request, push, pull, command, fence, error] =
            [0, 1, 2, 3, 4, 5].map(|bit| flags >> bit & 1 != 0);
        let (types, [kind, number]) = (input.array()?, input.array()?);
        let stream = input.stream()?;
        let (timestamp, head, priority, room) = (input.i32()?, input.i32()?, input.i32()?, input.u64()?);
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
            bound_for: (kind, number as i8),
            room,
            incarnation: 0,
        };
        Ok(Self { meta, sizes: input.per_section()? })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    /// The first frame each way. `fetches` says that its sender can read the receiver's memory.
    Open { fetches: bool },
    /// Starts a message, whose first `piece` bytes follow. It interrupts any unfinished one.
    Message { envelope: Envelope, piece: u32 },
    /// `piece` more bytes of the latest unfinished message follow.
    More { piece: u32 },
    /// A message that the receiver reads from these addresses. Loans are numbered from 0.
    Loan { envelope: Envelope, addresses: [u64; SECTIONS] },
    /// The receiver has finished reading this loan.
    Fetched { loan: u64 },
    /// Like `Message`, except that the values are left out. They are a loan, numbered like the others.
    Offer { envelope: Envelope, piece: u32, way: Way },
    /// Offers may name this block of the sender's GPU memory from now on.
    Export { block: u64, start: u64, len: u64, handle: Handle },
    /// The block has been freed.
    Revoke { block: u64 },
    /// The receiver does not copy this loan from the sender's memory or GPU, for the reason with this number.
    Decline { loan: u64, why: u8 },
    /// Like `Message`, for what a loan that has been declined was to bring.
    Values { loan: u64, piece: u32 },
    /// The sender has passed the file of its shared heap, which may grow to this length, over the link's socket.
    SharedHeap { len: u64 },
    /// Offers may name the receiver's shared heap from now on.
    SharedHeapMapped,
    /// The receiver has handled requests of this cost since its last such frame for the stream.
    Credit { stream: Stream, refund: u64 },
    /// Over TCP: the sender has read this many bytes of the link. If it `asks`, it wants a receipt in return.
    Receipt { received: u64, asks: bool },
    /// The last frame: the sender leaves in order, or because the job has failed for this cause.
    Goodbye { failure: Option<String> },
}

/// `Err(None)` asks for more bytes.
type Decoded<T> = Result<T, Option<Malformed>>;

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(None)?;
        self.0 = rest;
        Ok(*bytes)
    }

    fn u8(&mut self) -> Decoded<u8> {
        self.array().map(u8::from_le_bytes)
    }

    fn i32(&mut self) -> Decoded<i32> {
        self.array().map(i32::from_le_bytes)
    }

    fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Decoded<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn stream(&mut self) -> Decoded<Stream> {
        let [instance] = self.array()?;
        Ok(Stream { instance, app: self.i32()?, customer: self.i32()? })
    }

    #[inline(always)]
    fn per_section(&mut self) -> Decoded<[u64; SECTIONS]> {
        Ok([self.u64()?, self.u64()?, self.u64()?, self.u64()?])
    }

    fn cause(&mut self) -> Decoded<String> {
        let len = self.u32()? as usize;
        if len > MAX_CAUSE_BYTES {
            return Err(Some(Malformed(format!("a goodbye claims {len} bytes of text"))));
        }
        let text = self.0.split_off(..len).ok_or(None)?;
        Ok(String::from_utf8_lossy(text).into_owned())
    }

    #[inline(always)]
    fn frame(&mut self) -> Decoded<Frame> {
        Ok(match self.array()? {
            [OPEN] => Frame::Open { fetches: self.array()? != [0] },
            [MESSAGE] => Frame::Message { envelope: Envelope::decode(self)?, piece: self.u32()? },
            [MORE] => Frame::More { piece: self.u32()? },
            [LOAN] => Frame::Loan { envelope: Envelope::decode(self)?, addresses: self.per_section()? },
            [OFFER] => Frame::Offer {
                envelope: Envelope::decode(self)?,
                piece: self.u32()?,
                way: Way::Rdma(Grant { address: self.u64()?, key: self.u32()?, lane: self.u8()? }),
            },
            [SHARE] => Frame::Offer {
                envelope: Envelope::decode(self)?,
                piece: self.u32()?,
                way: Way::Ipc { block: self.u64()?, address: self.u64()? },
            },
            [SHELVED] => Frame::Offer {
                envelope: Envelope::decode(self)?,
                piece: self.u32()?,
                way: Way::SharedHeap { offset: self.u64()? },
            },
            [SHARED_HEAP] => Frame::SharedHeap { len: self.u64()? },
            [SHARED_HEAP_MAPPED] => Frame::SharedHeapMapped,
            [EXPORT] => Frame::Export {
                block: self.u64()?,
                start: self.u64()?,
                len: self.u64()?,
                handle: self.array()?,
            },
            [REVOKE] => Frame::Revoke { block: self.u64()? },
            [DECLINE] => Frame::Decline { loan: self.u64()?, why: self.u8()? },
            [VALUES] => Frame::Values { loan: self.u64()?, piece: self.u32()? },
            [FETCHED] => Frame::Fetched { loan: self.u64()? },
            [CREDIT] => Frame::Credit { stream: self.stream()?, refund: self.u64()? },
            [RECEIPT] => Frame::Receipt { received: self.u64()?, asks: self.array()? != [0] },
            [LEFT] => Frame::Goodbye { failure: None },
            [FAILED] => Frame::Goodbye { failure: Some(self.cause()?) },
            [tag] => return Err(Some(Malformed(format!("a frame has the unknown tag {tag:#04x}")))),
        })
    }
}

impl Frame {
    /// [`Frame::Message`] alone, for the path of small messages.
    #[inline]
    pub fn encode_message(envelope: &Envelope, piece: u32, out: &mut Vec<u8>) {
        out.push(MESSAGE);
        envelope.encode(out);
        out.extend(piece.to_le_bytes());
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Open { fetches } => out.extend([OPEN, u8::from(*fetches)]),
            Self::Message { envelope, piece } => Self::encode_message(envelope, *piece, out),
            Self::More { piece } => {
                out.push(MORE);
                out.extend(piece.to_le_bytes());
            }
            Self::Loan { envelope, addresses } => {
                out.push(LOAN);
                envelope.encode(out);
                out.extend(addresses.map(u64::to_le_bytes).as_flattened());
            }
            Self::Fetched { loan } => {
                out.push(FETCHED);
                out.extend(loan.to_le_bytes());
            }
            Self::Credit { stream, refund } => {
                out.extend([CREDIT, stream.instance]);
                out.extend([stream.app, stream.customer].map(i32::to_le_bytes).as_flattened());
                out.extend(refund.to_le_bytes());
            }
            Self::Offer { envelope, piece, way: Way::Rdma(grant) } => {
                out.push(OFFER);
                envelope.encode(out);
                out.extend(piece.to_le_bytes());
                out.extend(grant.address.to_le_bytes());
                out.extend(grant.key.to_le_bytes());
                out.push(grant.lane);
            }
            Self::Offer { envelope, piece, way: Way::Ipc { block, address } } => {
                out.push(SHARE);
                envelope.encode(out);
                out.extend(piece.to_le_bytes());
                out.extend([*block, *address].map(u64::to_le_bytes).as_flattened());
            }
            Self::Offer { envelope, piece, way: Way::SharedHeap { offset } } => {
                out.push(SHELVED);
                envelope.encode(out);
                out.extend(piece.to_le_bytes());
                out.extend(offset.to_le_bytes());
            }
            Self::SharedHeap { len } => {
                out.push(SHARED_HEAP);
                out.extend(len.to_le_bytes());
            }
            Self::SharedHeapMapped => out.push(SHARED_HEAP_MAPPED),
            Self::Export { block, start, len, handle } => {
                out.push(EXPORT);
                out.extend([*block, *start, *len].map(u64::to_le_bytes).as_flattened());
                out.extend(handle);
            }
            Self::Revoke { block } => {
                out.push(REVOKE);
                out.extend(block.to_le_bytes());
            }
            Self::Decline { loan, why } => {
                out.push(DECLINE);
                out.extend(loan.to_le_bytes());
                out.push(*why);
            }
            Self::Values { loan, piece } => {
                out.push(VALUES);
                out.extend(loan.to_le_bytes());
                out.extend(piece.to_le_bytes());
            }
            Self::Receipt { received, asks } => {
                out.push(RECEIPT);
                out.extend(received.to_le_bytes());
                out.push(u8::from(*asks));
            }
            Self::Goodbye { failure: None } => out.push(LEFT),
            Self::Goodbye { failure: Some(cause) } => {
                let cause = &cause.as_bytes()[..cause.len().min(MAX_CAUSE_BYTES)];
                out.push(FAILED);
                out.extend((cause.len() as u32).to_le_bytes());
                out.extend(cause);
            }
        }
    }

    /// The frame at the start of `bytes` and its length, or `None` if it is not all there yet.
    #[inline(always)]
    pub fn decode(bytes: &[u8]) -> Result<Option<(Self, usize)>, Malformed> {
        let mut input = Input(bytes);
        match input.frame() {
            Ok(frame) => Ok(Some((frame, bytes.len() - input.0.len()))),
            Err(None) => Ok(None),
            Err(Some(malformed)) => Err(malformed),
        }
    }
}

#[cfg(test)]
mod tests;
