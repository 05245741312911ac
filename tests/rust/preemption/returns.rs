//! A paused server and a restarted scheduler, which come back to the job as it was.

use std::thread;

use nix::sys::signal::Signal;
use pslite_rs::{ErrorKind, Group};

use crate::cluster::{IDS, Log, Worker, add, expect_sums, finish, ids, recovering, restart, start};
use crate::harness::Node::{Scheduler, Server};
use crate::harness::{PEER_TIMEOUT_SECONDS, Transport, side_by_side};

#[test]
fn a_paused_server_takes_its_place_again_with_its_values() {
    side_by_side([Transport::Tcp, Transport::ShmRing], |transport| {
        let (mut job, [worker]) =
            start(recovering(transport, 1, 2, "").set("PS_PEER_TIMEOUT", PEER_TIMEOUT_SECONDS));
        let table = worker.sums("sums", None);
        add(&table, 1.0);
        job[Server(1)].freeze();
        // More than a socket holds, so that the link has to be made again.
        let many: Vec<_> = (0..2_000_000).collect();
        let push = table.start_push(&many, &vec![10.0; many.len()]).unwrap();
        worker.await_log("for its replacement or its return");
        job[Server(1)].thaw();
        push.wait().unwrap();
        worker.await_log("is back, and keeps its place");
        expect_sums(&table, 11.0);
        finish(&mut job, [&worker]);
    });
}

#[test]
fn requests_go_on_without_a_scheduler_and_the_next_one_knows_the_job() {
    side_by_side([Signal::SIGKILL, Signal::SIGTERM], |signal| {
        let (mut job, workers) = start::<2>(recovering(Transport::Tcp, 2, 2, "--replicas 2"));
        let barrier = |worker: &Worker| worker.node.barrier(Group::WORKERS).unwrap();
        side_by_side(&workers, barrier);
        let (table, before) = (workers[0].sums("sums", None), workers[0].node.identity().unwrap());
        workers[0].node.job().unwrap().store("epoch", b"7").unwrap();
        job[Scheduler].signal(signal);
        workers[0].await_log("barriers wait for its restart for 50 s");
        add(&table, 1.0);
        expect_sums(&table, 1.0);
        thread::scope(|scope| {
            workers.iter().for_each(|worker| drop(scope.spawn(move || barrier(worker))));
            // A server dies while nobody can replace it.
            restart(&mut job, Server(1));
            job.add(Scheduler);
        });
        job[Server(1)].await_line("the tables are whole again");
        expect_sums(&table, 1.0);

        let [first, second] = workers;
        drop(second);
        let second = Worker::join(&job.plan, None).unwrap();
        let known = second.node.job().unwrap();
        assert_eq!(second.node.identity().unwrap().job, before.job);
        assert_eq!(
            (known.barriers_passed(Group::WORKERS).unwrap(), known.stored("epoch").unwrap()),
            (2, Some(b"7".into()))
        );
        finish(&mut job, [&first, &second]);
    });
}

#[test]
fn a_scheduler_with_other_settings_takes_no_job_over() {
    let (mut job, [worker]) = start(recovering(Transport::Tcp, 1, 1, ""));
    job[Scheduler].kill();
    job[Scheduler].await_own_exit();
    let _scheduler =
        recovering(Transport::Tcp, 1, 2, "").set("DMLC_PS_ROOT_PORT", job.plan.root.port()).spawn(Scheduler);
    let error = worker.node.barrier(Group::WORKERS).unwrap_err();
    assert!(error.message().contains("Restart the scheduler with the settings that it had"), "{error}");
}

#[test]
fn the_job_fails_if_no_scheduler_comes_in_time() {
    let (mut job, [worker]) = start(recovering(Transport::Tcp, 1, 1, "").set("PS_RECOVERY_TIMEOUT", 0.5));
    let table = worker.sums("sums", None);
    job[Scheduler].kill();
    let error = worker.node.barrier(Group::WORKERS).unwrap_err();
    assert!(
        error.message().contains("has failed: scheduler (host ")
            && error.message().contains("(PS_RECOVERY_TIMEOUT)"),
        "{error}"
    );
    assert_eq!(table.push(&ids(), &[1.0; IDS.end as usize]).unwrap_err().kind(), ErrorKind::JobFailed);
    job[Server(0)].expect_exit(1);
}

#[test]
fn a_worker_that_has_dialled_a_paused_server_in_vain_dials_it_again() {
    let plan = recovering(Transport::Tcp, 1, 1, "").set("PS_PEER_TIMEOUT", PEER_TIMEOUT_SECONDS);
    let (mut job, [first]) = start(plan.set("PS_MAX_WORKERS", 2));
    job[Server(0)].freeze();
    let log = Log::default();
    let second = thread::scope(|scope| {
        let joining = scope.spawn(|| Worker::join_with(&job.plan, None, &[("PS_VERBOSE", "1")], log.clone()));
        log.await_line("cannot link to server 0");
        first.await_log("for its replacement or its return");
        job[Server(0)].thaw();
        joining.join().unwrap().unwrap()
    });
    add(&second.sums("sums", None), 1.0);
    finish(&mut job, [&first, &second]);
}

#[test]
fn a_node_can_fail_the_job_while_the_scheduler_is_away() {
    let (mut job, [failing, other]) = start(recovering(Transport::Tcp, 2, 1, "").set("PS_MAX_WORKERS", 2));
    job[Scheduler].kill();
    failing.await_log("barriers wait for its restart");
    failing.node.fail("its data are wrong");
    job.expect_failure(&[(Server(0), 1)], &["the job has failed: worker 0", "its data are wrong"]);
    other.await_log("its data are wrong");
}

#[test]
fn a_server_does_not_wait_for_a_checkpoint_from_one_that_has_ended_after_the_scheduler() {
    let (mut job, [worker]) = start(recovering(Transport::Tcp, 1, 2, "").set("PS_RECOVERY_TIMEOUT", 0));
    add(&worker.sums("sums", None), 1.0);
    for node in [Scheduler, Server(0), Server(1)] {
        job[node].signal(Signal::SIGTERM);
        job[node].expect_exit(143);
    }
    job[Server(1)].await_line("a checkpoint needs server 0, which has gone");
}
