//! Looks settings up, and collects what is wrong with them instead of stopping at the first.

use super::error::printable;
use super::error::{Parsed, Refusal};
use super::table::{Fallback, Setting};
use super::{ConfigError, tidy};

pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) struct Reader<'a> {
    lookup: Lookup<'a>,
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(lookup: Lookup<'a>) -> Self {
        Reader { lookup, problems: Vec::new(), warnings: Vec::new() }
    }

    /// The user's value as it is, but for surrounding space. `None` if that leaves nothing.
    pub fn verbatim(&self, setting: &Setting) -> Option<String> {
        self.tidied(setting, str::trim)
    }

    /// The user's value without its quotes and comment. `None` if that leaves nothing.
    pub fn text(&self, setting: &Setting) -> Option<String> {
        self.tidied(setting, tidy::value)
    }

    pub fn path(&self, setting: &Setting) -> Option<String> {
        self.tidied(setting, tidy::path)
    }

    fn tidied(&self, setting: &Setting, tidy: fn(&str) -> &str) -> Option<String> {
        Some(tidy(&(self.lookup)(setting.name)?).to_owned()).filter(|value| !value.is_empty())
    }

    /// The user's value. A bad one gets a warning, and counts as unset.
    pub fn get_or_ignore<T>(&mut self, setting: &Setting, parse: fn(&str) -> Parsed<T>) -> Option<T> {
        let parsed = parse(&self.text(setting)?);
        if parsed.is_err() {
            self.warn(setting, &format!("is not valid and is ignored; allowed: {}", setting.allowed));
        }
        parsed.ok()
    }

    /// The user's value or the default. `None` if there is neither, or a problem was recorded.
    pub fn get<T>(&mut self, setting: &Setting, parse: impl FnOnce(&str) -> Parsed<T>) -> Option<T> {
        let text = self.text(setting);
        let text = match (&text, &setting.default) {
            (Some(text), _) => text.as_str(),
            (None, Fallback::Value(default)) => default,
            (None, Fallback::Unset) => return None,
            (None, Fallback::Required) => {
                self.record(setting, &format!("{} ({}) is not set", setting.name, setting.meaning));
                return None;
            }
        };
        parse(text).map_err(|refusal| self.refuse(setting, &assignment(setting, text), &refusal)).ok()
    }

    /// Records a warning. `remark` continues a sentence that starts with the setting and its value.
    pub fn warn(&mut self, setting: &Setting, remark: &str) {
        let text = self.text(setting).unwrap_or_default();
        self.warnings.push(format!("{} {remark}", assignment(setting, &text)));
    }

    /// Records a problem that shows no value.
    pub fn object(&mut self, complaint: &str) {
        self.problems.push(complaint.into());
    }

    /// The warnings, if there was no problem.
    pub fn finish(self) -> Result<Vec<String>, ConfigError> {
        if self.problems.is_empty() {
            Ok(self.warnings)
        } else {
            Err(ConfigError { problems: self.problems })
        }
    }

    fn refuse(&mut self, setting: &Setting, subject: &str, refusal: &Refusal) {
        let complaint = match refusal {
            Refusal::Invalid => format!("{subject} is not valid"),
            Refusal::Because(reason) => format!("{subject} {reason}"),
        };
        self.record(setting, &complaint);
    }

    fn record(&mut self, setting: &Setting, complaint: &str) {
        self.problems.push(format!("{complaint}; allowed: {}", setting.allowed));
    }
}

fn assignment(setting: &Setting, text: &str) -> String {
    format!("{}=\"{}\"", setting.name, printable(text))
}
