//! The dispatch queues of an app object: requests for its handler thread, and completions for its callback thread.

mod completions;
pub(super) mod grace;
mod queue;
mod requests;
mod thread_kind;

pub(super) use completions::{Completion, CompletionQueue};
pub(crate) use queue::Handler;
pub(super) use requests::{Incoming, RequestQueue, RequestState};
pub(super) use thread_kind::ThreadKind;
