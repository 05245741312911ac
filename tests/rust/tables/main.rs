//! What only Rust can see of the tables. `tests/python` tests the rest.
//!
//! It counts the allocations of the whole process, and so has a single test.

#[path = "../api/job.rs"]
#[allow(dead_code, reason = "the tests of the API use the rest")]
mod job;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use job::{Job, WAYS, ZMQ};
use pslite_rs::table::{Client, Initializer, Optimizer, Server, ServerOptions, Spec, Table};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller keeps this method's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps this method's contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const DIM: usize = 64;

/// Takes 20 steps with every worker, and returns the allocations meanwhile.
fn allocations_of_steps(tables: &[Table], ids: &[i64], rows: &mut [f32]) -> u64 {
    let before = ALLOCATIONS.load(Relaxed);
    for _ in 0..20 {
        tables.iter().for_each(|table| table.pull(ids, rows).unwrap());
        tables.iter().for_each(|table| table.push(ids, rows).unwrap());
    }
    ALLOCATIONS.load(Relaxed) - before
}

#[test]
fn warm_requests_allocate_nothing_on_workers_or_servers() {
    let cases = [(WAYS[0], 1), (WAYS[1], 1), (WAYS[1], 2)];
    for (way, replicas) in cases.into_iter().chain(cfg!(feature = "zmq").then_some((ZMQ, 1))) {
        let recovery = [("PS_RECOVERY_TIMEOUT", if replicas > 1 { "60" } else { "off" })];
        let (job, folder, mut options) =
            (Job::start_with(2, 2, way, &recovery), tempfile::tempdir().unwrap(), ServerOptions::default());
        options.replicas = replicas.try_into().unwrap();
        (options.checkpoints, options.threads) = (folder.path().into(), 3.try_into().ok());
        let servers: Vec<_> = job.servers.iter().map(|node| Server::new(node, &options).unwrap()).collect();
        let clients: Vec<_> = job.workers.iter().map(|node| Client::new(node).unwrap()).collect();
        let spec = Spec::new(DIM, Optimizer::adam(0.1)).initializer(Initializer::Constant { value: 1.0 });
        for (name, spec) in [
            ("free", spec.clone()),
            ("bounded", spec.clone().staleness(1)),
            ("synchronous", spec.staleness(0)),
        ] {
            let tables: Vec<_> = clients.iter().map(|client| client.table(name, &spec).unwrap()).collect();
            // The second size is large enough for several threads.
            for count in [10, 2200] {
                let (ids, mut rows) = (Vec::from_iter(0..count as i64), vec![0.0; count * DIM]);
                assert!(allocations_of_steps(&tables, &ids, &mut rows) > 0, "the new rows were not counted");
                assert!(rows.iter().all(|value| value.abs() < 0.9), "{name}");
                // Pools may still grow when threads first overlap. ZeroMQ promises nothing.
                let is_warm =
                    way.0 == ZMQ.0 || (0..10).any(|_| allocations_of_steps(&tables, &ids, &mut rows) == 0);
                assert!(is_warm, "{name}, {count} ids, {replicas} replicas, {:?}", way.0);
            }
        }
        clients[1].save("all").and_then(|()| clients[0].load("all")).unwrap();
        clients.iter().for_each(|client| client.close().unwrap());
        job.finalize();
        servers.into_iter().for_each(Server::close);
    }
}
