//! What travels between nodes, encoded and decoded without I/O. Numbers are little-endian.
//!
//! Every connection opens with [`control`] messages, which carry the protocol's version. A data link then
//! switches to [`frame`]s.

pub(crate) mod control;
pub(crate) mod frame;
pub(crate) mod packet;
pub(crate) mod shared_roster;
pub(crate) mod status;

use std::fmt;

/// Why bytes from a peer were refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub String);

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Malformed {}
