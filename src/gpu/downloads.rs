//! Values on their way from a GPU to a link. Each fragment is copied to a bounce buffer while earlier ones are written.

use std::sync::Arc;

use super::cuda::{Copying, span};
use super::staging::{BounceBuffer, GpuMemory};
use crate::base::error::Result;
use crate::memory::GpuSpan;

/// How many fragments of a message are copied ahead of the one that is written.
pub(crate) const AHEAD: usize = 2;

/// A message's number, and a part of its values.
pub(crate) type Wanted = (u64, GpuSpan);

struct Download {
    /// First, so that the bounce buffer outlasts it. `None` once the bytes are there.
    copying: Option<Copying>,
    bounce_buffer: BounceBuffer,
    message: u64,
    start: usize,
}

pub(crate) struct Downloads {
    all: Vec<Download>,
    memory: Arc<GpuMemory>,
}

impl Downloads {
    /// `capacity` is how many copies may be under way without an allocation.
    pub fn new(memory: &Arc<GpuMemory>, capacity: usize) -> Self {
        Self { all: Vec::with_capacity(capacity), memory: memory.clone() }
    }

    fn position(&self, (message, from): Wanted) -> Option<usize> {
        self.all.iter().position(|download| (download.message, download.start) == (message, from.start))
    }

    /// Does nothing if it has been started.
    ///
    /// # Safety
    /// The values stay until `finish` has been called for them, or this is dropped.
    pub unsafe fn start(&mut self, wanted @ (message, from): Wanted) -> Result<()> {
        if self.position(wanted).is_none() {
            let bounce_buffer = self.memory.bounce_buffer(from.gpu, from.len)?;
            // SAFETY: as the caller promises, and the bounce buffer is kept with the copy.
            let copying = Some(unsafe { span::start_download(from, bounce_buffer.as_raw()) }?);
            self.all.push(Download { copying, bounce_buffer, message, start: from.start });
        }
        Ok(())
    }

    pub fn finish(&mut self, wanted: Wanted) -> Result<()> {
        let index = self.position(wanted).expect("it has been started");
        self.all[index].copying.take().map_or(Ok(()), Copying::wait)
    }

    pub fn bytes(&self, wanted: Wanted) -> &[u8] {
        let download =
            self.position(wanted).map(|index| &self.all[index]).filter(|own| own.copying.is_none());
        let start = download.expect("it has been finished").bounce_buffer.as_raw();
        // SAFETY: the bounce buffer is that long, and its copy has ended.
        unsafe { std::slice::from_raw_parts(start.as_ptr(), wanted.1.len) }
    }

    /// Gives back the bounce buffers of those that have been finished.
    pub fn release(&mut self) {
        self.all.retain(|download| download.copying.is_some());
    }
}
