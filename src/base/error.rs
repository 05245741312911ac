//! The one error type of the library.

use std::fmt;
use std::sync::Arc;

use super::config::ConfigError;

/// What went wrong, in the terms in which a caller decides what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is missing or has a value that is not allowed.
    Config,
    /// The call's arguments or its timing break the API's rules. Nothing was sent.
    Misuse,
    /// The job has failed, and the message names the first cause.
    JobFailed,
    /// The request or barrier needs a node that has left. The job goes on.
    PeerLeft,
    /// A server's reply does not fit the request. The job goes on.
    BadReply,
    /// The node was finalized, or the app dropped, before the answer came.
    Abandoned,
    /// The operating system refused memory, a thread or a descriptor.
    System,
    /// The node that was asked has answered with an error, and the message has its reason. The job goes on.
    Rejected,
}

/// An error whose message names the cause. Cloning it does not allocate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Arc<Cause>);

/// Behind one pointer, so that a result fits in registers.
#[derive(Debug, PartialEq, Eq)]
struct Cause {
    kind: ErrorKind,
    message: String,
}

/// The result of a call into the library.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// An error of a layer that is built on the library.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Cause { kind, message: message.to_string() }))
    }

    pub(crate) fn misuse(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Misuse, message)
    }

    pub(crate) fn system(doing: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::System, format_args!("cannot {doing}: {cause}"))
    }

    /// The kind of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The text that `Display` prints.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::new(ErrorKind::Config, error)
    }
}

/// The text of a caught panic.
pub(crate) fn panic_text(payload: &(dyn std::any::Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
