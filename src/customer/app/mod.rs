//! What an app object does: it issues requests, replies, and runs handlers and callbacks on two threads.
//!
//! With a thread for each, a handler may wait for a request. No lock is held while either runs the program's code.

mod callback_thread;
mod customer;
mod handler_thread;
mod issue;
pub(crate) mod owning;
mod replier;
pub(crate) mod submit;

pub(crate) use customer::{Customer, Handles};
pub(crate) use issue::is_copied;
pub(crate) use replier::Replier;
