//! How a job ends when a Rust program does not finalize its node.

use std::error::Error;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pslite_rs::{Config, ErrorKind, Node, Options, Pairs, Role, Worker};

use crate::harness::{Process, isolated, side_by_side};
use crate::job::{Job, WAYS};

const GOES_ON: &str = "it was dropped without being finalized";

/// A worker's program, which ends in the named way after one push.
fn train(config: &Config, ending: &str) -> Result<(), Box<dyn Error>> {
    let node = Node::new();
    node.start(config)?;
    Worker::<u32>::new(&node, 0, 0)?.push(Pairs::new(&[1], &[1]), Options::default())?;
    match ending {
        "error" | "slow error" | "error and no exit" => drop("no batch".parse::<u32>()?),
        "panic" => panic!("out of batches"),
        "leak and error" => {
            std::mem::forget(node);
            return Err("no batch".into());
        }
        "exit 0" => std::process::exit(0),
        "exit 3" => std::process::exit(3),
        "leave and no exit" => node.leave()?,
        _ => {}
    }
    Ok(())
}

/// The process that runs `train`. Its status is what returning the result from `main` gives.
fn be_worker(ending: &str) -> ! {
    let result = train(&Config::from_env().unwrap(), ending);
    if ending.starts_with("slow") {
        thread::sleep(Duration::from_millis(1500));
    }
    if ending.ends_with("no exit") {
        std::io::stdin().read_line(&mut String::new()).unwrap();
    }
    std::process::exit(result.is_err().into())
}

/// The server and the scheduler are in this process, and must finalize with this cause of failure or none.
fn expect_ending(ending: &str, status: i32, cause: Option<&str>) {
    let limit = if ending == "error and no exit" { "3" } else { "50" };
    let job = Job::new(1, 1, WAYS[1].0, &[("PS_PEER_TIMEOUT", limit)]);
    let mut command = isolated(std::env::current_exe().unwrap());
    command.args(["--exact", "exits::the_exit_status_says_whether_a_worker_has_succeeded"]);
    let mut worker =
        Process::start(command.envs(job.variables(Role::Worker, 0)).env("WORKER_ENDING", ending))
            .named(format!("the worker that ends by {ending:?}"));
    let _servers = job.summing_servers();
    thread::scope(|scope| {
        for (node, role) in [(&job.scheduler, Role::Scheduler), (&job.servers[0], Role::Server)] {
            let config = job.config(role, 0);
            scope.spawn(move || {
                let failure = node.start(&config).and_then(|_| node.finalize()).err();
                match (&failure, cause) {
                    (Some(error), Some(cause)) => {
                        assert!(error.message().contains(cause), "{ending}: {error}")
                    }
                    _ => assert!(failure.is_none() && cause.is_none(), "{ending}: {failure:?}"),
                }
            });
        }
    });
    worker.close_input();
    worker.expect_exit(status);
}

#[test]
fn the_exit_status_says_whether_a_worker_has_succeeded() {
    if let Ok(ending) = std::env::var("WORKER_ENDING") {
        be_worker(&ending);
    }
    let endings = [
        ("return", 0, None),
        ("slow return", 0, None),
        ("exit 0", 0, None),
        ("leave and no exit", 0, None),
        ("error", 1, Some("it exited with status 1")),
        ("slow error", 1, Some("it exited with status 1")),
        ("leak and error", 1, Some("it exited with status 1")),
        ("error and no exit", 1, Some(GOES_ON)),
        ("exit 3", 3, Some("it exited with status 3")),
        ("panic", 101, Some("it panicked")),
    ];
    side_by_side(endings, |(ending, status, cause)| expect_ending(ending, status, cause));
}

#[test]
fn a_dropped_worker_fails_the_nodes_beside_it_that_wait() {
    let mut job = Job::start(1, 1, WAYS[1]);
    job.workers.clear();
    let error = job.servers[0].finalize().unwrap_err();
    assert!(error.kind() == ErrorKind::JobFailed && error.message().contains(GOES_ON), "{error}");
}

#[test]
fn a_dropped_server_leaves_in_order() {
    let mut job = Job::start(1, 1, WAYS[1]);
    job.servers.clear();
    job.finalize();
}

#[test]
fn a_job_that_is_dropped_whole_makes_way_for_the_next_without_failing() {
    let mut job = Job::start(1, 1, WAYS[0]);
    let (failed, failures) = mpsc::channel();
    job.workers[0].on_failure(move |error| failed.send(error.clone()).unwrap());
    let old = Worker::<u32>::new(&job.workers[0], 0, 0).unwrap();
    (job.scheduler, job.servers, job.workers) = (Node::new(), vec![Node::new()], vec![Node::new()]);
    assert_eq!(failures.try_recv(), Err(mpsc::TryRecvError::Disconnected), "the hook goes with the node");

    job.start_nodes();
    let refusal = old.push(Pairs::new(&[1], &[1]), Options::default()).unwrap_err();
    assert_ne!(refusal.kind(), ErrorKind::JobFailed, "{refusal}");
    job.finalize();
}
