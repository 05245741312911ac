//! Reading the metrics that the tool prints or serves.

use crate::harness::{Plan, Process};
use crate::program::pslite_for;

pub fn metrics_of(plan: &Plan) -> String {
    Process::run(&mut pslite_for(plan, "status --prometheus"), 0).stdout().to_string()
}

/// The value of a series, which is written with all its labels.
#[track_caller]
pub fn value(metrics: &str, series: &str) -> f64 {
    let found = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {series} in:\n{metrics}")).parse().unwrap()
}
