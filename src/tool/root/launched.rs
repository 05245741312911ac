//! The jobs that this user's `pslite launch` runs on this host, as their launchers have recorded them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::held_file::{self, HeldFile};
use crate::tool::error::{Error, Result};

/// Where the scheduler of a local job listens.
pub const HOST: &str = "127.0.0.1";
/// How much of a job's command a list of jobs shows.
const COMMAND_CHARACTERS: usize = 60;

#[derive(Serialize, Deserialize)]
pub struct LaunchedJob {
    pub port: u16,
    /// What all its nodes share. `PS_JOB_TOKEN` is there only if the launcher has made it.
    pub settings: BTreeMap<String, String>,
    pid: u32,
    command: String,
    /// Hosts and containers may share the folder, and still have a loopback address each.
    loopback: String,
}

fn this_loopback() -> String {
    let (host, namespace) = (nix::unistd::gethostname(), std::fs::read_link("/proc/self/ns/net"));
    format!("{} {}", host.unwrap_or_default().display(), namespace.unwrap_or_default().display())
}

/// Whether a user means the address of a local job by this name.
pub fn is_host(host: &str) -> bool {
    host == HOST || host.eq_ignore_ascii_case("localhost")
}

impl LaunchedJob {
    /// Lets `find` see this process's job for as long as the result lives.
    pub fn record(
        port: u16,
        settings: BTreeMap<String, String>,
        command: &str,
    ) -> std::result::Result<HeldFile, String> {
        // Reading clears away what killed launchers have left.
        held_file::read_all();
        let command = command.chars().take(COMMAND_CHARACTERS).collect();
        let job = Self { port, settings, pid: std::process::id(), command, loopback: this_loopback() };
        HeldFile::create(&serde_json::to_string(&job).expect("its keys are strings"))
    }

    /// The job at this port, or without one the only job.
    pub fn find(port: Option<u16>) -> Result<Option<Self>> {
        let (texts, loopback) = (held_file::read_all(), this_loopback());
        let mut jobs: Vec<Self> = texts.iter().flat_map(|text| serde_json::from_str(text)).collect();
        jobs.retain(|job| job.loopback == loopback && port.is_none_or(|port| port == job.port));
        jobs.sort_by_key(|job| (job.port, job.pid));
        // Two names may lead to one folder.
        jobs.dedup_by_key(|job| (job.port, job.pid));
        if jobs.len() <= 1 {
            return Ok(jobs.pop());
        }
        let choice =
            |Self { port, pid, command, .. }: &Self| format!("--port {port} (pid {pid}, {command:?})");
        let choices: Vec<_> = jobs.iter().map(choice).collect();
        Err(Error::usage(format!(
            "{} jobs of yours run on this host, so choose one: {}",
            jobs.len(),
            choices.join(", ")
        )))
    }

    pub fn token(&self) -> Option<&String> {
        self.settings.get("PS_JOB_TOKEN")
    }
}
