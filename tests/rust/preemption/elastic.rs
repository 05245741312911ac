//! Workers that join a running job, leave it, or die.

use std::thread;
use std::time::Duration;

use pslite_rs::{ChangeKind, ErrorKind, Group, MemberState, SimpleApp};

use crate::cluster::{
    IDS, Log, Worker, add, await_order, expect_sums, finish, ids, serving, start, status_at,
};
use crate::harness::Node::{self, Scheduler, Server};
use crate::harness::{Plan, Process, Transport, built, eventually, isolated, side_by_side};

/// Only the scheduler is told that the job is elastic.
fn elastic(transport: Transport, workers: u32, most: u32) -> Plan {
    serving(transport, workers, 2, "").set_on(Scheduler, "PS_MAX_WORKERS", most)
}

fn ranks_seen_by(worker: &Worker) -> Vec<u32> {
    worker.node.members(Group::WORKERS).unwrap().iter().map(|id| id.rank()).collect()
}

fn barrier<'a>(workers: impl IntoIterator<Item = &'a Worker>) {
    side_by_side(workers, |worker| worker.node.barrier(Group::WORKERS).unwrap());
}

#[test]
fn barriers_and_finalize_count_the_current_workers() {
    side_by_side([Transport::Tcp, Transport::ShmDirect], |transport| {
        let (mut job, [first]) = start(elastic(transport, 1, 70));
        let changes = first.node.job().unwrap().changes().unwrap();
        barrier([&first]);
        first.node.job().unwrap().store("epoch", b"1").unwrap();

        let [second, third] = [(); 2].map(|()| Worker::join(&job.plan, None).unwrap());
        let (identity, known) = (third.node.identity().unwrap(), third.node.job().unwrap());
        assert_eq!(
            (identity.id.rank(), identity.workers, identity.max_workers, identity.is_recovery),
            (2, 1, 70, true)
        );
        assert_eq!(
            (known.barriers_passed(Group::WORKERS).unwrap(), known.stored("epoch").unwrap()),
            (1, Some(b"1".into()))
        );
        barrier([&first, &second, &third]);
        assert_eq!(ranks_seen_by(&first), [0, 1, 2]);

        second.node.leave().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| barrier([&first]));
            drop(third);
        });
        assert_eq!(ranks_seen_by(&first), [0]);
        let members = first.node.job().unwrap().membership().unwrap();
        let states: Vec<_> = members
            .iter()
            .filter(|member| member.id.role() == identity.id.role())
            .map(|member| member.state)
            .collect();
        assert_eq!(states, [MemberState::Present, MemberState::Left, MemberState::WrittenOff]);
        let error = SimpleApp::new(&first.node, 0, 0).unwrap().request(0, b"", identity.id).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PeerLeft);

        let fourth = Worker::join(&job.plan, None).unwrap();
        add(&fourth.sums("sums", None), 4.0);
        expect_sums(&first.sums("sums", None), 4.0);
        finish(&mut job, [&first, &fourth]);
        let heard: Vec<_> = changes.map(|change| (change.kind, change.node.rank())).collect();
        use ChangeKind::{Joined, Left, WrittenOff};
        assert_eq!(heard, [(Joined, 1), (Joined, 2), (Left, 1), (WrittenOff, 2), (Joined, 1)]);
    });
}

#[test]
fn a_synchronous_table_counts_the_current_workers() {
    let (mut job, [first]) = start(elastic(Transport::Tcp, 1, 3));
    let table = first.sums("steps", Some(0));
    add(&table, 1.0);
    first.client.save("early").unwrap();
    add(&table, 1.0);

    let second = Worker::join(&job.plan, None).unwrap();
    assert!(second.client.load_if_exists("early").unwrap());
    let its = second.sums("steps", Some(0));
    assert_eq!(its.count_steps().unwrap(), 2, "the load of a newcomer undoes no step");
    add(&table, 10.0);
    let pull = table.start_pull(&ids()).unwrap();
    expect_sums(&its, 2.0);
    assert!(!pull.wait_timeout(Duration::ZERO));
    add(&its, 100.0);
    let mut rows = [0.0; IDS.end as usize];
    pull.wait().unwrap().copy_to(&mut rows).unwrap();
    assert_eq!(rows, [112.0; IDS.end as usize]);

    add(&table, 1000.0);
    drop(second);
    expect_sums(&table, 1112.0);
    first.client.save("late").unwrap();
    finish(&mut job, [&first]);
}

