//! What is particular to RDMA. `make test-rdma` runs these, on real verbs.

use crate::harness::{Node, Plan, Transport, built};

mod cache;
mod depths;
mod devices;
mod faults;
mod memory;
mod outages;

fn pair(transport: Transport, case: &str) -> Plan {
    Plan::new(transport, 1, 1, case)
}

/// Has `preload/faulty_verbs.cc` inject a fault.
fn with_fault(plan: Plan, node: Node, fault: &str) -> Plan {
    let plan = plan.set_on(node, "LD_PRELOAD", built("build/tests/faulty_verbs.so").display());
    plan.set_on(node, "VERBS_FAULT", fault)
}

/// Memory is then pinned and watched by `userfaultfd`, also where the adapter has on-demand paging.
fn pinning(plan: Plan) -> Plan {
    plan.set("PS_RDMA_ON_DEMAND", 0)
}

/// As under Docker, with an adapter that has no on-demand paging.
fn without_userfaultfd(plan: Plan) -> Plan {
    pinning(plan).set("CONFORMANCE_NO_USERFAULTFD", 1)
}

/// Declares tests that a plain `cargo test` leaves out, each of which holds the lock that `$hold` takes.
macro_rules! rdma_tests {
    ($hold:ident: $($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "`make test-rdma` runs it"]
            fn rdma() {
                let _devices = crate::harness::$hold();
                super::$test();
            }
        }
    )+};
}
pub(crate) use rdma_tests;
