//! A link to one peer: its two halves, and its life from the first frame to the last.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use socket2::Socket;

use super::context::Context;
use super::link_state::LinkState;
use super::receive::{Leftovers, Phase, Receiver, Turn};
use super::send::{Body, Exposed, Large, Outbox, RetransmitBuffer, Sender};
use crate::backend::{FollowUp, Handled, SMALL_OVERHEAD, Sink, SmallLink, Urgency, weight_of};
use crate::base::error::Result;
use crate::base::reclaim::NoProgramCode;
use crate::base::sync::{Mutex, MutexGuard, wait_until};
use crate::base::sys::{CachePadded, Guarded};
use crate::diag::trace::Departures;
use crate::memory::{PoolBox, Values};
use crate::message::{Payload, SMALL_BYTES};
use crate::transport::{Connection, Copier, CopyError, End, Equipment, Fetcher, Rendezvous, Transport};
use crate::wire::frame::{Envelope, Frame, KEYS, Meta, Notice, SmallFrame, VALS};

/// The most that a transport with cheap writes buffers.
const BUFFERED_BYTES: u64 = 1 << 20;

pub(super) const BROKEN_AT_PEER: &str = "the peer has found it broken";

pub(super) struct Link {
    pub state: LinkState,
    pub sender: Sender,
    receiver: CachePadded<Mutex<Receiver>>,
    transport: OnceLock<Box<dyn Transport>>,
    context: Arc<Context>,
}

impl Link {
    pub fn new(context: &Arc<Context>, state: LinkState) -> Self {
        let departures = context.trace.get().map(|trace| Departures::new(trace, state.peer.id));
        let outbox = Outbox::new(
            context.memory.clone(),
            context.queue_capacity,
            context.queued_bytes.clone(),
            departures,
        );
        Self {
            sender: Sender::new(outbox, state.activity.clone()),
            state,
            receiver: CachePadded(Mutex::new(Receiver::new(context.queue_capacity))),
            transport: OnceLock::new(),
            context: context.clone(),
        }
    }

    /// `None` while the link is being dialled.
    #[inline]
    pub fn transport(&self) -> Option<&dyn Transport> {
        self.transport.get().map(Box::as_ref)
    }

    /// The transport, as long as there is anything to poll it for.
    #[inline]
    pub fn live_transport(&self) -> Option<&dyn Transport> {
        self.transport().filter(|_| !self.state.has_ended.load(SeqCst) && !self.state.is_broken.load(SeqCst))
    }

    /// Gives the link its transport, unless it has one or is closed.
    pub fn attach(&self, transport: Box<dyn Transport>) -> io::Result<()> {
        // Under the receiver's lock, so that the link cannot end meanwhile.
        let mut receiver = self.receiver.lock();
        if !matches!(receiver.phase, Phase::Greeting) || self.transport().is_some() {
            return Err(io::Error::other("the link exists already, or has ended"));
        }
        let greeting = Frame::Open { features: transport.rendezvous().map_or(0, Rendezvous::features) };
        let unacknowledged =
            transport.resumable().map(|_| RetransmitBuffer::new(self.context.queue_capacity));
        self.sender.open(&*transport, &greeting, unacknowledged)?;
        self.context.watch(&*transport, self.token())?;
        receiver.has_adapter =
            matches!(transport.rendezvous().map(Rendezvous::fetcher), Some(Fetcher::Adapter(_)));
        self.transport.get_or_init(|| transport);
        Ok(())
    }

    /// By which the pollers name it.
    pub fn token(&self) -> u64 {
        self.state.peer.id.index() as u64
    }

    /// Whether a thread is in the middle of reading or writing it.
    pub fn is_in_use(&self) -> bool {
        self.sender.is_being_written() || self.receiver.try_lock().is_none()
    }

    /// Whether messages may still come from it.
    pub fn is_delivering(&self) -> bool {
        self.receiver.lock().is_delivering()
    }

