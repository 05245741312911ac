//! The sending half of a link, shared by every thread that sends or polls.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::batch::{Batch, Fragments};
use super::outbox::Outbox;
use super::queued::Body;
use super::retransmit::RetransmitBuffer;
use crate::backend::FollowUp;
use crate::base::branch::unlikely;
use crate::base::error::Result;
use crate::base::sync::{Mutex, MutexGuard, wait_until};
use crate::base::sys::CachePadded;
use crate::transport::Transport;
use crate::van::polling::Activity;
use crate::wire::frame::{Envelope, Frame, SmallFrame};

struct State {
    /// `None` once the link is closed to messages.
    outbox: Option<Outbox>,
    /// `None` while a thread writes it.
    batch: Option<Box<Batch>>,
    /// Set by `close`, for whoever has the batch: the last frame, if the peer still listens.
    closing: Option<Option<Frame>>,
    /// On a resumable link, for as long as there is an outbox.
    unacknowledged: Option<RetransmitBuffer>,
    /// How many requests the outbox still had when it was closed.
    dropped_requests: usize,
}

impl State {
    /// Whether there is something for a new batch.
    fn has_more(&self) -> bool {
        let has_output = || self.outbox.as_ref().is_some_and(Outbox::has_output);
        self.unacknowledged.as_ref().map_or_else(has_output, |unacknowledged| {
            !unacknowledged.is_full() && has_output() || unacknowledged.is_acknowledgement_due()
        })
    }

    fn fill(&mut self, batch: &mut Batch, received: &AtomicU64) {
        if self.unacknowledged.is_some() && !self.has_more() {
            return;
        }
        // It goes first, so that the peer lets go of a request before it sees the reply.
        if let Some(unacknowledged) = &mut self.unacknowledged {
            unacknowledged.acknowledgement(received.load(Relaxed)).encode(&mut batch.frames);
        }
        if let Some(outbox) = self
            .outbox
            .as_mut()
            .filter(|_| !self.unacknowledged.as_ref().is_some_and(RetransmitBuffer::is_full))
        {
            outbox.fill(batch);
        }
    }
}

pub(crate) struct Sender {
    state: CachePadded<Mutex<State>>,
    /// Whether there may be something to write. Changed under the lock.
    has_output: AtomicBool,
    /// How many have been written. Changed under the lock.
    pub bytes: CachePadded<AtomicU64>,
    activity: Arc<Activity>,
}

impl Sender {
    pub fn new(outbox: Outbox, activity: Arc<Activity>) -> Self {
        let state = State {
            outbox: Some(outbox),
            batch: Some(Box::new(Batch::new())),
            closing: None,
            unacknowledged: None,
            dropped_requests: 0,
        };
        Self {
            state: CachePadded(Mutex::new(state)),
            has_output: false.into(),
            bytes: Default::default(),
            activity,
        }
    }

    /// Writes the link's first frame, before anything that was queued while dialling.
    pub fn open(
        &self,
        transport: &dyn Transport,
        frame: &Frame,
        unacknowledged: Option<RetransmitBuffer>,
    ) -> io::Result<()> {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        // An empty transport has room for it.
        if transport.write(&[io::IoSlice::new(&bytes)])? != bytes.len() {
            return Err(ErrorKind::ConnectionReset.into());
        }
        let mut state = self.state.lock();
        state.unacknowledged = unacknowledged.filter(|_| state.outbox.is_some());
        if let Some(unacknowledged) = &mut state.unacknowledged {
            unacknowledged.record(&bytes, std::iter::empty());
        }
        Ok(())
    }

    fn set_has_output(&self, _locked: &State, has_output: bool) {
        if self.has_output.load(Relaxed) != has_output {
            self.has_output.store(has_output, Release);
            self.activity.set_has_work(has_output);
        }
    }

