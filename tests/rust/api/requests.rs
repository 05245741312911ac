use std::sync::{Arc, mpsc};
use std::thread;

use pslite_rs::{
    Batch, ErrorKind, Group, Key, Node, Operation, Options, Pairs, Result, Role, Server, TensorBatch, Worker,
};

use crate::job::{Job, WAYS, ZMQ};

#[test]
fn values_of_every_size_are_summed_in_place() {
    for way in WAYS {
        let job = Job::start(1, 3, way);
        let (_servers, worker) = (job.summing_servers(), Worker::<u32>::new(&job.workers[0], 0, 0).unwrap());
        for per_key in [0, 1, 1024, 1149, 1151, 4097, 8192, 65_537, 700_001] {
            let (keys, pushed) = (job.keys(per_key), (0..3 * per_key as u32).collect::<Vec<_>>());
            worker.push(Pairs::new(&keys, &pushed), Options::default()).unwrap();
            let (mut vals, mut lens) = (pushed.clone(), [per_key as i32; 3]);
            assert_eq!(worker.push_pull(&keys, &mut vals, &mut lens, Options::default()), Ok(pushed.len()));
            assert!(vals.iter().zip(&pushed).all(|(sum, val)| *sum == 2 * val));

            let (mut longer, mut lens) = (vec![7; pushed.len() + 5], [0; 3]);
            assert_eq!(worker.pull(&keys, &mut longer, &mut lens, Options::default()), Ok(pushed.len()));
            assert!(longer == [vals, vec![7; 5]].concat() && lens == [per_key as i32; 3]);
        }
        job.finalize();
    }
}

#[test]
fn no_push_of_many_threads_is_lost() {
    const ROUNDS: u32 = 150;
    for way in WAYS {
        let job = Job::start(2, 2, way);
        let _servers = job.summing_servers();
        let workers: Vec<_> =
            job.workers.iter().map(|node| Worker::<u32>::new(node, 0, 0).unwrap()).collect();
        let sizes = [2, 6000, 40_000];
        thread::scope(|scope| {
            for (worker, len) in workers.iter().flat_map(|worker| sizes.map(|len| (worker, len))) {
                let batch = Batch { keys: job.keys(len as u64), vals: vec![1; len], lens: Vec::new() };
                scope.spawn(move || {
                    let submit = |round: u32| {
                        let options = Options::default().priority(round as i32 % 3);
                        worker
                            .submit(Operation::Push, batch.clone(), options, |result, _| result.unwrap())
                            .unwrap()
                    };
                    (0..ROUNDS)
                        .map(submit)
                        .collect::<Vec<_>>()
                        .into_iter()
                        .for_each(|timestamp| worker.wait(timestamp).unwrap());
                });
            }
        });
        for len in sizes {
            let (done, pulled) = mpsc::channel();
            let batch = Batch { keys: job.keys(len as u64), ..Batch::default() };
            workers[0]
                .submit(Operation::Pull, batch, Options::default(), move |_, batch| done.send(batch).unwrap())
                .unwrap();
            assert!(pulled.recv().unwrap().vals == vec![2 * ROUNDS; len]);
        }
        job.finalize();
    }
}

#[test]
fn a_reply_may_come_late_from_another_thread_without_a_copy() {
    for way in WAYS {
        let job = Job::start(1, 1, way);
        let (server, worker) = (
            Server::<u8>::new(&job.servers[0], 4).unwrap(),
            Worker::<u8>::new(&job.workers[0], 4, 9).unwrap(),
        );
        let (keep, kept) = mpsc::channel();
        server.set_handler(move |request, _| keep.send(request).unwrap());
        let (store, mut vals) = (Arc::new(([5], vec![3; 1 << 20])), vec![1; 1 << 20]);
        let mut request = thread::scope(|scope| {
            scope.spawn(|| worker.push_pull(&[5], &mut vals, &mut [], Options::default().cmd(-8)).unwrap());
            let request = kept.recv().unwrap();
            server
                .responder()
                .respond_with(&request.origin(), store.clone(), |store| Pairs::new(&store.0, &store.1))
                .unwrap();
            request
        });
        job.finalize();
        drop((server, worker, job));
        assert!(vals == store.1 && Arc::strong_count(&store) == 1);
        assert!(request.origin().options().cmd == -8 && *request.vals_mut() == *vec![1; 1 << 20]);
    }
}