    /// Queues a message, and never waits for the peer. If the link has ended, the message is dropped.
    pub fn send(
        &self,
        sink: &impl Sink,
        envelope: Envelope,
        payload: Payload<'_>,
        urgency: Urgency,
    ) -> Result<()> {
        let (meta, total, weight) = (envelope.meta, envelope.total(), weight_of(&payload));
        if total <= SMALL_BYTES as u64 && payload.content().gpu.is_none() {
            let follow_up =
                self.queue_small(&SmallFrame::new(&meta, payload.content().host), weight, urgency)?;
            self.follow_up_small(sink, follow_up, urgency);
            return Ok(());
        }
        let (body, is_alone) = (self.body_of(envelope, payload, weight)?, self.is_alone(&meta, urgency, 0));
        let count = |is_open| self.state.count_sent(&meta, total, envelope.sizes[KEYS], is_open);
        let is_due = self.sender.send_large(&envelope, body, weight, count) || is_alone;
        self.ask_for_transport(sink);
        self.dispatch(sink, if is_due && urgency != Urgency::Locked { Urgency::Now } else { urgency });
        Ok(())
    }

    /// Whether a message is a request that no other is likely to share a write with. `counted` is 1 if it
    /// is among the unanswered ones already.
    #[inline]
    fn is_alone(&self, meta: &Meta, urgency: Urgency, counted: i64) -> bool {
        meta.request
            && matches!(urgency, Urgency::Request | Urgency::FromCallback)
            && self.state.unanswered() <= counted
    }

    fn ask_for_transport(&self, sink: &impl Sink) {
        if self.transport().is_none() && !self.state.is_wanted.swap(true, SeqCst) {
            sink.needs_link(self.state.peer.id);
        }
    }

    #[inline(always)]
    fn queue_small(&self, frame: &SmallFrame<'_>, weight: u64, urgency: Urgency) -> Result<FollowUp> {
        let (bytes, key_bytes) = (frame.total() as u64, frame.key_bytes() as u64);
        let count = |is_open| self.state.count_sent(&frame.meta(), bytes, key_bytes, is_open);
        let is_alone = || self.is_alone(&frame.meta(), urgency, 1);
        let transport = self.live_transport().filter(|_| urgency != Urgency::Locked);
        self.state.activity.note_active();
        self.sender.send_small(frame, weight, transport, count, is_alone)
    }

    fn follow_up_small(&self, sink: &impl Sink, follow_up: FollowUp, urgency: Urgency) {
        match follow_up {
            FollowUp::Nothing => {}
            FollowUp::WakePeer => self.transport().expect("it has been written to").wake_peer(),
            FollowUp::Write { is_due } => {
                self.ask_for_transport(sink);
                if is_due && urgency != Urgency::Locked {
                    self.dispatch(sink, Urgency::Now);
                } else if !self.can_wait_for_tick(urgency) {
                    self.dispatch(sink, urgency);
                }
            }
        }
    }

    /// Whether a small message may be left to its thread's next poll, or to the I/O thread's tick. Setting the timer for it
    /// would cost more than the message, and wake the I/O thread in the middle of a batch.
    fn can_wait_for_tick(&self, urgency: Urgency) -> bool {
        let io_thread = &self.context.io_thread;
        let is_from_batch = matches!(urgency, Urgency::FromCallback | Urgency::FromHandler)
            || urgency == Urgency::Request && io_thread.is_streaming();
        is_from_batch
            && self.transport().is_some_and(|transport| !transport.capabilities().is_polled)
            && io_thread.election.stands_by()
    }

    fn notify(&self, notice: Notice) {
        self.sender.add_frame(&Frame::Notice { notice });
    }

    fn body_of(&self, envelope: Envelope, payload: Payload<'_>, weight: u64) -> Result<Body> {
        let memory = &self.context.memory;
        let lent = payload.into_lent(memory)?;
        self.context.note_copy(Values::Host(lent.content().host[VALS]).addresses(), self.transport());
        Ok(match Exposed::choose(memory, self.transport(), &lent, &|notice| self.notify(notice)) {
            Some(exposure) => Body::Exposed(Exposed::new(memory, envelope, lent, exposure, weight)?),
            None => Body::Large(PoolBox::new(&memory.pool, Large { envelope, lent })?),
        })
    }

    /// Sees to it that the link's output is written.
    pub fn dispatch(&self, sink: &impl Sink, urgency: Urgency) {
        let Some(transport) = self.live_transport() else { return };
        if !self.sender.has_output() && !transport.has_failed() {
            return;
        }
        if urgency == Urgency::Now || urgency != Urgency::Locked && transport.capabilities().has_cheap_writes
        {
            self.flush(sink, transport);
        }
        if self.sender.can_flush(transport) || transport.has_failed() {
            self.context.io_thread.ensure_poll();
        }
    }

