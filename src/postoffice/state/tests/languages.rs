//! The barrier of `ps::Start` in jobs that have C++ nodes and others.

use super::*;

/// The scheduler and the first worker are in C++. The server and the second worker are not.
const CXX: [ConnectionId; 2] = [LOCAL, 2];
const SERVER: ConnectionId = 1;
const WORKER: ConnectionId = 3;

impl Job {
    fn enter_start(&mut self) {
        for node in CXX {
            self.enter_as(node, 1, Group::ALL, BarrierKind::Start);
        }
    }

    /// How many barriers each node has passed, in the order of their connections.
    fn passed(&self) -> [usize; 4] {
        [0, 1, 2, 3].map(|node| self.released(node).iter().filter(|failure| failure.is_none()).count())
    }

    fn all_warnings(&self) -> Vec<String> {
        self.nodes.keys().flat_map(|&node| self.warnings(node)).collect()
    }
}

fn mixed_job() -> Job {
    let mut job = Job::empty_with_cxx(2, 1, &[("PS_RECOVERY_TIMEOUT", "30")], &CXX);
    for role in [Role::Server, Role::Worker, Role::Worker] {
        job.join(role, 1, None);
    }
    job
}

#[test]
fn start_ends_without_nodes_that_go_on_to_other_barriers_whoever_is_first() {
    for is_start_first in [true, false] {
        let mut job = mixed_job();
        is_start_first.then(|| job.enter_start());
        job.enter(SERVER, 1, Group::ALL, true);
        job.enter(WORKER, 1, Group::WORKERS, false);
        (!is_start_first).then(|| job.enter_start());
        assert_eq!(job.passed(), [1, 0, 1, 0]);
        job.enter(2, 2, Group::WORKERS, false);
        [LOCAL, 2, WORKER].into_iter().for_each(|node| job.enter(node, 3, Group::ALL, true));
        assert_eq!(job.passed(), [2, 1, 3, 2]);
        assert_eq!(job.all_warnings(), [""; 0]);
    }
}

#[test]
fn an_opening_barrier_is_that_of_start_which_waits_for_it() {
    let mut job = mixed_job();
    job.enter_start();
    job.enter(SERVER, 1, Group::ALL, false);
    job.run(4);
    assert_eq!(job.passed(), [0; 4]);
    job.enter(WORKER, 1, Group::ALL, false);
    assert_eq!(job.passed(), [1; 4]);
    job.enter_all(&[LOCAL, SERVER, WORKER], 2);
    assert_eq!(job.passed(), [1; 4]);
    job.enter_all(&[2], 2);
    assert_eq!(job.passed(), [2; 4]);
    assert_eq!(job.all_warnings(), [""; 0]);
}

#[test]
fn a_node_that_has_made_a_request_holds_up_no_start_and_its_barrier_is_the_next() {
    let mut job = mixed_job();
    job.enter_start();
    job.enter(SERVER, 1, Group::ALL, false);
    job.node(WORKER).member.note_request();
    job.settle();
    assert_eq!(job.passed(), [1, 1, 1, 0]);
    job.enter_all(&[WORKER, LOCAL, SERVER], 2);
    assert_eq!(job.passed(), [1, 1, 1, 0]);
    job.enter_all(&[2], 2);
    assert_eq!(job.passed(), [2, 2, 2, 1]);
}

#[test]
fn start_gives_up_on_nodes_that_show_nothing_and_their_opening_barrier_still_pairs_with_it() {
    let mut job = mixed_job();
    job.enter_start();
    job.enter(WORKER, 1, Group::ALL, false);
    job.run(6);
    assert_eq!(job.passed(), [1, 0, 1, 1]);
    job.enter(SERVER, 1, Group::ALL, false);
    assert_eq!(job.passed(), [1; 4]);
    assert!(matches!(&job.warnings(SERVER)[..], [warning] if warning.contains("have gone on without it")));
    job.enter(SERVER, 2, Group::ALL, false);
    assert_eq!(job.passed(), [1; 4]);
}

#[test]
fn a_slow_opening_barrier_is_passed_together_if_start_is_slower() {
    let mut job = mixed_job();
    job.run(9);
    job.enter_all(&[SERVER, WORKER], 1);
    job.enter_start();
    assert_eq!((job.passed(), job.all_warnings()), ([1; 4], vec![]));
}