    #[inline]
    fn note_more(&self, state: &State) {
        if !self.has_output.load(Relaxed) && state.has_more() {
            self.set_has_output(state, true);
        }
    }

    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.note_more(&state);
        result
    }

    /// Uses the outbox, unless the link is closed. `change` must not drop a hold.
    pub fn with_outbox<R>(&self, change: impl FnOnce(&mut Outbox) -> R) -> Option<R> {
        self.change(|state| state.outbox.as_mut().map(change))
    }

    /// Queues a frame that goes before any further message.
    pub fn add_frame(&self, frame: &Frame) {
        self.with_outbox(|outbox| outbox.add_frame(frame));
    }

    /// Queues a large message, unless the link is closed. `count` runs under the lock, and learns whether it is queued.
    /// Returns whether enough is framed for a write.
    pub fn send_large(&self, envelope: &Envelope, body: Body, weight: u64, count: impl FnOnce(bool)) -> bool {
        let mut state = self.state.lock();
        count(state.outbox.is_some());
        let Some(outbox) = &mut state.outbox else {
            // The body's hold may not be dropped under the lock.
            drop(state);
            return false;
        };
        outbox.enqueue(&envelope.meta, envelope.total(), body, weight);
        // This message is no measure of the small ones that are framed, so the least threshold counts.
        let is_worth_a_write = outbox.is_worth_a_write(0);
        self.note_more(&state);
        is_worth_a_write
    }

    /// Copies a small message, unless the link is closed. If nothing else waits, it goes straight into `transport`.
    /// `count` runs under the lock, and learns whether the link is open. So does `is_alone`, if the message is queued.
    #[inline(always)]
    pub fn send_small(
        &self,
        frame: &SmallFrame<'_>,
        weight: u64,
        transport: Option<&dyn Transport>,
        count: impl FnOnce(bool),
        is_alone: impl FnOnce() -> bool,
    ) -> Result<FollowUp> {
        let mut state = self.state.lock();
        let is_idle = !self.has_output.load(Relaxed) && state.batch.is_some();
        let Some(outbox) = &mut state.outbox else {
            count(false);
            return Ok(FollowUp::Write { is_due: false });
        };
        if unlikely(!outbox.admit(frame)) {
            outbox.enqueue_small(frame, weight)?;
            count(true);
        } else {
            // Before the peer can see the message, and so anyone can miss it in the counts.
            count(true);
            if is_idle
                && !outbox.is_traced()
                && let Some(must_wake_peer) = transport.and_then(|transport| transport.write_small(frame))
            {
                // No system call under the lock: a signal that comes with its return may call `exit`, which takes the lock.
                self.bytes.store(self.bytes.load(Relaxed) + frame.len() as u64, Relaxed);
                return Ok(if must_wake_peer { FollowUp::WakePeer } else { FollowUp::Nothing });
            }
            outbox.frame_small(frame);
        }
        let is_due = outbox.is_worth_a_write(frame.len()) || is_alone();
        self.note_more(&state);
        Ok(FollowUp::Write { is_due })
    }

    /// Uses the retransmit buffer, if the link has one.
    pub fn with_unacknowledged<R>(&self, change: impl FnOnce(&mut RetransmitBuffer) -> R) -> Option<R> {
        self.change(|state| state.unacknowledged.as_mut().map(change))
    }

    /// Lets go of the messages that the peer has confirmed. The caller must hold no lock.
    pub fn release_confirmed(&self) {
        let mut spent = Fragments::new();
        while self.with_unacknowledged(|unacknowledged| unacknowledged.take_spent(&mut spent)).is_some()
            && spent.is_full()
        {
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
        let State { batch: Some(batch), unacknowledged: Some(unacknowledged), .. } = &mut *state else {
            return Err(io::Error::other("the link has ended"));
        };
        if !unacknowledged.rewind(received, batch).map_err(io::Error::other)? {
            return Err(io::Error::other(format!(
                "the peer claims to have {received} bytes, which cannot be"
            )));
        }
        connect()?;
        self.set_has_output(&state, true);
        Ok(())
    }

    pub fn has_output(&self) -> bool {
        self.has_output.load(SeqCst)
    }

    /// Whoever makes this true, or leaves it so, must flush or see to it that another thread does.
    pub fn can_flush(&self, transport: &dyn Transport) -> bool {
        self.has_output() && transport.has_room()
    }

    /// Writes one batch, or what the transport takes of it. `received` counts the bytes that the link has read.
    pub fn flush(&self, transport: &dyn Transport, received: &AtomicU64) -> io::Result<bool> {
        let mut spent = Fragments::new();
        let mut state = self.state.lock();
        let Some(mut batch) = state.batch.take() else { return Ok(false) };
        if batch.is_empty() {
            state.fill(&mut batch, received);
        }
        drop(state);

        let written = if batch.is_empty() { Ok(0) } else { batch.write(transport) };

        let mut state = self.state.lock();
        match &written {
            Ok(written) => self.bytes.store(self.bytes.load(Relaxed) + *written as u64, Relaxed),
            Err(_) => state.closing = Some(None),
        }
        batch.clear_if_written(|frames, fragments| match &mut state.unacknowledged {
            Some(unacknowledged) => unacknowledged.record(frames, fragments),
            None => spent.extend(fragments),
        });
        let is_confirmed_already = state.unacknowledged.as_ref().is_some_and(RetransmitBuffer::has_spent);
        if written.is_ok() && !batch.is_empty() {
            transport.await_room();
        }
        self.put_back(state, batch, Some(transport));
        if is_confirmed_already {
            self.release_confirmed();
        }
        written.map(|written| written > 0)
    }

    fn put_back(
        &self,
        mut state: MutexGuard<'_, State>,
        mut batch: Box<Batch>,
        transport: Option<&dyn Transport>,
    ) {
        let mut abandoned = None;
        if let Some(last_frame) = state.closing.take() {
            let rest = last_frame.map_or_else(Batch::default, |frame| {
                let mut rest = batch.detached();
                frame.encode(&mut rest.frames);
                rest
            });
            abandoned = Some((
                std::mem::replace(&mut batch, Box::new(rest)),
                Self::take_outbox(&mut state, transport),
            ));
        }
        let has_output = !batch.is_empty() || state.has_more();
        if let Some(transport) = transport.filter(|_| state.outbox.is_none() && !has_output) {
            transport.finish();
        }
        self.set_has_output(&state, has_output);
        state.batch = Some(batch);
        drop(state);
        drop(abandoned);
    }

    fn take_outbox(
        state: &mut State,
        transport: Option<&dyn Transport>,
    ) -> Option<(Outbox, Option<RetransmitBuffer>)> {
        if let Some(rendezvous) = transport.and_then(Transport::rendezvous) {
            rendezvous.withdraw();
        }
        let outbox = state.outbox.take()?;
        state.dropped_requests = outbox.unsent_requests();
        Some((outbox, state.unacknowledged.take()))
    }

    /// Whether a thread is in the middle of a write.
    pub fn is_being_written(&self) -> bool {
        self.state.lock().batch.is_none()
    }

    pub fn dropped_requests(&self) -> usize {
        self.state.lock().dropped_requests
    }

    /// Drops what has not been sent. With a last frame, what is in the batch still goes, as a copy.
    pub fn close(&self, transport: Option<&dyn Transport>, mut last_frame: Option<Frame>) {
        if let (Some(transport), Some(goodbye)) = (transport, &last_frame)
            && transport.send_goodbye(goodbye)
        {
            last_frame = None;
        }
        let mut state = self.state.lock();
        let outbox = Self::take_outbox(&mut state, transport);
        if outbox.is_some() || last_frame.is_none() {
            state.closing = Some(last_frame.filter(|_| transport.is_some()));
        }
        match state.batch.take() {
            Some(batch) => self.put_back(state, batch, transport),
            None => drop(state),
        }
        drop(outbox);
    }
}
