//! A drop-in replacement for ps-lite, the parameter-server transport under MXNet and BytePS.
//!
//! A job has one scheduler, servers that each own a range of keys, and workers that push values to them and
//! pull values from them. Each is a [`Node`], usually in a process of its own:
//!
//! ```no_run
//! use pslite_rs::{Config, Node, Options, Pairs, Role, Server, Worker};
//!
//! let (config, node) = (Config::from_env()?, Node::new());
//! node.start(&config)?;
//! match config.role() {
//!     Role::Scheduler => node.finalize()?,
//!     Role::Server => {
//!         let (server, mut sum) = (Server::<f32>::new(&node, 0)?, [0.0]);
//!         server.set_handler(move |request, responder| {
//!             let Pairs { keys, vals, .. } = request.pairs();
//!             sum[0] += vals.iter().sum::<f32>();
//!             responder.respond(&request.origin(), Pairs::new(keys, &sum)).expect("the reply is small");
//!         });
//!         node.finalize()?;
//!     }
//!     Role::Worker => {
//!         let mut vals = [1.5];
//!         Worker::<f32>::new(&node, 0, 0)?.push_pull(&[7], &mut vals, &mut [], Options::default())?;
//!         node.finalize()?;
//!     }
//! }
//! # Ok::<(), pslite_rs::Error>(())
//! ```
//!
//! `docs/architecture.md` describes the layers, and `docs/settings.md` the settings.

// For the unit tests that share a harness with those of the API.
#[cfg(test)]
extern crate self as pslite_rs;

mod app;
mod config;
mod cuda;
mod customer;
#[cfg(feature = "tool")]
#[doc(hidden)]
pub mod doctor;
mod error;
mod ffi;
#[cfg(fuzzing)]
pub mod fuzzing;
mod id;
mod latest;
mod log;
mod memory;
mod postoffice;
mod queue;
mod reclaim;
mod status;
mod sync;
mod sys;
mod trace;
mod van;
mod verbs;
mod wire;
#[cfg(feature = "zmq")]
mod zmq;

pub use app::{
    Batch, Command, GpuArray, GpuBatch, Identity, Key, Node, Operation, Options, Origin, Pairs, Received,
    Responder, Server, SimpleApp, Tensor, TensorBatch, Worker, key_range,
};
pub use config::{Config, ConfigError, Role};
pub use error::{Error, ErrorKind, Result};
pub use id::{Group, NodeId, Target};
pub use status::{
    BarrierStatus, GpuPath, GpuTraffic, JobPhase, JobStatus, LinkInfo, NodeReport, NodeState, NodeStatus,
    PendingRequest, Route, Statistics,
};

/// The same cases on every run, so that a failure is never a matter of luck.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(0x70_73), failure_persistence: None, ..Config::default() }
}
