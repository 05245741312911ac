//! A node's lines on standard error.

use std::fmt::{Display, Write as _};
use std::io::Write as _;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::sync::Mutex;

/// Writes lines labelled with the node they come from.
#[derive(Default)]
pub(crate) struct Log {
    label: Mutex<String>,
    verbosity: AtomicU8,
}

impl Log {
    pub fn set_label(&self, label: impl Display) {
        *self.label.lock() = format!(" {label}");
    }

    pub fn set_verbosity(&self, verbosity: u8) {
        self.verbosity.store(verbosity, Relaxed);
    }

    pub fn info(&self, text: impl Display) {
        self.write("", &text);
    }

    pub fn warn(&self, text: impl Display) {
        self.write("warning: ", &text);
    }

    pub fn error(&self, text: impl Display) {
        self.write("error: ", &text);
    }

    /// Whether `PS_VERBOSE` asks for lines of this level.
    pub fn shows(&self, level: u8) -> bool {
        self.verbosity.load(Relaxed) >= level
    }

    pub fn verbose(&self, level: u8, text: impl Display) {
        if self.shows(level) {
            self.info(text);
        }
    }

    fn write(&self, severity: &str, text: &dyn Display) {
        let second = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() % 86_400;
        let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
        let mut line = format!("[{hour:02}:{minute:02}:{second:02}Z pslite{}] {severity}", self.label.lock());
        // Peers and programs supply parts of the text, and must not be able to forge a line.
        for letter in text.to_string().chars() {
            let _ = if letter.is_control() {
                write!(line, "{}", letter.escape_default())
            } else {
                line.write_char(letter)
            };
        }
        line.push('\n');
        // One write keeps the lines of several processes apart. A closed stream is not our failure.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

/// A duration as messages show it.
pub(crate) fn seconds(duration: Duration) -> String {
    let digits = usize::from(duration < Duration::from_secs(10));
    format!("{:.digits$} s", duration.as_secs_f64())
}

/// Joins names for a message, counting those beyond the first few.
pub(crate) fn list(names: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    let mut names = names.into_iter();
    let shown = names.by_ref().take(SHOWN).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
