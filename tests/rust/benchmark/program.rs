//! Running the benchmark and reading what it prints.

use std::process::Command;

use crate::harness::{Plan, Process, Transport, built};

const PATH: &str = "tests/test_benchmark";
pub const BAD_INPUT: i32 = 2;
pub const REPORT: &str = "Application goodput: ";

/// The benchmark with no variables at all, so that it starts a local job.
pub fn tool(arguments: &[&str]) -> Command {
    let mut command = Command::new(built(PATH));
    command.args(arguments).env_clear();
    command
}

/// A job whose nodes are started one by one, each with its role.
pub fn plan_of(workers: u32, servers: u32, arguments: &str) -> Plan {
    Plan::new(Transport::Auto, workers, servers, arguments).program(built(PATH))
}

/// The rows of the table of links.
pub fn link_rows(process: &Process) -> Vec<String> {
    let stdout = process.stdout();
    let table = stdout.lines().skip_while(|line| !line.starts_with("Each link on its own"));
    table.skip(2).take_while(|line| !line.is_empty()).map(String::from).collect()
}

/// The number that follows a label.
#[track_caller]
pub fn number_after(label: &str, text: &str) -> f64 {
    let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in:\n{text}"));
    rest.split(|letter: char| !letter.is_ascii_digit() && letter != '.').next().unwrap().parse().unwrap()
}
