//! A received message, and the memory that it arrives in.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::node_memory::NodeMemory;
use super::{Binding, BufferGuard, Claim, OutputBuffer, ReceiveBuffer};
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::base::sys::copy_bytes;
use crate::gpu::{self, Path, Upload};
use crate::memory::{ALIGNMENT, Buffer, Content, Extent, PoolBox, Values};
use crate::wire::frame::{Envelope, KEYS, Meta, SECTIONS, VALS};

/// Larger values get a block of their own, so that a program that keeps only the keys does not keep them.
const SHARED_VALS_BYTES: usize = 16 << 10;
/// What a message costs in credit besides its bytes, so that empty ones are bounded too.
const OVERHEAD_BYTES: u64 = 256;

/// The start of the sections of a message that has no bytes.
const NOWHERE: NonNull<u8> = NonNull::new(std::ptr::without_provenance_mut(ALIGNMENT)).unwrap();

#[inline]
pub(crate) fn cost(bytes: u64) -> u64 {
    bytes + OVERHEAD_BYTES
}

/// The parts of the sections that bytes `range` of their concatenation lie in.
pub(crate) fn cut(
    sizes: [usize; SECTIONS],
    range: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut end = 0;
    sizes.into_iter().enumerate().filter_map(move |(section, size)| {
        let start = end;
        end += size;
        let part = range.start.clamp(start, end) - start..range.end.clamp(start, end) - start;
        if part.is_empty() { None } else { Some((section, part)) }
    })
}

fn padded(size: usize) -> usize {
    size.saturating_add(ALIGNMENT - 1) & !(ALIGNMENT - 1)
}

enum Vals {
    InBlock,
    /// They get their block only when they are fetched. It is then one that has just been used, and so is cached.
    Due,
    Own(Buffer),
    Output(OutputBuffer),
    Received(Arc<ReceiveBuffer>),
}

pub(crate) struct Message {
    pub sender: NodeId,
    pub meta: Meta,
    sizes: [usize; SECTIONS],
    /// Holds the sections, each aligned. `None` if they are all empty.
    block: Option<Buffer>,
    /// While the values are on their way to a GPU. Before `vals`, which keeps their place for its copies.
    upload: Option<PoolBox<Upload>>,
    vals: Vals,
    /// Its place in line for a server's own buffer.
    claim: Option<Claim>,
}

/// # Safety
/// The bytes are left to the upload until it is finished or dropped.
unsafe fn upload_to(memory: &NodeMemory, into: Extent) -> Result<Option<PoolBox<Upload>>> {
    // SAFETY: as the caller promises.
    into.gpu()
        .map(|into| PoolBox::new(&memory.pool, unsafe { Upload::new(&memory.gpu, into, Path::HostPeer) }))
        .transpose()
}

impl Message {
    fn empty(sender: NodeId, meta: Meta) -> Self {
        Self {
            sender,
            meta,
            sizes: [0; SECTIONS],
            block: None,
            upload: None,
            vals: Vals::InBlock,
            claim: None,
        }
    }

    /// Finds memory for a message whose size has been checked. `output` must be as long as the values.
    fn with_memory(
        memory: &NodeMemory,
        sender: NodeId,
        envelope: &Envelope,
        output: Option<OutputBuffer>,
    ) -> Result<Self> {
        let mut message = Self::expect(memory, sender, envelope, output)?;
        message.provide(memory)?;
        Ok(message)
    }

    /// Finds memory for all of a checked message but large values, which nothing may touch before `provide`.
    #[inline(always)]
    pub(crate) fn expect(
        memory: &NodeMemory,
        sender: NodeId,
        envelope: &Envelope,
        output: Option<OutputBuffer>,
    ) -> Result<Self> {
        let mut message = Self::empty(sender, envelope.meta);
        message.sizes = envelope.sizes.map(|size| size as usize);
        if let Some(output) = output {
            assert_eq!(output.bytes().len(), message.sizes[VALS]);
            // SAFETY: the message keeps the output.
            message.upload = unsafe { upload_to(memory, output.bytes()) }?;
            message.vals = Vals::Output(output);
        } else if message.sizes[VALS] > SHARED_VALS_BYTES {
            message.vals = Vals::Due;
        }
        let len = message.offset(SECTIONS);
        if len > 0 {
            message.block = Some(memory.pool.buffer(len)?);
        }
        Ok(message)
    }

    pub(crate) fn provide(&mut self, memory: &NodeMemory) -> Result<()> {
        if matches!(self.vals, Vals::Due) {
            self.vals = Vals::Own(memory.pool.buffer(self.sizes[VALS])?);
        }
        Ok(())
    }

