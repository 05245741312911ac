//! Nodes with several I/O threads.

use std::fs;

use super::breaks::expect_whole_streams;
use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Plan, Process, Transport, eventually};

/// How often each thread of the I/O thread pool has gone to sleep.
fn sleeps_of_io_threads(process: &Process) -> Vec<u64> {
    let sleeps = |task: fs::DirEntry| {
        let status = fs::read_to_string(task.path().join("status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        field("voluntary_ctxt_switches:").filter(|_| field("Name:") == Some("ps-crew"))?.parse().ok()
    };
    fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten().filter_map(sleeps).collect()
}

mod streams_stay_whole_while_crews_work {
    test_over!(streams_stay_whole_while_crews_work: tcp Tcp, shm_direct ShmDirect, shm_ring ShmRing);
}

fn streams_stay_whole_while_crews_work(transport: Transport) {
    let plan = Plan::new(transport, 2, 2, "streams_until_the_cue").set("PS_TCP_FLOWS", 2);
    let mut job = plan.set("PS_IO_THREADS", 3).start().joined();
    for node in [Worker(0), Worker(1), Server(0), Server(1)] {
        let have_worked = || matches!(sleeps_of_io_threads(&job[node])[..], [one, other] if one + other > 10);
        eventually(&format!("{node} has two pooled I/O threads that have worked"), have_worked);
    }
    assert_eq!(sleeps_of_io_threads(&job[Scheduler]), [0_u64; 0]);
    expect_whole_streams(&mut job);
}

#[test]
fn an_idle_crew_sleeps() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "an_idle_node_sleeps").set("PS_TCP_FLOWS", 4);
    plan.set("PS_IO_THREADS", 4).start().expect_success();
}