    /// Writes one batch, and returns whether bytes moved.
    #[inline(never)]
    pub fn flush(&self, sink: &impl Sink, transport: &dyn Transport) -> bool {
        if !self.sender.can_flush(transport) {
            return false;
        }
        self.sender.flush(transport, &self.state.received).unwrap_or_else(|cause| {
            let is_bad_address = cause.raw_os_error() == Some(libc::EFAULT);
            let hint = if is_bad_address { ". Was an array freed while it was being sent?" } else { "" };
            let lost = |cause| End::Lost(format!("writing to it failed: {cause}{hint}"));
            sink.link_ended(self.state.peer, cause.downcast().unwrap_or_else(lost));
            false
        })
    }

    /// Gives the peer the credit of requests back.
    pub fn count_handled(&self, sink: &impl Sink, Handled { stream, cost, .. }: Handled, urgency: Urgency) {
        if self.sender.with_outbox(|outbox| outbox.count_handled(stream, cost)) != Some(true) {
            return;
        }
        // While the handler works on so much, the peer fills such a transport's buffer. So the I/O thread reads meanwhile.
        if cost > BUFFERED_BYTES
            && self.transport().is_some_and(|transport| transport.capabilities().has_cheap_writes)
        {
            self.context.io_thread.expect_bulk();
        }
        self.dispatch(sink, urgency);
    }

    /// Has the peer let go of the GPU memory that the program has freed.
    pub fn revoke_freed(&self, sink: &impl Sink) {
        if let Some(rendezvous) = self.live_transport().and_then(Transport::rendezvous) {
            rendezvous.revoke_freed(&|notice| self.notify(notice));
            self.dispatch(sink, Urgency::Locked);
        }
    }

    /// Reads and delivers what has arrived, unless another thread is doing so. Returns whether bytes moved.
    #[inline(never)]
    pub fn receive(&self, sink: &impl Sink) -> bool {
        let before = self.state.bytes_read.load(Relaxed);
        let Some(receiver) = self.receiver.try_lock() else { return false };
        self.advance(sink, receiver, true);
        self.state.bytes_read.load(Relaxed) != before
    }

    /// Delivers the small messages with which the input begins, with less ado than `receive`. Returns their bytes.
    #[inline(always)]
    pub fn receive_small(&self, sink: &impl Sink, transport: &dyn Transport) -> usize {
        let mut leftovers = Leftovers::new();
        let Some(mut receiver) = self.receiver.try_lock() else { return 0 };
        let locked = NoProgramCode::under_lock();
        let result = self.turn(sink, transport, &mut receiver, &mut leftovers).run_small();
        drop(locked);
        match result {
            Ok(bytes) => {
                drop(receiver);
                if leftovers.is_empty() {
                    // Dropping nothing would still take two calls.
                    std::mem::forget(leftovers);
                }
                bytes
            }
            Err(end) => {
                receiver.phase = Phase::Ending(Some(end));
                self.wind_down(sink, receiver, false);
                0
            }
        }
    }

