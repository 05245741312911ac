//! Deals one stream of bytes out to several flows, a stripe at a time. Both ends count, so stripes need no headers.

use std::io::{self, IoSlice, IoSliceMut};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

/// Flows run side by side only if a socket takes a whole stripe, and this fits the buffers that Linux starts with.
/// It also fits one offloaded packet, as 64 KiB would not. Part of the protocol.
pub(super) const STRIPE_BYTES: usize = 60 << 10;
/// More than a batch has. Any beyond would only look like a full socket.
const MOST_SLICES: usize = 96;

/// How far one direction of a connection has got. One thread moves it at a time.
#[derive(Default)]
pub(super) struct Cursor(AtomicU64);

impl Cursor {
    pub fn rewind(&self) {
        self.0.store(0, Relaxed);
    }

    /// Which of so many flows has the next byte.
    pub fn flow(&self, flows: usize) -> usize {
        (self.0.load(Relaxed) / STRIPE_BYTES as u64 % flows as u64) as usize
    }

    /// Has `transfer` move each stripe's part of the next `len` bytes over its flow, up to `most` at a time,
    /// until a transfer falls short. Returns the bytes moved.
    pub fn deal<F>(
        &self,
        flows: &[F],
        len: usize,
        most: usize,
        mut transfer: impl FnMut(&F, Range<usize>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut done = 0;
        while done < len {
            let position = self.0.load(Relaxed);
            let end = len.min(done + most.min(STRIPE_BYTES - (position % STRIPE_BYTES as u64) as usize));
            let moved = transfer(&flows[self.flow(flows.len())], done..end)?;
            self.0.store(position + moved as u64, Relaxed);
            done += moved;
            if done < end {
                break;
            }
        }
        Ok(done)
    }
}

/// Given the lengths of slices in turn, says which part of each lies in `range` of their concatenation.
fn clipper(mut range: Range<usize>) -> impl FnMut(usize) -> Range<usize> {
    move |len| {
        let part = range.start.min(len)..range.end.min(len);
        range = range.start - part.start..range.end - part.end;
        part
    }
}

pub(super) fn clip<'a>(slices: &'a [IoSlice<'_>], range: Range<usize>) -> ArrayVec<IoSlice<'a>, MOST_SLICES> {
    let mut part_of = clipper(range);
    let parts = slices.iter().map(|slice| &slice[part_of(slice.len())]);
    parts.filter(|part| !part.is_empty()).take(MOST_SLICES).map(IoSlice::new).collect()
}

pub(super) fn clip_mut<'a>(
    slices: &'a mut [IoSliceMut<'_>],
    range: Range<usize>,
) -> ArrayVec<IoSliceMut<'a>, MOST_SLICES> {
    let mut part_of = clipper(range);
    let parts = slices.iter_mut().map(|slice| {
        let part = part_of(slice.len());
        &mut slice[part]
    });
    parts.filter(|part| !part.is_empty()).take(MOST_SLICES).map(IoSliceMut::new).collect()
}
