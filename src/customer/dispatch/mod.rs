//! The dispatch queues of an app object: requests for its handler threads, and completions for its callback thread.

mod completions;
pub(super) mod grace;
mod handler;
mod queue;
mod request_list;
mod requests;
mod senders;
mod thread_kind;

pub(super) use completions::{Completion, CompletionQueue};
pub(crate) use handler::{Handle, Handler};
pub(super) use queue::Items;
pub(super) use request_list::Incoming;
pub(super) use requests::{RequestGuard, RequestQueue, RequestState};
pub(super) use thread_kind::ThreadKind;