#[test]
fn a_reply_that_does_not_fit_fails_its_request_alone() {
    let job = Job::start(1, 1, WAYS[0]);
    let (_servers, worker) = (job.summing_servers(), Worker::<u32>::new(&job.workers[0], 0, 0).unwrap());
    worker.push(Pairs::new(&[1], &[4; 5000]), Options::default()).unwrap();
    let mut short = [9; 4999];
    let error = worker.pull(&[1], &mut short, &mut [], Options::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadReply);
    assert_eq!(
        error.message(),
        "the pull of key 1 failed: the replies have 5000 values, and the output has room for 4999"
    );
    assert!(short == [9; 4999]);
    assert_eq!(worker.pull(&[1], &mut [0; 5000], &mut [], Options::default()), Ok(5000));
    job.finalize();
}

#[test]
fn keys_in_any_order_are_summed_in_place_in_slices_batches_and_tensors() {
    // With recovery, the permuted copy is what a replacement would be sent.
    for more in [&[][..], &[("PS_RECOVERY_TIMEOUT", "50")]] {
        let job = Job::start_with(1, 2, WAYS[1], more);
        let (_servers, worker) = (job.summing_servers(), Worker::<u32>::new(&job.workers[0], 0, 0).unwrap());
        for per_key in [1, 20_000] {
            let keys = vec![Key::MAX - per_key, per_key, job.keys(0)[1], 0];
            let pushed: Vec<u32> = (0..4 * per_key as u32).collect();
            let times = |factor: u32| pushed.iter().map(|val| factor * val).collect::<Vec<_>>();
            worker.push(Pairs::new(&keys, &pushed), Options::default()).unwrap();

            let mut vals = pushed.clone();
            assert_eq!(worker.push_pull(&keys, &mut vals, &mut [], Options::default()), Ok(pushed.len()));
            assert!(vals == times(2));

            let mut batch = TensorBatch {
                keys: keys.clone(),
                vals: job.workers[0].tensor(pushed.len()).unwrap(),
                lens: vec![per_key as i32; 4],
            };
            batch.vals.copy_from_slice(&pushed);
            let (done, pulled) = mpsc::channel();
            let report = move |result: Result<usize>, batch| done.send(result.map(|_| batch)).unwrap();
            worker.submit_tensor(Operation::PushPull, batch, Options::default(), report).unwrap();
            assert!(*pulled.recv().unwrap().unwrap().vals == times(3));

            let (done, pulled) = mpsc::channel();
            let batch = Batch { keys: vec![keys[0], keys[2]], ..Batch::default() };
            worker
                .submit(Operation::Pull, batch, Options::default(), move |_, batch| done.send(batch).unwrap())
                .unwrap();
            let sums = times(3);
            let rows: Vec<_> = sums.chunks(per_key as usize).collect();
            assert!(pulled.recv().unwrap().vals == [rows[0], rows[2]].concat());
        }
        job.finalize();
    }
}

#[test]
fn a_rejection_fails_its_request_alone() {
    for way in WAYS.into_iter().chain(cfg!(feature = "zmq").then_some(ZMQ)) {
        let job = Job::start(1, 1, way);
        let (server, worker) = (
            Server::<u8>::new(&job.servers[0], 0).unwrap(),
            Worker::<u8>::new(&job.workers[0], 0, 0).unwrap(),
        );
        server.set_handler(|request, responder| match request.pairs().keys {
            [1] => responder.respond(&request.origin(), Pairs::default()).unwrap(),
            _ => responder.reject(&request.origin(), "it is unknown").unwrap(),
        });
        server.commands().set_request_handler(|command| command.reject("not now").unwrap());

        let (done, result) = mpsc::channel();
        let batch = Batch { keys: vec![2], vals: vec![1], lens: Vec::new() };
        worker
            .submit(Operation::Push, batch, Options::default(), move |result, _| done.send(result).unwrap())
            .unwrap();
        let error = result.recv().unwrap().unwrap_err();
        let expected = "the push of key 2 failed: server 0 rejected it: it is unknown";
        assert_eq!((error.kind(), error.message()), (ErrorKind::Rejected, expected));
        let error = worker.wait(worker.commands().request(5, b"", Group::SERVERS).unwrap()).unwrap_err();
        assert_eq!(error.message(), "the command 5 failed: server 0 rejected it: not now");
        worker.push(Pairs::new(&[1], &[1]), Options::default()).unwrap();
        job.finalize();
    }
}

