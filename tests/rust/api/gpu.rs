//! Values in GPU memory, on the double of CUDA's driver. Its memory faults if the host touches it.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, mpsc};

use cudarc::driver::sys::{self as cuda, CUstream};
use pslite_rs::{
    ErrorKind, GpuArray, GpuBatch, GpuPath, Node, Operation, Options, Pairs, Route, Server, Worker,
};

use crate::harness::built;
use crate::job::{Job, WAYS};

static DOUBLE: LazyLock<libloading::Library> = LazyLock::new(|| {
    let path = built("build/tests/cuda/libcuda.so");
    // SAFETY: it is the double, which a later search for the driver's name then finds.
    unsafe { libloading::Library::new(path) }.unwrap()
});

/// Makes calls on GPU 0, with a stream of their own.
fn on_gpu<T>(calls: impl FnOnce(CUstream) -> T) -> T {
    LazyLock::force(&DOUBLE);
    let (mut context, mut stream) = (null_mut(), null_mut());
    // SAFETY: the outputs are writable.
    unsafe {
        cuda::cuInit(0).result().unwrap();
        cuda::cuDevicePrimaryCtxRetain(&mut context, 0).result().unwrap();
        cuda::cuCtxPushCurrent_v2(context).result().unwrap();
        cuda::cuStreamCreate(&mut stream, 1).result().unwrap();
        let result = calls(stream);
        cuda::cuCtxPopCurrent_v2(&mut context).result().unwrap();
        result
    }
}

struct Allocation(u64);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this value owns the allocation.
        on_gpu(|_| unsafe { cuda::cuMemFree_v2(self.0) }.result().unwrap());
    }
}

fn holding(values: &[u32]) -> GpuArray<u32> {
    // SAFETY: the memory is new and long enough, and the array keeps it.
    on_gpu(|stream| unsafe {
        let (mut address, bytes) = (0, size_of_val(values));
        cuda::cuMemAlloc_v2(&mut address, bytes).result().unwrap();
        cuda::cuMemcpyHtoDAsync_v2(address, values.as_ptr().cast(), bytes, stream).result().unwrap();
        cuda::cuStreamSynchronize(stream).result().unwrap();
        GpuArray::new(0, address, values.len(), Arc::new(Allocation(address))).unwrap()
    })
}

fn values_of(array: &GpuArray<u32>) -> Vec<u32> {
    let mut values = vec![0u32; array.len()];
    // SAFETY: both are that long, until the copy has ended.
    on_gpu(|stream| unsafe {
        let (into, bytes) = (values.as_mut_ptr().cast(), size_of_val(&values[..]));
        cuda::cuMemcpyDtoHAsync_v2(into, array.address(), bytes, stream).result().unwrap();
        cuda::cuStreamSynchronize(stream).result().unwrap();
    });
    values
}

/// Returns the batch as the callback has got it.
fn run(worker: &Worker<u32>, operation: Operation, keys: &[u64], vals: GpuArray<u32>) -> GpuBatch<u32> {
    let ((sender, receiver), batch) =
        (mpsc::channel(), GpuBatch { keys: keys.into(), vals, lens: Vec::new() });
    let done = move |result: pslite_rs::Result<()>, batch| sender.send(result.map(|()| batch)).unwrap();
    worker.wait(worker.submit_gpu(operation, batch, Options::default(), done).unwrap()).unwrap();
    receiver.recv().unwrap().unwrap()
}

fn bytes_by(node: &Node, path: GpuPath) -> u64 {
    node.gpu_traffic().iter().filter(|traffic| traffic.path == path).map(|traffic| traffic.bytes).sum()
}

#[test]
fn host_servers_sum_values_of_every_size_for_a_gpu() {
    for way in WAYS {
        let job = Job::start(1, 3, way);
        let (_servers, worker) = (job.summing_servers(), Worker::new(&job.workers[0], 0, 0).unwrap());
        let mut moved = 0;
        for per_key in [1, 1151, 4097, 8192, 131_072, 131_073, 400_001] {
            let (keys, pushed) = (job.keys(per_key), (0..3 * per_key as u32).collect::<Vec<_>>());
            let doubled: Vec<_> = pushed.iter().map(|value| 2 * value).collect();
            let block = holding(&[&[7], &pushed[..], &[7]].concat());
            let inner = block.segment(1..1 + pushed.len());
            run(&worker, Operation::Push, &keys, inner.clone());
            run(&worker, Operation::PushPull, &keys, inner);
            assert!(values_of(&block) == [&[7], &doubled[..], &[7]].concat());

            let pulled = run(&worker, Operation::Pull, &keys, block.clone()).vals;
            assert!(values_of(&pulled) == doubled && pulled.address() == block.address());
            moved += 4 * size_of_val(&pushed[..]) as u64;
        }
        assert_eq!(bytes_by(&job.workers[0], GpuPath::Staged), moved);
        assert_eq!(job.workers[0].statistics().gpu_staged_bytes, moved);
        assert!(job.servers.iter().all(|server| server.gpu_traffic().is_empty()));
        job.finalize();
    }
}

