//! Replacements that come while the job starts, and customers that come after it has.

use super::*;

const RECOVERS: [(&str, &str); 1] = [("PS_RECOVERY_TIMEOUT", "30")];
const SERVER: ConnectionId = 1;

impl Job {
    fn releases<const N: usize>(&self, nodes: [ConnectionId; N]) -> [usize; N] {
        nodes.map(|node| self.released(node).len())
    }
}

#[test]
fn a_replacements_first_barrier_is_not_that_of_start() {
    for early in [&[LOCAL][..], &[LOCAL, 3]] {
        let mut job = Job::running(2, 1, &RECOVERS);
        job.enter_all(early, 1);
        let heir = job.replace(3, Role::Worker);
        job.enter_all(&[heir, SERVER, 2], 1);
        assert_eq!(job.releases([2, heir]), [1, 0], "{early:?}");
        job.enter_all(&[LOCAL, SERVER, 2], 2);
        assert_eq!(job.releases([2, heir]), [2, 1], "{early:?}");
    }
}

#[test]
fn a_replacement_that_comes_before_anyone_is_in_the_barrier_of_start_skips_it() {
    let mut job = Job::running(2, 1, &RECOVERS);
    let heir = job.replace(3, Role::Worker);
    job.enter_all(&[LOCAL, SERVER, 2], 1);
    assert_eq!(job.releases([2, heir]), [1, 0]);
    job.enter_all(&[LOCAL, SERVER, 2], 2);
    assert_eq!(job.releases([2, heir]), [1, 0], "it is excused only once");
}

#[test]
fn a_job_without_a_barrier_at_its_start_waits_for_the_replacement_in_its_first() {
    let mut job = Job::running(2, 1, &RECOVERS);
    let heir = job.replace(3, Role::Worker);
    job.node(2).activity.has_sent = true;
    job.run(1);
    job.enter_all(&[LOCAL, SERVER, 2], 1);
    assert_eq!(job.releases([2, heir]), [0, 0]);
    job.enter_all(&[heir], 1);
    assert_eq!(job.releases([2, heir]), [1, 1]);

    let mut job = Job::running(1, 1, &RECOVERS);
    let heir = job.replace(2, Role::Worker);
    [LOCAL, SERVER].into_iter().for_each(|node| job.enter(node, 1, Group::ALL, true));
    assert_eq!(job.releases([SERVER, heir]), [0, 0]);
}

#[test]
fn a_replacement_that_gives_up_a_slot_keeps_no_entry_for_it() {
    for has_passed_start in [false, true] {
        let mut job = Job::empty(2, 0, &RECOVERS);
        let double = job.join(Role::Worker, 1, None);
        job.node(double).member.add_slot();
        job.settle();
        if has_passed_start {
            job.enter_all(&[LOCAL, double], 8);
            job.enter_all(&[double], 9);
        }
        job.enter_all(&[double], 1);
        job.enter_all(&[double], 2);
        let (heir, before) = (job.replace(double, Role::Worker), usize::from(has_passed_start));
        job.node(heir).member.send(ToScheduler::LeaveSlot);
        job.settle();
        (1..=2).for_each(|ticket| job.enter_all(&[LOCAL], ticket));
        assert_eq!(job.releases([LOCAL]), [before + 1], "the second barrier needs the replacement");
    }
}

/// A stock node does not say which of its barriers is `Finalize`, so its adapter asks.
#[test]
fn a_stock_replacements_barrier_is_not_taken_for_that_of_start() {
    let mut job = Job::running(1, 1, &RECOVERS);
    job.enter_all(&[LOCAL], 1);
    let heir = job.replace(SERVER, Role::Server);
    assert_eq!([2, heir].map(|node| job.scheduler.is_next_barrier_final(node)), [Some(false), None]);
    job.enter_all(&[2], 1);
    assert_eq!(job.scheduler.is_next_barrier_final(heir), None);
    job.enter(LOCAL, 2, Group::ALL, true);
    assert_eq!(job.scheduler.is_next_barrier_final(heir), Some(true));
}

#[test]
fn a_late_customers_barrier_is_its_nodes_and_ends_nobodys_finalize() {
    for is_finalizing in [false, true] {
        let (mut job, worker) = (Job::running(1, 1, &[]), 2);
        job.node(worker).member.add_slot();
        job.enter(SERVER, 1, Group::ALL, true);
        if is_finalizing {
            job.enter(worker, 1, Group::ALL, true);
        }
        job.enter_all(&[worker], 2);
        job.enter(LOCAL, 1, Group::ALL, true);
        if !is_finalizing {
            assert_eq!(job.releases([LOCAL, SERVER, worker]), [0, 0, 1]);
            job.enter(worker, 1, Group::ALL, true);
        }
        assert_eq!(job.releases([LOCAL, SERVER, worker]), [1, 1, 2]);
    }
}

#[test]
fn a_further_worker_that_has_counted_the_barriers_is_waited_for_in_the_first_one() {
    let mut job = Job::running(1, 1, &[("PS_MAX_WORKERS", "2")]);
    let newcomer = job.join(Role::Worker, 1, None);
    job.node(newcomer).member.ask(1, ToScheduler::CountRounds { ticket: 1, group: Group::ALL });
    job.enter_all(&[0, 1, 2], 1);
    assert_eq!(job.releases([LOCAL]), [0]);
    job.enter(newcomer, 2, Group::ALL, false);
    assert_eq!(job.releases([LOCAL, newcomer]), [1, 2]);
}
