//! Paths that are cut for good while a job runs.

use std::time::{Duration, Instant};

use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::lan::{Lan, address_of, host_name_of, name_of, number_of};
use crate::harness::{Job, PEER_TIMEOUT_SECONDS, side_by_side};

/// How soon a cut must fail the job: one timeout and a margin for a loaded host, but less than two timeouts.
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
        assert!(
            error.contains("the network may be cut") || error.contains("this host's own network"),
            "{error}"
        );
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

/// A job whose victim has a pid namespace of its own, on its own host or beside the scheduler.
fn with_a_hidden_pid(lan: &Lan, victim: Node, host: Node, reconnect_seconds: u32) -> Job {
    let mut wrapper = lan[host].command("unshare");
    wrapper.args(["--pid", "--fork", "--kill-child"]);
    let plan = lan.plan("streams_large_values").set("PS_RECONNECT_TIMEOUT", reconnect_seconds);
    let job = plan.through(victim, &wrapper).start().joined();
    job[Worker(0)].await_line("streaming");
    job
}

#[test]
fn a_kill_is_called_one_only_where_the_kernel_shows_it() {
    require_namespaces!();
    let unproved = "(PS_RECONNECT_TIMEOUT)";
    let variants = [
        (Server(1), Server(1), 1, unproved),
        (Scheduler, Scheduler, 1, unproved),
        (Server(1), Scheduler, 0, "its process has ended"),
    ];
    side_by_side(variants, |(victim, host, seconds, why)| {
        let lan = Lan::new(1, 2);
        let mut job = with_a_hidden_pid(&lan, victim, host, seconds);
        job[victim].kill();
        let others: Vec<_> = CODES.into_iter().filter(|&(node, _)| node != victim).collect();
        let name =
            format!("has failed: {victim} (host {} at {}, pid 1)", host_name_of(host), address_of(host));
        job.expect_failure(&others, &[&name, why]);
        assert_eq!(job[Worker(0)].errors()[0].contains("killed"), why != unproved);
    });
}
