//! The report of bad settings.

use std::fmt;

/// Every setting that is bad or missing, a line each, with its value and what is allowed.
#[derive(Clone, Debug)]
pub struct ConfigError {
    pub(crate) problems: Vec<String>,
}

impl ConfigError {
    /// A line for each setting.
    #[doc(hidden)]
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.problems.len() {
            1 => f.write_str("1 setting is bad or missing:")?,
            count => write!(f, "{count} settings are bad or missing:")?,
        }
        for problem in &self.problems {
            write!(f, "\n  {problem}")?;
        }
        Ok(())
    }
}

impl std::error::Error for ConfigError {}

/// Why a value cannot be used.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// What the setting allows says it all.
    Invalid,
    /// The rest of a sentence that starts with the setting and its value.
    Because(String),
}

pub(super) type Parsed<T> = Result<T, Refusal>;

/// Escapes and shortens a user's value, so that it can neither break a log line nor flood it.
pub(super) fn printable(value: &str) -> String {
    const MAX_CHARS: usize = 80;
    match value.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}... ({} bytes)", value[..end].escape_debug(), value.len()),
        None => value.escape_debug().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_quotes_are_escaped() {
        assert_eq!(printable("a\n\"b\"\x1b[0m\0"), r#"a\n\"b\"\u{1b}[0m\0"#);
    }

    #[test]
    fn long_values_are_cut_between_characters() {
        assert_eq!(printable(&"é".repeat(80)), "é".repeat(80));
        assert_eq!(printable(&"é".repeat(5000)), format!("{}... (10000 bytes)", "é".repeat(80)));
    }
}
