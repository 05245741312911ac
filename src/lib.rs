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
//!             if let Err(error) = responder.respond(&request.origin(), Pairs::new(keys, &sum)) {
//!                 eprintln!("cannot answer: {error}");
//!             }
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
//! [`Node`], [`Worker`] and [`Server`] each have an example. `docs/tutorial.md` explains the ideas, `docs/programming.md` has the
//! rules, and `docs/settings.md` the settings.

// For the unit tests that share a harness with those of the API.
#[cfg(test)]
extern crate self as pslite_rs;

mod api;
mod backend;
mod base;
mod customer;
mod diag;
#[cfg(feature = "tool")]
mod doctor;
mod ffi;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gpu;
mod memory;
mod message;
mod postoffice;
#[cfg(feature = "table")]
pub mod table;
#[cfg(feature = "tool")]
#[doc(hidden)]
pub mod tool;
mod transport;
mod van;
mod wire;
#[cfg(feature = "zmq")]
mod zmq;

pub use api::log;
pub use api::metrics;
pub use api::{
    Batch, Command, ForeignBatch, GpuArray, GpuBatch, Identity, Job, Key, Node, Operation, Options, Origin,
    OwnedBatch, Pairs, Pinned, Received, Request, Responder, Server, SimpleApp, Tensor, TensorBatch, Worker,
    key_range,
};
pub use base::config::{Config, ConfigError, Role};
pub use base::error::{Error, ErrorKind, Result};
pub use base::id::{Group, NodeId, Target};
pub use postoffice::{Change, ChangeKind, Changes, JobStatus, Member, MemberState};
pub use wire::status::{
    BarrierStatus, GpuPath, GpuTraffic, JobPhase, LinkInfo, NodeReport, NodeState, NodeStatus,
    PendingRequest, Route, Statistics,
};
