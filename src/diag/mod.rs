//! What a node tells people about itself: its log and its trace.

pub(crate) mod log;
pub(crate) mod trace;