#[test]
fn a_replacement_that_has_counted_the_barriers_is_waited_for() {
    let plan = serving(Transport::Tcp, 2, 1, "").set("PS_RECOVERY_TIMEOUT", 50);
    let (mut job, [first, second]) = start(plan);
    barrier([&first, &second]);
    let is_in_barrier =
        || status_at(job.plan.root.port()).barriers.iter().any(|barrier| barrier.group == Group::WORKERS);
    thread::scope(|scope| {
        scope.spawn(|| second.node.barrier(Group::WORKERS).unwrap_err());
        crate::harness::eventually("the second worker is in the barrier", is_in_barrier);
        second.node.die("it is preempted");
    });
    let second = Worker::join(&job.plan, None).unwrap();
    assert!(is_in_barrier(), "the dead worker's arrival counts");
    assert_eq!(second.node.job().unwrap().barriers_passed(Group::WORKERS).unwrap(), 1);
    assert!(!is_in_barrier());
    barrier([&first, &second]);
    assert_eq!(first.node.job().unwrap().barriers_passed(Group::WORKERS).unwrap(), 2);
    finish(&mut job, [&first, &second]);
}

#[test]
fn too_few_workers_fail_the_job_or_hold_its_barriers_until_another_comes() {
    side_by_side(["", "50"], |recovery| {
        let plan = elastic(Transport::Tcp, 2, 4)
            .set_on(Scheduler, "PS_MIN_WORKERS", 2)
            .set("PS_RECOVERY_TIMEOUT", recovery);
        let (mut job, [first, second]) = start(plan);
        second.node.leave().unwrap();
        let cause = "has left. That leaves the job fewer workers than PS_MIN_WORKERS=2";
        if recovery.is_empty() {
            return job.expect_failure(&[(Scheduler, 1)], &[cause]);
        }
        first.await_log(cause);
        let third = thread::scope(|scope| {
            scope.spawn(|| barrier([&first]));
            let port = job.plan.root.port().to_string();
            eventually("the status shows the wait", || {
                let status =
                    Process::run(isolated(built("build/pslite")).args(["status", "--port", &port]), 0);
                status.expect_line(&["and 1 worker: running"]);
                !status.lines_with("worker 0 waits for more workers").is_empty()
            });
            let third = Worker::join(&job.plan, None).unwrap();
            assert_eq!(third.node.job().unwrap().barriers_passed(Group::WORKERS).unwrap(), 0);
            barrier([&third]);
            third
        });
        finish(&mut job, [&first, &third]);
    });
}

#[test]
fn the_last_worker_ends_the_job_by_leaving_and_fails_it_by_dying_or_being_stopped() {
    let (mut job, [worker]) = start(elastic(Transport::Tcp, 1, 2));
    worker.node.leave().unwrap();
    job.expect_exit(0);
    let (mut job, [worker]) = start(elastic(Transport::Tcp, 1, 2));
    drop(worker);
    job.expect_failure(&[(Scheduler, 1)], &["its test is over. That leaves the job no worker"]);
    let (mut job, [worker]) = start(elastic(Transport::Tcp, 1, 2));
    drop(worker.node.step_down("it was sent SIGTERM"));
    job.expect_failure(&[(Scheduler, 1)], &["has left. That leaves the job no worker"]);
}