#[test]
fn a_server_receives_into_a_gpu_and_answers_from_there() {
    for way in WAYS {
        let job = Job::start(1, 1, way);
        let (server, worker) =
            (Server::<u32>::new(&job.servers[0], 0).unwrap(), Worker::new(&job.workers[0], 0, 0).unwrap());
        let (pushed, buffer) = ((0..300_000).collect::<Vec<u32>>(), holding(&[0; 400_000]));
        server.receive_into_gpu(job.workers[0].identity().unwrap().id, 5, buffer.clone()).unwrap();
        server.set_handler(move |request, responder| {
            let (vals, pairs) = (request.gpu_vals().unwrap(), request.pairs());
            assert_eq!(
                (vals.address(), vals.len(), pairs),
                (buffer.address(), 300_000, Pairs::new(&[5], &[]))
            );
            let reply = GpuBatch { keys: vec![5], vals: vals.segment(100_000..300_000), lens: Vec::new() };
            responder.respond_gpu(&request.origin(), Arc::new(reply)).unwrap();
        });
        let pulled = run(&worker, Operation::PushPull, &[5], holding(&pushed)).vals;
        assert!(values_of(&pulled) == pushed[100_000..]);

        let is_tcp = matches!(job.workers[0].links()[0].route, Route::Tcp { .. });
        job.finalize();
        for node in [&job.workers[0], &job.servers[0]] {
            assert_eq!(bytes_by(node, if is_tcp { GpuPath::Staged } else { GpuPath::Ipc }), 2_000_000);
        }
    }
}

#[test]
fn a_pinned_array_needs_no_device_buffer_until_it_is_dropped() {
    let job = Job::start_with(1, 1, WAYS[2], &[("PS_GPU_BUFFER_BYTES", "0")]);
    let (server, worker) =
        (Server::<u32>::new(&job.servers[0], 0).unwrap(), Worker::new(&job.workers[0], 0, 0).unwrap());
    server.receive_into_gpu(job.workers[0].identity().unwrap().id, 5, holding(&[0; 100_000])).unwrap();
    server.set_handler(|request, responder| {
        assert!(values_of(&request.gpu_vals().unwrap()) == [7; 100_000]);
        responder.respond(&request.origin(), Pairs::new(&[], &[])).unwrap();
    });
    let vals = holding(&[7; 100_000]);
    run(&worker, Operation::Push, &[5], vals.clone().pinned(&job.workers[0]));
    run(&worker, Operation::Push, &[5], vals);
    job.finalize();
    let paths = job.workers[0].gpu_traffic();
    assert!(paths[0].path == GpuPath::Ipc && paths[1].reason.contains("not pinned"), "{paths:?}");
}

/// Once the sender is used, each byte of the first `filled` values becomes 1, and the array's event completes.
fn filled_on_cue(values: &[u32], filled: usize) -> (GpuArray<u32>, mpsc::Sender<()>) {
    unsafe extern "C" fn await_cue(cue: *mut c_void) {
        // SAFETY: the pointer is the box that `cuLaunchHostFunc` was given.
        unsafe { Box::from_raw(cue.cast::<mpsc::Receiver<()>>()) }.recv().unwrap();
    }
    let ((cue, cued), vals) = (mpsc::channel::<()>(), holding(values));
    // SAFETY: the event is never destroyed, and the array outlasts the work on it.
    let vals = on_gpu(|stream| unsafe {
        let mut event = null_mut();
        cuda::cuEventCreate(&mut event, 2).result().unwrap();
        cuda::cuLaunchHostFunc(stream, Some(await_cue), Box::into_raw(Box::new(cued)).cast())
            .result()
            .unwrap();
        cuda::cuMemsetD8Async(vals.address(), 1, 4 * filled, stream).result().unwrap();
        cuda::cuEventRecord(event, stream).result().unwrap();
        vals.ready_after(event.cast())
    });
    (vals, cue)
}

