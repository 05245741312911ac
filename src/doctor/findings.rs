//! What the checks find.

use std::fmt::Display;

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// The check has passed.
    Ok,
    /// A fact, or something that could not be checked.
    Note,
    /// A job may fail, or be slower than it could be.
    Warning,
    /// A node would fail.
    Error,
}

/// One result of a check.
pub struct Finding {
    /// The name of a group of checks, which programs may rely on.
    pub section: &'static str,
    /// The name of the check, which programs may rely on.
    pub check: &'static str,
    /// How much it matters.
    pub level: Level,
    /// What was found.
    pub text: String,
    /// What to do. Every warning and error has one.
    pub fix: Option<String>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub all: Vec<Finding>,
    section: &'static str,
}

impl Findings {
    /// Names the section of the findings that follow.
    pub fn section(&mut self, name: &'static str) -> &mut Self {
        self.section = name;
        self
    }

    pub fn ok(&mut self, check: &'static str, text: impl Display) {
        self.push(Level::Ok, check, text, None);
    }

    pub fn note(&mut self, check: &'static str, text: impl Display) {
        self.push(Level::Note, check, text, None);
    }

    pub fn warn(&mut self, check: &'static str, text: impl Display, fix: impl Display) {
        self.add(Level::Warning, check, text, fix);
    }

    pub fn error(&mut self, check: &'static str, text: impl Display, fix: impl Display) {
        self.add(Level::Error, check, text, fix);
    }

    pub fn add(&mut self, level: Level, check: &'static str, text: impl Display, fix: impl Display) {
        self.push(level, check, text, Some(fix.to_string()));
    }

    fn push(&mut self, level: Level, check: &'static str, text: impl Display, fix: Option<String>) {
        self.all.push(Finding { section: self.section, check, level, text: text.to_string(), fix });
    }
}

/// Bytes as people read them.
pub fn binary_size(bytes: u64) -> String {
    let unit = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes >> shift > 0);
    unit.map_or_else(
        || format!("{bytes} B"),
        |(shift, name)| format!("{:.1} {name}", bytes as f64 / f64::from(1 << shift)),
    )
}
