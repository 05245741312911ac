//! Requests and their completion, and the threads that run handlers and callbacks. Each part uses only those below it:
//!
//! - `app/`: what an app object does. It issues requests, replies, and runs its two threads.
//! - `router/`: passes messages between the backend and the endpoints.
//! - `endpoints.rs`, `endpoint.rs`: what the node keeps for each app object.
//! - `dispatch/`, `receive_buffers.rs`, `backpressure.rs`: an endpoint's queues, its buffers for pushes, and its pace.
//! - `job/`: the node's place in the job, and whether and to whom it can still send.
//! - `request/`: one request and its slot, slicing by server, and joining the replies.

mod app;
mod backpressure;
mod dispatch;
mod endpoint;
mod endpoints;
mod job;
mod receive_buffers;
mod request;
mod router;

pub(crate) use app::{
    Caller, Customer, FailureFilter, Handles, Replier, ShortWay, Submission, Watch, is_copied, send_direct,
    submit,
};
pub use app::{Operation, Options};
pub(crate) use dispatch::{Handle, Handler};
pub(crate) use request::OutputRegion;
pub(crate) use request::join::{Join, Output};
pub use request::owners::{Key, key_range};
pub use request::slice::Pairs;
pub(crate) use request::slice::Share;
pub(crate) use router::{JobView, Router, Waits};
