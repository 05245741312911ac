//! One line of the log, and its two spellings.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::base::config::LogFormat;

/// The last second that RFC 3339 can spell, in the year 9999.
const LAST_TIME: Duration = Duration::from_secs(253_402_300_799);

/// How serious a line is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// The node's start, and whatever `PS_VERBOSE` adds.
    Info,
    /// The job goes on, but may be slow or about to fail.
    Warning,
    /// The job, the node or a request has failed.
    Error,
}

/// Prints `info`, `warning` or `error`.
impl Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// One line of a node's log.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// When it was logged.
    pub time: SystemTime,
    /// How serious it is.
    pub level: Level,
    /// The job's id, once the job is complete. Lines and `pslite status` show it as 16 hexadecimal digits.
    pub job: Option<u64>,
    /// The node's name, such as `worker 3`. Until the job is complete it is only the role, and before the start there is none.
    pub node: Option<&'a str>,
    /// The text. Peers supply parts of it, so it may hold any character: see [`escaped_message`](Self::escaped_message).
    pub message: &'a str,
    pub(crate) format: LogFormat,
}

impl<'a> Record<'a> {
    /// A line of this moment, which belongs to no node.
    #[cfg(any(test, feature = "tool"))]
    pub(crate) fn now(format: LogFormat, level: Level, message: &'a str) -> Self {
        Self { time: SystemTime::now(), level, job: None, node: None, message, format }
    }

    /// The text with its control characters spelt as in `\n`, so that it cannot forge a line of a text log.
    pub fn escaped_message(&self) -> impl Display + 'a {
        Escaped(self.message)
    }

    /// The line as standard error would get it, in the node's `PS_LOG_FORMAT` and without the newline.
    pub fn line(&self) -> String {
        let mut line = Vec::new();
        self.append_line(&mut line);
        line.pop();
        String::from_utf8_lossy(&line).into_owned()
    }

    /// Adds the line and its newline. It allocates only if `lines` must grow.
    pub(crate) fn append_line(&self, lines: &mut Vec<u8>) {
        // Writing to a vector cannot fail.
        let _ = match self.format {
            LogFormat::Text => self.write_text(lines),
            LogFormat::Json => self.write_json(lines),
        };
        lines.push(b'\n');
    }

    fn stamp(&self) -> impl Display {
        humantime::format_rfc3339_millis(self.time.clamp(UNIX_EPOCH, UNIX_EPOCH + LAST_TIME))
    }

    fn write_text(&self, line: &mut Vec<u8>) -> io::Result<()> {
        write!(line, "[{} ", self.stamp())?;
        if let Some(job) = self.job {
            write!(line, "job {job:016x} ")?;
        }
        match self.node {
            Some(node) => write!(line, "pslite {node}] ")?,
            None => write!(line, "pslite] ")?,
        }
        if self.level != Level::Info {
            write!(line, "{}: ", self.level)?;
        }
        write!(line, "{}", self.escaped_message())
    }

    fn write_json(&self, line: &mut Vec<u8>) -> io::Result<()> {
        write!(line, r#"{{"time":"{}","level":"{}","job":"#, self.stamp(), self.level)?;
        match self.job {
            Some(job) => write!(line, r#""{job:016x}""#)?,
            None => write!(line, "null")?,
        }
        write!(line, r#","node":"#)?;
        serde_json::to_writer(&mut *line, &self.node)?;
        write!(line, r#","message":"#)?;
        serde_json::to_writer(&mut *line, self.message)?;
        write!(line, "}}")
    }
}

struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| {
            if character.is_control() { character.escape_default().fmt(f) } else { f.write_char(character) }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn record(format: LogFormat, message: &str) -> Record<'_> {
        let time = UNIX_EPOCH + Duration::from_millis(1_709_251_199_007);
        Record { time, level: Level::Warning, job: Some(0xab), node: Some("worker 3"), message, format }
    }

    #[test]
    fn a_text_line_has_the_date_the_job_and_no_control_character() {
        let mut record = record(LogFormat::Text, "a\n\"b\"\x1b é");
        assert_eq!(
            record.line(),
            r#"[2024-02-29T23:59:59.007Z job 00000000000000ab pslite worker 3] warning: a\n"b"\u{1b} é"#
        );
        (record.job, record.node, record.level, record.message) = (None, None, Level::Info, "early");
        record.time = UNIX_EPOCH - Duration::from_secs(1);
        assert_eq!(record.line(), "[1970-01-01T00:00:00.000Z pslite] early");
    }

    proptest! {
        #[test]
        fn a_json_line_keeps_any_text(characters in any::<Vec<char>>()) {
            let message = String::from_iter(characters) + "\"}\r\n\0\\";
            let line = record(LogFormat::Json, &message).line();
            assert!(!line.contains(['\r', '\n']));
            let expected = json!({
                "time": "2024-02-29T23:59:59.007Z",
                "level": "warning",
                "job": "00000000000000ab",
                "node": "worker 3",
                "message": message,
            });
            assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), expected);
        }
    }
}
