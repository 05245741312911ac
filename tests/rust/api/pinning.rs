use pslite_rs::{Options, Route, Worker};

use crate::job::{Job, WAYS, Way};

const LEN: usize = 100_000;
const RDMA: Way = (&[("PS_TRANSPORT", "rdma")], |route| matches!(route, Route::Rdma { .. }));

/// Returns how many bytes the worker has copied for RDMA.
fn add_pinned_values(job: &Job) -> u64 {
    let (_servers, worker) = (job.summing_servers(), Worker::<u32>::new(&job.workers[0], 0, 0).unwrap());
    let mut vals = job.workers[0].pin_owned(vec![3; LEN]);
    for _ in 0..2 {
        assert_eq!(worker.push_pull(&[1], &mut vals, &mut [], Options::default()), Ok(LEN));
    }
    let registered = job.workers[0].statistics().registered_bytes;
    assert!(vals.into_inner() == [6; LEN]);
    assert!(registered == 0 || job.workers[0].statistics().registered_bytes < registered);
    job.finalize();
    job.workers[0].statistics().rdma_staged_bytes
}

#[test]
fn a_pinned_array_is_like_any_other_without_rdma() {
    assert_eq!(add_pinned_values(&Job::start(1, 1, WAYS[0])), 0);
}

#[test]
#[ignore = "`make test-rdma` runs it"]
fn rdma_uses_a_pinned_array_in_place_without_a_cache() {
    let job = Job::start_with(1, 1, RDMA, &[("PS_RDMA_CACHE_BYTES", "0")]);
    assert!(add_pinned_values(&job) < LEN as u64);
}
