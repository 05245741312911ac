//! What becomes of the nodes' output.

use std::fs;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{await_pids, expect_exit_without, launch};
use crate::harness::Process;

/// A command that prints far more than the pipes and the launcher's queue hold.
const FLOOD: &str = "yes $(printf %0999d 0) | head -n 2000";

fn worker_runs(script: &str) -> Command {
    launch("-s 0 -w 1", &format!("[ $NODE = worker0 ] || exit 0; {script}"))
}

#[test]
fn streams_stay_apart_and_bytes_stay_as_they_are() {
    let job = Process::run(&mut worker_runs(r"printf 'a\377\0\n\ndos\r\nlast'; printf oops >&2"), 0);
    let expected = b"[worker 0] a\xff\0\n[worker 0] \n[worker 0] dos\r\n[worker 0] last\n";
    assert_eq!(job.stdout_bytes(), expected);
    assert!(job.stderr().ends_with("\n[worker 0] oops\n"));
}

#[test]
fn in_json_every_line_of_standard_error_is_an_object_and_the_first_cause_is_found() {
    let script = r#"[ $NODE = worker0 ] && echo result && printf '"a"\377\r\n{"own":1}\n' >&2
        "$CASES" round_trips
        [ $NODE = worker0 ] || exit 0
        echo '{"node":"worker 0","message":"the job has failed: server 0 was lost"}' >&2; exit 3"#;
    let job = Process::run(launch("-s 1 -w 1", script).env("PS_LOG_FORMAT", "json"), 3);
    assert!(job.stdout().contains("[worker 0] result\n"));
    let lines: Vec<Value> =
        job.stderr().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let messages = |node: &'static str| {
        lines.iter().filter(move |line| line["node"] == node).map(|line| &line["message"])
    };
    assert_eq!(messages("worker 0").take(2).collect::<Vec<_>>(), ["\"a\"\u{fffd}", r#"{"own":1}"#]);
    let jobs = ["scheduler", "server 0", "worker 0"].map(|node| {
        lines.iter().find_map(|line| line["job"].as_str().filter(|_| line["node"] == node)).expect(node)
    });
    assert_eq!(jobs, [jobs[0]; 3]);
    let last = lines.last().unwrap();
    assert!(last["level"] == "error" && last["node"].is_null(), "{last}");
    assert!(last["message"].as_str().unwrap().ends_with("the job had failed because of server 0"), "{last}");
}

#[test]
fn half_a_line_waits_for_its_end() {
    let script = "case $NODE in worker0) printf one; touch half; await go; echo two;; *) await half; echo other;; esac";
    let mut job = Process::start(&mut launch("-s 0 -w 1", script));
    job.await_stdout("other", 1);
    fs::write(job.path("go"), "").unwrap();
    job.expect_exit(0);
    assert_eq!(job.stdout(), "[scheduler] other\n[worker 0] onetwo\n");
}

#[test]
fn long_lines_stay_whole_when_both_streams_share_a_non_blocking_socket() {
    let script = "lines() { yes $(printf %09999d 0 | tr 0 $1) | head -n 50; }; lines o & lines e >&2; wait";
    let (mut reader, writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    let mut job = Process::start_redirected(&mut launch("-s 1 -w 2", script), |command| {
        command.stdout(OwnedFd::from(writer.try_clone().unwrap())).stderr(OwnedFd::from(writer));
    });
    let mut output = String::new();
    reader.read_to_string(&mut output).unwrap();
    job.expect_exit(0);
    for node in ["scheduler", "server 0", "worker 0", "worker 1"] {
        for letter in ["o", "e"] {
            let expected = format!("[{node}] {}", letter.repeat(9999));
            assert_eq!(output.lines().filter(|line| *line == expected).count(), 50, "{node} {letter}");
        }
    }
}

#[test]
fn an_endless_line_comes_out_in_pieces_of_whole_characters() {
    let mut job = Process::start(&mut worker_runs("yes € | head -n 400000 | tr -d '\\n'; await go"));
    job.await_stdout("\n", 1);
    fs::write(job.path("go"), "").unwrap();
    job.expect_exit(0);
    let first = (1 << 20) / "€".len();
    let expected = [first, 400_000 - first].map(|count| format!("[worker 0] {}\n", "€".repeat(count)));
    assert!(job.stdout() == expected.concat());
}

#[test]
fn a_progress_bar_moves_in_place_and_no_other_node_draws_over_it() {
    let script = r"case $NODE in
        worker0) printf '\r1%%\r2%%\r'; await second; printf '\n3%%\r';;
        *) await first; echo other;;
    esac";
    let mut job = Process::start(&mut launch("-s 0 -w 1", script));
    for (text, cue) in [("2%", "first"), ("other", "second")] {
        job.await_stdout(text, 1);
        fs::write(job.path(cue), "").unwrap();
    }
    job.expect_exit(0);
    assert_eq!(job.stdout(), "[worker 0] 1%\r[worker 0] 2%\r\n[scheduler] other\n[worker 0] 3%\r\n");
}

#[test]
fn a_job_outlives_the_reader_of_its_output() {
    let mut job = Process::start_redirected(&mut worker_runs(FLOOD), |command| {
        command.stdout(io::pipe().unwrap().1);
    });
    job.expect_exit(0);
    assert!(job.stderr().contains("lines were lost, because standard output could not be written"));
}

#[test]
fn a_job_finishes_although_nobody_reads_its_output() {
    let (_reader, writer) = io::pipe().unwrap();
    let mut job = Process::start_redirected(&mut worker_runs(FLOOD), |command| {
        command.stdout(writer);
    });
    job.expect_exit(0);
    assert!(job.stderr().contains("lines were lost, because standard output was not being read"));
}

#[test]
fn a_signal_ends_a_job_whose_output_is_blocked() {
    let (_reader, writer) = io::pipe().unwrap();
    // Two pipes' worth from each, so the launcher is stuck in a write by the time the pids appear.
    let script = format!("{FLOOD} | head -n 140; echo $$ >>pids; {FLOOD}; exec sleep 600");
    let mut job = Process::start_redirected(&mut launch("-s 0 -w 1", &script), |command| {
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
    });
    let pids = await_pids(&job, 2);
    job.signal(Signal::SIGTERM);
    expect_exit_without(&mut job, 143, &pids);
}
