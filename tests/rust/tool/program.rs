//! Running `pslite`, and the jobs that it looks at.

use std::process::Command;
use std::thread;

use pslite_rs::Config;

use crate::harness::{Node, Plan, Process, Transport, built, eventually, isolated};

pub fn pslite(words: &str) -> Command {
    let mut command = isolated(built("build/pslite"));
    // Each process runs in a folder of its own, so no test finds the jobs of another.
    command.args(words.split_whitespace()).env("PSLITE_TMPDIR", ".");
    command
}

/// The tool, with the settings that all nodes of a job share.
pub fn pslite_for(plan: &Plan, words: &str) -> Command {
    let mut command = pslite(words);
    command.envs(plan.settings());
    command
}

pub trait ExpectError {
    /// The tool must have printed one error, which holds all the texts.
    fn expect_error(&self, texts: &[&str]);
}

impl ExpectError for Process {
    #[track_caller]
    fn expect_error(&self, texts: &[&str]) {
        let stderr = self.stderr();
        let errors: Vec<_> = stderr.lines().filter(|line| line.starts_with("pslite: error: ")).collect();
        assert_eq!(errors.len(), 1);
        for text in texts {
            assert!(errors[0].contains(text), "the error lacks {text:?}");
        }
    }
}

/// A job with the library's default settings, whose nodes run `round_trips`.
pub fn plan_of(workers: u32, servers: u32) -> Plan {
    Plan::new(Transport::Auto, workers, servers, "round_trips")
}

/// Starts only the scheduler of a job, and waits until it answers.
pub fn lone_scheduler(plan: &Plan) -> Process {
    let scheduler = plan.spawn(Node::Scheduler);
    eventually("the scheduler answers", || {
        Process::start(&mut pslite_for(plan, "status")).await_end().success()
    });
    scheduler
}

/// Starts these nodes of a job inside the test's own process.
pub fn start_here(plan: &Plan, nodes: impl IntoIterator<Item = Node>) -> Vec<pslite_rs::Node> {
    thread::scope(|scope| {
        let start = |node| {
            let (config, node) =
                (Config::from_pairs(plan.settings_of(node)).unwrap(), pslite_rs::Node::new());
            scope.spawn(move || node.start(&config).map(|_| node).unwrap())
        };
        let starts: Vec<_> = nodes.into_iter().map(start).collect();
        starts.into_iter().map(|start| start.join().unwrap()).collect()
    })
}
