//! Allocation: the pool and what is cut from it, memory that is shared with another process, and the two kinds of
//! memory that values can be in.

mod boxed;
mod content;
mod counted;
mod few;
mod pool;
mod promotion;
mod registrar;
mod segment;
mod shared_heap;
mod tensor;
mod unforked;

pub(crate) use boxed::{Place, PoolBox};
pub(crate) use content::{Content, Extent, GpuSpan, Sections, Values, addresses_of};
pub(crate) use counted::PoolArc;
pub(crate) use few::Few;
pub(crate) use pool::{ALIGNMENT, Buffer, IN_PLACE_FROM, Pool, SCRATCH_BYTES};
pub(crate) use promotion::{Gain, Promoter};
pub(crate) use registrar::Registrar;
pub(crate) use segment::Segment;
pub(crate) use shared_heap::PeerSharedHeap;
pub(crate) use tensor::TensorMemory;
pub(crate) use unforked::UnforkedMap;
