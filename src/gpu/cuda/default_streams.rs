//! Events of the library's own, which complete once CUDA's default streams have done the work that they had.
//!
//! They are recorded in the calling thread's per-thread default stream, which also waits for the legacy one. An event in
//! the legacy stream would make all the program's blocking streams wait for each other, and spoil the capture of any.

use std::collections::VecDeque;

use cudarc::driver::sys::{CUevent, CUstream, CUstreamCaptureStatus};

use super::driver::{call, has_completed};
use super::events::{EventPool, FIRST_EVENTS};
use super::shutdown;
use crate::base::error::Result;
use crate::base::sync::Mutex;

/// cuda.h has it as a macro.
const CU_STREAM_PER_THREAD: CUstream = std::ptr::without_provenance_mut(2);

struct Recorded {
    number: u64,
    event: CUevent,
    /// The threads that wait for it in the driver. It is not used again before they are back.
    waiters: u32,
}

struct State {
    /// Those that have not been seen to complete, by number.
    pending: VecDeque<Recorded>,
    next: u64,
}

impl State {
    fn position(&self, number: u64) -> Option<usize> {
        self.pending.binary_search_by_key(&number, |recorded| recorded.number).ok()
    }

    /// Returns whether it has completed, and then gives its event back.
    fn poll(&mut self, index: usize, events: &EventPool) -> Result<bool> {
        let Recorded { event, waiters, .. } = self.pending[index];
        // SAFETY: the event is this entry's.
        let is_complete = unsafe { has_completed(event) }?;
        if is_complete && waiters == 0 {
            self.pending.remove(index);
            events.give_back(event);
        }
        Ok(is_complete)
    }
}

/// Those of one GPU, whose context every call needs.
pub(super) struct DefaultStreams {
    /// An idle blocking stream. It waits for the legacy one too, and serves a thread that is capturing its own.
    blocking: CUstream,
    state: Mutex<State>,
}

impl DefaultStreams {
    pub fn new(blocking: CUstream) -> Self {
        let state = State { pending: VecDeque::with_capacity(FIRST_EVENTS), next: 0 };
        Self { blocking, state: Mutex::new(state) }
    }

    /// Records an event behind the work that they have now, and returns its number.
    pub fn record(&self, events: &EventPool) -> Result<u64> {
        shutdown::note_per_thread_stream();
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the output is writable.
        unsafe { call!(cuStreamIsCapturing(CU_STREAM_PER_THREAD, &mut status)) }?;
        let is_capturing = status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (stream, event) =
            (if is_capturing { self.blocking } else { CU_STREAM_PER_THREAD }, events.take()?);
        // SAFETY: the event has just been taken, and the stream exists.
        unsafe { call!(cuEventRecord(event, stream)) }.inspect_err(|_| events.give_back(event))?;
        let mut state = self.state.lock();
        let number = state.next;
        state.next += 1;
        state.pending.push_back(Recorded { number, event, waiters: 0 });
        // Nobody may ever ask after the oldest.
        if state.pending.len() > FIRST_EVENTS / 4 {
            state.poll(0, events)?;
        }
        Ok(number)
    }

    pub fn is_complete(&self, number: u64, events: &EventPool) -> Result<bool> {
        let mut state = self.state.lock();
        state.position(number).map_or(Ok(true), |index| state.poll(index, events))
    }

    pub fn wait(&self, number: u64, events: &EventPool) -> Result<()> {
        let mut state = self.state.lock();
        let Some(index) = state.position(number) else { return Ok(()) };
        state.pending[index].waiters += 1;
        let event = state.pending[index].event;
        drop(state);
        // SAFETY: an entry with waiters keeps its event.
        let waited = unsafe { call!(cuEventSynchronize(event)) };
        let mut state = self.state.lock();
        let index = state.position(number).expect("it has had a waiter");
        state.pending[index].waiters -= 1;
        waited.and_then(|()| state.poll(index, events).map(drop))
    }
}
