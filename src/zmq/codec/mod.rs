//! The first frame of ps-lite's messages, in its three encodings, without I/O.

mod extension;
mod header;
mod proto;
mod raw;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use crate::base::config::ZmqWire;
use crate::wire::Malformed;

pub(super) use extension::{Extension, Note};
pub(super) use header::{Control, Entry, Header, empty};

/// The longest host name that an encoding can carry.
pub(super) fn host_bytes(wire: ZmqWire) -> usize {
    if wire == ZmqWire::Dmlc { 255 } else { raw::HOST_BYTES - 1 }
}

/// The body has at most `i32::MAX` bytes.
pub(super) fn encode(wire: ZmqWire, header: &Header, body: &[u8]) -> Vec<u8> {
    if wire == ZmqWire::Dmlc { proto::encode(header, body) } else { raw::encode(wire, header, body) }
}

/// Returns the header and the body.
pub(super) fn decode(wire: ZmqWire, bytes: &[u8]) -> Result<(Header, Cow<'_, [u8]>), Malformed> {
    if wire == ZmqWire::Dmlc {
        proto::decode(bytes).map(|(header, body)| (header, body.into()))
    } else {
        raw::decode(wire, bytes).map(|(header, body)| (header, body.into()))
    }
}

/// An encoding other than `own` in which these bytes make sense, and what they say in it.
pub(super) fn other_for(own: ZmqWire, bytes: &[u8]) -> Option<(ZmqWire, Header)> {
    let mut others = ZmqWire::ALL.into_iter().filter(|&other| other != own);
    others.find_map(|other| Some((other, decode(other, bytes).ok()?.0)))
}
