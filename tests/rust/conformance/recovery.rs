//! Jobs that wait for a dead node's replacement, and jobs that drop messages on purpose.

use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::{Job, PEER_TIMEOUT_SECONDS, Plan, ReservedPort, Transport, side_by_side};

over_every_transport!(
    a_new_server_gets_the_unanswered_requests_in_order + gpu,
    deaths_in_mid_transfer_damage_nothing + gpu,
    a_new_worker_never_gets_a_reply_to_the_old_one + gpu,
    dropped_messages_come_again_once_and_in_order + gpu,
);

fn recovering(transport: Transport, workers: u32, servers: u32, case: &str) -> Plan {
    Plan::new(transport, workers, servers, case).set_on(Scheduler, "PS_RECOVERY_TIMEOUT", 50)
}

/// A job whose server 0 holds requests that it will never answer.
fn withholding(plan: Plan) -> Job {
    let job = plan.start().joined();
    job[Server(0)].await_line("withholding");
    job
}

#[track_caller]
fn replace(job: &mut Job, node: Node) {
    let (Server(rank) | Worker(rank)) = node else { panic!("a scheduler has no replacement") };
    let dead = job.pid_of(node);
    job.add(node);
    job[node].await_line(&format!("joined as a replacement of rank {rank}"));
    let news = format!("{} has taken the place of {node} (host ", job.pid_of(node));
    job[Scheduler].expect_line(&[&news, &dead]);
}

fn a_new_server_gets_the_unanswered_requests_in_order(transport: Transport) {
    let mut job = withholding(recovering(transport, 1, 2, "carries_its_requests_over"));
    job[Server(0)].kill();
    let texts =
        ["Waiting 50 s for its replacement", "warning: server 0 (", &job.pid_of(Server(0)), "was lost"];
    job[Worker(0)].expect_line(&texts);
    job[Worker(0)].cue();
    job[Worker(0)].await_line("sent everything");
    replace(&mut job, Server(0));
    job.expect_success();
}

/// The worker's DEALER socket to the dead server finds the new one, before the worker has heard of either.
#[test]
fn a_new_server_on_the_same_port_gets_no_request_twice() {
    Transport::Zmq.run(|transport| {
        let port = ReservedPort::on_loopback();
        let plan = recovering(transport, 1, 1, "carries_its_requests_over");
        let mut job = withholding(plan.set_on(Server(0), "DMLC_PORT", port.port()));
        job[Server(0)].kill();
        job[Worker(0)].cue();
        replace(&mut job, Server(0));
        job.expect_success();
    });
}

fn deaths_in_mid_transfer_damage_nothing(transport: Transport) {
    // Without ranks, a newcomer takes whichever place is free.
    let plan = recovering(transport, 1, 2, "streams_in_place_through_every_death");
    let mut job = plan.set("DMLC_RANK", "").start().joined();
    for victim in [Server(0), Server(1), Server(0)] {
        job[victim].await_line("streaming");
        // At once, so before the death is known.
        job[victim].kill();
        job.add(victim);
        job[victim].await_line("joined as a replacement");
    }
    job[Server(0)].await_line("streaming");
    job[Worker(0)].cue();
    job.expect_success();
}

fn a_new_worker_never_gets_a_reply_to_the_old_one(transport: Transport) {
    let mut job = withholding(recovering(transport, 2, 1, "replaces_worker_1"));
    job[Worker(1)].kill();
    replace(&mut job, Worker(1));
    job.expect_success();
}

#[test]
fn a_node_whose_handler_throws_is_replaced() {
    let mut job = withholding(recovering(Transport::Tcp, 1, 1, "carries_its_requests_over by_throwing"));
    job[Server(0)].cue();
    job[Server(0)].expect_line(&["] error: ", "the handler broke", "wait for its replacement"]);
    job[Worker(0)].expect_line(&["for its replacement", "warning: server 0 (", "the handler broke"]);
    replace(&mut job, Server(0));
    job[Worker(0)].cue();
    job.expect_success();
}

/// The replacement comes while its predecessor is only frozen, and that one wakes when it has lost its place.
fn expect_a_frozen_server_to_be_replaced(transport: Transport, setting: &'static str) {
    let plan = Plan::new(transport, 1, 1, "carries_its_requests_over").set("PS_RECOVERY_TIMEOUT", 0);
    let mut job = withholding(plan.set(setting, PEER_TIMEOUT_SECONDS));
    job[Server(0)].freeze();
    let mut frozen = job.add(Server(0)).unwrap();
    job[Server(0)].await_line("joined as a replacement");
    job[Worker(0)].expect_line(&["was lost", "it has been silent", setting]);
    frozen.thaw();
    frozen.expect_exit(1);
    job[Worker(0)].cue();
    job.expect_success();
}

#[test]
fn a_replacement_may_come_before_the_death_is_noticed() {
    let variants = [(Transport::ShmRing, "PS_HEARTBEAT_TIMEOUT"), (Transport::Tcp, "PS_PEER_TIMEOUT")];
    side_by_side(variants, |(transport, setting)| expect_a_frozen_server_to_be_replaced(transport, setting));
}

#[test]
fn a_dead_node_is_listed_until_it_is_replaced() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "carries_its_requests_over").set("PS_HEARTBEAT_INTERVAL", 1);
    let mut job =
        withholding(plan.set("PS_HEARTBEAT_TIMEOUT", 2).cast(Scheduler, "lists_server_0_while_it_is_dead"));
    job[Server(0)].kill();
    job[Scheduler].await_line("it is listed");
    replace(&mut job, Server(0));
    job[Worker(0)].cue();
    job.expect_success();
}

#[test]
fn the_job_fails_when_no_replacement_comes_or_the_scheduler_dies() {
    let plan = || Plan::new(Transport::Tcp, 1, 1, "withholds_replies").cast(Worker(0), "waits_for_a_reply");
    for (victim, other, why) in [
        (Server(0), Scheduler, "No replacement came within"),
        (Scheduler, Server(0), "was lost: its connection"),
    ] {
        let mut job = withholding(plan().set("PS_RECOVERY_TIMEOUT", 0.3));
        job[victim].kill();
        job.expect_blame(&[(Worker(0), 0), (other, 1)], victim, why);
    }
}

fn dropped_messages_come_again_once_and_in_order(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "sends_numbered_requests").set("PS_VERBOSE", 1);
    let mut job = plan.set("PS_DROP_MSG", 40).set("PS_RESEND", 1).set("PS_RESEND_TIMEOUT", 10).start();
    job.expect_success();
    for node in [Server(0), Worker(0)] {
        assert!((1..60).contains(&job[node].lines_with("dropped a message").len()), "on {node}");
    }
}

#[test]
fn a_message_that_is_dropped_for_good_stalls_its_request() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "withholds_replies").cast(Worker(0), "waits_for_a_reply");
    let mut job = plan.set_on(Server(0), "PS_DROP_MSG", 100).set_on(Worker(0), "PS_STALL_TIMEOUT", 1).start();
    job.expect_failure(
        &[(Worker(0), 0), (Server(0), 1)],
        &["PS_STALL_TIMEOUT has passed", "the push of key 5"],
    );
    job[Server(0)].await_line("loses messages for good");
    assert_eq!(job[Server(0)].lines_with("withholding"), [""; 0]);
}
