//! What the nodes of a local job are given, and what is refused before any starts.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::ffi::OsStrExt;

use socket2::{Domain, Socket, Type};

use super::launch;
use crate::harness::{Process, built};
use crate::program::{ExpectError, pslite};

#[test]
fn a_job_runs_and_labels_equal_ranks_whatever_placement_is_inherited() {
    let mut command = pslite("launch -s 2 -w 3 --");
    command.arg(built("build/tests/conformance")).arg("round_trips").envs([
        ("DMLC_ROLE", "server"),
        ("DMLC_RANK", "7"),
        ("DMLC_NUM_WORKER", "9"),
        ("DMLC_PS_ROOT_URI", "not a host"),
        ("DMLC_NODE_HOST", "not a host"),
        ("DMLC_INTERFACE", "absent0"),
        ("DMLC_PORT", "not a port"),
        ("BYTEPS_ORDERED_HOSTS", "not a host"),
    ]);
    let stderr = Process::run(&mut command, 0).stderr();
    for node in ["scheduler", "server 0", "server 1", "worker 0", "worker 1", "worker 2"] {
        let (label, signature) = (format!("[{node}] "), format!(" pslite {node}] "));
        assert!(stderr.lines().any(|line| line.starts_with(&label) && line.contains(&signature)), "{stderr}");
    }
}

#[test]
fn nodes_get_their_variables_and_the_token_is_not_printed() {
    let script = r#"[ "$PS_JOB_TOKEN" = "$EXPECTED" ] &&
        echo $DMLC_ROLE ${DMLC_RANK--} ${DMLC_WORKER_ID--} $DMLC_NUM_SERVER $DMLC_NUM_WORKER"#;
    let inherited =
        [("PS_JOB_TOKEN", "s3cret"), ("EXPECTED", "s3cret"), ("DMLC_WORKER_ID", "8"), ("DMLC_RANK", "8")];
    let job = Process::run(launch("-s 1 -w 2", script).envs(inherited), 0);
    assert_eq!(
        job.stdout().sorted_lines(),
        [
            "[scheduler] scheduler - - 1 2",
            "[server 0] server 0 - 1 2",
            "[worker 0] worker 0 0 1 2",
            "[worker 1] worker 1 1 1 2"
        ]
    );
    assert!(!job.stderr().contains("s3cret"));
}

#[test]
fn the_port_is_announced_and_held_and_can_be_fixed() {
    let script = "echo $DMLC_PS_ROOT_URI:$DMLC_PS_ROOT_PORT; await done";
    let holder = Process::start(&mut launch("-s 0 -w 1", script));
    holder.await_stdout("\n", 2);
    let address: SocketAddr = holder.stdout().split_whitespace().last().unwrap().parse().unwrap();
    let port = address.port();
    holder.await_stderr(&format!("0 servers and 1 worker, with the scheduler at 127.0.0.1:{port}\n"), 1);
    Socket::new(Domain::IPV4, Type::STREAM, None).unwrap().bind(&address.into()).unwrap_err();

    let check = format!("[ $DMLC_PS_ROOT_PORT = {port} ]");
    Process::run(launch("-s 0 -w 1", &check).env("DMLC_PS_ROOT_PORT", format!("{port}.0 # free")), 0);
    Process::run(launch(&format!("-s 0 -w 1 --port {port}"), &check).env("DMLC_PS_ROOT_PORT", "junk"), 0);
}

#[test]
fn a_taken_port_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let job = Process::run(launch("-s 1 -w 1", "true").env("DMLC_PS_ROOT_PORT", &port), 125);
    job.expect_error(&[&port, "DMLC_PS_ROOT_PORT", "in use"]);
}

#[test]
fn arguments_arrive_as_they_are() {
    let mut command = pslite("launch -s 0 -w 1 -- printf <%s>");
    command.args(["a b", "", "$HOME;*", "--", "-w"]).arg(OsStr::from_bytes(b"\xff"));
    let stdout = Process::run(&mut command, 0).stdout_bytes();
    assert!(stdout.ends_with(b"] <a b><><$HOME;*><--><-w><\xff>\n"), "{}", stdout.escape_ascii());
}

#[test]
fn only_worker_0_reads_the_input() {
    let input = tempfile::NamedTempFile::new().unwrap();
    fs::write(&input, "hello\n").unwrap();
    let script = "[ $NODE = worker0 ] && await scheduler && await worker1; cat; touch $NODE";
    let mut job = Process::start_redirected(&mut launch("-s 0 -w 2", script), |command| {
        command.stdin(File::open(&input).unwrap());
    });
    job.expect_exit(0);
    assert_eq!(job.stdout(), "[worker 0] hello\n");
}

#[test]
fn a_command_that_cannot_run_is_named_once() {
    let unrunnable = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (program, status, why) in [
        ("no-such-program", 127, "not in PATH"),
        ("./absent", 127, "no such file"),
        (unrunnable, 126, "denied"),
    ] {
        Process::run(pslite("launch -s 1 -w 2 --").arg(program), status).expect_error(&[program, why]);
        let mut ranked = pslite("launch -s 1 -w 2 --root localhost --");
        Process::run(ranked.arg(program).env("JOB_COMPLETION_INDEX", "1"), status)
            .expect_error(&[program, why]);
    }
}

#[test]
fn bad_options_are_named() {
    for (options, text) in [
        ("-w 1", "--servers"),
        ("-s 1", "needs --workers"),
        ("-s 1 -w 0", "--workers"),
        ("-s 1 -w 1 --port 0", "--port"),
        ("-s 1 -w 1 --grace nan", "--grace"),
        ("-s 1 -w 1 --root localhost", "--root is for a rank"),
        ("-s 1 -w 1 --root localhost:0", "not a port"),
        ("-s 1 -w 1 --root tcp://localhost:1", "expected a host"),
        ("-s 1 -w 1 --restarts 1", "PS_RECOVERY_TIMEOUT or PS_HEARTBEAT_TIMEOUT"),
    ] {
        let job = Process::run(launch(options, "echo ran").env("PS_HEARTBEAT_TIMEOUT", "0"), 2);
        assert!(job.stderr().contains(text), "{options}");
        assert_eq!(job.stdout(), "");
    }
}
