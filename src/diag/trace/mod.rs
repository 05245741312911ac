//! `PS_TRACE`: a timeline of requests. Threads note what happens to messages, and `ps-trace` writes that down.

mod departures;
mod file;
mod note;
mod queue;
mod timeline;
mod writer;

pub(crate) use departures::Departures;
pub(crate) use file::TraceFile;
pub(crate) use note::{Contents, Step};
pub(crate) use queue::Trace;
pub(crate) use writer::write;
