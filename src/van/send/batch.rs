//! The bytes that a link is writing: frames, with fragments of lent messages between them.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;

use arrayvec::ArrayVec;

use crate::base::error::Result;
use crate::gpu::{AHEAD, Downloads, SLOT_BYTES, Wanted};
use crate::memory::{Content, Values};
use crate::message::{Lent, NodeMemory, cut};
use crate::transport::{End, Transport};
use crate::wire::frame::{Frame, KEYS, SECTIONS, VALS};

/// How much of a large message is written before a higher priority gets its turn.
const FRAGMENT_BYTES: usize = 256 << 10;
pub(crate) const MAX_FRAGMENTS: usize = 16;
/// How many messages can be interrupted at once. Part of the protocol.
pub(crate) const MAX_UNFINISHED: usize = 16;
/// Frames are gathered up to this, in buffers that have some more room for the last one.
pub(crate) const FRAME_BYTES: usize = 64 << 10;

pub(crate) fn frame_buffer() -> Vec<u8> {
    Vec::with_capacity(FRAME_BYTES + (16 << 10))
}

/// The fragment of a message that follows `sent` bytes. Values that are staged are cut where their bounce buffers end.
fn next_fragment(sizes: [usize; SECTIONS], is_staged: bool, sent: usize) -> Range<usize> {
    let (keys, vals, total) = (sizes[KEYS], sizes[VALS], sizes.iter().sum());
    // A short tail is not worth a write of its own.
    let end = if total - sent < FRAGMENT_BYTES + FRAGMENT_BYTES / 4 { total } else { sent + FRAGMENT_BYTES };
    match sent.saturating_sub(keys) + SLOT_BYTES {
        _ if !is_staged || end <= keys => sent..end,
        staged if staged < vals => sent..keys + staged,
        _ => sent..end.max(keys + vals),
    }
}

fn fragment_after(content: &Content<'_>, sent: usize) -> Range<usize> {
    next_fragment(content.sizes(), content.gpu.is_some(), sent)
}

/// The bytes `range` of a message's concatenated sections.
fn parts_of<'a>(content: Content<'a>, range: Range<usize>) -> impl Iterator<Item = Values<'a>> {
    cut(content.sizes(), range).map(move |(section, part)| content.section(section).part(part))
}

/// The part of these bytes of a message that has to be staged, if any.
fn wanted(number: u64, content: Content<'_>, range: Range<usize>) -> Option<Wanted> {
    content.gpu?;
    parts_of(content, range)
        .find_map(|part| if let Values::Gpu(span) = part { Some((number, span)) } else { None })
}

struct Sending {
    number: u64,
    precedence: (bool, i32),
    lent: Lent,
    sent: usize,
}

pub(crate) struct Fragment {
    /// The fragment follows this many bytes of frames.
    pub after: usize,
    /// The number of its message.
    message: u64,
    pub range: Range<usize>,
    /// Its message if this is the last fragment. Otherwise that is the latest unfinished one.
    finishes: Option<Lent>,
}

impl Fragment {
    /// Its bytes, given its message.
    pub fn parts<'a>(&self, message: &'a Lent) -> impl Iterator<Item = Values<'a>> + use<'a> {
        parts_of(message.content(), self.range.clone())
    }

    pub fn finishes_gpu_values(&self) -> bool {
        self.finishes.as_ref().is_some_and(|lent| lent.content().gpu.is_some())
    }

    /// The message of `other`, if this is its last fragment.
    pub fn message_of(&self, other: &Self) -> Option<&Lent> {
        self.finishes.as_ref().filter(|_| self.message == other.message)
    }
}

/// The message of a fragment that is in a batch.
fn message_in<'a>(fragment: &'a Fragment, unfinished: &'a [Sending]) -> &'a Lent {
    fragment
        .finishes
        .as_ref()
        .or(unfinished.last().map(|sending| &sending.lent))
        .expect("a fragment has a message")
}

pub(crate) type Fragments = ArrayVec<Fragment, MAX_FRAGMENTS>;

