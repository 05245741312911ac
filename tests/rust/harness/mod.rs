//! What every suite uses to run processes and jobs.
//!
//! - A [`Process`] is one child: what it prints, signals, and how it ends.
//! - A [`Plan`] says which nodes a job has and what each runs. Starting it gives a [`Job`], with a process for each
//!   [`Node`].
//!
//! ```ignore
//! let mut job = Plan::new(Transport::Tcp, 1, 1, "streams_large_values").start().joined();
//! job[Worker(0)].await_line("streaming");
//! job[Server(0)].kill();
//! job.expect_blame(&[(Worker(0), 0), (Scheduler, 1)], Server(0), "was lost");
//! ```
//!
//! Every wait for a process has a deadline. A process is killed when it is dropped, and a test that fails shows what
//! its processes have printed.
//!
//! Tests may be threads of one process or have a process each, so a `static` may cache an answer but never
//! coordinates them. They take ports from the kernel, and folders of their own.
//!
//! A suite declares this module `pub`, so that the parts which only other suites use do not count as dead code.

#![allow(missing_docs, reason = "it is public only within a test program")]

pub mod cuda;
mod host;
mod job;
pub mod lan;
mod namespace;
mod output;
mod plan;
mod port;
mod process;
mod programs;
mod transport;
mod waiting;

pub use host::{can_change_user, has_memory, own_rdma_devices, passes, share_rdma_devices, skip};
pub use job::Job;
pub use namespace::Namespace;
pub use output::Text;
pub use plan::{Node, Plan};
pub use port::ReservedPort;
pub use process::{Process, state_of};
pub use programs::{built, in_repository, isolated};
pub use transport::{PEER_TIMEOUT_SECONDS, Transport};
pub use waiting::{eventually, side_by_side};
