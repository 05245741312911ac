//! Why a connection has not become a link, or a connection to the scheduler.

use std::fmt;
use std::io::{self, ErrorKind};

use crate::wire::packet::Alien;

pub(super) const OUT_OF_PLACE: &str = "it sent a control message out of place";

/// What came instead of a packet, if that is why receiving has failed.
pub(crate) fn alien_of(cause: &io::Error) -> Option<Alien> {
    cause.get_ref()?.downcast_ref().copied()
}

/// Why a connection is of no use.
#[derive(Debug)]
pub(crate) enum DialError {
    /// The other end will not have this node, which the text calls "it".
    Refused(String),
    /// This node will not have the other end, which the text calls "it".
    Unfit(String),
    DropsLargePackets(String),
    /// No connection came about in time.
    Unreached(io::Error),
    Failed(io::Error),
}

impl From<io::Error> for DialError {
    fn from(cause: io::Error) -> Self {
        match alien_of(&cause) {
            Some(alien @ Alien::Version(_)) => Self::Unfit(alien.to_string()),
            _ => Self::Failed(cause),
        }
    }
}

impl fmt::Display for DialError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(reason) => write!(f, "refused: {reason}"),
            Self::Unfit(text) | Self::DropsLargePackets(text) => f.write_str(text),
            Self::Failed(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                f.write_str("it hung up without an answer")
            }
            Self::Unreached(cause) | Self::Failed(cause) => cause.fmt(f),
        }
    }
}

pub(crate) fn out_of_place() -> DialError {
    DialError::Failed(io::Error::other(OUT_OF_PLACE))
}