    /// # Safety
    /// The block has room for sections of these sizes, each aligned. Without one they are all empty.
    #[inline(always)]
    pub(super) unsafe fn in_block(
        sender: NodeId,
        meta: Meta,
        sizes: [usize; SECTIONS],
        block: Option<Buffer>,
    ) -> Self {
        Self { sender, meta, sizes, block, upload: None, vals: Vals::InBlock, claim: None }
    }

    /// A copy in host memory, as if it had arrived.
    pub fn copy_of(memory: &NodeMemory, sender: NodeId, meta: Meta, content: Content<'_>) -> Result<Self> {
        let envelope = Envelope { meta, sizes: content.sizes().map(|size| size as u64) };
        let mut message = Self::with_memory(memory, sender, &envelope, None)?;
        (0..SECTIONS)
            .try_for_each(|section| gpu::read(content.section(section), message.section_mut(section)))?;
        if let Some(span) = content.gpu {
            memory.gpu.tally.count(Path::Copied, span.len);
        }
        Ok(message)
    }

    /// A copy of what has arrived whole elsewhere. `output` must be as long as the values.
    #[cfg(feature = "zmq")]
    pub fn received(
        memory: &NodeMemory,
        sender: NodeId,
        meta: Meta,
        sections: crate::memory::Sections<'_>,
        output: Option<OutputBuffer>,
    ) -> Result<Self> {
        let envelope = Envelope { meta, sizes: sections.map(|bytes| bytes.len() as u64) };
        let mut message = Self::with_memory(memory, sender, &envelope, output)?;
        message.upload = None;
        for (section, bytes) in sections.into_iter().enumerate() {
            // SAFETY: the message owns or has been lent these bytes.
            unsafe { memory.write(message.extent(section), bytes) }?;
        }
        Ok(message)
    }

    fn offset(&self, section: usize) -> usize {
        let in_block = (0..section).filter(|&earlier| earlier != VALS || matches!(self.vals, Vals::InBlock));
        in_block.map(|earlier| padded(self.sizes[earlier])).fold(0, usize::saturating_add)
    }

    /// Where a section is, which stays so when the message moves. Empty ones are aligned too.
    #[inline]
    pub fn extent(&self, section: usize) -> Extent {
        let start = match (&self.vals, &self.block) {
            (Vals::Due, _) if section == VALS => unreachable!("the values have no memory yet"),
            (Vals::Own(buffer), _) if section == VALS => buffer.as_raw(),
            (Vals::Output(output), _) if section == VALS => return output.bytes(),
            (Vals::Received(receive_buffer), _) if section == VALS => {
                return receive_buffer.bytes.part(0..self.sizes[VALS]);
            }
            // SAFETY: the block was sized by the same offsets.
            (_, Some(block)) => unsafe { block.as_raw().add(self.offset(section)) },
            (_, None) => NOWHERE,
        };
        Extent::Host(NonNull::slice_from_raw_parts(start, self.sizes[section]))
    }

    pub fn vals(&self) -> Extent {
        self.extent(VALS)
    }

    fn host_bytes(&self, section: usize) -> NonNull<[u8]> {
        match self.extent(section) {
            Extent::Host(bytes) => bytes,
            Extent::Gpu(_) => Self::empty(self.sender, self.meta).host_bytes(section),
        }
    }

    /// Values on a GPU read as empty.
    pub fn section(&self, section: usize) -> &[u8] {
        // SAFETY: the message owns or has been lent these bytes.
        unsafe { self.host_bytes(section).as_ref() }
    }

    pub fn section_mut(&mut self, section: usize) -> &mut [u8] {
        // SAFETY: the message owns or has been lent these bytes, and is borrowed exclusively.
        unsafe { self.host_bytes(section).as_mut() }
    }

    /// The buffers that the values pass through, and which of them are among these bytes of the concatenated sections.
    fn windows(&mut self, range: &Range<usize>) -> Option<(&mut Upload, Range<usize>)> {
        let upload = self.upload.as_deref_mut().filter(|upload| upload.has_windows())?;
        Some((upload, cut(self.sizes, range.clone()).find(|&(section, _)| section == VALS)?.1))
    }

    /// As many of these bytes of the concatenated sections as the host has room for: all, unless they are bound for a
    /// GPU. `None` while earlier ones take up that room.
    #[inline]
    pub(crate) fn make_room(&mut self, range: Range<usize>) -> Result<Option<Range<usize>>> {
        let keys = self.sizes[KEYS];
        let Some((upload, vals)) = self.windows(&range) else { return Ok(Some(range)) };
        Ok(upload
            .make_room(vals.start)?
            .map(|end| if end < vals.end { range.start..keys + end } else { range }))
    }

