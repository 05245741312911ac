//! Keeps the table, the code that reads it and `docs/settings.md` in step.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::base::config::Config;
use crate::base::config::table::{ALL, Fallback, WITHOUT_EFFECT};

/// The page before and after the heading of its last section.
fn page() -> (&'static str, &'static str) {
    include_str!("../../../../docs/settings.md").split_once("## Accepted without effect").unwrap()
}

/// The cells of each table row that starts with a variable.
fn rows(text: &str) -> impl Iterator<Item = Vec<String>> {
    text.lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.trim_matches('|').split('|').map(|cell| cell.trim().replace('`', "")).collect())
}

#[test]
fn the_page_has_each_setting_with_its_default_and_no_other() {
    let mut documented: Vec<_> = rows(page().0).map(|cells| cells[..2].join(" = ")).collect();
    let mut known: Vec<_> = ALL
        .iter()
        .map(|setting| match setting.default {
            Fallback::Required => format!("{} = required", setting.name),
            Fallback::Unset => format!("{} = unset", setting.name),
            Fallback::Value(default) => format!("{} = {default}", setting.name),
        })
        .collect();
    documented.sort();
    known.sort();
    assert_eq!(documented, known);
}

#[test]
fn the_page_has_each_knob_without_effect_and_no_other() {
    let mut documented: Vec<_> = rows(page().1)
        .flat_map(|cells| cells[0].split(", ").map(str::to_owned).collect::<Vec<_>>())
        .collect();
    documented.sort();
    assert_eq!(documented, WITHOUT_EFFECT);
}

#[test]
fn exactly_the_settings_in_the_table_are_read() {
    let asked = RefCell::new(BTreeSet::new());
    // Without a role, the settings of every role are read.
    let result = Config::from_lookup(|name| {
        asked.borrow_mut().insert(name.to_owned());
        None
    });
    assert!(result.is_err());
    assert_eq!(asked.into_inner(), ALL.iter().map(|setting| setting.name.to_owned()).collect());
}
