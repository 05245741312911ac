//! Values on their way to a GPU. They arrive in a few bounce buffers, and each is copied while the next ones fill.
//! An adapter writes to device buffers in the same way, or else straight to the values' place.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::cuda::{Copying, Gpu, SLOT_BYTES, span, unless_shut_down};
use super::device_buffers::DeviceBuffer;
use super::paths::Path;
use super::shared_blocks::SharedBlock;
use super::staging::{BounceBuffer, GpuMemory, Setback};
use crate::base::error::Result;
use crate::base::sys::copy_bytes;
use crate::memory::{Extent, GpuSpan, IN_PLACE_FROM};
use crate::wire::status::GpuPath;

/// With this many copies under way, the oldest has surely ended, and its bounce buffer is used again.
const COPIES: usize = 2;
/// Room for those, and for all that RDMA reads at once.
const MOST_WINDOWS: usize = 8;
/// A window in a device buffer. It is larger than a slot, since each costs a flush too.
const DEVICE_WINDOW_BYTES: usize = 1 << 20;

/// Where the bytes of a window arrive.
enum Room {
    Host(BounceBuffer),
    /// A part of the upload's device buffer.
    Device(GpuSpan),
}

/// A part of the values.
struct Window {
    /// First, so that the room outlasts it.
    copying: Option<Copying>,
    room: Room,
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
            Extent::Host(mut into) => copy_bytes(bytes, into.as_mut()),
            Extent::Gpu(into) => Upload::copy(memory, into, bytes)?,
        }
    }
    Ok(())
}

fn flush(into: GpuSpan) -> Result<()> {
    Gpu::get(into.gpu)?.flush_rdma_writes()
}

/// One with room for all the windows of these values.
fn device_buffer_for(memory: &GpuMemory, into: GpuSpan) -> Option<(Arc<SharedBlock>, DeviceBuffer)> {
    memory.device_buffer(into.gpu, into.len.min(MOST_WINDOWS * DEVICE_WINDOW_BYTES))
}

/// The allocation that an adapter is to write to for values that are bound for these bytes, and their path. The error
/// says why they are to be staged.
pub(crate) fn rdma_target(
    memory: &GpuMemory,
    into: GpuSpan,
) -> std::result::Result<(Arc<SharedBlock>, Path), Path> {
    if !Gpu::get(into.gpu).is_ok_and(Gpu::takes_rdma_writes) {
        memory.complain(
            Setback::Rdma,
            format_args!("CUDA cannot flush an adapter's writes to GPU {}", into.gpu),
        );
        return Err(Path::Refused);
    }
    match memory.in_place(into) {
        Some(shared) => Ok((shared, Path::Rdma)),
        None => Ok((device_buffer_for(memory, into).ok_or(Path::NoBuffer)?.0, Path::RdmaBuffered)),
    }
}

pub(crate) struct Upload {
    /// The oldest first. Before the device buffer, which their copies read.
    windows: ArrayVec<Window, MOST_WINDOWS>,
    /// Only with `RdmaBuffered`.
    device_buffer: Option<DeviceBuffer>,
    pub into: GpuSpan,
    /// With `Ipc` and `Rdma`, the values go straight there, and need no window.
    path: Path,
    memory: Arc<GpuMemory>,
}

