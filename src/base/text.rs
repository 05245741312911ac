//! Durations and lists, as messages show them.

use std::fmt::Display;
use std::time::Duration;

/// A duration as messages show it.
pub(crate) fn seconds(duration: Duration) -> String {
    let digits = usize::from(duration < Duration::from_secs(10));
    format!("{:.digits$} s", duration.as_secs_f64())
}

/// Joins names for a message, counting those beyond the first few.
pub(crate) fn list(names: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    let mut names = names.into_iter();
    let shown = names.by_ref().take(SHOWN).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
