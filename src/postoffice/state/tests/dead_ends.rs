//! Jobs that can never move again, and jobs that only look so.

use super::*;

const SERVER: ConnectionId = 1;
const ASLEEP: Usage = Usage { idle_ms: 1, asleep_ms: 1, is_wakeable: false };
const WAKEABLE: Usage = Usage { is_wakeable: true, ..ASLEEP };
const WAITING: fn(&mut Simulated) = |node| {
    (node.activity.awaits_reply, node.activity.is_waiting, node.activity.awaited_key) = (true, true, Some(5));
};

/// Worker 0 is in `Finalize`, worker 1 waits for a reply, and the server is idle.
fn at_a_standstill(more: &[(&'static str, &str)]) -> Job {
    let mut job = Job::running(2, 1, more);
    job.enter(2, 1, Group::ALL, true);
    WAITING(job.node(3));
    job.node(SERVER).usage.idle_ms = 1;
    job
}

#[test]
fn a_standstill_is_reported_and_then_fails_the_job() {
    let mut job = at_a_standstill(&[]);
    job.run(599);
    job.assert_healthy();
    let report = "worker 0 (host h1 at 10.0.0.1, pid 2) is in Finalize, and nothing has moved for 60 s";
    assert!(job.warnings(3)[0].starts_with(report), "{:?}", job.warnings(3));
    job.run(5);
    job.assert_failed(0..4, "pid 2) is in Finalize");
}

#[test]
fn there_is_no_standstill_while_anything_may_still_end_it() {
    let changes: [fn(&mut Job); 4] = [
        |job| job.node(SERVER).activity.runs_user_code = true,
        |job| job.node(SERVER).usage.idle_ms = 0,
        |job| job.node(3).activity.is_waiting = false,
        // The command may be for the scheduler, which works.
        |job| job.node(3).activity.awaits_command = true,
    ];
    for change in changes {
        let mut job = at_a_standstill(&[]);
        change(&mut job);
        job.run(2000);
        job.assert_healthy();
    }
    let changes: [fn(&mut Simulated); 2] =
        [|server| server.activity.movement += 1, |server| server.usage.idle_ms = 1];
    for change in changes {
        let mut job = at_a_standstill(&[]);
        for _ in 0..4 {
            change(job.node(SERVER));
            job.run(500);
        }
        job.assert_healthy();
    }
}

#[test]
fn a_standstill_needs_a_worker_that_is_done() {
    let mut job = Job::running(3, 1, &[]);
    job.node(SERVER).usage.idle_ms = 1;
    job.enter(2, 1, Group::WORKERS, false);
    [3, 4].into_iter().for_each(|worker| WAITING(job.node(worker)));
    job.run(2000);
    job.assert_healthy();
    job.enter(4, 1, Group::ALL, true);
    job.run(605);
    job.assert_failed(0..5, "pid 4) is in Finalize");
}

#[test]
fn an_explicit_zero_on_any_node_leaves_only_the_report() {
    let on_all = at_a_standstill(&[("PS_STALL_TIMEOUT", "0")]);
    let mut on_one = Job::empty(2, 1, &[]);
    on_one.settings.push(("PS_STALL_TIMEOUT", "0".into()));
    on_one.join(Role::Server, 1, None);
    on_one.settings.pop();
    let [done, waiting] = [(); 2].map(|()| on_one.join(Role::Worker, 1, None));
    on_one.leave(done);
    WAITING(on_one.node(waiting));
    on_one.node(SERVER).usage.idle_ms = 1;
    for mut job in [on_all, on_one] {
        job.run(2000);
        job.assert_healthy();
        assert!(job.warnings(3)[0].contains("nothing has moved"));
    }
}

#[test]
fn reports_name_a_silent_node_and_blame_no_other() {
    let mut job = at_a_standstill(&[("PS_PEER_TIMEOUT", "300")]);
    job.node(SERVER).is_frozen = true;
    job.run(70);
    let now = job.now;
    job.node(3).member.report_request("the push has waited".into(), "Check its handler", None, false, now);
    job.settle();
    for worker in [2, 3] {
        let [report] = &job.warnings(worker)[..] else { panic!("{:?}", job.warnings(worker)) };
        assert!(
            report.contains("Nothing has been heard from server 0 (host h1 at 10.0.0.1, pid 1) for "),
            "{report}"
        );
        assert!(!report.contains("Check"), "{report}");
    }
}

/// Worker 0 is in a barrier of workers, and all others but the last worker are in `Finalize`.
fn with_a_cycle() -> Job {
    let mut job = Job::running(3, 1, &[]);
    job.enter(2, 1, Group::WORKERS, false);
    [LOCAL, SERVER, 3].into_iter().for_each(|node| job.enter(node, 1, Group::ALL, true));
    job
}

#[test]
fn a_cycle_of_sleeping_nodes_fails_the_job_while_others_work() {
    let mut job = with_a_cycle();
    [2, 3].into_iter().for_each(|node| job.node(node).usage = ASLEEP);
    job.run(4);
    job.assert_failed(0..5, "pid 2) waits in the barrier of workers for worker 1");
    job.assert_failed(0..5, "pid 3) waits in Finalize for worker 0");
}

#[test]
fn a_cycle_is_no_deadlock_while_a_thread_or_a_handler_can_end_it() {
    for usage in [Usage::default(), WAKEABLE] {
        let mut job = with_a_cycle();
        (job.node(2).usage, job.node(3).usage) = (ASLEEP, usage);
        job.run(1000);
        [3, 4].into_iter().for_each(|node| job.enter(node, 2, Group::WORKERS, false));
        job.run(5);
        assert_eq!(job.released(2), [None]);
        job.assert_healthy();
    }
}

#[test]
fn handlers_cannot_end_a_cycle_once_the_whole_job_sleeps() {
    let mut job = Job::running(2, 1, &[]);
    [LOCAL, SERVER].into_iter().for_each(|node| job.enter(node, 1, Group::ALL, true));
    let workers_and_servers = Group::from_number(6).unwrap();
    job.enter(2, 1, workers_and_servers, false);
    (0..3).for_each(|node| job.node(node).usage = WAKEABLE);
    job.run(1000);
    job.assert_healthy();
    job.enter(3, 1, workers_and_servers, false);
    job.node(3).usage = WAKEABLE;
    job.run(4);
    job.assert_failed(0..4, "pid 1) waits in Finalize for worker 0");
}

#[test]
fn a_chain_of_barriers_that_ends_at_a_working_node_is_not_even_suspected() {
    let mut job = Job::running(2, 1, &[]);
    [LOCAL, SERVER].into_iter().for_each(|node| job.enter(node, 1, Group::ALL, true));
    job.enter(2, 1, Group::WORKERS, false);
    job.run(100);
    assert!(job.nodes.values().all(|node| !node.member.wants_usage()));
}

#[test]
fn two_customers_of_one_process_can_wait_for_each_other() {
    let mut job = Job::empty(2, 0, &[]);
    let double = job.join(Role::Worker, 1, None);
    job.node(double).member.add_slot();
    job.settle();
    job.enter(double, 1, Group::WORKERS, false);
    job.enter(double, 2, Group::ALL, true);
    job.node(double).usage = ASLEEP;
    job.run(4);
    job.assert_failed([LOCAL, double], "for another of its own customers");
}
