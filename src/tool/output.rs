//! Reports on standard output.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use crate::tool::error::{Error, Result};

/// Writes to standard output, and returns whether anybody still reads it.
pub fn print(text: impl Display) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.to_string().as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(cause) => Err(Error::system("write the report", cause)),
    }
}

/// Peers and variables supply parts of a text, and must not be able to forge a line or steer the terminal.
pub fn escaped(text: impl Display) -> String {
    let mut safe = String::new();
    for character in text.to_string().chars() {
        if character.is_control() { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe
}

/// Lines of text, all escaped.
#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn line(&mut self, text: impl Display) {
        self.0 += escaped(text).trim_end();
        self.0.push('\n');
    }

    /// Sets a heading off from what comes before it.
    pub fn heading(&mut self, text: impl Display) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.line(text);
    }

    pub fn item(&mut self, text: impl Display) {
        self.line(format_args!("  {text}"));
    }

    pub fn table<const COLUMNS: usize>(
        &mut self,
        head: [&str; COLUMNS],
        rows: impl IntoIterator<Item = [String; COLUMNS]>,
    ) {
        let rows: Vec<_> =
            [head.map(escaped)].into_iter().chain(rows.into_iter().map(|row| row.map(escaped))).collect();
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for row in rows {
            // A wider column is of no use, and `format!` panics beyond 65535.
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}", width.min(64)));
            self.item(cells.collect::<Vec<_>>().join("  "));
        }
    }
}