    /// Say so once for each of the bytes that room was made for.
    #[inline]
    pub(crate) fn note_filled(&mut self, range: Range<usize>) -> Result<()> {
        self.windows(&range).map_or(Ok(()), |(upload, vals)| upload.note_filled(vals))
    }

    /// Where to put the bytes `range` of the concatenated sections, with or without the values. Room has been made for
    /// them. They are not borrowed.
    pub(crate) fn raw_parts(
        &self,
        range: Range<usize>,
        has_vals: bool,
    ) -> impl Iterator<Item = (usize, usize, Extent)> {
        let mut sizes = self.sizes;
        sizes[VALS] *= usize::from(has_vals);
        cut(sizes, range).map(|(section, part)| match &self.upload {
            Some(upload) if section == VALS && upload.is_staged() => {
                (section, part.start, Extent::Host(upload.room(part)))
            }
            _ => (section, part.start, self.extent(section).part(part)),
        })
    }

    pub(crate) fn parts_mut(
        &mut self,
        range: Range<usize>,
        has_vals: bool,
    ) -> impl Iterator<Item = &mut [u8]> {
        self.raw_parts(range, has_vals).map(|(_, _, part)| {
            let Extent::Host(mut part) = part else { unreachable!("values that come in frames are staged") };
            // SAFETY: the parts do not overlap, and the message is borrowed exclusively.
            unsafe { part.as_mut() }
        })
    }

    /// Where an adapter is to put the next values from this offset on, if there are any, and room for them.
    pub(crate) fn room_for_vals(&mut self, offset: usize) -> Result<Option<NonNull<[u8]>>> {
        let rest = self.vals().part(offset..self.sizes[VALS]);
        Ok(match self.upload.as_deref_mut().filter(|upload| upload.has_windows()) {
            _ if rest.len() == 0 => None,
            Some(upload) => upload.make_room(offset)?.map(|end| upload.room(offset..end)),
            None => Some(rest.as_raw()),
        })
    }

    /// Says how values that are bound for a GPU get there, before the first of them or after the last.
    pub(crate) fn set_path(&mut self, path: Path) {
        if let Some(upload) = &mut self.upload {
            upload.set_path(path);
        }
    }

    /// Forgets which bytes have arrived, since all are going to come again.
    pub(crate) fn restart(&mut self) {
        if let Some(upload) = &mut self.upload {
            upload.restart();
        }
    }

    pub(crate) fn is_staged(&self) -> bool {
        self.upload.as_ref().is_some_and(|upload| upload.is_staged())
    }

    /// Whether the values go to a GPU without passing the host.
    pub fn is_direct_to_gpu(&self) -> bool {
        self.upload.as_ref().is_some_and(|upload| !upload.is_staged())
    }

