//! The safe API, and in `untyped` what the C ABI needs besides.

mod batch;
mod command;
mod detached;
mod foreign;
mod gpu;
mod job;
pub mod log;
pub mod metrics;
mod node;
mod pinned;
mod request;
mod server;
mod slices;
mod tensor;
pub(crate) mod untyped;
mod worker;

pub use crate::customer::{Key, Operation, Options, Pairs, key_range};
pub use batch::{Batch, OwnedBatch};
pub use command::{Command, SimpleApp};
pub use foreign::ForeignBatch;
pub use gpu::{GpuArray, GpuBatch};
pub use job::Job;
pub(crate) use node::ending;
pub use node::{Identity, Node};
pub use pinned::Pinned;
pub use request::Request;
pub use server::{Origin, Received, Responder, Server};
pub use tensor::{Tensor, TensorBatch};
pub use worker::Worker;
