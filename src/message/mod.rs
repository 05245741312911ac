//! Messages in memory: what is lent for sending, what has been received, and the buffers that values arrive in.

mod binding;
mod lent;
mod node_memory;
mod payload;
mod receive_buffer;
mod received;
mod small;
mod usage;

pub(crate) use binding::{Binding, BufferGuard, Claim, Occasion};
pub(crate) use lent::{Hold, Lent, OutputBuffer, Release};
pub(crate) use node_memory::NodeMemory;
pub(crate) use payload::{Payload, SMALL_BYTES};
pub(crate) use receive_buffer::ReceiveBuffer;
pub(crate) use received::{Message, cost, cut};
pub(crate) use small::SmallMessage;
pub(crate) use usage::{Usage, overlap};
