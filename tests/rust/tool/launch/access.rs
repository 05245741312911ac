//! The token of a local job, and the file by which its user's other commands find it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use tempfile::{TempDir, tempdir};

use super::{await_pids, launch, living};
use crate::harness::{Process, built, eventually};
use crate::program::{ExpectError, pslite};

/// A temporary folder in place of `/tmp`, which several commands share.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn with(&self, mut command: Command) -> Command {
        command.env("PSLITE_TMPDIR", self.0.path());
        command
    }

    fn run(&self, words: &str, status: i32) -> Process {
        Process::run(&mut self.with(pslite(words)), status)
    }

    fn folder(&self) -> PathBuf {
        self.0.path().join(format!("pslite-{}", geteuid()))
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.folder()).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// A job whose workers never come, and its port once its scheduler answers.
    fn start_job(&self, workers: u32, settings: &[(&str, &str)]) -> (Process, String) {
        let script = r#"[ $DMLC_ROLE = worker ] || exec "$CASES" round_trips"#;
        let job =
            Process::start(self.with(launch(&format!("-s 1 -w {workers}"), script)).envs(settings.to_vec()));
        let port = job.await_line("with the scheduler at").rsplit_once(':').unwrap().1.to_owned();
        let status = || self.with(pslite(&format!("status --port {port}")));
        eventually("the scheduler answers", || {
            Process::start(status().envs(settings.to_vec())).await_end().success()
        });
        (job, port)
    }
}

fn mode_of(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn only_its_user_finds_a_job_and_can_add_a_node_to_it() {
    let host = Host::new();
    let (mut job, port) = host.start_job(1, &[("PS_VERBOSE", "1"), ("DMLC_NODE_HOST", "not a host")]);
    assert_eq!((mode_of(&host.folder()), mode_of(&host.files()[0])), (0o700, 0o600));
    Process::run(&mut pslite(&format!("status --port {port}")), 1).expect_error(&["no PS_JOB_TOKEN"]);
    Process::run(host.with(pslite("status")).env("PS_JOB_TOKEN", "own"), 1)
        .expect_error(&["another PS_JOB_TOKEN"]);
    host.run("status --root 127.0.0.2", 2).expect_error(&["port is not known"]);

    let shell =
        host.run("launch --join server -- printenv DMLC_ROLE DMLC_PS_ROOT_PORT PS_VERBOSE PS_JOB_TOKEN", 0);
    let token = shell.stdout().strip_prefix(&format!("server\n{port}\n1\n")).unwrap().trim().to_owned();
    assert_eq!(token.len(), 64);

    let mut doctor = host.with(pslite("doctor"));
    let mut doctor =
        Process::start(doctor.env("DMLC_PS_ROOT_URI", "localhost").env("DMLC_PS_ROOT_PORT", &port));
    doctor.await_end();
    doctor.expect_line(&["shares PS_JOB_TOKEN"]);
    let statuses =
        ["status".into(), format!("status --root localhost:{port}")].map(|words| host.run(&words, 0));
    statuses.iter().for_each(|status| status.expect_line(&["1 server and 1 worker: starting"]));

    let mut worker = host.with(pslite("launch --join worker --"));
    let worker = Process::run(worker.arg(built("build/tests/conformance")).arg("round_trips"), 0);
    job.expect_exit(0);
    for process in statuses.iter().chain([&job, &doctor, &worker]) {
        assert_eq!(process.lines_with(&token), [""; 0]);
    }
    assert!(!host.folder().exists());
    host.run("launch --join worker -- true", 1).expect_error(&["no `pslite launch` of yours"]);
}

#[test]
fn several_jobs_are_listed_and_a_users_own_token_stays_off_the_disk() {
    let host = Host::new();
    let (_first, first_port) = host.start_job(1, &[]);
    let (_second, second_port) = host.start_job(2, &[("PS_JOB_TOKEN", "sesame")]);
    for words in ["status", "launch --join worker -- true"] {
        host.run(words, 2).expect_error(&[
            "2 jobs",
            &format!("--port {first_port} "),
            &format!("--port {second_port} "),
        ]);
    }
    host.run(&format!("status --port {first_port}"), 0).expect_line(&["and 1 worker:"]);
    host.run(&format!("status --port {second_port}"), 1).expect_error(&["no PS_JOB_TOKEN"]);
    assert!(host.files().iter().all(|file| !fs::read_to_string(file).unwrap().contains("sesame")));
}

#[test]
fn a_token_is_made_unless_zeromq_is_chosen_or_none_is_wanted() {
    let token = |options: &str, settings: &[(&str, &str)]| {
        let mut command =
            launch(&format!("-s 0 -w 1 {options}"), "[ $NODE = scheduler ] || echo $PS_JOB_TOKEN");
        Process::run(command.envs(settings.to_vec()), 0).stdout().replace("[worker 0]", "").trim().to_owned()
    };
    for setting in [("PS_TRANSPORT", "'ZMQ'"), ("PS_ZMQ_WIRE", "byteps"), ("DMLC_PS_VAN_TYPE", "zmq")] {
        assert_eq!(token("", &[setting]), "", "{setting:?}");
    }
    assert_eq!(token("--no-token", &[]), "");
    let overridden = token("", &[("PS_ZMQ_WIRE", "byteps"), ("PS_TRANSPORT", "tcp")]);
    let beside_a_bad_value = token("", &[("PS_PEER_TIMEOUT", "soon"), ("PS_JOB_TOKEN", " ")]);
    assert!(overridden.len() == 64 && beside_a_bad_value.len() == 64 && overridden != beside_a_bad_value);
}

#[test]
fn the_file_of_a_killed_launcher_is_no_job_and_is_removed() {
    let host = Host::new();
    let mut job = Process::start(&mut host.with(launch("-s 0 -w 1", "echo $PPID >>pids; exec sleep 600")));
    let supervisor: Pid = await_pids(&job, 2)[0];
    job.freeze();
    kill(supervisor, Signal::SIGKILL).unwrap();
    job.kill();
    job.await_end();
    eventually("the supervisor has ended", || living(&[supervisor]).is_empty());
    assert_eq!(host.files().len(), 1);
    // The lock goes with the supervisor's last thread, which may outlast its first.
    eventually("no job is found", || {
        Process::start(&mut host.with(pslite("status"))).await_end().code() == Some(2)
    });
    assert!(!host.folder().exists());
}

#[test]
fn a_folder_that_is_not_private_is_not_used_and_the_job_runs_with_its_token() {
    let (linked, open, missing) = (Host::new(), Host::new(), Host::new());
    let target = tempdir().unwrap();
    fs::set_permissions(&target, Permissions::from_mode(0o700)).unwrap();
    symlink(&target, linked.folder()).unwrap();
    fs::create_dir(open.folder()).unwrap();
    fs::set_permissions(open.folder(), Permissions::from_mode(0o755)).unwrap();
    fs::remove_dir(&missing.0).unwrap();
    for host in [linked, open, missing] {
        let script = r#"[ -n "$PS_JOB_TOKEN" ] && ! ls "$PSLITE_TMPDIR"/*/job-*"#;
        let job = Process::run(&mut host.with(launch("-s 0 -w 1", script)), 0);
        job.expect_line(&["pslite: warning: the job cannot be recorded", host.folder().to_str().unwrap()]);
        assert!(job.stderr().starts_with("pslite: starting"));
    }
}
