//! The bytes that the checks of GPUs move and compare.

use crate::base::error::{Error, Result};
use crate::gpu::probe::Allocation;
use crate::gpu::{self, SLOT_BYTES};
use crate::memory::{Extent, Values};
use crate::message::NodeMemory;

/// Enough to fill several bounce buffers.
pub(super) const BYTES: usize = 4 * SLOT_BYTES;
/// How the error of a failed comparison starts.
pub(super) const WRONG: &str = "other bytes have arrived";

fn pattern(seed: u8) -> Vec<u8> {
    let period: Vec<_> = (0..251u8).map(|index| index.wrapping_add(seed)).collect();
    let mut bytes = period.repeat(BYTES.div_ceil(period.len()));
    bytes.truncate(BYTES);
    bytes
}

/// No request may be using the allocation.
pub(super) fn fill(memory: &NodeMemory, allocation: &Allocation, seed: u8) -> Result<()> {
    // SAFETY: the allocation is that long, and on a GPU, where no reference points.
    unsafe { memory.write(Extent::Gpu(allocation.0), &pattern(seed)) }
}

pub(super) fn check(allocation: &Allocation, seed: u8) -> Result<()> {
    let mut bytes = vec![0; BYTES];
    gpu::read(Values::Gpu(allocation.0), &mut bytes)?;
    if bytes == pattern(seed) { Ok(()) } else { Err(Error::misuse(WRONG)) }
}
