//! The safe API, and what it shares with the C ABI: slicing by key range, and joining replies.

mod command;
mod detached;
mod gpu;
mod node;
mod server;
mod tensor;
mod worker;

pub use crate::customer::owners::{Key, key_range};
pub use crate::customer::slice::Pairs;
pub use crate::customer::submit::{Operation, Options};
pub use command::{Command, SimpleApp};
pub use gpu::{GpuArray, GpuBatch};
pub(crate) use node::ending;
pub use node::{Identity, Node};
pub use server::{Origin, Received, Responder, Server};
pub use tensor::{Tensor, TensorBatch};
pub use worker::{Batch, Worker};

use crate::base::sync::Mutex;
use crate::customer::Handler;
use crate::message::Message;

/// Calls of one handler never overlap, so the lock is only there to prove it.
fn handler_from(handle: impl FnMut(Message) + Send + 'static) -> Handler {
    let handle = Mutex::new(handle);
    std::sync::Arc::new(move |message| handle.lock()(message))
}
