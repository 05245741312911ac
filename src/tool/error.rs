//! The tool's own lines and failures.

use std::fmt::{self, Display};
use std::io::{self, Write};

use crate::Config;
use crate::base::config::LogFormat;
use crate::diag::log::{Level, Record};

/// Why the tool could not do what it was asked, and the exit status that says so.
pub struct Error {
    pub status: u8,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The options or the environment are wrong. Clap exits with the same status.
    pub fn usage(message: impl Display) -> Self {
        Self { status: 2, message: message.to_string() }
    }

    /// The system refused something. `env` and `timeout` use the same status for a failure of their own.
    pub fn system(attempt: impl Display, cause: impl Into<io::Error>) -> Self {
        Self { status: 125, message: format!("cannot {attempt}: {}", cause.into()) }
    }

    /// Prints it, and returns the exit status.
    pub fn report(&self) -> u8 {
        say(self);
        self.status
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error: {}", self.message)
    }
}

/// A line in the format of `PS_LOG_FORMAT`. A text that starts with `warning: ` or `error: ` has that level.
pub fn own_line(text: impl Display) -> String {
    if Config::log_format_from_env() == LogFormat::Text {
        return format!("pslite: {text}\n");
    }
    let text = text.to_string();
    let (level, message) = match text.split_once(": ") {
        Some(("warning", message)) => (Level::Warning, message),
        Some(("error", message)) => (Level::Error, message),
        _ => (Level::Info, text.as_str()),
    };
    Record::now(LogFormat::Json, level, message).line() + "\n"
}

/// Makes one write, since other ranks may share the stream. A closed stream is no reason to stop.
pub fn say(text: impl Display) {
    let _ = io::stderr().write_all(own_line(text).as_bytes());
}
