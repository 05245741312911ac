//! What says when the program's memory may be used: an event of its own, or else CUDA's default streams.

use std::ffi::c_void;
use std::num::NonZeroU64;

use cudarc::driver::sys::CUevent;

use super::driver::{Driver, call, has_completed};
use super::gpu::Gpu;
use crate::base::error::{Error, Result};
use crate::memory::GpuSpan;

/// Says when the program's kernels and copies have finished with an array. It is one word, since every request has room
/// for two: the address of a `CUevent`, which is even, or an event of `DefaultStreams` and its GPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReadyToken(NonZeroU64);

enum Meaning {
    Event(CUevent),
    DefaultStreams { gpu: u32, number: u64 },
}

impl ReadyToken {
    /// # Safety
    /// It is null, or a `CUevent` that stays for as long as the result, or any copy of it, is used.
    pub unsafe fn new(raw: *mut c_void) -> Option<Self> {
        NonZeroU64::new(raw.expose_provenance() as u64).map(Self)
    }

    /// Completes once this GPU has done what its legacy default stream, and the calling thread's own, have now.
    /// `cudaMemcpy` and `cudaMemset` may return before their work there is done.
    pub fn after_default_streams(gpu: u32) -> Result<Self> {
        let number = Gpu::get(gpu)?.with_default_streams(|streams, events| streams.record(events))?;
        Ok(Self(NonZeroU64::MIN | number << 12 | u64::from(gpu) << 1))
    }

    /// The token of an array: the program's own, or else, if it is on a GPU, one for the default streams.
    #[inline(always)]
    pub fn of_array(own: Option<Self>, on_gpu: Option<GpuSpan>) -> Result<Option<Self>> {
        match (own, on_gpu) {
            (None, Some(span)) => Self::after_default_streams(span.gpu).map(Some),
            _ => Ok(own),
        }
    }

    fn meaning(self) -> Meaning {
        match self.0.get() {
            word if word & 1 == 0 => Meaning::Event(std::ptr::with_exposed_provenance_mut(word as usize)),
            word => Meaning::DefaultStreams { gpu: (word as u32 & 0xfff) >> 1, number: word >> 12 },
        }
    }

    pub fn is_complete(self) -> Result<bool> {
        match self.meaning() {
            // SAFETY: the driver is loaded, and the event is there.
            Meaning::Event(event) => Driver::get()?
                .beside_captures(|| unsafe { has_completed(event) })
                .map_err(|error| Error::misuse(format_args!("an array's event cannot be used: {error}"))),
            Meaning::DefaultStreams { gpu, number } => {
                Gpu::get(gpu)?.with_default_streams(|streams, events| streams.is_complete(number, events))
            }
        }
    }

    pub fn wait(self) -> Result<()> {
        match self.meaning() {
            Meaning::Event(event) => {
                // SAFETY: the driver is loaded, and the event is there.
                Driver::get()?.beside_captures(|| unsafe { call!(cuEventSynchronize(event)) })
            }
            Meaning::DefaultStreams { gpu, number } => {
                Gpu::get(gpu)?.with_default_streams(|streams, events| streams.wait(number, events))
            }
        }
    }
}

/// What a message waits for: the tokens of its values, and of the output for its reply.
///
/// They are polled. A stream that waited for one would hold up every copy behind it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ReadyTokens(pub [Option<ReadyToken>; 2]);

impl ReadyTokens {
    pub fn of(token: Option<ReadyToken>) -> Self {
        Self([token, None])
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// Whether any is an event that the program has attached.
    pub fn has_event(self) -> bool {
        self.0.into_iter().flatten().any(|token| matches!(token.meaning(), Meaning::Event(_)))
    }

    /// With [the token](ReadyToken::of_array) of the message's values in place of the program's own.
    #[inline]
    pub fn for_values(self, on_gpu: Option<GpuSpan>) -> Result<Self> {
        Ok(Self([ReadyToken::of_array(self.0[0], on_gpu)?, self.0[1]]))
    }

    /// The tokens that have not completed.
    #[inline]
    pub fn pending(mut self) -> Result<Self> {
        for slot in &mut self.0 {
            if slot.map_or(Ok(false), ReadyToken::is_complete)? {
                *slot = None;
            }
        }
        Ok(self)
    }

    pub fn wait(self) -> Result<()> {
        self.0.into_iter().flatten().try_for_each(ReadyToken::wait)
    }
}
