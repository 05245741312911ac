//! Prometheus's text format, version 0.0.4.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};

use crate::metrics::Histogram;

/// The labels of a series, as they stand between its braces.
#[derive(Clone, Default)]
pub struct Labels(String);

impl Labels {
    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let (comma, value) = (if self.0.is_empty() { "" } else { "," }, escaped(value).replace('"', "\\\""));
        Self(format!("{}{comma}{name}=\"{value}\"", self.0))
    }
}

/// The format has no escape for a control character but the newline, so the others are spelled out, which keeps them
/// from a terminal.
fn escaped(text: impl Display) -> String {
    let mut safe = String::new();
    for character in text.to_string().chars() {
        match character {
            '\\' => safe += r"\\",
            '\n' => safe += r"\n",
            _ if character.is_control() => safe += &format!("\\{}", character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

/// Series may be added in any order. It prints those of each metric together, as the format requires.
#[derive(Default)]
pub struct Exposition(BTreeMap<String, String>);

impl Exposition {
    pub fn gauge(&mut self, name: &str, help: &str, labels: &Labels, value: impl Display) {
        add_series(self.lines_of(name, "gauge", help), name, "", labels, value);
    }

    pub fn counter(&mut self, name: &str, help: &str, labels: &Labels, value: u64) {
        add_series(self.lines_of(name, "counter", help), name, "", labels, value);
    }

    pub fn histogram(&mut self, name: &str, help: &str, labels: &Labels, histogram: &Histogram) {
        let lines = self.lines_of(name, "histogram", help);
        for (bound, count) in histogram.buckets() {
            add_series(lines, name, "_bucket", &labels.with("le", bound.as_secs_f64()), count);
        }
        add_series(lines, name, "_bucket", &labels.with("le", "+Inf"), histogram.count());
        add_series(lines, name, "_sum", labels, histogram.seconds());
        add_series(lines, name, "_count", labels, histogram.count());
    }

    /// The first help of a metric stays.
    fn lines_of(&mut self, name: &str, kind: &str, help: &str) -> &mut String {
        let head = || format!("# HELP {name} {}\n# TYPE {name} {kind}\n", escaped(help));
        self.0.entry(name.into()).or_insert_with(head)
    }
}

fn add_series(lines: &mut String, name: &str, suffix: &str, Labels(labels): &Labels, value: impl Display) {
    let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
    writeln!(lines, "{name}{suffix}{open}{labels}{close} {value}").expect("writing to a string cannot fail");
}

impl Display for Exposition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.values().try_for_each(|lines| f.write_str(lines))
    }
}
