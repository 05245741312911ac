//! The library's own events in one context. They are used again, and never destroyed.

use std::ptr::null_mut;

use cudarc::driver::sys::{CUevent, CUevent_flags};

use super::driver::call;
use crate::base::error::Result;
use crate::base::sync::Mutex;

/// Made at the start, so that no request has to: a link has up to 20 copies under way.
pub(super) const FIRST_EVENTS: usize = 256;

pub(super) struct EventPool(Mutex<Vec<CUevent>>);

fn new_event() -> Result<CUevent> {
    let mut event = null_mut();
    // SAFETY: the output is writable.
    unsafe { call!(cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)) }.map(|()| event)
}

impl EventPool {
    /// For the current context.
    pub fn new() -> Result<Self> {
        Ok(Self(Mutex::new((0..FIRST_EVENTS).map(|_| new_event()).collect::<Result<_>>()?)))
    }

    /// Its context must be the current one.
    pub fn take(&self) -> Result<CUevent> {
        let idle = self.0.lock().pop();
        idle.map_or_else(new_event, Ok)
    }

    pub fn give_back(&self, event: CUevent) {
        self.0.lock().push(event);
    }
}