    #[inline(always)]
    fn turn<'a, S: Sink>(
        &'a self,
        sink: &'a S,
        transport: &'a dyn Transport,
        receiver: &'a mut Receiver,
        leftovers: &'a mut Leftovers<S>,
    ) -> Turn<'a, S> {
        let Self { context, state: link, sender, .. } = self;
        Turn { context, link, transport, sender, receiver, sink, leftovers }
    }

    fn fetcher(&self) -> Option<Fetcher<'_>> {
        Some(self.transport()?.rendezvous()?.fetcher())
    }

    /// Copies one chunk from the peer's memory, or one block of an adapter's, outside the receiver's lock. Returns whether
    /// there was one.
    #[inline(never)]
    pub fn fetch(&self, sink: &impl Sink) -> bool {
        match self.fetcher() {
            Some(Fetcher::Thread(copier)) => self.fetch_chunk(sink, copier),
            Some(Fetcher::Adapter(reader)) => {
                let (copied, receiver) = (reader.copy_next(), self.receiver.lock());
                self.state.count_read(copied);
                self.advance(sink, receiver, true);
                copied > 0
            }
            None => false,
        }
    }

    /// What a polling thread could copy now.
    #[inline(always)]
    fn unfetched_bytes(&self, receiver: &Receiver) -> usize {
        match receiver.has_adapter.then(|| self.fetcher()).flatten() {
            Some(Fetcher::Adapter(reader)) => reader.uncopied_bytes(),
            _ => receiver.inbox.arrivals.fetchable_bytes(),
        }
    }

    fn fetch_chunk(&self, sink: &impl Sink, copier: &dyn Copier) -> bool {
        let mut receiver = self.receiver.lock();
        if !matches!(receiver.phase, Phase::Open) {
            return false;
        }
        let end = match receiver.inbox.arrivals.take_chunk(&self.context.memory) {
            Ok(None) => return false,
            Ok(Some(chunk)) => {
                self.state.set_unfetched(receiver.inbox.arrivals.fetchable_bytes());
                drop(receiver);
                // SAFETY: the chunk's messages and sources are kept until it is returned, and each byte is claimed once.
                let copied = unsafe { copier.copy(&chunk.spans) };
                receiver = self.receiver.lock();
                self.state.count_read(chunk.len);
                let arrivals = &mut receiver.inbox.arrivals;
                match copied {
                    Ok(()) => {
                        let complete = |number| self.sender.add_frame(&Frame::Completion { number });
                        arrivals.return_copied(&chunk, complete).err().map(End::from)
                    }
                    Err(error) => {
                        arrivals.return_failed(matches!(error, CopyError::Unreadable));
                        if let CopyError::Fatal(end) = error { Some(end) } else { None }
                    }
                }
            }
            Err(end) => Some(end),
        };
        if end.is_some() && receiver.is_delivering() {
            receiver.phase = Phase::Ending(end);
        }
        self.advance(sink, receiver, false);
        true
    }

    /// Takes turns until the bytes at hand are used up. Only the first reads, if it `may_read`.
    fn advance<'a>(&'a self, sink: &impl Sink, mut receiver: MutexGuard<'a, Receiver>, mut may_read: bool) {
        let mut leftovers = Leftovers::new();
        while receiver.is_delivering() {
            let transport = self.transport().expect("a link without one is only ever ended");
            // A turn that fails may drop a message, and with it the last hold on a request.
            let locked = NoProgramCode::under_lock();
            match self.turn(sink, transport, &mut receiver, &mut leftovers).run(std::mem::take(&mut may_read))
            {
                Ok(None) => {}
                Ok(Some(cause)) => self.interrupt(sink, &receiver, &cause),
                Err(end) => {
                    receiver.phase = Phase::Ending(Some(end));
                    break;
                }
            }
            drop(locked);
            self.state.set_unfetched(self.unfetched_bytes(&receiver));
            self.context.memory.pool.count_growth(receiver.inbox.arrivals.take_growth());
            let must_release = std::mem::take(&mut receiver.must_release);
            drop(receiver);
            if must_release {
                self.sender.release_confirmed();
            } else if !leftovers.is_full() {
                return;
            }
            leftovers.clear();
            receiver = self.receiver.lock();
        }
        self.wind_down(sink, receiver, may_read);
    }

    /// The latest connection of a resumable link.
    pub fn connection(&self) -> Option<Connection> {
        Some(self.transport()?.resumable()?.connection())
    }

    fn disconnect(&self, _locked: &Receiver) {
        self.state.is_broken.store(true, SeqCst);
        if let Some(transport) = self.transport() {
            self.context.unwatch(transport);
            transport.socket().set(Vec::new());
        }
    }

    fn interrupt(&self, sink: &impl Sink, receiver: &Receiver, cause: &io::Error) {
        let Some(resumable) = self.live_transport().and_then(Transport::resumable) else { return };
        let broken = resumable.take_down(cause);
        self.disconnect(receiver);
        sink.link_broke(self.state.peer, broken);
    }

    /// Breaks a connection that is known to be useless, if the link's is older than `number`. Returns the bytes that
    /// the link has read, if it now waits for a new one.
    pub fn interrupt_before(&self, sink: &impl Sink, number: u64, why: &str) -> Option<u64> {
        let receiver = self.receiver.lock();
        if !receiver.is_delivering() || self.connection()?.number >= number {
            return None;
        }
        self.interrupt(sink, &receiver, &io::Error::other(why));
        Some(self.state.received.load(Relaxed))
    }

    /// Goes on over a new connection, from the byte that the peer lacks.
    pub fn resume(
        &self,
        flows: Vec<Guarded<Socket>>,
        equipment: Equipment,
        connection: Connection,
        received: u64,
    ) -> io::Result<()> {
        let receiver = self.receiver.lock();
        let waiting =
            self.transport().filter(|_| receiver.is_delivering() && self.state.is_broken.load(SeqCst));
        let (Some(transport), Some(resumable)) = (waiting, waiting.and_then(Transport::resumable)) else {
            return Err(io::Error::other("the link needs no new connection"));
        };
        self.sender.resume(received, || {
            resumable.reconnect(flows, equipment);
            let watched = self.context.watch(transport, self.token());
            if watched.is_err() {
                transport.socket().set(Vec::new());
            }
            watched
        })?;
        resumable.confirm(connection);
        self.state.counts.reconnections.fetch_add(1, Relaxed);
        self.state.is_broken.store(false, SeqCst);
        Ok(())
    }

    /// Ends the link for a reason found elsewhere, or with `None` because this node says goodbye.
    pub fn end(&self, sink: &impl Sink, end: Option<End>) {
        let mut receiver = self.receiver.lock();
        if receiver.is_delivering() {
            receiver.phase = Phase::Ending(end);
            self.wind_down(sink, receiver, false);
        }
    }

    /// Makes a goodbye the link's last frame.
    pub fn say_goodbye(&self, sink: &impl Sink, failure: Option<&str>) {
        // In this order, or the peer's answer to the goodbye could be taken for its death.
        self.end(sink, None);
        self.sender.close(self.transport(), Some(Frame::Goodbye { failure: failure.map(Into::into) }));
        self.dispatch(sink, Urgency::Now);
    }

    /// Ends the link at once and without a word, and frees what it can. Afterwards nothing more is delivered.
    pub fn abort(&self, sink: &impl Sink) {
        let mut receiver = self.receiver.lock();
        self.disconnect(&receiver);
        if !matches!(receiver.phase, Phase::Ended) {
            receiver.phase = Phase::Ending(None);
        }
        self.wind_down(sink, receiver, false);
        // A thread that is fetching ends it when its one system call returns.
        wait_until(None, || matches!(self.receiver.lock().phase, Phase::Ended));
        self.sender.close(self.transport(), None);
        self.receiver.lock().inbox.release();
        if let Some(transport) = self.transport() {
            transport.release();
        }
    }

    /// Takes an ending link as far as it can go now.
    fn wind_down(&self, sink: &impl Sink, mut receiver: MutexGuard<'_, Receiver>, may_read: bool) {
        let (Receiver { inbox, phase, .. }, transport) = (&mut *receiver, self.transport());
        self.state.set_unfetched(0);
        let (end, abandoned) = match (&mut *phase, transport) {
            (Phase::Ending(end), _) => {
                if let Some(transport) = transport {
                    transport.halt();
                }
                let Some(abandoned) = inbox.abandon() else { return };
                (end.take(), abandoned)
            }
            (Phase::Draining, Some(transport)) if may_read && inbox.discard(transport).is_err() => {
                (None, Vec::new())
            }
            _ => return,
        };
        // A peer that is given up stays connected, to be told the cause in this node's goodbye.
        let drains = matches!(end, None | Some(End::Lost(_) | End::Vanished(_) | End::OwnFault(_)))
            && self.live_transport().is_some()
            && !matches!(phase, Phase::Draining);
        *phase = if drains { Phase::Draining } else { Phase::Ended };
        drop(receiver);
        drop(abandoned);
        if !drains {
            self.sender.close(transport, None);
            if let Some(transport) = transport {
                self.context.unwatch(transport);
            }
        }
        if let Some(end) = end {
            sink.link_ended(self.state.peer, end);
        }
        self.state.has_ended.fetch_or(!drains, SeqCst);
    }
}

impl<S: Sink> SmallLink<S> for Link {
    fn queue(&self, frame: &SmallFrame<'_>) -> Result<FollowUp> {
        // The urgencies of the short way differ only in their follow-up.
        self.queue_small(frame, SMALL_OVERHEAD + frame.total() as u64, Urgency::Request)
    }

    fn follow_up(&self, sink: &S, follow_up: FollowUp, urgency: Urgency) {
        self.follow_up_small(sink, follow_up, urgency);
    }
}
