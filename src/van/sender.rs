//! The sending half of a link, shared by every thread that sends or polls.

use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::batch::{Batch, Pieces};
use super::journal::Journal;
use super::outbox::Outbox;
use crate::base::sync::{Mutex, MutexGuard, wait_until};
use crate::transport::pipe::Pipe;
use crate::transport::shm::ShmPipe;
use crate::wire::frame::Frame;

struct State {
    /// `None` once the link is closed to messages.
    outbox: Option<Outbox>,
    /// `None` while a thread writes it.
    batch: Option<Box<Batch>>,
    /// Set by `close`, for whoever has the batch: the last frame, if the peer still listens.
    closing: Option<Option<Frame>>,
    /// Over TCP, for as long as there is an outbox.
    journal: Option<Journal>,
    /// How many requests the outbox still had when it was closed.
    dropped_requests: usize,
}

impl State {
    /// Whether there is something for a new batch.
    fn has_more(&self) -> bool {
        let has_output = || self.outbox.as_ref().is_some_and(Outbox::has_output);
        self.journal
            .as_ref()
            .map_or_else(has_output, |journal| !journal.is_full() && has_output() || journal.is_receipt_due())
    }

    fn fill(&mut self, batch: &mut Batch, received: &AtomicU64) {
        if self.journal.is_some() && !self.has_more() {
            return;
        }
        // It goes first, so that the peer lets go of a request before it sees the reply.
        if let Some(journal) = &mut self.journal {
            journal.receipt(received.load(Relaxed)).encode(&mut batch.frames);
        }
        if let Some(outbox) =
            self.outbox.as_mut().filter(|_| !self.journal.as_ref().is_some_and(Journal::is_full))
        {
            outbox.fill(batch);
        }
    }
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
        let state = State {
            outbox: Some(outbox),
            batch: Some(Box::new(Batch::new())),
            closing: None,
            journal: None,
            dropped_requests: 0,
        };
        Self { state: Mutex::new(state), has_output: false.into(), is_blocked: false.into(), bytes: 0.into() }
    }

    /// Writes the link's first frame, before anything that was queued while dialling.
    pub fn open(&self, pipe: &dyn Pipe, frame: &Frame, journal: Option<Journal>) -> io::Result<()> {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        // An empty pipe has room for it.
        if pipe.write(&[io::IoSlice::new(&bytes)])? != bytes.len() {
            return Err(ErrorKind::ConnectionReset.into());
        }
        let mut state = self.state.lock();
        state.journal = journal.filter(|_| state.outbox.is_some());
        state.journal.iter_mut().for_each(|journal| journal.record(&bytes, std::iter::empty()));
        Ok(())
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        if !self.has_output.load(Relaxed) && state.has_more() {
            self.has_output.store(true, Release);
        }
        result
    }

    /// Uses the outbox, unless the link is closed. `change` must not drop a hold.
    pub fn with_outbox<R>(&self, change: impl FnOnce(&mut Outbox) -> R) -> Option<R> {
        self.change(|state| state.outbox.as_mut().map(change))
    }

    /// The same for a `change` that adds one small message. If nothing else waits, that goes straight into the ring,
    /// and is spared the trip through a batch.
    #[inline]
    pub fn write_through<R>(&self, ring: &ShmPipe, change: impl FnOnce(&mut Outbox) -> R) -> Option<R> {
        let mut state = self.state.lock();
        let is_idle = !self.has_output.load(Relaxed) && state.batch.is_some();
        let outbox = state.outbox.as_mut()?;
        let result = change(outbox);
        let write = |bytes: &[u8]| Some((bytes.len() as u64, ring.write_whole(bytes)?));
        match is_idle.then(|| outbox.write_staged(write)).flatten() {
            Some((written, needs_bell)) => {
                self.bytes.store(self.bytes.load(Relaxed) + written, Relaxed);
                // No system call under the lock: a signal that comes with its return may call `exit`, which needs that.
                drop(state);
                needs_bell.then(|| ring.ring_bell());
            }
            None if state.has_more() => self.has_output.store(true, Release),
            None => {}
        }
        Some(result)
    }

    /// The same for the journal, if there is one.
    pub fn with_journal<R>(&self, change: impl FnOnce(&mut Journal) -> R) -> Option<R> {
        self.change(|state| state.journal.as_mut().map(change))
    }

    /// Lets go of the messages that the peer has confirmed. The caller must hold no lock.
    pub fn release_confirmed(&self) {
        let mut spent = Pieces::new();
        while self.with_journal(|journal| journal.take_spent(&mut spent)).is_some() && spent.is_full() {
            spent.clear();
        }
    }

    /// Goes on from what the peer has received, over the connection that `connect` puts in place.
    pub fn resume(&self, received: u64, connect: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        // A thread that has the batch would go on from the old place. It finds no socket, and is soon back.
        let mut idle = None;
        wait_until(Some(Duration::from_secs(1)), || {
            idle = Some(self.state.lock()).filter(|state| state.batch.is_some());
            idle.is_some()
        });
        let mut state =
            idle.ok_or_else(|| io::Error::other("a thread is still writing to the old connection"))?;
        let State { batch: Some(batch), journal: Some(journal), .. } = &mut *state else {
            return Err(io::Error::other("the link has ended"));
        };
        if !journal.rewind(received, batch).map_err(io::Error::other)? {
            return Err(io::Error::other(format!(
                "the peer claims to have {received} bytes, which cannot be"
            )));
        }
        connect()?;
        self.is_blocked.store(false, SeqCst);
        self.has_output.store(true, SeqCst);
        Ok(())
    }

    pub fn has_output(&self) -> bool {
        self.has_output.load(SeqCst)
    }

    /// Whoever makes this true, or leaves it so, must flush or see to it that another thread does.
    pub fn can_flush(&self, pipe: &dyn Pipe) -> bool {
        self.has_output()
            && pipe.in_memory().map_or_else(|| !self.is_blocked.load(SeqCst), |pipe| pipe.has_room())
    }

    /// Writes one batch, or what the pipe takes of it. `received` counts the bytes that the link has read, and
    /// `watch_room` starts the poller's watch on a socket.
    pub fn flush(
        &self,
        pipe: &dyn Pipe,
        received: &AtomicU64,
        watch_room: impl FnOnce(),
    ) -> io::Result<bool> {
        let mut spent = Pieces::new();
        let mut state = self.state.lock();
        let Some(mut batch) = state.batch.take() else { return Ok(false) };
        if batch.is_empty() {
            state.fill(&mut batch, received);
        }
        drop(state);

        let written = if batch.is_empty() { Ok(0) } else { batch.write(pipe) };

        let mut state = self.state.lock();
        match &written {
            Ok(written) => self.bytes.store(self.bytes.load(Relaxed) + *written as u64, Relaxed),
            Err(_) => state.closing = Some(None),
        }
        batch.clear_if_written(|frames, pieces| match &mut state.journal {
            Some(journal) => journal.record(frames, pieces),
            None => spent.extend(pieces),
        });
        let is_confirmed_already = state.journal.as_ref().is_some_and(Journal::has_spent);
        if pipe.in_memory().is_none()
            && written.is_ok()
            && !batch.is_empty()
            && !self.is_blocked.swap(true, SeqCst)
        {
            watch_room();
        }
        self.put_back(state, batch, Some(pipe));
        if is_confirmed_already {
            self.release_confirmed();
        }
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
            let rest = last_frame.map_or_else(Batch::default, |frame| {
                let mut rest = batch.detached();
                frame.encode(&mut rest.frames);
                rest
            });
            abandoned =
                Some((std::mem::replace(&mut batch, Box::new(rest)), Self::take_outbox(&mut state, pipe)));
        }
        let has_output = !batch.is_empty() || state.has_more();
        if let Some(pipe) = pipe.filter(|_| state.outbox.is_none() && !has_output) {
            pipe.finish();
        }
        self.has_output.store(has_output, Release);
        state.batch = Some(batch);
        drop(state);
        drop(abandoned);
    }

    fn take_outbox(state: &mut State, pipe: Option<&dyn Pipe>) -> Option<(Outbox, Option<Journal>)> {
        if let Some(pipe) = pipe.and_then(Pipe::in_memory) {
            pipe.withdraw();
        }
        let outbox = state.outbox.take()?;
        state.dropped_requests = outbox.unsent_requests();
        Some((outbox, state.journal.take()))
    }

    /// Whether a thread is in the middle of a write.
    pub fn is_being_written(&self) -> bool {
        self.state.lock().batch.is_none()
    }

    pub fn dropped_requests(&self) -> usize {
        self.state.lock().dropped_requests
    }

    /// Drops what has not been sent. With a last frame, what is in the batch still goes, as a copy.
    pub fn close(&self, pipe: Option<&dyn Pipe>, mut last_frame: Option<Frame>) {
        if let Some((pipe, goodbye)) =
            pipe.and_then(Pipe::as_rdma).and_then(|pipe| Some((pipe, last_frame.take()?)))
        {
            pipe.say_goodbye(&goodbye);
        }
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