#[derive(Default)]
pub(crate) struct Batch {
    /// First, so that its copies end before their messages are let go of.
    downloads: Option<Downloads>,
    /// Bytes of earlier batches that a broken connection has lost. They go first.
    replay: VecDeque<u8>,
    pub frames: Vec<u8>,
    fragments: Fragments,
    fragment_bytes: usize,
    written: usize,
    unfinished: ArrayVec<Sending, MAX_UNFINISHED>,
    messages: u64,
}

impl Batch {
    pub fn new() -> Self {
        Self { frames: frame_buffer(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.replay.is_empty()
    }

    /// A fragment that does not finish its message always fills the batch.
    pub fn is_full(&self) -> bool {
        self.frames.len() >= FRAME_BYTES || self.fragment_bytes >= FRAGMENT_BYTES || self.fragments.is_full()
    }

    pub fn is_mid_message(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    pub fn unfinished_requests(&self) -> usize {
        self.unfinished.iter().filter(|Sending { precedence: (is_reply, _), .. }| !is_reply).count()
    }

    pub fn can_start(&self, precedence: (bool, i32)) -> bool {
        !self.unfinished.is_full()
            && self.unfinished.last().is_none_or(|latest| precedence > latest.precedence)
    }

    /// `header` makes the first frame, given the length of its fragment.
    pub fn start(
        &mut self,
        memory: &NodeMemory,
        precedence: (bool, i32),
        lent: Lent,
        header: impl FnOnce(u32) -> Frame,
    ) {
        if lent.content().gpu.is_some() {
            self.downloads
                .get_or_insert_with(|| Downloads::new(&memory.gpu, MAX_FRAGMENTS + AHEAD * MAX_UNFINISHED));
        }
        self.messages += 1;
        self.add_fragment(Sending { number: self.messages, precedence, lent, sent: 0 }, header);
    }

    /// Adds a fragment of the latest unfinished message, if there is one.
    pub fn resume(&mut self) -> bool {
        let Some(sending) = self.unfinished.pop() else { return false };
        self.add_fragment(sending, |fragment| Frame::More { fragment });
        true
    }

    fn add_fragment(&mut self, sending: Sending, header: impl FnOnce(u32) -> Frame) {
        let (message, range) = (sending.number, fragment_after(&sending.lent.content(), sending.sent));
        let len = range.len();
        header(len as u32).encode(&mut self.frames);
        let finishes = if range.end == sending.lent.content().total() {
            Some(sending.lent)
        } else {
            self.unfinished.push(Sending { sent: range.end, ..sending });
            None
        };
        self.fragments.push(Fragment { after: self.frames.len(), message, range, finishes });
        self.fragment_bytes += len;
    }

    /// Brings the values of the fragments from their GPUs, and starts on those of the next ones.
    fn download(&mut self) -> Result<()> {
        let Some(downloads) = &mut self.downloads else { return Ok(()) };
        let now = self.fragments.iter().filter_map(|fragment| {
            wanted(fragment.message, message_in(fragment, &self.unfinished).content(), fragment.range.clone())
        });
        let later = self.unfinished.last().into_iter().flat_map(|Sending { number, lent, sent, .. }| {
            let after = |sent| Some(fragment_after(&lent.content(), sent)).filter(|range| !range.is_empty());
            let ranges = std::iter::successors(after(*sent), move |range| after(range.end));
            ranges.take(AHEAD).filter_map(|range| wanted(*number, lent.content(), range))
        });
        // SAFETY: the batch keeps a message until all its fragments have been written, and so finished.
        now.clone().chain(later).try_for_each(|wanted| unsafe { downloads.start(wanted) })?;
        now.into_iter().try_for_each(|wanted| downloads.finish(wanted))
    }

    fn with_unwritten<R>(&self, consume: impl FnOnce(&[IoSlice<'_>]) -> R) -> R {
        if self.fragments.is_empty() {
            return consume(&[IoSlice::new(&self.frames[self.written..])]);
        }
        let mut slices = ArrayVec::<_, { MAX_FRAGMENTS * (SECTIONS + 1) + 1 }>::new();
        let mut framed = 0;
        for fragment in &self.fragments {
            slices.push(IoSlice::new(&self.frames[framed..fragment.after]));
            framed = fragment.after;
            let bytes = |part| match (part, &self.downloads) {
                (Values::Host(bytes), _) => bytes,
                (Values::Gpu(span), downloads) => {
                    downloads.as_ref().expect("it has begun").bytes((fragment.message, span))
                }
            };
            slices
                .extend(fragment.parts(message_in(fragment, &self.unfinished)).map(bytes).map(IoSlice::new));
        }
        slices.push(IoSlice::new(&self.frames[framed..]));
        let mut unwritten = &mut slices[..];
        IoSlice::advance_slices(&mut unwritten, self.written);
        consume(unwritten)
    }

    /// Writes what the transport takes.
    pub fn write(&mut self, transport: &dyn Transport) -> io::Result<usize> {
        if !self.replay.is_empty() {
            let written = transport.write(&[IoSlice::new(self.replay.as_slices().0)])?;
            self.replay.drain(..written);
            if self.replay.is_empty() {
                self.replay = VecDeque::new();
            }
            return Ok(written);
        }
        self.download().map_err(|error| io::Error::other(End::from(error)))?;
        let written = self.with_unwritten(|slices| transport.write(slices))?;
        self.written += written;
        Ok(written)
    }

    /// If all has been written, shows the frames, hands the fragments over and leaves the batch empty.
    pub fn clear_if_written(
        &mut self,
        take: impl FnOnce(&[u8], arrayvec::Drain<'_, Fragment, MAX_FRAGMENTS>),
    ) {
        if self.written == self.frames.len() + self.fragment_bytes && self.written > 0 {
            take(&self.frames, self.fragments.drain(..));
            self.frames.clear();
            if let Some(downloads) = &mut self.downloads {
                downloads.release();
            }
            (self.written, self.fragment_bytes) = (0, 0);
        }
    }

    /// The message of a fragment of an earlier batch, if its last fragment was in none of those.
    pub fn message_of(&self, fragment: &Fragment) -> Option<&Lent> {
        let unfinished = self.unfinished.iter().find(|sending| sending.number == fragment.message);
        self.fragments
            .iter()
            .find_map(|own| own.message_of(fragment))
            .or(unfinished.map(|sending| &sending.lent))
    }

    /// Goes back to where the peer has got: `written` bytes into this batch, or `lost` before it. Returns false
    /// if so much was never written.
    pub fn rewind(&mut self, lost: Vec<u8>, written: u64) -> bool {
        let is_possible = written <= self.written as u64;
        if is_possible {
            (self.replay, self.written) = (lost.into(), written as usize);
        }
        is_possible
    }

    /// A batch that holds no caller's memory, and completes the frames that this one has begun.
    pub fn detached(&self) -> Self {
        let mut frames = Vec::from_iter(self.replay.iter().copied());
        self.with_unwritten(|slices| slices.iter().for_each(|slice| frames.extend_from_slice(slice)));
        Self { frames, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn a_staged_fragment_fits_one_bounce_buffer_and_fills_its_batch_unless_it_is_the_last(
            bits in [0..22u32, 0..22, 0..22, 0..22],
            fractions: [usize; SECTIONS],
        ) {
            let sizes: [usize; SECTIONS] = std::array::from_fn(|at| 1 + fractions[at] % (1 << bits[at]));
            let (total, mut sent) = (sizes.iter().sum(), 0);
            while sent < total {
                let fragment = next_fragment(sizes, true, sent);
                prop_assert!(fragment.start == sent && fragment.end <= total);
                prop_assert!(fragment.len() >= FRAGMENT_BYTES || fragment.end == total);
                prop_assert!(cut(sizes, fragment.clone()).all(|(section, part)| section != VALS || part.len() <= SLOT_BYTES));
                sent = fragment.end;
            }
        }
    }
}