#[test]
fn a_worker_beyond_the_most_is_refused_and_so_is_a_value_beyond_the_limit() {
    let (mut job, [worker]) = start(elastic(Transport::Tcp, 1, 1).set_on(Scheduler, "PS_PEER_TIMEOUT", 2));
    let error = Worker::join(&job.plan, None).err().unwrap();
    assert!(error.message().contains("it is one worker too many: the job has PS_MAX_WORKERS=1"), "{error}");
    let known = worker.node.job().unwrap();
    known.store("a", &[0; 40_000]).unwrap();
    known.store("a", &[1; 60_000]).unwrap();
    assert!(known.store("b", &[0; 10_000]).unwrap_err().message().contains("the limit is 65536"));
    assert_eq!(known.stored("b").unwrap(), None);
    finish(&mut job, [&worker]);
}

#[test]
fn an_elastic_job_beyond_loopback_needs_a_token() {
    let plan = elastic(Transport::Tcp, 1, 2).set("DMLC_USE_KUBERNETES", 1);
    plan.spawn(Node::Scheduler).expect_exit(1).await_line("so the job needs a PS_JOB_TOKEN");
    let (mut job, [worker]) = start(plan.set("PS_JOB_TOKEN", "made up for this test"));
    finish(&mut job, [&worker]);
}

#[test]
fn a_node_warns_of_its_own_setting_that_only_the_scheduler_could_have_used() {
    let plan = serving(Transport::Tcp, 1, 2, "").set_on(Server(0), "PS_RECOVERY_TIMEOUT", 50).set_on(
        Server(1),
        "PS_MAX_WORKERS",
        2,
    );
    let (mut job, [worker]) = start(plan);
    job[Server(0)].await_line("PS_RECOVERY_TIMEOUT has no effect, since the scheduler lacks it");
    job[Server(1)].await_line("PS_MAX_WORKERS has no effect, since the scheduler lacks it");
    finish(&mut job, [&worker]);

    let (mut job, [worker]) =
        start(serving(Transport::Tcp, 1, 1, "").set("PS_RECOVERY_TIMEOUT", 50).set("PS_MAX_WORKERS", 2));
    finish(&mut job, [&worker]);
    assert_eq!(job[Server(0)].lines_with("has no effect"), [""; 0]);
}

#[test]
fn a_newcomer_that_cannot_reach_the_servers_ends_alone() {
    let (mut job, [worker]) = start(elastic(Transport::Tcp, 1, 2));
    let error = Worker::join_with(&job.plan, None, &[("PS_TRANSPORT", "shm")], Log::default()).err().unwrap();
    assert!(
        error.message().contains("this node cannot go on")
            && error.message().contains("cannot link to server"),
        "{error}"
    );
    finish(&mut job, [&worker]);
}

#[test]
fn a_newcomer_that_dies_while_it_opens_a_table_holds_no_step_up() {
    let (mut job, [first]) = start(elastic(Transport::Tcp, 1, 2));
    let (table, second) = (first.sums("steps", Some(0)), Worker::join(&job.plan, None).unwrap());
    job[Server(1)].freeze();
    thread::scope(|scope| {
        scope.spawn(|| second.client.table("steps", table.spec()).err().unwrap());
        await_order(&job);
        second.node.die("it is preempted");
    });
    job[Server(0)].await_line("It is written off");
    job[Server(1)].thaw();
    add(&table, 1.0);
    expect_sums(&table, 1.0);
    finish(&mut job, [&first]);
}

#[test]
fn a_panic_in_a_callback_for_changes_fails_the_job() {
    let (mut job, [first, second]) =
        start(serving(Transport::Tcp, 2, 1, "").set_on(Scheduler, "PS_MAX_WORKERS", 2));
    first.node.job().unwrap().on_change(|_| panic!("no second worker")).unwrap();
    drop(second);
    first.await_log("no second worker");
    first.node.finalize().unwrap_err();
    job.expect_failure(&[(Scheduler, 1)], &["no second worker"]);
}
