//! `pslite status`.

mod asking;
mod check;
mod healthy;
mod prometheus;
mod troubled;

use serde_json::Value;

use crate::harness::{Plan, Process, eventually};
use crate::program::pslite_for;

fn text_of(plan: &Plan) -> Process {
    Process::run(&mut pslite_for(plan, "status --interval 0.05"), 0)
}

/// Starts a watch that prints JSON. The scheduler must be listening already.
fn watch(plan: &Plan) -> Process {
    Process::start(&mut pslite_for(plan, "status --watch --json --interval 0.05"))
}

/// The first report of a watch for which `holds` does.
#[track_caller]
fn await_report(watch: &Process, holds: impl Fn(&Value) -> bool) -> Value {
    let (mut seen, mut found) = (0, None);
    eventually("the status is as expected", || {
        let stdout = watch.stdout();
        let mut fresh = stdout[seen..].split_inclusive('\n').filter(|line| line.ends_with('\n'));
        found = fresh.find_map(|line| {
            seen += line.len();
            Some(serde_json::from_str(line).unwrap()).filter(&holds)
        });
        found.is_some()
    });
    found.unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[track_caller]
fn node<'a>(status: &'a Value, name: &str) -> &'a Value {
    items(&status["nodes"]).iter().find(|node| node["name"] == name).unwrap()
}
