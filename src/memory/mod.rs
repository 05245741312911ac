//! Memory for the hot path: pools, the buffers and boxes cut from them, loans of a caller's memory,
//! segments and tensors shared with another process, what is registered with RDMA devices, and the ways to and from GPUs.

mod boxed;
mod content;
mod few;
pub(crate) mod gpu;
mod landing;
mod loan;
mod pool;
mod registration;
mod registry;
mod report;
mod segment;
mod shelf;
mod tensor;
mod unforked;
mod usage;

pub(crate) use boxed::PoolBox;
pub(crate) use content::{BODY, Content, Extent, KEYS, LENS, SECTIONS, Sections, VALS, Values};
pub(crate) use few::Few;
pub(crate) use landing::{Binding, Claim, Landing, Turn};
pub(crate) use loan::{Hold, Lent, Place, Release};
pub(crate) use pool::{ALIGNMENT, Buffer, IN_PLACE_FROM, Pool, SCRATCH_BYTES};
pub(crate) use registration::Registration;
pub(crate) use registry::Registry;
pub(crate) use segment::Segment;
pub(crate) use shelf::PeerShelf;
pub(crate) use tensor::TensorMemory;
pub(crate) use unforked::UnforkedMap;
pub(crate) use usage::{Usage, overlap};
