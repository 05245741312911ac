//! Requests as futures, and waits with a timeout.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use pslite_rs::{Batch, ErrorKind, Operation, Options, Origin, Pairs, Request, Responder, Server, Worker};

use crate::job::{Job, WAYS, ZMQ};

const PATIENCE: Duration = Duration::from_secs(60);

struct Tells(mpsc::Sender<()>);

impl Wake for Tells {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

fn waker() -> (Waker, mpsc::Receiver<()>) {
    let (sender, woken) = mpsc::channel();
    (Arc::new(Tells(sender)).into(), woken)
}

/// Polls only when woken, and so hangs if a wake-up is lost.
fn block_on<F: Future + Unpin>(mut future: F) -> F::Output {
    let (waker, woken) = waker();
    loop {
        match Pin::new(&mut future).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => woken.recv_timeout(PATIENCE).unwrap(),
        }
    }
}

/// A server that leaves the answers to the test.
fn silent_server(job: &Job) -> (mpsc::Receiver<Origin>, Responder<u32>) {
    let (server, (sender, requests)) = (Server::<u32>::new(&job.servers[0], 0).unwrap(), mpsc::channel());
    server.set_handler(move |request, _| sender.send(request.origin()).unwrap());
    (requests, server.responder())
}

fn pull(worker: &Worker<u32>) -> Request<Batch<u32>> {
    worker.request(Operation::Pull, Batch { keys: vec![1], ..Batch::default() }, Options::default()).unwrap()
}

#[test]
fn a_future_completes_with_no_thread_in_a_wait() {
    for way in WAYS.into_iter().chain(cfg!(feature = "zmq").then_some(ZMQ)) {
        let job = Job::start(1, 2, way);
        let (_servers, worker) = (job.summing_servers(), Worker::<u32>::new(&job.workers[0], 0, 0).unwrap());
        for (len, servers) in [(2, 1), (2, 2), (200_000, 2)] {
            let keys = job.keys(len as u64 + servers as u64)[..servers].to_vec();
            let mut batch = Batch { keys, vals: vec![0; len], lens: Vec::new() };
            for round in 1..=100 {
                batch.vals.fill(1);
                batch = block_on(worker.request(Operation::PushPull, batch, Options::default()).unwrap())
                    .unwrap();
                assert_eq!([batch.vals[0], batch.vals[len - 1]], [round; 2]);
            }
        }
        job.finalize();
    }
}

#[test]
fn a_wait_times_out_and_the_request_goes_on() {
    let job = Job::start(1, 1, WAYS[1]);
    let ((requests, responder), worker) = (silent_server(&job), Worker::new(&job.workers[0], 0, 0).unwrap());
    let request = pull(&worker);
    for limit in [Duration::ZERO, Duration::from_millis(50)] {
        assert!(!request.wait_timeout(limit));
        assert_eq!(worker.wait_timeout(request.timestamp(), limit), Ok(false));
    }
    responder.respond(&requests.recv().unwrap(), Pairs::new(&[1], &[8, 9])).unwrap();
    assert_eq!(worker.wait_timeout(request.timestamp(), Duration::MAX), Ok(true));
    assert_eq!(request.wait().unwrap().vals, [8, 9]);
    assert_eq!(worker.wait_timeout(99, Duration::ZERO).unwrap_err().kind(), ErrorKind::Misuse);
    job.finalize();
}

#[test]
fn a_dropped_request_keeps_its_arrays_until_its_reply_has_come() {
    let job = Job::start(1, 1, WAYS[0]);
    let ((requests, responder), worker) = (silent_server(&job), Worker::new(&job.workers[0], 0, 0).unwrap());
    let (batch, (waker, woken)) =
        (Batch { keys: vec![1], vals: vec![0u32; 9 << 20], lens: Vec::new() }, waker());
    let request = worker.request(Operation::Pull, batch, Options::default()).unwrap();
    let timestamp = request.timestamp();
    assert!(!request.poll_finished(&waker));
    drop((request, waker));
    // The output is so large that freeing it would have unmapped it.
    responder.respond(&requests.recv().unwrap(), Pairs::new(&[1], &vec![7; 9 << 20])).unwrap();
    assert_eq!((worker.wait(timestamp), woken.recv()), (Ok(()), Err(mpsc::RecvError)));
    job.finalize();
}

#[test]
fn a_rejection_or_a_failed_job_wakes_the_latest_waker() {
    let job = Job::start(1, 1, WAYS[1]);
    let ((requests, responder), worker) = (silent_server(&job), Worker::new(&job.workers[0], 0, 0).unwrap());
    for kind in [ErrorKind::Rejected, ErrorKind::JobFailed] {
        let (request, [(old, was_old_woken), (new, woken)]) = (pull(&worker), [waker(), waker()]);
        assert!(!request.poll_finished(&old) && !request.poll_finished(&new));
        match (kind, requests.recv().unwrap()) {
            (ErrorKind::Rejected, origin) => responder.reject(&origin, "no").unwrap(),
            _ => job.scheduler.fail("no"),
        }
        woken.recv_timeout(PATIENCE).unwrap();
        assert_eq!(block_on(request).unwrap_err().kind(), kind);
        assert!(was_old_woken.try_recv().is_err());
    }
}
