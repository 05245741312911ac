//! Which thread polls the links, and how the others wait or are woken. Nothing here knows a link.

mod activity;
mod backoff;
mod election;
mod io_pool;
mod io_thread;
mod pacing;
mod placement;
mod spin;

pub(crate) use activity::{ActiveLinks, Activity};
pub(crate) use io_pool::{IoPool, Workload, extra_io_threads};
pub(crate) use io_thread::{IoThread, Wakeup};
pub(crate) use placement::Placement;
pub(crate) use spin::{Pollable, Spinning};