impl Upload {
    /// # Safety
    /// The bytes are left to it until it is finished or dropped.
    pub unsafe fn new(memory: &Arc<GpuMemory>, into: GpuSpan, path: Path) -> Self {
        Self { windows: ArrayVec::new(), device_buffer: None, into, path, memory: memory.clone() }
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
            copy_bytes(&bytes[range.clone()], unsafe { upload.room(range.clone()).as_mut() });
            upload.note_filled(range)?;
        }
        upload.finish()
    }

    /// Call it before the first byte, after `restart`, or to give another reason for staging.
    pub fn set_path(&mut self, path: Path) {
        if self.device_buffer.is_some() {
            self.restart();
        }
        (self.device_buffer, self.path) = (None, path);
        if path == Path::RdmaBuffered {
            self.device_buffer = device_buffer_for(&self.memory, self.into).map(|(_, buffer)| buffer);
            // Another link may have taken the room since `rdma_target`.
            self.path = if self.device_buffer.is_some() { path } else { Path::NoBuffer };
        }
    }

    /// Whether the values pass through host memory.
    pub fn is_staged(&self) -> bool {
        self.path.kind() == GpuPath::Staged
    }

    /// Whether they arrive anywhere but in their place.
    pub fn has_windows(&self) -> bool {
        self.is_staged() || self.device_buffer.is_some()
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
        let size = if self.device_buffer.is_some() { DEVICE_WINDOW_BYTES } else { SLOT_BYTES };
        let start = offset / size * size;
        let range = start..self.into.len.min(start + size);
        if self.window_at(offset).is_some() {
            return Ok(Some(range.end));
        }
        let full = || (0..self.windows.len()).filter(|&index| self.windows[index].missing == 0);
        let room = match full().next().filter(|_| full().count() >= COPIES || self.windows.is_full()) {
            Some(oldest) => {
                let Window { copying, room, range: old, .. } = self.windows.remove(oldest);
                unless_shut_down(copying.map_or(Ok(()), Copying::wait))?;
                assert!(old.len() >= range.len(), "only the last window is short");
                room
            }
            None if self.windows.is_full() => return Ok(None),
            None => match &self.device_buffer {
                Some(buffer) => {
                    // A window only ever leaves for its successor, so the count of them names a part that none has.
                    let start = self.windows.len() * size;
                    Room::Device(buffer.span.part(start..start + range.len()))
                }
                None => Room::Host(self.memory.bounce_buffer(self.into.gpu, range.len())?),
            },
        };
        self.windows.push(Window { copying: None, room, range: range.clone(), missing: range.len() });
        Ok(Some(range.end))
    }

    fn window_of(&self, range: &Range<usize>) -> usize {
        let index = self.window_at(range.start).filter(|&index| range.end <= self.windows[index].range.end);
        index.expect("room has been made for it")
    }

    /// Where to put these bytes, which lie in one open window. The host may touch that only if they are staged.
    pub fn room(&self, range: Range<usize>) -> NonNull<[u8]> {
        let window = &self.windows[self.window_of(&range)];
        let whole = match &window.room {
            Room::Host(buffer) => {
                Extent::Host(NonNull::slice_from_raw_parts(buffer.as_raw(), window.range.len()))
            }
            Room::Device(span) => Extent::Gpu(*span),
        };
        whole.part(range.start - window.range.start..range.end - window.range.start).as_raw()
    }

    /// Say so once for each byte. A window that is full is copied.
    pub fn note_filled(&mut self, range: Range<usize>) -> Result<()> {
        let index = self.window_of(&range);
        let window = &mut self.windows[index];
        window.missing -= range.len();
        if window.missing == 0 {
            let into = self.into.part(window.range.clone());
            // SAFETY: the constructor's caller has left the destination to it, and the room outlasts the copy.
            let started = unsafe {
                match &window.room {
                    Room::Host(buffer) => span::start_upload(into, buffer.as_raw()),
                    Room::Device(from) => flush(into).and_then(|()| span::start_copy(into, from.start)),
                }
            };
            window.copying = unless_shut_down(started.map(Some))?;
        }
        Ok(())
    }

    /// Waits until all has arrived on the GPU.
    pub fn finish(&mut self) -> Result<()> {
        let mut copies = self.windows.iter_mut().filter_map(|window| window.copying.take());
        unless_shut_down(copies.try_for_each(Copying::wait))?;
        if self.path == Path::Rdma {
            unless_shut_down(flush(self.into))?;
        }
        self.memory.tally.count(self.path, self.into.len);
        Ok(())
    }
}
