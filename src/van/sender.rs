//! The sending half of a link, shared by every thread that sends or polls.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::batch::{Batch, Pieces};
use super::outbox::Outbox;
use super::pipe::Pipe;
use crate::sync::{Mutex, MutexGuard};
use crate::wire::frame::Frame;

struct State {
    /// `None` once the link is closed to messages.
    outbox: Option<Outbox>,
    /// `None` while a thread writes it.
    batch: Option<Box<Batch>>,
    /// Set by `close`, for whoever has the batch: the last frame, if the peer still listens.
    closing: Option<Option<Frame>>,
}

pub(super) struct Sender {
    state: Mutex<State>,
    /// Whether there may be something to write. Changed under the lock, as is `is_blocked`.
    has_output: AtomicBool,
    /// Whether a socket has no room, and the poller watches for some.
    is_blocked: AtomicBool,
    pub bytes: AtomicU64,
}

impl Sender {
    pub fn new(outbox: Outbox) -> Self {
        let state = State { outbox: Some(outbox), batch: Some(Box::new(Batch::new())), closing: None };
        Self { state: Mutex::new(state), has_output: false.into(), is_blocked: false.into(), bytes: 0.into() }
    }

    /// Uses the outbox, unless the link is closed. `change` must not drop a hold.
    pub fn with_outbox<R>(&self, change: impl FnOnce(&mut Outbox) -> R) -> Option<R> {
        let mut state = self.state.lock();
        let outbox = state.outbox.as_mut()?;
        let result = change(outbox);
        if !self.has_output.load(Relaxed) && outbox.has_output() {
            self.has_output.store(true, Release);
        }
        Some(result)
    }

    pub fn has_output(&self) -> bool {
        self.has_output.load(SeqCst)
    }

    /// Whoever makes this true, or leaves it so, must flush or see to it that another thread does.
    pub fn can_flush(&self, pipe: &dyn Pipe) -> bool {
        self.has_output()
            && pipe.in_memory().map_or_else(|| !self.is_blocked.load(SeqCst), |pipe| pipe.has_room())
    }

    /// Writes one batch, or what the pipe takes of it. `watch_room` starts the poller's watch on a socket.
    pub fn flush(&self, pipe: &dyn Pipe, watch_room: impl FnOnce()) -> io::Result<bool> {
        let mut spent = Pieces::new();
        let mut state = self.state.lock();
        let Some(mut batch) = state.batch.take() else { return Ok(false) };
        if let Some(outbox) = state.outbox.as_mut().filter(|_| batch.is_empty()) {
            outbox.fill(&mut batch);
        }
        drop(state);

        let written = if batch.is_empty() { Ok(0) } else { batch.write(pipe, &mut spent) };

        let mut state = self.state.lock();
        match &written {
            Ok(written) => self.bytes.store(self.bytes.load(Relaxed) + *written as u64, Relaxed),
            Err(_) => state.closing = Some(None),
        }
        if pipe.in_memory().is_none()
            && written.is_ok()
            && !batch.is_empty()
            && !self.is_blocked.swap(true, SeqCst)
        {
            watch_room();
        }
        self.put_back(state, batch, Some(pipe));
        written.map(|written| written > 0)
    }

    /// `unwatch_room` ends the poller's watch.
    pub fn unblock(&self, unwatch_room: impl FnOnce()) {
        let _state = self.state.lock();
        self.is_blocked.store(false, SeqCst);
        unwatch_room();
    }

    fn put_back(&self, mut state: MutexGuard<'_, State>, mut batch: Box<Batch>, pipe: Option<&dyn Pipe>) {
        let mut abandoned = None;
        if let Some(last_frame) = state.closing.take() {
            let rest = last_frame.map_or_else(Batch::new, |frame| {
                let mut rest = batch.detached();
                frame.encode(&mut rest.frames);
                rest
            });
            abandoned =
                Some((std::mem::replace(&mut batch, Box::new(rest)), Self::take_outbox(&mut state, pipe)));
        }
        let has_output = !batch.is_empty() || state.outbox.as_ref().is_some_and(Outbox::has_output);
        if let Some(pipe) = pipe.filter(|_| state.outbox.is_none() && !has_output) {
            pipe.finish();
        }
        self.has_output.store(has_output, Release);
        state.batch = Some(batch);
        drop(state);
        drop(abandoned);
    }

    fn take_outbox(state: &mut State, pipe: Option<&dyn Pipe>) -> Option<Outbox> {
        if let Some(pipe) = pipe.and_then(Pipe::in_memory) {
            pipe.withdraw();
        }
        state.outbox.take()
    }

    /// Drops what has not been sent. With a last frame, what is in the batch still goes, as a copy.
    pub fn close(&self, pipe: Option<&dyn Pipe>, last_frame: Option<Frame>) {
        let mut state = self.state.lock();
        let outbox = Self::take_outbox(&mut state, pipe);
        if outbox.is_some() || last_frame.is_none() {
            state.closing = Some(last_frame.filter(|_| pipe.is_some()));
        }
        match state.batch.take() {
            Some(batch) => self.put_back(state, batch, pipe),
            None => drop(state),
        }
        drop(outbox);
    }
}
