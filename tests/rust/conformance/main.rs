//! Jobs of real processes, on loopback. Each node runs a case from `tests/cpp/conformance`, which checks what
//! it can see from inside. These tests start the nodes, disturb them, and judge their output and exit statuses.
//!
//! `make test-programs` builds the programs. `PSLITE_TEST_ROOT` names a copy of the project that has them.

#[path = "../harness/mod.rs"]
pub mod harness;

#[macro_use]
mod variants;

mod access;
mod allocations;
mod awkward_moments;
mod bad_input;
mod elastic;
mod failures;
mod gpu;
mod guest;
mod huge_pages;
mod instances;
mod late_handlers;
mod leaving;
mod limits;
mod load;
mod manual;
mod networks;
mod rdma;
mod receive_buffers;
mod recovery;
mod restarts;
mod scale;
mod scripts;
mod self_checking;
mod stalls;
mod starting;
mod strangers;
mod tensors;
mod trace;
mod zmq;

/// The version of the native protocol, for the tests that write its packets themselves.
const PROTOCOL_VERSION: u8 = 7;
