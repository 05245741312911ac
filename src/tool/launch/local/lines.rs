//! Turns the bytes of one stream into whole, labelled lines.

/// A longer line is cut, so that a node that never ends one cannot fill the launcher's memory.
const MAX_LINE_BYTES: usize = 1 << 20;

pub struct Labeller {
    label: String,
    unfinished: Vec<u8>,
    /// The last line ended in a carriage return, and a newline may yet belong to it.
    is_after_return: bool,
}

impl Labeller {
    pub fn new(label: String) -> Self {
        Self { label, unfinished: Vec::new(), is_after_return: false }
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
                    lines.push(b'\n');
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
        lines.extend_from_slice(self.label.as_bytes());
        lines.extend_from_slice(&self.unfinished[..length]);
        lines.push(ending);
        self.unfinished.drain(..length);
        self.is_after_return = ending == b'\r';
    }
}