#[test]
fn without_start_a_slow_opening_barrier_waits_for_all() {
    let mut job = mixed_job();
    job.enter_all(&[LOCAL, 2, WORKER], 1);
    job.run(9);
    assert_eq!(job.passed(), [0; 4]);
    job.enter_all(&[SERVER], 1);
    assert_eq!(job.passed(), [1; 4]);
}

#[test]
fn start_waits_for_a_cxx_node_however_long() {
    let mut job = mixed_job();
    job.enter_as(LOCAL, 1, Group::ALL, BarrierKind::Start);
    job.node(2).member.note_request();
    job.run(9);
    assert_eq!(job.passed(), [0; 4]);
    job.enter_all(&[2], 1);
    assert_eq!(job.passed(), [1, 0, 1, 0]);
}

#[test]
fn a_node_that_leaves_at_once_breaks_only_later_barriers() {
    for is_start_first in [true, false] {
        let mut job = mixed_job();
        is_start_first.then(|| job.enter_start());
        job.leave(WORKER);
        (!is_start_first).then(|| job.enter_start());
        job.enter(SERVER, 1, Group::ALL, true);
        assert_eq!(job.passed(), [1, 0, 1, 0]);
        job.enter(2, 2, Group::ALL, false);
        assert!(job.released(2)[1].as_ref().is_some_and(|reason| reason.contains("has left the job")));
    }
}

#[test]
fn a_server_that_has_one_barrier_too_few_serves_on_and_is_named() {
    let mut job = mixed_job();
    job.enter_start();
    job.node(WORKER).member.note_request();
    job.enter(SERVER, 1, Group::ALL, false);
    job.enter(SERVER, 2, Group::ALL, true);
    job.enter_all(&[LOCAL, 2, WORKER], 2);
    assert_eq!(job.passed(), [2, 1, 2, 1]);
    assert!(matches!(&job.all_warnings()[..], [warning] if warning.starts_with("server 0")));
    [LOCAL, 2, WORKER].into_iter().for_each(|node| job.enter(node, 3, Group::ALL, true));
    assert_eq!(job.passed(), [3, 2, 3, 2]);
}

#[test]
fn a_node_whose_opening_barrier_a_leaver_has_broken_stays_in_finalize() {
    let mut job = mixed_job();
    job.leave(WORKER);
    job.enter(SERVER, 1, Group::ALL, false);
    job.enter(SERVER, 2, Group::ALL, true);
    job.enter_start();
    assert_eq!(job.passed(), [1, 0, 1, 0]);
}

#[test]
fn start_passes_if_the_scheduler_leaves_at_once() {
    let mut job = Job::empty_with_cxx(1, 1, &[], &[1, 2]);
    let [server, worker] = [Role::Server, Role::Worker].map(|role| job.join(role, 1, None));
    job.enter_as(server, 1, Group::ALL, BarrierKind::Start);
    job.leave(LOCAL);
    job.enter_as(worker, 1, Group::ALL, BarrierKind::Start);
    assert_eq!([server, worker].map(|node| job.released(node)), [[None], [None]]);
}

#[test]
fn each_customer_of_a_late_node_has_an_opening_barrier() {
    let mut job = Job::empty_with_cxx(3, 1, &[], &CXX);
    job.join(Role::Server, 1, None);
    job.join(Role::Worker, 1, None);
    job.join(Role::Worker, 1, None);
    job.node(WORKER).member.add_slot();
    job.settle();
    job.enter_start();
    job.run(7);
    (1..=3).for_each(|ticket| job.enter(WORKER, ticket, Group::ALL, false));
    assert_eq!(job.passed(), [1, 0, 1, 2]);
}

#[test]
fn a_replacement_keeps_an_entry_that_was_for_the_barrier_after_start() {
    let mut job = mixed_job();
    job.enter_start();
    job.node(WORKER).member.note_request();
    job.enter(WORKER, 1, Group::ALL, false);
    job.replace(WORKER, Role::Worker);
    job.enter(SERVER, 1, Group::ALL, false);
    job.enter_all(&[LOCAL, SERVER, 2], 2);
    assert_eq!(job.passed(), [2, 2, 2, 0]);
}
