//! What a node keeps for values in GPU memory: its settings, its buffers, what it shares, and its counts.

use std::fmt::Display;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::cuda::{Gpu, PinnedPool, PinnedSlot, SLOT_BYTES, span};
use super::device_buffers::{DeviceBuffer, DeviceBuffers};
use super::paths::Tally;
use super::shared_blocks::{SharedBlock, SharedBlocks};
use crate::base::config::GpuSettings;
use crate::base::error::Result;
use crate::base::sync::Mutex;
use crate::base::sys::copy_bytes;
use crate::memory::{Buffer, GpuSpan, Pool, Values};

/// Copies values from either kind of memory to as many bytes of the host's. From a GPU that is slow.
pub(crate) fn read(values: Values<'_>, into: &mut [u8]) -> Result<()> {
    match values {
        Values::Host(bytes) => copy_bytes(bytes, into),
        Values::Gpu(span) => span::read(span, into)?,
    }
    Ok(())
}

/// Something that makes transfers slower. Each kind is told once.
#[derive(Clone, Copy)]
pub(crate) enum Setback {
    Ipc,
    Rdma,
    Pageable,
    DeviceBuffers,
}

pub(crate) struct GpuMemory {
    pool: Arc<Pool>,
    settings: OnceLock<GpuSettings>,
    is_used: AtomicBool,
    pub shared: SharedBlocks,
    pub tally: Tally,
    /// A bit for each kind that has occurred.
    setbacks: AtomicU8,
    warnings: Mutex<Vec<String>>,
}

/// Host memory that values pass through on their way to or from a GPU.
pub(crate) enum BounceBuffer {
    Pinned(PinnedSlot),
    /// No transfer waits for a slot, since the link that has it may be stuck.
    Pageable(Buffer),
}

impl BounceBuffer {
    /// Its bytes from the start on. There are as many as were asked for.
    pub fn as_raw(&self) -> NonNull<u8> {
        match self {
            Self::Pinned(slot) => slot.as_raw(),
            Self::Pageable(buffer) => buffer.as_raw(),
        }
    }
}

impl GpuMemory {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self {
            pool,
            settings: OnceLock::new(),
            is_used: false.into(),
            shared: SharedBlocks::default(),
            tally: Tally::default(),
            setbacks: 0.into(),
            warnings: Mutex::default(),
        }
    }

    pub fn configure(&self, settings: GpuSettings) {
        self.settings.get_or_init(|| settings);
    }

    /// Before the node's start, they allow nothing.
    pub fn settings(&self) -> GpuSettings {
        self.settings.get().copied().unwrap_or_default()
    }

    /// Whether the program has named GPU memory.
    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    /// Checks that a program's bytes are on this GPU, or with `None` on any. `len` is not 0, and `name` is for the error.
    pub fn locate(&self, gpu: Option<i32>, start: usize, len: usize, name: &str) -> Result<GpuSpan> {
        let span = span::locate(gpu, start, len, name)?;
        self.prepare(span.gpu);
        Ok(span)
    }

    /// Says that the program has named memory on this GPU. Its call pins the bounce buffers, so that no link waits for that.
    pub fn prepare(&self, gpu: u32) {
        self.is_used.store(true, Relaxed);
        self.pinned(gpu);
    }

    fn pinned(&self, gpu: u32) -> Option<&'static PinnedPool> {
        let slots = self.settings().pool_bytes.div_ceil(SLOT_BYTES as u64) as usize;
        if slots == 0 {
            return None;
        }
        let pool = PinnedPool::get(Gpu::get(gpu).ok()?, slots);
        pool.as_ref().map_err(|error| self.complain(Setback::Pageable, error)).ok()
    }

    pub fn complain(&self, setback: Setback, why: impl Display) {
        let bit = 1 << setback as u8;
        if self.setbacks.fetch_or(bit, Relaxed) & bit == 0 {
            let slower = match setback {
                Setback::Ipc => "will be staged through the host, and not go by CUDA IPC",
                Setback::Rdma => "will be staged through the host, since RDMA cannot use them in place",
                Setback::Pageable => "will be staged through pageable memory, which is slower",
                Setback::DeviceBuffers => {
                    "will be staged through the host, since the device buffers cannot be made"
                }
            };
            self.warnings.lock().push(format!("some values in GPU memory {slower}: {why}"));
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }

    /// A bounce buffer for up to `SLOT_BYTES`.
    pub(super) fn bounce_buffer(&self, gpu: u32, len: usize) -> Result<BounceBuffer> {
        assert!(len <= SLOT_BYTES);
        if let Some(pinned) = self.pinned(gpu) {
            match pinned.take() {
                Some(slot) => return Ok(BounceBuffer::Pinned(slot)),
                None => {
                    self.complain(Setback::Pageable, "the pinned pool is used up. Raise PS_GPU_POOL_BYTES")
                }
            }
        }
        self.pool.buffer(len).map(BounceBuffer::Pageable)
    }

    /// The allocation of these bytes, if peers and adapters may use it in place.
    pub fn in_place(&self, span: GpuSpan) -> Option<Arc<SharedBlock>> {
        let block = span::plain_block(span)?;
        self.shared.find(&block).or_else(|| {
            let shared = self.settings().has_stable_buffers.then(|| self.shared.share(block))?;
            self.shared.pin(block.addresses(), shared.clone());
            Some(shared)
        })
    }

    /// A buffer of the library's own on this GPU, and the allocation that it lies in.
    pub(super) fn device_buffer(&self, gpu: u32, len: usize) -> Option<(Arc<SharedBlock>, DeviceBuffer)> {
        let bytes = Some(self.settings().buffer_bytes as usize).filter(|&bytes| len <= bytes)?;
        let buffers = DeviceBuffers::get(gpu, bytes).as_ref();
        let buffers = buffers.map_err(|error| self.complain(Setback::DeviceBuffers, error)).ok()?;
        Some((self.shared.keep(buffers.block), buffers.take(len)?))
    }

    /// Whether an address is in a buffer of the library's own.
    pub fn is_device_buffer(address: usize) -> bool {
        DeviceBuffers::contain(address)
    }

    /// Where the pinned bounce buffers are, if there are any.
    pub fn pinned_addresses(&self, gpu: u32) -> Option<Range<usize>> {
        Some(self.pinned(gpu)?.addresses.clone())
    }

    /// The size of the process's pinned bounce buffers.
    pub fn pinned_bytes() -> usize {
        PinnedPool::bytes()
    }

    /// How long threads have waited in the driver without any coming back, for what, and on which GPU. It loads nothing.
    pub fn longest_wait(now: Instant) -> Option<(Duration, &'static str, u32)> {
        Gpu::longest_wait(now)
    }
}