#[test]
fn values_whose_keys_are_not_grouped_wait_for_their_event_without_blocking_the_call() {
    let job = Job::start(1, 2, WAYS[0]);
    let (_servers, worker) = (job.summing_servers(), Worker::new(&job.workers[0], 0, 0).unwrap());
    let ((vals, cue), keys) = (filled_on_cue(&[0, 0, 3, 4], 2), [job.keys(1), job.keys(2)].concat());
    let batch = GpuBatch { keys: keys.clone(), vals: vals.clone(), lens: Vec::new() };
    let timestamp = worker.submit_gpu(Operation::PushPull, batch, Options::default(), |_, _| ()).unwrap();
    worker.push(Pairs::new(&[7], &[9]), Options::default().priority(1)).unwrap();
    cue.send(()).unwrap();
    worker.wait(timestamp).unwrap();
    assert_eq!(values_of(&vals), [0x0101_0101, 0x0101_0101, 3, 4]);

    let mut of_last_server = [0; 2];
    worker.pull(&[keys[1], keys[3]], &mut of_last_server, &mut [], Options::default()).unwrap();
    assert_eq!(of_last_server, [0x0101_0101, 4]);
    job.finalize();
}

#[test]
fn values_are_read_once_their_event_has_completed() {
    let job = Job::start(1, 1, WAYS[0]);
    let (_servers, worker) = (job.summing_servers(), Worker::new(&job.workers[0], 0, 0).unwrap());
    let (vals, cue) = filled_on_cue(&[0; 4], 4);
    let batch = GpuBatch { keys: vec![1], vals, lens: Vec::new() };
    worker.submit_gpu(Operation::Push, batch, Options::default(), |result, _| result.unwrap()).unwrap();
    worker.push(Pairs::new(&[2], &[9]), Options::default().priority(1)).unwrap();
    assert_eq!(job.servers[0].statistics().messages_received, 1);

    let (sender, receiver) = mpsc::channel();
    let pull = pslite_rs::Batch { keys: vec![1], ..Default::default() };
    worker
        .submit(Operation::Pull, pull, Options::default(), move |_, batch| sender.send(batch.vals).unwrap())
        .unwrap();
    cue.send(()).unwrap();
    assert_eq!(receiver.recv().unwrap(), [0x0101_0101; 4]);
    job.finalize();
}

#[test]
fn an_array_that_is_not_where_it_says_is_refused() {
    let (array, host) = (holding(&[0; 1 << 20]), [0u32; 4]);
    let mut count = 0;
    // SAFETY: the output is writable.
    on_gpu(|_| unsafe { cuda::cuDeviceGetCount(&mut count) }.result().unwrap());
    for (device, address, len, cause) in [
        (0, host.as_ptr() as u64, 4, "CUDA has no GPU memory at"),
        (0, 0, 4, "CUDA has no GPU memory at 0x0"),
        (1, array.address(), 4, if count > 1 { "on device 0" } else { "CUDA has no device 1" }),
        (count, array.address(), 4, &format!("CUDA has no device {count}: this process sees {count}")),
        (-1, array.address(), 4, "CUDA has no device -1"),
        (0, array.address() + 4, 1 << 20, "run past their CUDA allocation"),
        (0, array.address(), usize::MAX, "run past their CUDA allocation"),
    ] {
        // SAFETY: no request is given it.
        let error = unsafe { GpuArray::<u32>::new(device, address, len, Arc::new(())) }.unwrap_err();
        assert!(error.kind() == ErrorKind::Misuse && error.message().contains(cause), "{error}");
    }
}

#[test]
fn a_pull_that_overtakes_a_push_sees_all_of_it_or_none() {
    const COUNT: usize = 1_500_000;
    for way in WAYS {
        let job = Job::start(1, 1, way);
        let (server, worker) =
            (Server::<u32>::new(&job.servers[0], 0).unwrap(), Worker::new(&job.workers[0], 0, 0).unwrap());
        let (buffer, output) = (holding(&vec![0; COUNT]), holding(&vec![0; COUNT]));
        let batch = |vals| GpuBatch { keys: vec![5], vals, lens: Vec::new() };
        server.receive_into_gpu(job.workers[0].identity().unwrap().id, 5, buffer.clone()).unwrap();
        server.set_handler(move |request, responder| {
            let vals = buffer.segment(0..if request.gpu_vals().is_some() { 0 } else { COUNT });
            responder.respond_gpu(&request.origin(), Arc::new(batch(vals))).unwrap();
        });
        for round in 1..=10 {
            let submit = |operation, vals, priority| {
                worker
                    .submit_gpu(operation, batch(vals), Options::default().priority(priority), |_, _| ())
                    .unwrap()
            };
            let push = submit(Operation::Push, holding(&vec![round; COUNT]), 0);
            // The delays spread the pulls over the time that a push takes.
            std::thread::sleep(std::time::Duration::from_micros(300) * round);
            let pull = submit(Operation::Pull, output.clone(), 1);
            [push, pull].into_iter().for_each(|timestamp| worker.wait(timestamp).unwrap());
            let mut seen = values_of(&output);
            seen.dedup();
            assert!(seen == [round] || seen == [round - 1], "round {round} has pulled {seen:?}");
        }
        job.finalize();
    }
}
