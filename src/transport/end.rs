//! Why a link has ended, and whose fault that is.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use crate::base::error::Error;
use crate::wire::Malformed;

pub(crate) const CLOSED_WITHOUT_GOODBYE: &str = "its connection closed without a goodbye";

/// A connection that has broken. Its link keeps every message, and waits for another.
#[derive(Debug)]
pub(crate) struct Break {
    pub connection: u64,
    /// Where to dial, unless that is up to the peer.
    pub address: Option<SocketAddr>,
    pub symptom: String,
    /// How long nothing had come from the peer.
    pub silence: Duration,
}

/// Why a link has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// The peer has left in order.
    Left,
    /// The peer says that the job has failed for this cause.
    Failed(String),
    /// What went wrong, with the peer as "it".
    Lost(String),
    /// A symptom of the peer's end, with the peer as "it". Other nodes may know the cause.
    Vanished(String),
    /// What went wrong on this node, such as a copy on a GPU.
    OwnFault(String),
}

impl End {
    pub(crate) fn refusal(error: Error) -> Self {
        Self::Lost(format!("its message cannot be received: {error}"))
    }
}

/// So that a transport can give it as the error of a read.
impl std::error::Error for End {}

impl std::fmt::Display for End {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

impl From<Malformed> for End {
    fn from(malformed: Malformed) -> Self {
        Self::Lost(format!("it sent a malformed frame: {malformed}"))
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::OwnFault(error.to_string())
    }
}

impl From<io::Error> for End {
    fn from(cause: io::Error) -> Self {
        let cause = match cause.downcast() {
            Ok(end) => return end,
            Err(cause) => cause,
        };
        match cause.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                Self::Vanished(CLOSED_WITHOUT_GOODBYE.into())
            }
            _ => Self::Lost(format!("its connection failed: {cause}")),
        }
    }
}

/// Whether a read or write has failed for its connection, and not for the program's memory or a GPU.
pub(crate) fn is_break(cause: &io::Error) -> bool {
    cause.raw_os_error() != Some(libc::EFAULT) && !cause.get_ref().is_some_and(|inner| inner.is::<End>())
}
