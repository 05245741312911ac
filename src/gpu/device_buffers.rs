//! GPU memory of the library's own, which peers and adapters use in place of memory that the program may free.
//!
//! Each GPU has one allocation, made at its first use and kept until the process ends. So it is exported and registered once.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::cuda::{Block, Gpu, span};
use crate::base::error::Result;
use crate::base::sync::Mutex;
use crate::memory::GpuSpan;

/// That of `cudaMalloc`, at which copies are fastest.
const ALIGNMENT: usize = 256;
/// How many buffers of one GPU can be in use at once.
const MOST_BUFFERS: usize = 4096;

/// By GPU.
static ALL: OnceLock<Box<[OnceLock<Result<DeviceBuffers>>]>> = OnceLock::new();

/// Keeps a buffer in use while any clone of it lives. They are made beforehand, so that a request allocates none.
pub(crate) type Ticket = Arc<()>;

pub(super) struct DeviceBuffer {
    pub span: GpuSpan,
    pub ticket: Ticket,
}

/// Cuts ranges from `0..len` by first fit.
struct Allocator {
    len: usize,
    /// In the order of their starts.
    used: Vec<(Range<usize>, Ticket)>,
    idle: Vec<Ticket>,
}

impl Allocator {
    fn new(len: usize, tickets: usize) -> Self {
        Self { len, used: Vec::with_capacity(tickets), idle: (0..tickets).map(|_| Arc::new(())).collect() }
    }

    fn take(&mut self, len: usize) -> Option<(usize, Ticket)> {
        let returned = self.used.extract_if(.., |(_, ticket)| Arc::get_mut(ticket).is_some());
        self.idle.extend(returned.map(|(_, ticket)| ticket));
        let (mut index, mut start) = (0, 0);
        while let Some((next, _)) = self.used.get(index).filter(|(next, _)| next.start < start + len) {
            (index, start) = (index + 1, next.end.next_multiple_of(ALIGNMENT));
        }
        let ticket = self.idle.pop_if(|_| start + len <= self.len)?;
        self.used.insert(index, (start..start + len, ticket.clone()));
        Some((start, ticket))
    }
}

pub(super) struct DeviceBuffers {
    pub block: Block,
    allocator: Mutex<Allocator>,
}

impl DeviceBuffers {
    /// The first call for a GPU makes them, of this many bytes. A refusal is not tried again.
    pub fn get(gpu: u32, bytes: usize) -> &'static Result<Self> {
        ALL.get_or_init(|| (0..Gpu::count()).map(|_| OnceLock::new()).collect())[gpu as usize].get_or_init(
            || {
                let block = span::allocate(gpu, bytes)?;
                Ok(Self { block, allocator: Mutex::new(Allocator::new(bytes, MOST_BUFFERS)) })
            },
        )
    }

    /// Whether an address is in those of any GPU.
    pub fn contain(address: usize) -> bool {
        let mut all = ALL.get().into_iter().flatten().filter_map(|buffers| buffers.get()?.as_ref().ok());
        all.any(|buffers| buffers.block.addresses().contains(&address))
    }

    /// `None` if there is no room now. No transfer waits for some, since the link that has it may be stuck.
    pub fn take(&self, len: usize) -> Option<DeviceBuffer> {
        let (offset, ticket) = self.allocator.lock().take(len)?;
        Some(DeviceBuffer { span: self.block.span().part(offset..offset + len), ticket })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn buffers_never_overlap_and_all_come_back(steps in prop::collection::vec((1..3000usize, any::<u8>()), 0..60)) {
            let (mut allocator, mut held) = (Allocator::new(10_000, 8), Vec::<(Range<usize>, Ticket)>::new());
            for (len, dropped) in steps {
                if let Some((start, ticket)) = allocator.take(len) {
                    prop_assert!(start % ALIGNMENT == 0 && start + len <= 10_000 && held.len() < 8);
                    prop_assert!(held.iter().all(|(other, _)| other.end <= start || start + len <= other.start));
                    held.push((start..start + len, ticket));
                }
                if usize::from(dropped % 16) < held.len() {
                    held.remove(usize::from(dropped % 16));
                }
            }
            held.clear();
            prop_assert!(allocator.take(10_001).is_none() && allocator.take(10_000).is_some());
        }
    }
}
