//! The receive buffer of one worker and key, and the requests that are in line for it.
//!
//! A request gets in line for a worker and key, not for a buffer: the program may register another buffer before the
//! request is handled.

use std::ops::Range;
use std::sync::Arc;

use super::receive_buffer::ReceiveBuffer;
use super::usage::{Slot, Usage};
use crate::base::sync::{Condvar, Mutex};
use crate::gpu::ReadyTokens;

#[derive(Default)]
struct State {
    /// `None` once the server that registered it is destroyed.
    buffer: Option<Arc<ReceiveBuffer>>,
    /// Pushes and pulls that have arrived and have not been handled.
    requests: usize,
    /// Whether the values of one of those are still arriving in a buffer.
    is_filling: bool,
    /// They complete once the GPU has done what was on the default streams at the end of the latest handler call, and at
    /// the latest reply.
    in_use: ReadyTokens,
}

impl State {
    /// A driver that fails here also fails the copy that is then made.
    fn is_idle(&self) -> bool {
        self.requests == 0 && self.in_use.pending().is_ok_and(ReadyTokens::is_empty)
    }
}

/// When a program may have left work that reads a buffer. The two may be on different threads.
#[derive(Clone, Copy)]
pub(crate) enum Occasion {
    HandlerReturned,
    Reply,
}

/// The present buffer of one worker and key, and its requests.
pub(crate) struct Binding {
    usage: Arc<Usage>,
    state: Mutex<State>,
    filled: Condvar,
}

impl Binding {
    pub fn new(usage: Arc<Usage>) -> Arc<Self> {
        Arc::new(Self { usage, state: Mutex::default(), filled: Condvar::default() })
    }

    pub fn buffer(&self) -> Option<Arc<ReceiveBuffer>> {
        self.state.lock().buffer.clone()
    }

    /// Returns the earlier buffer.
    pub fn replace(&self, buffer: Option<Arc<ReceiveBuffer>>) -> Option<Arc<ReceiveBuffer>> {
        std::mem::replace(&mut self.state.lock().buffer, buffer)
    }

    /// Keeps the next push out of a buffer on a GPU until the default streams have done what they have now.
    pub fn follow_default_streams(&self, occasion: Occasion) {
        // If the driver refuses this, it refuses the next push too.
        if let Some(Ok(token @ Some(_))) = self.buffer().map(|buffer| buffer.after_default_streams()) {
            self.state.lock().in_use.0[occasion as usize] = token;
        }
    }

    pub fn has_requests(&self) -> bool {
        self.state.lock().requests > 0
    }

    /// Gets in line for a request with `len` bytes of values. If no other request is in line and nothing else uses
    /// the addresses `in_place`, the claim has those at once, for the values that are yet to arrive.
    pub fn claim(self: &Arc<Self>, len: usize, in_place: Option<Range<usize>>) -> Claim {
        let mut state = self.state.lock();
        let slot = match in_place {
            Some(addresses) if state.is_idle() => self.usage.try_occupy(addresses),
            _ => None,
        };
        state.requests += 1;
        state.is_filling |= slot.is_some();
        let did_fit = state.buffer.as_ref().is_some_and(|buffer| len <= buffer.bytes.len());
        Claim { binding: self.clone(), slot, is_filling: slot.is_some(), did_fit }
    }
}

/// A request's place in line, from its arrival until it has been handled.
pub(crate) struct Claim {
    binding: Arc<Binding>,
    /// Set while the request's values occupy a buffer.
    slot: Option<Slot>,
    is_filling: bool,
    did_fit: bool,
}

impl Claim {
    /// The buffer that is registered now.
    pub fn buffer(&self) -> Option<Arc<ReceiveBuffer>> {
        self.binding.buffer()
    }

    pub fn is_occupying(&self) -> bool {
        self.slot.is_some()
    }

    /// Whether the values fitted the buffer that was registered when they arrived.
    pub fn did_fit(&self) -> bool {
        self.did_fit
    }

    /// Says that nothing more is written to a buffer for this request.
    pub fn note_arrival(&mut self) {
        if std::mem::take(&mut self.is_filling) {
            self.binding.state.lock().is_filling = false;
            self.binding.filled.notify_all();
        }
    }

    /// Waits until a push that this request has overtaken is whole. That needs no handler.
    pub fn await_arrival(&self) {
        let mut state = self.binding.state.lock();
        while state.is_filling {
            state = self.binding.filled.wait(state);
        }
    }

    /// Takes these addresses once no reply is sent from them. Fails if the values of another push are there.
    pub fn occupy(&mut self, addresses: Range<usize>) -> bool {
        self.vacate();
        self.slot = self.binding.usage.occupy(addresses);
        self.slot.is_some()
    }

    pub fn vacate(&mut self) {
        if let Some(slot) = self.slot.take() {
            self.binding.usage.vacate(slot);
        }
    }

    /// For the handler's call on a request whose values are in `buffer`, if in any.
    pub fn into_guard(self, buffer: Option<Arc<ReceiveBuffer>>) -> BufferGuard {
        if let Some(buffer) = &buffer {
            self.binding.usage.note_handled(buffer);
        }
        BufferGuard { _buffer: buffer, claim: self }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.note_arrival();
        self.vacate();
        self.binding.state.lock().requests -= 1;
    }
}

/// Keeps a request's values in place during its handler's call, even if the handler registers another buffer.
pub(crate) struct BufferGuard {
    claim: Claim,
    _buffer: Option<Arc<ReceiveBuffer>>,
}

impl Drop for BufferGuard {
    fn drop(&mut self) {
        self.claim.binding.follow_default_streams(Occasion::HandlerReturned);
    }
}
