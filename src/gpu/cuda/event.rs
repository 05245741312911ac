//! CUDA events of the program's, which say when its memory may be used.

use std::ffi::c_void;
use std::ptr::NonNull;

use cudarc::driver::sys::{self, CUevent, CUresult};

use super::driver::{Driver, call, check};
use crate::base::error::{Error, Result};

/// Says when the program's kernels have finished with an array. It is a `CUevent`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReadyToken(NonNull<c_void>);

// SAFETY: the driver takes an event on any thread.
unsafe impl Send for ReadyToken {}
// SAFETY: the driver takes an event on several threads at once.
unsafe impl Sync for ReadyToken {}

impl ReadyToken {
    /// # Safety
    /// It is null, or a `CUevent` that stays for as long as the result, or any copy of it, is used.
    pub unsafe fn new(raw: *mut c_void) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }

    fn raw(self) -> CUevent {
        self.0.as_ptr().cast()
    }

    fn is_complete(self) -> Result<bool> {
        // SAFETY: the driver is loaded, and the event is there.
        Driver::get()?.beside_captures(|| match unsafe { sys::cuEventQuery(self.raw()) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        })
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

    /// The tokens that have not completed.
    #[inline]
    pub fn pending(mut self) -> Result<Self> {
        for slot in &mut self.0 {
            let unusable = |error| Error::misuse(format_args!("an array's event cannot be used: {error}"));
            if slot.map_or(Ok(false), ReadyToken::is_complete).map_err(unusable)? {
                *slot = None;
            }
        }
        Ok(self)
    }

    pub fn wait(self) -> Result<()> {
        self.0.into_iter().flatten().try_for_each(|event| {
            // SAFETY: the driver is loaded, and the event is there.
            Driver::get()?.beside_captures(|| unsafe { call!(cuEventSynchronize(event.raw())) })
        })
    }
}