#[test]
fn numbers_of_another_type_are_rejected_and_other_types_count_as_bytes() {
    fn push<T: bytemuck::Pod + Send>(job: &Job, vals: &[T]) -> std::result::Result<(), String> {
        let worker = Worker::<T>::new(&job.workers[0], 0, 0).unwrap();
        worker.push(Pairs::new(&[1], vals), Options::default()).map_err(|error| {
            assert_eq!(error.kind(), ErrorKind::Rejected);
            error.message().replace("the push of key 1 failed: server 0 rejected it: ", "")
        })
    }
    let job = Job::start(1, 1, WAYS[0]);
    let _servers = job.summing_servers();
    let clash = |name| Err(format!("the worker's values are {name}, and the server's are uint32_t (u32)"));
    assert_eq!(push(&job, &[1f32]), clash("float (f32)"));
    assert_eq!(push(&job, &[1f64]), clash("double (f64)"));
    assert_eq!(push(&job, &[1i32]), clash("int32_t (i32)"));
    assert_eq!(push(&job, &[1usize]), clash("uint64_t (u64)"));
    assert_eq!(push(&job, &[1u8; 6]), Err("its values have 6 bytes, and the server's have 4 each".into()));
    assert_eq!([push(&job, &[1u32]), push(&job, &[1i8; 4]), push(&job, &[[1u16; 2]])], [const { Ok(()) }; 3]);
    job.finalize();
}

#[test]
fn a_replacement_gets_its_share_of_keys_that_were_not_grouped() {
    const PER_KEY: usize = 20_000;
    let (job, heir) = (Job::start_with(1, 2, WAYS[2], &[("PS_RECOVERY_TIMEOUT", "50")]), Node::new());
    let [doomed, other, heirs] =
        [&job.servers[0], &job.servers[1], &heir].map(|node| Server::<u32>::new(node, 0).unwrap());
    let (arrived, arrivals) = mpsc::channel();
    doomed.set_handler(move |_, _| arrived.send(()).unwrap());
    for server in [&other, &heirs] {
        server
            .set_handler(|request, responder| responder.respond(&request.origin(), request.pairs()).unwrap());
    }
    let (worker, (done, echoes)) = (Worker::<u32>::new(&job.workers[0], 0, 0).unwrap(), mpsc::channel());
    let batches = [0, 1].map(|first| Batch {
        keys: vec![1, Key::MAX, 2],
        vals: (first..).take(3 * PER_KEY).collect(),
        lens: Vec::new(),
    });
    // The second copy would reuse the memory of the first, if that had been let go of on delivery.
    for batch in batches.clone() {
        let done = done.clone();
        let report = move |result: Result<()>, batch| done.send(result.map(|()| batch)).unwrap();
        worker.submit(Operation::PushPull, batch, Options::default(), report).unwrap();
        arrivals.recv().unwrap();
    }
    job.servers[0].die("it has had enough");
    heir.start(&job.config(Role::Server, 0)).unwrap();
    for batch in batches {
        assert!(echoes.recv().unwrap() == Ok(batch));
    }
    thread::scope(|scope| job.nodes().chain([&heir]).for_each(|node| _ = scope.spawn(|| node.finalize())));
}

#[test]
fn a_concurrent_handler_serves_workers_side_by_side() {
    for way in WAYS {
        let job = Job::start(3, 1, way);
        let (server, all_inside) =
            (Server::<u32>::new(&job.servers[0], 0).unwrap(), std::sync::Barrier::new(3));
        let handler = move |request: pslite_rs::Received<u32>, responder: &pslite_rs::Responder<u32>| {
            all_inside.wait();
            responder.respond(&request.origin(), request.pairs()).unwrap();
        };
        server.set_concurrent_handler(3, handler).unwrap();
        let refusal = server.set_concurrent_handler(2, |_, _| ()).unwrap_err();
        assert_eq!(refusal.message(), "the app can have from 3 to 256 handler threads, and not 2");
        std::thread::scope(|scope| {
            for (rank, node) in (0..).zip(&job.workers) {
                scope.spawn(move || {
                    let worker = Worker::<u32>::new(node, 0, 0).unwrap();
                    for round in 0..20 {
                        let mut vals = [rank, round];
                        assert_eq!(worker.push_pull(&[1], &mut vals, &mut [], Options::default()), Ok(2));
                        assert_eq!(vals, [rank, round]);
                    }
                });
            }
        });
        job.finalize();
    }
}
