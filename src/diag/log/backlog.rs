//! The lines that are yet to be written, in bounded memory.

use std::fmt::{Display, Write as _};
use std::ops::Range;
use std::time::SystemTime;

use arrayvec::ArrayString;

use super::record::{Level, Record};
use crate::base::config::LogFormat;

/// Messages up to this length in all, and up to this many, cost no allocation, so that a stranger causes none.
pub(super) const RESERVED_BYTES: usize = 8 << 10;
const RESERVED_LINES: usize = 256;
/// While this much waits to be written, further lines are dropped.
pub(super) const MOST_BYTES: usize = 1 << 20;
/// What errors may take beyond [`MOST_BYTES`], so that a flood of other lines cannot keep out the cause of a failure.
const ERROR_BYTES: usize = 64 << 10;

/// What the node's lines have in common, until it learns more about itself.
#[derive(Clone, Copy, Default)]
pub(super) struct Heading {
    pub format: LogFormat,
    pub job: Option<u64>,
    pub node: Option<ArrayString<20>>,
}

struct Entry {
    heading: Heading,
    time: SystemTime,
    level: Level,
    message: Range<usize>,
    is_from_callback: bool,
}

/// Lines, in two buffers that are used again and again.
#[derive(Default)]
pub(super) struct Batch {
    entries: Vec<Entry>,
    messages: String,
}

impl Batch {
    pub fn reserve(&mut self) {
        self.entries.reserve(RESERVED_LINES);
        self.messages.reserve(RESERVED_BYTES);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn record(&self, index: usize) -> Record<'_> {
        let Entry { heading, time, level, message, .. } = &self.entries[index];
        Record {
            time: *time,
            level: *level,
            job: heading.job,
            node: heading.node.as_deref(),
            message: &self.messages[message.clone()],
            format: heading.format,
        }
    }

    /// Whether the program's callback has caused this line, by a call to the library.
    pub fn is_from_callback(&self, index: usize) -> bool {
        self.entries[index].is_from_callback
    }

    fn bytes(&self) -> usize {
        size_of_val(&*self.entries) + self.messages.len()
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    pub heading: Heading,
    lines: Batch,
    /// The number of all lines so far, including those that have been taken.
    total_lines: u64,
    dropped: u64,
}

impl Backlog {
    pub fn reserve(&mut self) {
        self.lines.reserve();
    }

    pub fn is_empty(&self) -> bool {
        self.lines.entries.is_empty()
    }

    pub fn total_lines(&self) -> u64 {
        self.total_lines
    }

    pub fn push(&mut self, level: Level, text: &dyn Display, is_from_callback: bool) {
        if self.lines.bytes() >= MOST_BYTES + if level == Level::Error { ERROR_BYTES } else { 0 } {
            self.dropped += 1;
            return;
        }
        self.report_dropped();
        self.append(level, text, is_from_callback);
    }

    /// Moves the lines to `batch`, and keeps that one's memory.
    pub fn take(&mut self, batch: &mut Batch) {
        self.report_dropped();
        batch.entries.clear();
        batch.messages.clear();
        std::mem::swap(&mut self.lines, batch);
    }

    fn report_dropped(&mut self) {
        let dropped = std::mem::take(&mut self.dropped);
        if dropped > 0 {
            let why = "the log's output did not take them in time";
            self.append(
                Level::Warning,
                &format_args!("{dropped} lines were dropped here, since {why}"),
                false,
            );
        }
    }

    fn append(&mut self, level: Level, text: &dyn Display, is_from_callback: bool) {
        let Batch { entries, messages } = &mut self.lines;
        let (time, start) = (SystemTime::now(), messages.len());
        let _ = write!(messages, "{text}");
        let message = start..messages.len();
        entries.push(Entry { heading: self.heading, time, level, message, is_from_callback });
        self.total_lines += 1;
    }
}
