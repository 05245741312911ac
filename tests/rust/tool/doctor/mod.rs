//! `pslite doctor`.

mod gpu;
mod host;
mod rdma;
mod scheduler;
mod settings;

use std::process::Command;

use serde_json::Value;

use crate::harness::{Plan, Process};
use crate::program::{pslite, pslite_for};

struct Report(Value);

impl Report {
    /// Runs a doctor that prints JSON, and checks its status and its counts.
    #[track_caller]
    fn of(command: &mut Command, status: i32) -> Self {
        let doctor = Process::run(command, status);
        let report = Self(serde_json::from_slice(&doctor.stdout_bytes()).unwrap());
        assert_eq!(doctor.stderr(), "");
        for level in ["warning", "error"] {
            let serious = || report.findings().filter(|finding| finding["level"] == level);
            assert!(serious().all(|finding| finding["fix"].is_string()));
            assert_eq!(report.0[format!("{level}s")], serious().count());
        }
        report
    }

    fn findings(&self) -> impl Iterator<Item = &Value> {
        self.0["findings"].as_array().unwrap().iter()
    }

    /// `name` is a section and a check, such as `limits.memory`.
    fn of_check(&self, name: &str) -> Vec<&Value> {
        let (section, check) = name.split_once('.').unwrap();
        self.findings().filter(|finding| finding["section"] == section && finding["check"] == check).collect()
    }

    /// A finding holds all the texts, in its own or in its fix.
    #[track_caller]
    fn expect(&self, name: &str, level: &str, texts: &[&str]) -> &Self {
        let fits = |finding: &&Value| {
            let words = ["text", "fix"].map(|field| finding[field].as_str().unwrap_or_default()).join(" ");
            finding["level"] == level && texts.iter().all(|text| words.contains(text))
        };
        assert!(self.of_check(name).iter().any(fits), "no {level} of {name} has {texts:?}: {:#}", self.0);
        self
    }
}

fn doctor_of(plan: &Plan, role: &str) -> Command {
    let mut command = pslite_for(plan, "doctor --json");
    command.env("DMLC_ROLE", role);
    command
}

#[test]
fn a_host_without_variables_is_checked_as_far_as_it_can_be() {
    Report::of(&mut pslite("doctor --json"), 0)
        .expect("settings.required", "note", &["DMLC_ROLE", "DMLC_PS_ROOT_PORT"])
        .expect("scheduler.address", "note", &["not checked"])
        .expect("network.interface", "note", &["lo: 127.0.0.1"])
        .expect("network.choice", "ok", &["the address that reaches the scheduler"])
        .expect("same_host.shared_memory", "ok", &[])
        .expect("limits.threads", "ok", &[]);
}

#[test]
fn the_text_has_each_finding_with_its_fix_and_keeps_values_from_the_terminal() {
    let doctor = Process::run(pslite("doctor").env("PS_DROP_MSG", "\x1b[2Jloud\nforged"), 1);
    doctor.stdout().expect_together(&["error    PS_DROP_MSG=", "is not valid"]);
    doctor.stdout().expect_together(&["fix: unset it, or give PS_DROP_MSG", "0 to 100"]);
    let stdout = doctor.stdout();
    assert!(!stdout.contains('\x1b') && !stdout.contains("\nforged"));
    assert!(stdout.lines().last().unwrap().starts_with("1 error, "));
}
