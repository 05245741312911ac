//! Ready-made parameter tables: rows of floats by id, which servers keep and optimise.
//!
//! Each server runs a [`Server`], as `pslite serve` does, and each worker has a [`Client`]. `docs/tables.md` has the rules,
//! and the format of checkpoints.
//!
//! ```
//! use pslite_rs::table::{Client, Initializer, Optimizer, Server, ServerOptions, Spec};
//! use pslite_rs::{Node, Result};
//!
//! fn serve(node: &Node) -> Result<()> {
//!     let _server = Server::new(node, &ServerOptions::default())?;
//!     node.finalize()
//! }
//!
//! fn work(node: &Node) -> Result<()> {
//!     let client = Client::new(node)?;
//!     let spec = Spec::new(2, Optimizer::sgd(0.5)).initializer(Initializer::Constant { value: 1.0 });
//!     let items = client.table("items", &spec)?;
//!     items.push(&[7, 7], &[1.0, 2.0, 1.0, 2.0])?;
//!
//!     let mut rows = [0.0; 4];
//!     items.pull(&[7, -3], &mut rows)?;
//!     assert_eq!(rows, [0.0, -1.0, 1.0, 1.0]);
//!     client.close()?;
//!     node.finalize()
//! }
//! # mod job { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rust/doc_job.rs")); }
//! # job::run_job(serve, work);
//! ```

mod checkpoint;
mod client;
mod grouping;
mod initializer;
mod keys;
mod layout;
mod optimizer;
mod protocol;
mod recycler;
mod rpc;
mod server;
mod spec;
mod store;
mod support;

pub use client::{Client, Dense, Pending, Rows, Table};
pub use initializer::Initializer;
pub use optimizer::Optimizer;
pub use protocol::LAST_CHECKPOINT;
pub use server::{Server, ServerOptions};
pub use spec::Spec;
