//! Memory for the hot path: pools, the buffers and boxes cut from them, loans of a caller's memory, and
//! segments shared with another process.

mod boxed;
mod few;
mod loan;
mod pool;
mod segment;

pub(crate) use boxed::PoolBox;
pub(crate) use few::Few;
pub(crate) use loan::{Hold, Lent, Place, Release, SECTIONS, Sections};
pub(crate) use pool::{ALIGNMENT, Buffer, Pool, SCRATCH_BYTES};
pub(crate) use segment::Segment;
