//! How requests and nodes end.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use pslite_rs::{Batch, ErrorKind, Group, JobStatus, Node, Operation, Options, Pairs, Role, Server, Worker};

use crate::harness::eventually;
use crate::job::{Job, WAYS, ZMQ};

#[test]
fn finalize_lets_every_request_finish_first() {
    for way in WAYS {
        let job = Job::start(1, 1, way);
        let (_servers, worker) = (job.summing_servers(), Worker::<u32>::new(&job.workers[0], 0, 0).unwrap());
        let finished = Arc::new(AtomicUsize::new(0));
        // More than the server admits at once.
        for _ in 0..60 {
            let (batch, finished) =
                (Batch { keys: vec![1], vals: vec![1; 100_000], lens: Vec::new() }, finished.clone());
            let count = move |result: Result<_, _>, _| _ = finished.fetch_add(result.is_ok().into(), SeqCst);
            worker.submit(Operation::PushPull, batch, Options::default(), count).unwrap();
        }
        job.finalize();
        assert_eq!(finished.load(SeqCst), 60);
    }
}

#[test]
fn finalize_waits_for_the_replacement_of_a_server_that_dies_meanwhile() {
    for way in WAYS.into_iter().chain(cfg!(feature = "zmq").then_some(ZMQ)) {
        let more = [("PS_RECOVERY_TIMEOUT", "50"), ("PS_START_TIMEOUT", "20")];
        let (job, heir) = (Job::start_with(1, 1, way, &more), Node::new());
        let [doomed, heirs] = [&job.servers[0], &heir].map(|node| Server::<u8>::new(node, 0).unwrap());
        let (_unblock, blocked) = mpsc::channel::<()>();
        doomed.set_handler(move |_, _| _ = blocked.recv());
        heirs.set_handler(|request, responder| {
            std::thread::sleep(Duration::from_millis(100));
            responder.respond(&request.origin(), Pairs::default()).unwrap()
        });
        let (worker, (done, result)) = (Worker::<u8>::new(&job.workers[0], 0, 0).unwrap(), mpsc::channel());
        let batch = Batch { keys: vec![1], vals: vec![1], lens: Vec::new() };
        let report = move |result, _| done.send(result).unwrap();
        worker.submit(Operation::Push, batch, Options::default(), report).unwrap();

        std::thread::scope(|scope| {
            job.nodes().for_each(|node| _ = scope.spawn(|| node.finalize()));
            // The server and the scheduler are in the final barrier, and the worker waits for its fence.
            let status = || JobStatus::query("127.0.0.1", job.port, None, Duration::from_secs(50)).unwrap();
            if way.0 == ZMQ.0 {
                std::thread::sleep(Duration::from_millis(200));
            } else {
                eventually("two nodes are in the barrier", || {
                    status().barriers.iter().any(|barrier| barrier.arrived.len() >= 2)
                });
            }
            job.servers[0].die("it has had enough");
            heir.start(&job.config(Role::Server, 0)).unwrap();
            heir.finalize().unwrap();
        });
        assert_eq!(result.try_recv(), Ok(Ok(())));
    }
}

#[test]
fn a_stuck_job_describes_itself_inside_and_out() {
    let job = Job::start(1, 1, WAYS[0]);
    let worker = Worker::<u32>::new(&job.workers[0], 0, 0).unwrap();
    let batch = Batch { keys: vec![7], vals: vec![1], lens: Vec::new() };
    worker.submit(Operation::Push, batch, Options::default(), |_, _| {}).unwrap();
    let pending = job.workers[0].pending_requests(8);
    assert_eq!((pending.len(), pending[0].key), (1, Some(7)));
    assert_eq!(pending[0].awaited, [job.servers[0].identity().unwrap().id]);
    eventually("the request is queued", || job.servers[0].statistics().requests_queued > 0);

    let status = JobStatus::query("127.0.0.1", job.port, None, Duration::from_secs(50)).unwrap();
    let reports: Vec<_> = status.nodes.iter().map(|node| node.report.as_ref().unwrap()).collect();
    assert_eq!(reports[1].statistics, job.servers[0].statistics());
    assert_eq!(reports[2].oldest_requests[0].description, pending[0].description);
    assert_eq!(reports[2].links, job.workers[0].links());
}

