//! Connections that close, and what proves a death.

use super::*;

const SERVER: ConnectionId = 1;
const WORKER: ConnectionId = 2;

fn worker() -> Holder {
    Holder { id: NodeId::new(Role::Worker, 0), incarnation: 1 }
}

impl Job {
    /// Both ends see the worker's connection close, and nothing passes until `reconnect`.
    fn disconnect(&mut self) {
        let now = self.now;
        self.node(WORKER).member.lose("its connection closed", now);
        self.scheduler.lose(WORKER, "its connection closed", now);
        self.node(WORKER).is_cut_off = true;
        self.settle();
    }

    fn reconnect(&mut self) {
        let now = self.now;
        self.node(WORKER).is_cut_off = false;
        self.scheduler.rejoin(99, 7, WORKER, now);
        self.node(WORKER).member.connected(now);
        self.settle();
    }
}

#[test]
fn a_lost_connection_is_told_at_once_and_has_ten_seconds() {
    let mut job = Job::running(1, 1, &[]);
    job.disconnect();
    for (node, other) in [(WORKER, "scheduler"), (LOCAL, "worker 0")] {
        let warning = &job.warnings(node)[0];
        assert!(warning.starts_with(&format!("no connection to {other} (")), "{warning}");
        assert!(warning.ends_with("for up to 10 s (PS_RECONNECT_TIMEOUT)"), "{warning}");
    }
    job.run(9);
    job.reconnect();
    job.run(100);
    job.assert_healthy();

    job.disconnect();
    job.run(10);
    job.assert_failed(0..3, "10 s ago, and has not been made again (PS_RECONNECT_TIMEOUT)");
    job.assert_failed(0..3, "Its process may have ended, or the path to it may be cut");
}

#[test]
fn without_a_limit_of_its_own_a_lost_connection_has_that_of_silence() {
    let mut job = Job::running(1, 1, &[("PS_RECONNECT_TIMEOUT", "0")]);
    job.disconnect();
    job.run(59);
    job.assert_healthy();
    job.run(1);
    job.assert_failed(0..3, "has not been made again (PS_PEER_TIMEOUT)");
}

#[test]
fn only_the_kernels_word_ends_the_wait_early() {
    for is_running in [true, false] {
        let mut job = Job::running(1, 1, &[]);
        job.disconnect();
        job.run(1);
        let now = job.now;
        assert_eq!(job.scheduler.suspects(now), [worker().id]);
        assert_eq!(job.node(WORKER).member.suspects(now), [NodeId::SCHEDULER]);
        job.scheduler.see_process(worker().id, is_running, now);
        job.node(WORKER).member.see_process(NodeId::SCHEDULER, is_running, now);
        job.settle();
        if is_running {
            job.assert_healthy();
            job.run(9);
        }
        job.assert_failed(0..3, if is_running { "Its process still runs" } else { "its process has ended" });
    }
}

#[test]
fn a_neighbour_tells_a_scheduler_on_another_host_of_a_death() {
    let mut job = Job::running(1, 1, &[("PS_RECOVERY_TIMEOUT", "30")]);
    job.node(WORKER).is_frozen = true;
    job.node(SERVER).member.link_broke(worker(), 1, "reset".into(), Duration::ZERO, Duration::ZERO);
    job.run(1);
    let now = job.now;
    assert_eq!(job.node(SERVER).member.suspects(now), [worker().id]);
    job.node(SERVER).member.see_process(worker().id, false, now);
    job.settle();
    assert!(
        job.warnings(LOCAL)[0].contains("to server 0 closed without a goodbye, and its process has ended")
    );
}

#[test]
fn the_cause_of_a_break_is_named_however_soon_the_link_is_made_again() {
    let mut job = Job::running(1, 1, &[]);
    let member = &mut job.node(SERVER).member;
    member.link_had_broken(worker(), 1, "first".into());
    member.link_broke(worker(), 2, "second".into(), Duration::ZERO, Duration::ZERO);
    member.link_broke(worker(), 3, "third".into(), Duration::ZERO, Duration::ZERO);
    for connection in 2..=4 {
        member.link_mended(worker(), connection, Duration::ZERO);
    }
    job.settle();
    let warnings = job.warnings(SERVER);
    let causes: Vec<_> = warnings.iter().filter_map(|line| line.split("nothing was lost").nth(1)).collect();
    assert_eq!(causes, [" (first)", " (second)", " (third)"]);
}

#[test]
fn a_new_connection_that_stays_silent_is_given_up_in_time_for_another() {
    let mut job = Job::running(1, 1, &[]);
    job.disconnect();
    job.node(WORKER).member.connected(Duration::ZERO);
    job.run(1);
    assert!(job.node(WORKER).member.wants_connection());
}

#[test]
fn a_member_that_loses_a_recovering_job_does_not_say_that_the_job_has_failed() {
    let mut job = Job::running(1, 1, &[("PS_HEARTBEAT_TIMEOUT", "30")]);
    job.disconnect();
    job.run(10);
    assert!(matches!(job.nodes[&WORKER].seen[..], [.., Effect::Quit(_)]));
    assert_eq!(job.failures(SERVER), [""; 0]);
}

#[test]
fn an_accusation_stands_if_the_scheduler_leaves_without_judging_it() {
    let mut job = Job::running(1, 1, &[("PS_RECOVERY_TIMEOUT", "30")]);
    job.node(WORKER).is_frozen = true;
    job.node(SERVER).member.blame(worker(), "no link to worker 0".into());
    job.settle();
    job.assert_healthy();
    job.leave(LOCAL);
    job.assert_failed([SERVER], "no link to worker 0");
}
