//! Paths that are cut for good while a job runs.

use std::time::{Duration, Instant};

use super::lan::{Lan, address_of, name_of, number_of, side_by_side};
use crate::failures::PEER_TIMEOUT_SECONDS;
use crate::job::Job;
use crate::plan::Node::{self, Scheduler, Server, Worker};

/// The rest is for a loaded host. Two timeouts in a row would exceed it.
const LIMIT: Duration = Duration::from_millis(PEER_TIMEOUT_SECONDS * 1900);
const CODES: [(Node, i32); 4] = [(Worker(0), 0), (Server(0), 1), (Server(1), 1), (Scheduler, 1)];

/// The worker has a request under way to server 0, and an idle link to server 1.
fn streaming(lan: &Lan) -> Job {
    let job = lan.plan("streams_large_values").set("PS_PEER_TIMEOUT", PEER_TIMEOUT_SECONDS).start().joined();
    job[Worker(0)].await_line("streaming");
    job
}

#[track_caller]
fn expect_prompt_failure(job: &Job) {
    let cut = Instant::now();
    job.await_all("error: the job has failed");
    assert!(cut.elapsed() < LIMIT, "it took {:?}", cut.elapsed());
}

#[test]
fn a_host_that_is_cut_off_is_named_by_all_others_and_ends_too() {
    require_namespaces!();
    side_by_side(CODES, |(victim, code)| {
        let lan = Lan::new(1, 2);
        let mut job = streaming(&lan);
        lan.hub.run(&format!("ip link set eth0-{} nomaster", number_of(victim)));
        expect_prompt_failure(&job);
        let others: Vec<_> = CODES.into_iter().filter(|&(node, _)| node != victim).collect();
        let name = name_of(&job, victim);
        job.expect_failure(&others, &[&format!("has failed: {name} "), "PS_PEER_TIMEOUT"]);
        // Whichever limit passes first there, it must not put all the blame on one peer.
        job.expect_failure(&[(victim, code)], &["PS_PEER_TIMEOUT"]);
        let error = &job[victim].errors()[0];
        assert!(error.contains("the network is cut") || error.contains("this host's own network"), "{error}");
    });
}

#[test]
fn a_cut_between_a_worker_and_a_server_is_named_by_both_ends() {
    require_namespaces!();
    side_by_side([Server(0), Server(1)], |server| {
        let lan = Lan::new(1, 2);
        let mut job = streaming(&lan);
        lan[server].filter(&format!("ip saddr {} drop", address_of(Worker(0))));
        expect_prompt_failure(&job);
        let (one, other) = (name_of(&job, Worker(0)), name_of(&job, server));
        job.expect_failure(&CODES, &[&one, &other, &address_of(server), "PS_PEER_TIMEOUT", "firewalls"]);
    });
}