#[test]
fn only_what_needs_a_leaver_fails() {
    for way in WAYS {
        let job = Job::start(1, 2, way);
        let (_servers, worker) = (job.summing_servers(), Worker::<u32>::new(&job.workers[0], 0, 0).unwrap());
        job.servers[1].leave().unwrap();
        let (keys, options) = (job.keys(0), Options::default());
        assert_eq!(worker.push(Pairs::new(&keys, &[1, 2]), options).unwrap_err().kind(), ErrorKind::PeerLeft);
        assert_eq!(job.workers[0].barrier(Group::ALL).unwrap_err().kind(), ErrorKind::PeerLeft);
        assert_eq!(worker.push(Pairs::new(&keys[..1], &[1]), options), Ok(()));
        job.finalize();
    }
}

#[test]
fn a_panic_in_a_handler_reaches_every_callback_and_node() {
    for way in WAYS {
        let job = Job::start(1, 1, way);
        let (failed, failures) = mpsc::channel();
        for node in job.nodes() {
            let failed = failed.clone();
            node.on_failure(move |error| failed.send(error.clone()).unwrap());
        }
        let (server, worker) = (
            Server::<u8>::new(&job.servers[0], 0).unwrap(),
            Worker::<u8>::new(&job.workers[0], 0, 0).unwrap(),
        );
        server.set_handler(|_, _| panic!("out of cheese"));
        let batch = Batch { keys: vec![1], vals: vec![0; 1 << 20], lens: Vec::new() };
        worker
            .submit(Operation::Push, batch, Options::default(), move |result, _| {
                failed.send(result.unwrap_err()).unwrap()
            })
            .unwrap();

        for error in failures.iter().take(4).chain(job.nodes().map(|node| node.finalize().unwrap_err())) {
            let text = error.message();
            assert_eq!(error.kind(), ErrorKind::JobFailed);
            assert!(
                text.starts_with("the job has failed: server 0 (")
                    && text.ends_with("a request handler panicked: out of cheese"),
                "{text}"
            );
        }
    }
}

#[test]
fn dropping_a_worker_abandons_its_requests_and_frees_its_ids() {
    let job = Job::start(1, 1, WAYS[1]);
    let worker = Worker::<u8>::new(&job.workers[0], 0, 0).unwrap();
    assert!(Worker::<u8>::new(&job.workers[0], 0, 0).is_err_and(|error| error.kind() == ErrorKind::Misuse));
    let (done, result) = mpsc::channel();
    let batch = Batch { keys: vec![1], vals: vec![0; 1 << 20], lens: Vec::new() };
    let first = worker
        .submit(Operation::Push, batch, Options::default(), move |result, _| done.send(result).unwrap())
        .unwrap();
    drop(worker);
    assert_eq!(result.try_recv().unwrap().unwrap_err().kind(), ErrorKind::Abandoned);

    let worker = Worker::<u8>::new(&job.workers[0], 0, 0).unwrap();
    let second =
        worker.submit(Operation::Push, Batch::default(), Options::default(), |result, _| result.unwrap());
    assert!(second.unwrap() > first, "a late reply must not be taken for a new request's");
    job.finalize();
}

#[test]
fn a_node_that_has_not_started_refuses_work() {
    let node = Node::new();
    let error =
        Worker::<u8>::new(&node, 0, 0).unwrap().push(Pairs::new(&[1], &[1]), Options::default()).unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Misuse, "the node has not been started"));
    assert_eq!(node.barrier(Group::ALL), Err(error));
}

#[test]
fn two_handlers_may_finalize_at_once() {
    let job = Arc::new(Job::start(2, 1, WAYS[0]));
    let (server, both_inside) = (Server::<u32>::new(&job.servers[0], 0).unwrap(), std::sync::Barrier::new(2));
    let (finalized, results) = mpsc::channel();
    let own_job = job.clone();
    let handler = move |request: pslite_rs::Received<u32>, responder: &pslite_rs::Responder<u32>| {
        both_inside.wait();
        responder.respond(&request.origin(), Pairs::default()).unwrap();
        finalized.send(own_job.servers[0].finalize()).unwrap();
    };
    server.set_concurrent_handler(2, handler).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| job.scheduler.finalize().unwrap());
        for node in &job.workers {
            scope.spawn(move || {
                let worker = Worker::<u32>::new(node, 0, 0).unwrap();
                worker.push(Pairs { keys: &[1], vals: &[1], lens: &[] }, Options::default()).unwrap();
                node.leave().unwrap();
            });
        }
    });
    for _ in 0..2 {
        assert_eq!(results.recv_timeout(Duration::from_secs(30)), Ok(Ok(())));
    }
}
