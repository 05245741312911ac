//! What `pslite launch` does about the nodes that a job can do without, and about a last checkpoint.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pslite_rs::Role;
use tempfile::TempDir;

use crate::cluster::status_at;
use crate::harness::{Process, ReservedPort, built, isolated};
use crate::trainer::{self, HOLD};

/// A job of two trainers, once they wait in their last epoch.
struct Launched {
    launcher: Process,
    port: ReservedPort,
    folder: TempDir,
}

impl Launched {
    fn new(options: &str, settings: &[(&str, &str)]) -> Self {
        let (port, folder) = (ReservedPort::on_loopback(), TempDir::new().unwrap());
        fs::write(folder.path().join(HOLD), "").unwrap();
        let words =
            format!("launch -s 2 -w 2 --serve --no-token --grace 30 --port {} {options} --", port.port());
        let mut command = isolated(built("build/pslite"));
        command
            .args(words.split_whitespace())
            .arg(std::env::current_exe().unwrap())
            .args(trainer::ARGUMENTS.split(' '));
        command
            .envs(settings.iter().copied())
            .env("TRAINER_COLUMN", "0")
            .env("PSLITE_TMPDIR", ".")
            .current_dir(&folder);
        let launcher = Process::start(&mut command);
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
