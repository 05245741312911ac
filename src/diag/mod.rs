//! What a node tells people about itself: its log, its metrics and its trace.

pub(crate) mod log;
pub(crate) mod metrics;
pub(crate) mod trace;
