//! Requests and replies between peers. The wire has no credit, fragments or acknowledgements: libzmq queues whole messages.

mod context;
mod frames;
mod link;
mod meter;
mod reader;
mod resend;
mod table;

pub(super) use link::{Change, Library, Link};
pub(super) use reader::Reader;
pub(super) use table::LinkTable;
