use std::thread;

use pslite_rs::{Group, Role};

use crate::job::{Job, WAYS, ZMQ};

#[test]
fn a_start_after_the_job_has_formed_shares_the_nodes_place() {
    for way in [WAYS[0]].into_iter().chain(cfg!(feature = "zmq").then_some(ZMQ)) {
        let job = Job::start(2, 1, way);
        for (node, role) in [(&job.workers[0], Role::Worker), (&job.servers[0], Role::Server)] {
            let (first, late) = (node.identity().unwrap(), node.start(&job.config(role, 0)).unwrap());
            assert_eq!((late.id, late.workers, late.shares_place), (first.id, 2, true));
        }
        let pass_barrier = || {
            thread::scope(|scope| {
                job.nodes().for_each(|node| _ = scope.spawn(|| node.barrier(Group::ALL).unwrap()))
            })
        };
        pass_barrier();
        job.workers[0].finish_customer(true).unwrap();
        job.servers[0].finish_customer(false).unwrap();
        pass_barrier();
        job.finalize();
    }
}
