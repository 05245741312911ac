//! What an app object does: it issues requests, replies, and runs handlers and callbacks on two threads.
//!
//! With a thread for each, a handler may wait for a request. No lock is held while either runs the program's code.

mod callback_thread;
mod customer;
mod direct;
mod handler_thread;
mod issue;
mod refunds;
mod replier;
mod short_way;
mod submission;
mod submit;
mod task;
mod watch;

pub(crate) use callback_thread::FailureFilter;
pub(crate) use customer::{Customer, Handles};
pub(crate) use direct::send_direct;
pub(crate) use issue::is_copied;
pub(crate) use replier::Replier;
pub(crate) use short_way::ShortWay;
pub(crate) use submission::Submission;
pub use submission::{Operation, Options};
pub(crate) use submit::submit;
pub(crate) use task::Caller;
pub(crate) use watch::Watch;
