//! Values on their way to a GPU. They arrive in a few bounce buffers, and each is copied while the next ones fill.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::cuda::{Copying, SLOT_BYTES, span};
use super::paths::Path;
use super::staging::{BounceBuffer, GpuMemory};
use crate::base::error::Result;
use crate::memory::{Extent, GpuSpan, IN_PLACE_FROM};

/// With this many copies under way, the oldest has surely ended, and its bounce buffer is used again.
const COPIES: usize = 2;
/// Room for those, and for all that RDMA reads at once.
const MOST_WINDOWS: usize = 8;

/// One slot's worth of the values.
struct Window {
    /// First, so that the bounce buffer outlasts it.
    copying: Option<Copying>,
    bounce_buffer: BounceBuffer,
    range: Range<usize>,
    missing: usize,
}

/// Copies bytes to the start of either kind of memory.
///
/// # Safety
/// `into` is valid, and nothing else uses those bytes during the call.
pub(crate) unsafe fn write(memory: &Arc<GpuMemory>, into: Extent, bytes: &[u8]) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        match into.part(0..bytes.len()) {
            Extent::Host(mut into) => into.as_mut().copy_from_slice(bytes),
            Extent::Gpu(into) => Upload::copy(memory, into, bytes)?,
        }
    }
    Ok(())
}

pub(crate) struct Upload {
    /// The oldest first.
    windows: ArrayVec<Window, MOST_WINDOWS>,
    pub into: GpuSpan,
    /// With `Ipc` and `Rdma`, the values go straight there, and need no window.
    pub path: Path,
    memory: Arc<GpuMemory>,
}

impl Upload {
    /// # Safety
    /// The bytes are left to it until it is finished or dropped.
    pub unsafe fn new(memory: &Arc<GpuMemory>, into: GpuSpan, path: Path) -> Self {
        Self { windows: ArrayVec::new(), into, path, memory: memory.clone() }
    }

    /// Copies what is in host memory already. Pageable memory would have the driver stage it, with a lock held.
    ///
    /// # Safety
    /// `into` is as long as they are, and nothing else uses it during the call.
    unsafe fn copy(memory: &Arc<GpuMemory>, into: GpuSpan, bytes: &[u8]) -> Result<()> {
        let path = if bytes.len() < IN_PLACE_FROM { Path::Small } else { Path::NoPlace };
        // SAFETY: as the caller promises.
        let mut upload = unsafe { Self::new(memory, into, path) };
        for start in (0..bytes.len()).step_by(SLOT_BYTES) {
            let range = start..upload.make_room(start)?.expect("no other window is being filled");
            // SAFETY: the window is this range's, and no copy uses it.
            unsafe { upload.room(range.clone()).as_mut() }.copy_from_slice(&bytes[range.clone()]);
            upload.note_filled(range)?;
        }
        upload.finish()
    }

    pub fn is_staged(&self) -> bool {
        !matches!(self.path, Path::Ipc | Path::Rdma)
    }

    /// Forgets which bytes have arrived. It waits for the copies that are under way.
    pub fn restart(&mut self) {
        self.windows.clear();
    }

    fn window_at(&self, offset: usize) -> Option<usize> {
        self.windows.iter().position(|window| window.range.contains(&offset))
    }

    /// Opens the window of a byte that has not arrived, and returns its end. `None` while too many are being filled.
    pub fn make_room(&mut self, offset: usize) -> Result<Option<usize>> {
        let start = offset / SLOT_BYTES * SLOT_BYTES;
        let range = start..self.into.len.min(start + SLOT_BYTES);
        if self.window_at(offset).is_some() {
            return Ok(Some(range.end));
        }
        let full = || (0..self.windows.len()).filter(|&index| self.windows[index].missing == 0);
        let bounce_buffer = match full().next().filter(|_| full().count() >= COPIES || self.windows.is_full())
        {
            Some(oldest) => {
                let Window { copying, bounce_buffer, range: old, .. } = self.windows.remove(oldest);
                copying.map_or(Ok(()), Copying::wait)?;
                assert!(old.len() >= range.len(), "only the last window is short");
                bounce_buffer
            }
            None if self.windows.is_full() => return Ok(None),
            None => self.memory.bounce_buffer(self.into.gpu, range.len())?,
        };
        self.windows.push(Window {
            copying: None,
            bounce_buffer,
            range: range.clone(),
            missing: range.len(),
        });
        Ok(Some(range.end))
    }

    fn window_of(&self, range: &Range<usize>) -> usize {
        let index = self.window_at(range.start).filter(|&index| range.end <= self.windows[index].range.end);
        index.expect("room has been made for it")
    }

    /// Where to put these bytes, which lie in one open window.
    pub fn room(&self, range: Range<usize>) -> NonNull<[u8]> {
        let window = &self.windows[self.window_of(&range)];
        // SAFETY: the bounce buffer is as long as its window.
        let start = unsafe { window.bounce_buffer.as_raw().add(range.start - window.range.start) };
        NonNull::slice_from_raw_parts(start, range.len())
    }

    /// Say so once for each byte. A window that is full is copied.
    pub fn note_filled(&mut self, range: Range<usize>) -> Result<()> {
        let index = self.window_of(&range);
        let window = &mut self.windows[index];
        window.missing -= range.len();
        if window.missing == 0 {
            // SAFETY: the constructor's caller has left the destination to it, and the window keeps the bounce buffer.
            window.copying = Some(unsafe {
                span::start_upload(self.into.part(window.range.clone()), window.bounce_buffer.as_raw())
            }?);
        }
        Ok(())
    }

    /// Waits until all has arrived on the GPU.
    pub fn finish(&mut self) -> Result<()> {
        self.windows.iter_mut().filter_map(|window| window.copying.take()).try_for_each(Copying::wait)?;
        self.memory.tally.count(self.path, self.into.len);
        Ok(())
    }
}
