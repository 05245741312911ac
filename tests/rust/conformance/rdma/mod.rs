//! What is particular to RDMA. `make test-rdma` runs these, on real verbs.

use crate::harness::{Plan, Transport};

mod depths;
mod devices;
mod faults;
mod memory;

fn pair(transport: Transport, case: &str) -> Plan {
    Plan::new(transport, 1, 1, case)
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
