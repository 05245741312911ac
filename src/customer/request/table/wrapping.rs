//! Whole jobs whose timestamps wrap. Only from here can a table be moved to just before that.

use std::sync::mpsc;

use crate::{Batch, Operation, Options, Worker};

#[allow(dead_code, reason = "the tests of the API use the rest")]
#[path = "../../../../tests/rust/api/job.rs"]
mod job;

const BEFORE: i32 = 50;
/// Sent with the frames, and apart from them.
const LENS: [usize; 2] = [3, 10_000];

#[test]
fn a_job_sums_across_the_wrap() {
    for way in job::WAYS {
        let job = job::Job::start(1, 2, way);
        let _servers = job.summing_servers();
        let worker = Worker::<u32>::new(&job.workers[0], 0, 0).unwrap();
        worker.commands().customer.endpoint.table.lock().skip_to(i32::MAX - BEFORE + 1);

        // Callbacks wait until all are submitted, so that requests from both sides are in the table at once.
        let (done, results) = mpsc::sync_channel(0);
        let submit = |number: i32| {
            let (kind, done) = (number as usize % 2, done.clone());
            let batch =
                Batch { keys: job.keys(kind as u64), vals: vec![1; 2 * LENS[kind]], lens: Vec::new() };
            let report = move |result, batch: Batch<u32>| done.send((number, result, batch.vals)).unwrap();
            worker.submit(Operation::PushPull, batch, Options::default(), report).unwrap()
        };
        let timestamps: Vec<_> = (0..2 * BEFORE).map(submit).collect();
        let mut results: Vec<_> = results.into_iter().take(timestamps.len()).collect();
        assert_eq!(timestamps, Vec::from_iter((i32::MAX - BEFORE + 1..=i32::MAX).chain(0..BEFORE)));

        results.sort_by_key(|&(number, ..)| number);
        for (expected, (number, result, sums)) in (0..).zip(results) {
            assert_eq!((number, result), (expected, Ok(())));
            assert!(
                sums == vec![number as u32 / 2 + 1; 2 * LENS[number as usize % 2]],
                "of request {number}"
            );
        }
        timestamps.into_iter().for_each(|timestamp| worker.wait(timestamp).unwrap());
        job.finalize();
    }
}