    /// Waits until values that are bound for a GPU are there.
    #[inline]
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.upload.take().map_or(Ok(()), |mut upload| upload.finish())?;
        if let Some(claim) = &mut self.claim {
            claim.note_arrival();
        }
        Ok(())
    }

    /// Leaves an empty message of the same rank, which keeps the place in line for a buffer.
    pub(crate) fn take_leaving_stand_in(&mut self) -> Self {
        let stand_in = Self { claim: self.claim.take(), ..Self::empty(self.sender, self.meta) };
        std::mem::replace(self, stand_in)
    }

    pub(crate) fn give_way_to(&mut self, original: Self) {
        *self = Self { claim: self.claim.take(), ..original };
    }

    pub fn is_claimed(&self) -> bool {
        self.claim.is_some()
    }

    /// Whether its values are worth putting straight into a server's own buffer.
    pub(crate) fn is_movable(&self) -> bool {
        matches!(self.vals, Vals::Own(_))
    }

    /// Gets in line for a buffer. If `is_unread` and the buffer is free, the values will be read straight into it.
    pub fn claim(&mut self, memory: &NodeMemory, binding: &Arc<Binding>, is_unread: bool) {
        let len = self.sizes[VALS];
        if is_unread
            && self.is_movable()
            && let Some(receive_buffer) = binding.buffer().filter(|receive_buffer| len <= receive_buffer.bytes.len())
            // SAFETY: it is used only if the claim has the buffer, which the message then keeps.
            && let Ok(upload) = unsafe { upload_to(memory, receive_buffer.bytes.part(0..len)) }
        {
            let claim =
                self.claim.insert(binding.claim(len, Some(receive_buffer.bytes.part(0..len).addresses())));
            if claim.is_occupying() {
                (self.upload, self.vals) = (upload, Vals::Received(receive_buffer));
            }
        } else {
            self.claim = Some(binding.claim(len, None));
        }
    }

    /// Puts the values in the buffer that is now registered for them. Keep the result until they have been handled.
    pub fn settle(&mut self, memory: &NodeMemory) -> Result<Option<BufferGuard>> {
        let Some(mut claim) = self.claim.take() else { return Ok(None) };
        match claim.buffer() {
            _ if !self.meta.push => claim.await_arrival(),
            Some(receive_buffer) if self.sizes[VALS] <= receive_buffer.bytes.len() => {
                self.move_vals(memory, &mut claim, receive_buffer)?
            }
            Some(receive_buffer) if !claim.did_fit() => {
                return Err(Error::misuse(format_args!(
                    "{} pushed {} bytes for key {}, whose receive buffer has room for {}",
                    self.sender,
                    self.sizes[VALS],
                    self.first_key().unwrap_or(0),
                    receive_buffer.bytes.len()
                )));
            }
            // The buffer has gone or shrunk since the values arrived, so they stay where they are.
            _ => {}
        }
        Ok(Some(claim.into_guard(self.receive_buffer().cloned())))
    }

    /// Moves the values to a buffer that has room for them. They go to the pool if another push is still there.
    fn move_vals(
        &mut self,
        memory: &NodeMemory,
        claim: &mut Claim,
        receive_buffer: Arc<ReceiveBuffer>,
    ) -> Result<()> {
        let into = receive_buffer.bytes.part(0..self.sizes[VALS]);
        if self.receive_buffer().is_some() {
            if self.vals().addresses() == into.addresses() {
                self.vals = Vals::Received(receive_buffer);
                return Ok(());
            }
            // By way of the pool, since the two buffers may overlap, and either may be on a GPU.
            let mut copy = memory.pool.buffer(into.len())?;
            match self.vals() {
                Extent::Host(_) => copy_bytes(self.section(VALS), &mut copy),
                Extent::Gpu(span) => gpu::read(Values::Gpu(span), &mut copy)?,
            }
            self.vals = Vals::Own(copy);
        }
        if !claim.occupy(into.addresses()) {
            return Ok(());
        }
        receive_buffer.await_default_streams()?;
        // SAFETY: the claim has these bytes.
        unsafe { memory.write(into, self.section(VALS)) }?;
        if matches!(self.vals, Vals::InBlock) {
            // The later sections follow the values, unless those are elsewhere.
            let (start, end) = (self.offset(VALS + 1), self.offset(SECTIONS));
            let to = self.offset(VALS);
            if let Some(block) = &mut self.block {
                block.copy_within(start..end, to);
            }
        }
        self.vals = Vals::Received(receive_buffer);
        Ok(())
    }

    pub fn first_key(&self) -> Option<u64> {
        self.section(KEYS).first_chunk().map(|&key| u64::from_ne_bytes(key))
    }

    /// The server's own buffer, if the values are in one.
    pub fn receive_buffer(&self) -> Option<&Arc<ReceiveBuffer>> {
        if let Vals::Received(receive_buffer) = &self.vals { Some(receive_buffer) } else { None }
    }

    pub fn size(&self, section: usize) -> usize {
        self.sizes[section]
    }

    pub fn sizes(&self) -> [usize; SECTIONS] {
        self.sizes
    }

    pub fn total(&self) -> usize {
        self.sizes.iter().sum()
    }

    /// The credit that handling this message gives back.
    pub fn cost(&self) -> u64 {
        cost(self.total() as u64)
    }

    /// Whether its values go straight to the output of a pull, in host memory.
    pub fn is_in_host_output(&self) -> bool {
        matches!(&self.vals, Vals::Output(output) if output.bytes().gpu().is_none())
    }

    /// Gives up the caller's memory that the values were put in, if they were. They then read as empty.
    pub fn take_output(&mut self) -> Option<OutputBuffer> {
        if !matches!(self.vals, Vals::Output(_)) {
            return None;
        }
        self.sizes[VALS] = 0;
        let Vals::Output(output) = std::mem::replace(&mut self.vals, Vals::InBlock) else { return None };
        Some(output)
    }

    /// The block of the sections, and that of the values if they have their own.
    pub fn into_blocks(self) -> (Option<Buffer>, Option<Buffer>) {
        (self.block, if let Vals::Own(vals) = self.vals { Some(vals) } else { None })
    }
}
