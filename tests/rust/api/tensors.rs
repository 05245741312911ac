use std::sync::{Arc, mpsc};

use pslite_rs::{ErrorKind, Node, Operation, Options, Pairs, Server, TensorBatch, Worker};

use crate::job::{Job, WAYS};

const LEN: usize = 300_001;
const BYTES: u64 = 4 * LEN as u64;

fn ramp(factor: u32) -> Vec<u32> {
    (0..LEN as u32).map(|index| index * factor).collect()
}

/// The server's reply is a new tensor with twice the values.
fn doubling_server(job: &Arc<Job>) -> Server<u32> {
    let (server, job) = (Server::<u32>::new(&job.servers[0], 0).unwrap(), job.clone());
    server.set_handler(move |request, responder| {
        let mut doubled = job.servers[0].tensor::<u32>(LEN).unwrap();
        assert!(doubled.iter().all(|&val| val == 0));
        doubled.iter_mut().zip(request.pairs().vals).for_each(|(into, val)| *into = 2 * val);
        responder
            .respond_with(&request.origin(), ([1], doubled), |(keys, vals)| Pairs::new(keys, vals))
            .unwrap();
    });
    server
}

/// Returns the bytes that the worker and the server have let the other copy.
fn double_four_times(job: Job) -> [u64; 2] {
    let job = Arc::new(job);
    let (_server, worker) = (doubling_server(&job), Worker::<u32>::new(&job.workers[0], 0, 0).unwrap());
    let mut vals = job.workers[0].tensor(LEN).unwrap();
    vals.copy_from_slice(&ramp(1));
    for _ in 0..3 {
        assert_eq!(worker.push_pull(&[1], &mut vals, &mut [], Options::default()), Ok(LEN));
    }
    let (batch, (done, result)) = (TensorBatch { keys: vec![1], vals, lens: Vec::new() }, mpsc::channel());
    let report = move |result, batch| done.send((result, batch)).unwrap();
    worker.submit_tensor(Operation::PushPull, batch, Options::default(), report).unwrap();
    let (result, batch) = result.recv().unwrap();
    job.finalize();
    assert!(result == Ok(LEN) && *batch.vals == ramp(16));
    [&job.workers[0], &job.servers[0]].map(|node| node.statistics().tensor_copied_bytes)
}

#[test]
fn a_peer_on_this_host_copies_tensors_from_the_second_on() {
    assert_eq!(
        WAYS.map(|way| double_four_times(Job::start(1, 1, way))),
        [[0; 2], [3 * BYTES; 2], [3 * BYTES; 2]]
    );
}

#[test]
fn tensors_beyond_the_budget_are_private() {
    for budget in ["0", "1", "1 MiB", "9999999999 GiB"] {
        let job = Job::start_with(1, 1, WAYS[2], &[("PS_SHM_POOL_BYTES", budget)]);
        assert_eq!(double_four_times(job), [0; 2], "{budget}");
    }
}

#[test]
fn a_tensor_is_counted_until_it_is_dropped_and_outlives_its_node() {
    assert_eq!(Node::new().tensor::<u8>(1).err().unwrap().kind(), ErrorKind::Misuse);
    let job = Job::start(1, 1, WAYS[1]);
    let [mut kept, dropped, empty] = [LEN, LEN, 0].map(|len| job.workers[0].tensor::<u32>(len).unwrap());
    assert_eq!((job.workers[0].statistics().tensor_shared_bytes, empty.len()), (2 * BYTES, 0));
    drop(dropped);
    assert_eq!(job.workers[0].statistics().tensor_shared_bytes, BYTES);
    assert!(
        job.workers[0]
            .tensor::<u32>(usize::MAX)
            .is_err_and(|error| error.message().contains("cannot allocate"))
    );
    job.finalize();
    drop(job);
    kept.copy_from_slice(&ramp(3));
    assert!(*kept == ramp(3));
}
