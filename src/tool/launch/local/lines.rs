//! Turns the bytes of one stream into whole, labelled lines.

use serde_json::Value;

use crate::NodeId;
use crate::base::config::LogFormat;
use crate::diag::log::{Level, Record};

/// A longer line is cut, so that a node that never ends one cannot fill the launcher's memory.
const MAX_LINE_BYTES: usize = 1 << 20;

pub struct Labeller {
    node: String,
    format: LogFormat,
    unfinished: Vec<u8>,
    /// The last line ended in a carriage return, and a newline may yet belong to it.
    is_after_return: bool,
}

impl Labeller {
    pub fn new(node: NodeId, format: LogFormat) -> Self {
        Self { node: node.to_string(), format, unfinished: Vec::new(), is_after_return: false }
    }

    /// Returns the lines that `bytes` complete. A carriage return ends one too, so progress bars keep moving.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let (text, ending) = match piece {
                [text @ .., ending @ (b'\n' | b'\r')] => (text, Some(*ending)),
                text => (text, None),
            };
            self.unfinished.extend_from_slice(text);
            while self.unfinished.len() > MAX_LINE_BYTES {
                self.emit(self.cut_between_characters(), b'\n', &mut lines);
            }
            match (ending, self.unfinished.len()) {
                (None, _) | (Some(b'\r'), 0) => {}
                (Some(_), 0) if self.is_after_return => {
                    if self.format == LogFormat::Text {
                        lines.push(b'\n');
                    }
                    self.is_after_return = false;
                }
                (Some(ending), length) => self.emit(length, ending, &mut lines),
            }
        }
        lines
    }

    /// Ends the last line, if the stream has not.
    pub fn finish(mut self) -> Vec<u8> {
        if self.is_after_return || !self.unfinished.is_empty() { self.feed(b"\n") } else { Vec::new() }
    }

    fn cut_between_characters(&self) -> usize {
        let starts_a_character = |&at: &usize| self.unfinished[at] & 0xc0 != 0x80;
        (MAX_LINE_BYTES - 3..=MAX_LINE_BYTES).rev().find(starts_a_character).unwrap_or(MAX_LINE_BYTES)
    }

    fn emit(&mut self, length: usize, ending: u8, lines: &mut Vec<u8>) {
        let text = &self.unfinished[..length];
        match self.format {
            LogFormat::Text => {
                for part in [b"[", self.node.as_bytes(), b"] ", text, &[ending]] {
                    lines.extend_from_slice(part);
                }
            }
            LogFormat::Json if is_log_object(text) => {
                lines.extend_from_slice(text);
                lines.push(b'\n');
            }
            LogFormat::Json => {
                let message = String::from_utf8_lossy(text);
                Record { node: Some(&self.node), ..Record::now(self.format, Level::Info, &message) }
                    .append_line(lines);
            }
        }
        self.unfinished.drain(..length);
        self.is_after_return = ending == b'\r';
    }
}

/// Whether the line is in JSON already, and names its node.
fn is_log_object(line: &[u8]) -> bool {
    serde_json::from_slice(line).is_ok_and(|object: Value| object["node"].is_string())
}
