//! The lines that are yet to be written, in bounded memory.

use std::fmt::{self, Display, Write as _};
use std::time::{SystemTime, UNIX_EPOCH};

/// Lines up to this length in all cost no allocation, so that a stranger causes none.
pub(super) const RESERVED_BYTES: usize = 8 << 10;
/// While this much waits to be written, further lines are dropped.
pub(super) const MOST_BYTES: usize = 1 << 20;
/// What errors may take beyond [`MOST_BYTES`], so that a flood of other lines cannot keep out the cause of a failure.
const ERROR_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    Info,
    Warning,
    Error,
}

/// Peers and programs supply parts of a text, and must not be able to forge a line.
struct Escaping<'a>(&'a mut String);

impl fmt::Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if character.is_control() {
                self.0.extend(character.escape_default())
            } else {
                self.0.push(character)
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    label: String,
    lines: String,
    /// The bytes of all lines so far, including those that have been taken.
    total_bytes: u64,
    dropped: u64,
}

impl Backlog {
    pub fn set_label(&mut self, label: &dyn Display) {
        self.label = format!(" {label}");
        self.lines.reserve(RESERVED_BYTES);
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    pub fn push(&mut self, severity: Severity, text: &dyn Display) {
        if self.lines.len() >= MOST_BYTES + if severity == Severity::Error { ERROR_BYTES } else { 0 } {
            self.dropped += 1;
            return;
        }
        self.report_dropped();
        self.append(severity, text);
    }

    /// Moves the lines to `batch`, and keeps that one's memory.
    pub fn take(&mut self, batch: &mut String) {
        self.report_dropped();
        batch.clear();
        std::mem::swap(&mut self.lines, batch);
    }

    fn report_dropped(&mut self) {
        let dropped = std::mem::take(&mut self.dropped);
        if dropped > 0 {
            let why = "standard error did not take them in time";
            self.append(Severity::Warning, &format_args!("{dropped} lines were dropped here, since {why}"));
        }
    }

    fn append(&mut self, severity: Severity, text: &dyn Display) {
        let second = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() % 86_400;
        let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
        let (before, label) = (self.lines.len(), &self.label);
        let severity = match severity {
            Severity::Info => "",
            Severity::Warning => "warning: ",
            Severity::Error => "error: ",
        };
        let _ = write!(
            Escaping(&mut self.lines),
            "[{hour:02}:{minute:02}:{second:02}Z pslite{label}] {severity}{text}"
        );
        self.lines.push('\n');
        self.total_bytes += (self.lines.len() - before) as u64;
    }
}
