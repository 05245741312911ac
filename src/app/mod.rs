//! The safe API, and what it shares with the C ABI: slicing by key range, and joining replies.

mod command;
pub(crate) mod descriptors;
mod detached;
mod gpu;
pub(crate) mod join;
mod node;
pub(crate) mod office;
mod owners;
mod owning;
mod permutation;
mod query;
mod replies;
mod server;
pub(crate) mod slice;
pub(crate) mod submit;
mod tensor;
mod worker;

pub use command::{Command, SimpleApp};
pub use gpu::{GpuArray, GpuBatch};
pub(crate) use node::ending;
pub use node::{Identity, Node};
pub use owners::{Key, key_range};
pub use server::{Origin, Received, Responder, Server};
pub use slice::Pairs;
pub use submit::{Operation, Options};
pub use tensor::{Tensor, TensorBatch};
pub use worker::{Batch, Worker};

use crate::customer::Handler;
use crate::sync::Mutex;
use crate::van::Message;

/// Calls of one handler never overlap, so the lock is only there to prove it.
fn handler_from(handle: impl FnMut(Message) + Send + 'static) -> Handler {
    let handle = Mutex::new(handle);
    std::sync::Arc::new(move |message| handle.lock()(message))
}
