//! What `pslite launch` does about the nodes that a job can do without, and about a last checkpoint.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pslite_rs::Role;
use tempfile::TempDir;

use crate::cluster::status_at;
use crate::harness::{Process, ReservedPort, built, isolated};
use crate::trainer::{self, HOLD};

const RUN: &str = r#"exec "$@""#;

/// Has `pslite` with these words run a shell script, whose arguments are a trainer's command.
fn trainers(folder: &TempDir, words: &str, script: &str) -> Command {
    let mut command = isolated(built("build/pslite"));
    command
        .args(words.split_whitespace())
        .args(["--", "sh", "-c", script, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(trainer::ARGUMENTS.split(' '))
        .envs([("TRAINER_COLUMN", "0"), ("PSLITE_TMPDIR", ".")])
        .env("PSLITE", built("build/pslite"))
        .current_dir(folder);
    command
}

/// A job of two trainers, once they wait in their last epoch.
struct Launched {
    launcher: Process,
    port: ReservedPort,
    folder: TempDir,
}

impl Launched {
    fn new(options: &str, settings: &[(&str, &str)]) -> Self {
        Self::wrapped(options, settings, RUN)
    }

    fn wrapped(options: &str, settings: &[(&str, &str)], script: &str) -> Self {
        let (port, folder) = (ReservedPort::on_loopback(), TempDir::new().unwrap());
        fs::write(folder.path().join(HOLD), "").unwrap();
        let words =
            format!("launch -s 2 -w 2 --serve --no-token --grace 30 --port {} {options}", port.port());
        let launcher = Process::start(trainers(&folder, &words, script).envs(settings.iter().copied()));
        launcher.await_stdout("has made 40 steps", 2);
        Self { launcher, port, folder }
    }

    fn kill_first(&self, role: Role) {
        let node = status_at(self.port.port()).nodes.into_iter().find(|node| node.role == role).unwrap();
        kill(Pid::from_raw(node.pid as i32), Signal::SIGKILL).unwrap();
    }

    fn expect_success(mut self) {
        fs::remove_file(self.folder.path().join(HOLD)).unwrap();
        self.launcher.expect_exit(0).await_line("steps of column 0: 80 80");
    }
}

#[test]
fn it_restarts_a_killed_scheduler() {
    let job = Launched::new("--restarts 1", &[("PS_RECOVERY_TIMEOUT", "50")]);
    job.kill_first(Role::Scheduler);
    job.launcher.await_line("has rebuilt the job");
    job.expect_success();
}

#[test]
fn it_lets_an_elastic_job_go_on_without_a_worker() {
    let job = Launched::new("", &[("PS_MAX_WORKERS", "2")]);
    job.kill_first(Role::Worker);
    job.launcher.await_line("was killed by SIGKILL; the job goes on without it");
    job.expect_success();
}

#[test]
fn on_ctrl_c_it_lets_the_servers_save_before_the_workers_end() {
    let mut job = Launched::new("", &[]);
    job.launcher.signal(Signal::SIGINT);
    job.launcher.expect_exit(130);
    assert!(job.folder.path().join("checkpoints/sigterm/manifest.json").exists());
}

#[test]
fn a_worker_that_was_written_off_may_exit_after_the_job_has_ended() {
    // The wrapper reports the death of worker 0 only once the scheduler has gone.
    let script = r#""$@" || { while "$PSLITE" status > /dev/null 2>&1; do sleep 0.1; done; exit 3; }"#;
    let job = Launched::wrapped("", &[("PS_MAX_WORKERS", "2")], script);
    job.kill_first(Role::Worker);
    job.launcher.await_line("It is written off");
    job.expect_success();
}

#[test]
fn a_worker_that_fails_after_its_finalize_fails_an_elastic_job() {
    let mut job = Launched::wrapped("", &[("PS_MAX_WORKERS", "2")], r#""$@"; exit 3"#);
    fs::remove_file(job.folder.path().join(HOLD)).unwrap();
    job.launcher.expect_exit(3);
}

#[test]
fn a_further_worker_waits_for_the_job_and_takes_no_rank_of_the_first_ones() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(HOLD), "").unwrap();
    let further = Process::start(trainers(&folder, "launch --join worker", RUN).env("TRAINER_COLUMN", "1"));
    let slow = r#"until [ -e go ]; do sleep 0.02; done; exec "$@""#;
    let mut job =
        Process::start(trainers(&folder, "launch -s 1 -w 2 --serve", slow).env("PS_MAX_WORKERS", "3"));
    further.await_line("waiting for the job to start");
    fs::write(folder.path().join("go"), "").unwrap();
    further.await_line("worker 2] started in a running job");
    fs::remove_file(folder.path().join(HOLD)).unwrap();
    job.expect_exit(0);
}
