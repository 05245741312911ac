//! One turn of a link's reader: what each frame does, and the delivery of messages. It runs under the receiver's lock.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use arrayvec::ArrayVec;

use super::inbox::Inbox;
use crate::backend::{Recent, Sink, SmallBatch, SpentList, check_size};
use crate::memory::{Extent, PoolBox};
use crate::message::{Message, OutputBuffer, SMALL_BYTES};
use crate::transport::{End, Fetcher, Rendezvous, Transport, is_break};
use crate::van::context::Context;
use crate::van::link_state::LinkState;
use crate::van::send::{Exposed, Outbox, Sender, staging_reason};
use crate::wire::Malformed;
use crate::wire::frame::{Envelope, Frame, KEYS, VALS};

/// How often one turn reads at most, before other links get theirs.
const READS_PER_TURN: usize = 4;
/// A turn reads on behind large messages until they add up to this, so that their replies share a write.
const DELIVERED_BYTES_PER_TURN: usize = 256 << 10;

/// What a turn has finished with. It is dropped once the lock is, since that may run a program's deleters.
pub(crate) struct Leftovers<S: Sink> {
    held: ArrayVec<Held, 64>,
    delivered: SpentList<S::Spent>,
}

/// Memory of the program's that the link no longer needs.
#[expect(dead_code, reason = "the field exists to be dropped")]
enum Held {
    Sent(PoolBox<Exposed>),
    Undelivered(Option<OutputBuffer>),
}

impl<S: Sink> Leftovers<S> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { held: ArrayVec::new(), delivered: SpentList::new() }
    }

    pub fn is_full(&self) -> bool {
        self.held.is_full() || self.delivered.is_full()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.delivered.is_empty()
    }

    pub fn clear(&mut self) {
        self.held.clear();
        self.delivered.clear();
    }
}

pub(crate) enum Phase {
    /// The peer's first frame has not come.
    Greeting,
    Open,
    /// Waits for threads that are still fetching. `None` if this node is the one that closes.
    Ending(Option<End>),
    /// This node has said goodbye, or is about to. It reads on to the end, so that closing does not reset the connection.
    Draining,
    Ended,
}

/// What the receiver's lock guards.
pub(crate) struct Receiver {
    pub inbox: Inbox,
    pub phase: Phase,
    /// Whether an acknowledgement has ended the turn, so that its messages are let go of before their replies arrive.
    pub must_release: bool,
    /// Whether an adapter does the transport's fetches, which spares any other turn two calls.
    pub has_adapter: bool,
    recent: Recent,
}

impl Receiver {
    pub fn new(queue_capacity: usize) -> Self {
        Self {
            inbox: Inbox::new(queue_capacity),
            phase: Phase::Greeting,
            must_release: false,
            has_adapter: false,
            recent: None,
        }
    }

    /// Whether messages may still come.
    pub fn is_delivering(&self) -> bool {
        matches!(self.phase, Phase::Greeting | Phase::Open)
    }
}

pub(crate) struct Turn<'a, S: Sink> {
    pub context: &'a Context,
    pub link: &'a LinkState,
    pub transport: &'a dyn Transport,
    pub sender: &'a Sender,
    pub receiver: &'a mut Receiver,
    pub sink: &'a S,
    pub leftovers: &'a mut Leftovers<S>,
}

impl<S: Sink> Turn<'_, S> {
    /// Delivers some of the small messages with which the input begins, and returns their bytes.
    #[inline(always)]
    pub fn run_small(mut self) -> Result<usize, End> {
        if !matches!(self.receiver.phase, Phase::Open) || !self.receiver.inbox.begin_peek(self.transport) {
            return Ok(0);
        }
        // After an error the link delivers nothing more.
        while self.deliver_small()? && !self.receiver.inbox.is_drained() && !self.leftovers.is_full() {}
        let used = self.receiver.inbox.end_peek(self.transport);
        self.link.count_received(used);
        Ok(used)
    }

    /// Does all that the bytes at hand allow, and reads more if it `may_read`. Returns the error of a read that has found
    /// a resumable connection broken.
    #[inline(always)]
    pub fn run(mut self, may_read: bool) -> Result<Option<io::Error>, End> {
        let (mut reads_left, mut delivered_bytes) = (if may_read { READS_PER_TURN } else { 0 }, 0);
        if may_read && self.receiver.has_adapter {
            self.reap_reads()?;
        }
        while !self.leftovers.is_full() && !self.receiver.must_release {
            if !self.receiver.inbox.is_drained() {
                if let Some(message) = self.receiver.inbox.arrivals.next_message() {
                    delivered_bytes += message.total();
                    self.finish(message)?;
                    continue;
                } else if self.deliver_small()? {
                    reads_left = 0;
                    continue;
                } else if let Some(frame) = self.receiver.inbox.next_frame()? {
                    self.obey(frame)?;
                    continue;
                }
            }
            if reads_left == 0 || delivered_bytes >= DELIVERED_BYTES_PER_TURN {
                break;
            }
            let (read, may_have_more) = match self.receiver.inbox.read(self.transport) {
                Err(cause) if self.transport.resumable().is_some() && is_break(&cause) => {
                    return Ok(Some(cause));
                }
                read => read?,
            };
            self.link.count_received(read);
            reads_left = if may_have_more { reads_left - 1 } else { 0 };
        }
        if self.receiver.inbox.arrivals.may_have_fetches() {
            self.answer_requests()?;
        }
        Ok(None)
    }

    /// Delivers whole small messages straight from the read buffer, and returns whether there were any.
    #[inline(always)]
    fn deliver_small(&mut self) -> Result<bool, End> {
        let (Receiver { inbox, phase: Phase::Open, recent, .. }, link) = (&mut *self.receiver, self.link)
        else {
            return Ok(false);
        };
        let (context, spent, mut result) = (self.context, &mut self.leftovers.delivered, Ok(()));
        let has_delivered = inbox.offer_small(|bytes| {
            let (most_bytes, traffic) =
                (context.max_message_bytes.min(SMALL_BYTES as u64) as usize, &link.counts.received);
            let mut batch =
                SmallBatch { sender: link.peer, rest: bytes, most_bytes, traffic, replies: &link.replies };
            let before = traffic.messages();
            result = self.sink.deliver_small(&mut batch, recent, spent);
            if result.is_ok()
                && batch.rest.len() == bytes.len()
                && let Some(frame) = batch.peek()
            {
                batch.take(frame);
                result = batch
                    .message(&context.memory, frame)
                    .map(|message| spent.extend(self.sink.deliver(message.into())));
            }
            let count = (traffic.messages() - before) as u32;
            context.io_thread.yields.note_events(count);
            context.io_thread.pacing.note_batch(count, bytes.len() - batch.rest.len());
            batch.rest.len()
        });
        result.map_err(End::refusal)?;
        Ok(has_delivered)
    }

    /// Counts what an adapter has read.
    fn reap_reads(&mut self) -> Result<(), End> {
        let Some(Fetcher::Adapter(reader)) = self.transport.rendezvous().map(Rendezvous::fetcher) else {
            return Ok(());
        };
        if reader.take_loss() {
            self.receiver.inbox.arrivals.note_lost_reads();
        }
        let mut result = Ok(());
        reader.reap(&mut |number, len| {
            self.link.count_read(len);
            match self.receiver.inbox.arrivals.note_read(number, len) {
                Ok(true) => self.sender.add_frame(&Frame::Completion { number }),
                Ok(false) => {}
                Err(error) => result = Err(error.into()),
            }
        });
        result
    }

    fn answer_requests(&mut self) -> Result<(), End> {
        let Some(rendezvous) = self.transport.rendezvous() else { return Ok(()) };
        let prepare = |message: &mut Message, may_move| self.sink.prepare(message, may_move);
        let refuse = |number, reason| self.sender.add_frame(&Frame::Refusal { number, reason });
        Ok(self.receiver.inbox.arrivals.answer(rendezvous, prepare, refuse)?)
    }

    /// Delivers a message from the queue, once values that are bound for a GPU are there.
    #[inline(never)]
    fn finish(&mut self, mut message: Message) -> Result<(), End> {
        if message.is_staged()
            && let Some(why) = staging_reason(Some(self.transport), message.size(VALS))
        {
            message.set_path(why);
        }
        if let Err(error) = message.finish() {
            self.leftovers.held.push(Held::Undelivered(message.take_output()));
            return Err(error.into());
        }
        if let vals @ Extent::Host(_) = message.vals() {
            self.context.note_copy(vals.addresses(), Some(self.transport));
        }
        self.deliver(message);
        Ok(())
    }

    fn deliver(&mut self, mut message: Message) {
        let link = self.link;
        self.context.io_thread.yields.note_arrival(message.total());
        message.meta.incarnation = link.peer.incarnation;
        if message.meta.fence && !message.meta.request {
            // A peer that answers a fence which was never sent must not wrap the count.
            let _ = link.fences.fetch_update(SeqCst, SeqCst, |fences| fences.checked_sub(1));
            return;
        }
        link.counts.received.count(&message.meta, message.total() as u64, message.size(KEYS) as u64);
        if !message.meta.request {
            link.replies.add(1);
        }
        if let Some(spent) = self.sink.deliver(message) {
            self.leftovers.delivered.push(spent);
        }
    }

    /// A message with memory for all but perhaps its values.
    fn expect(&self, envelope: &Envelope) -> Result<Message, End> {
        let from = self.link.peer.id;
        check_size(envelope.total(), self.context.max_message_bytes).map_err(End::refusal)?;
        Message::expect(&self.context.memory, from, envelope, self.sink.output_buffer(from, envelope))
            .map_err(End::refusal)
    }

    fn begin_message(&mut self, envelope: &Envelope, fragment: u32) -> Result<(), End> {
        let (memory, mut message) = (&self.context.memory, self.expect(envelope)?);
        message.provide(memory).map_err(End::refusal)?;
        // With the key known early, the values can be copied to a receive buffer on a GPU while they still arrive.
        if message.is_movable()
            && memory.gpu.is_used()
            && self.receiver.inbox.foresee_key(&mut message, fragment)
        {
            self.sink.prepare(&mut message, true);
        }
        self.receiver.inbox.begin_message(message, fragment)
    }

    /// Has `take` remove a rendezvous from the outbox, and keeps it among the leftovers. `None` if the link is closed.
    fn end_rendezvous(
        &mut self,
        number: u64,
        take: fn(&mut Outbox, u64) -> Option<PoolBox<Exposed>>,
    ) -> Result<Option<&Exposed>, Malformed> {
        let Some(taken) = self.sender.with_outbox(|outbox| take(outbox, number)) else { return Ok(None) };
        let exposed = taken.ok_or_else(|| Malformed(format!("rendezvous {number} was never requested")))?;
        self.leftovers.held.push(Held::Sent(exposed));
        let Some(Held::Sent(exposed)) = self.leftovers.held.last() else { unreachable!("it was just added") };
        Ok(Some(exposed))
    }

    #[inline(never)]
    fn obey(&mut self, frame: Frame) -> Result<(), End> {
        let (memory, transport) = (&self.context.memory, self.transport);
        match (&self.receiver.phase, frame, transport.rendezvous()) {
            (Phase::Greeting, Frame::Open { features }, rendezvous) => {
                if let Some(rendezvous) = rendezvous {
                    rendezvous.set_peer_features(features);
                }
                self.receiver.phase = Phase::Open;
                self.link.is_open.store(true, SeqCst);
            }
            (Phase::Open, Frame::Message { envelope, fragment }, _) => {
                self.begin_message(&envelope, fragment)?
            }
            (Phase::Open, Frame::Small { header }, _) => {
                let envelope = header.envelope();
                self.begin_message(&envelope, envelope.total() as u32)?;
            }
            (Phase::Open, Frame::More { fragment }, _) => self.receiver.inbox.begin_fragment(fragment)?,
            (Phase::Open, Frame::Rendezvous { envelope, fragment, descriptor }, Some(rendezvous)) => {
                let (admission, message) =
                    (rendezvous.admit(descriptor, &envelope)?, self.expect(&envelope)?);
                self.receiver.inbox.begin_rendezvous(memory, message, descriptor, admission, fragment)?;
            }
            (Phase::Open, Frame::Completion { number }, Some(rendezvous)) => {
                if let Some(exposed) = self.end_rendezvous(number, Outbox::complete)? {
                    rendezvous.note_completion(&exposed.exposure.descriptor, exposed.bytes());
                }
            }
            (Phase::Open, Frame::Refusal { number, reason }, Some(rendezvous)) => {
                if let Some(exposed) = self.end_rendezvous(number, Outbox::resend)?
                    && let Some(remark) =
                        rendezvous.note_refusal(&exposed.exposure.descriptor, exposed.bytes(), reason)?
                {
                    self.sink.remark(self.link.peer.id, remark);
                }
            }
            (Phase::Open, Frame::Resend { number, fragment }, _) => {
                self.receiver.inbox.begin_resend(memory, number, fragment)?
            }
            (Phase::Open, Frame::Notice { notice }, Some(rendezvous)) => {
                if let Some(notice) = rendezvous.take_notice(notice)? {
                    self.sender.add_frame(&Frame::Notice { notice });
                }
                // The transport may have read its socket, and so silenced a doorbell that the I/O thread sleeps for.
                self.context.io_thread.wake_now();
            }
            (Phase::Open, Frame::Credit { stream, refund }, _) => {
                self.sender.with_outbox(|outbox| outbox.take_refund(stream, refund));
            }
            (Phase::Open, Frame::Acknowledgement { received, asks }, _)
                if transport.resumable().is_some() =>
            {
                let has_spent = self.sender.with_unacknowledged(|unacknowledged| {
                    unacknowledged.confirm(received, asks);
                    unacknowledged.has_spent()
                });
                self.receiver.must_release = has_spent == Some(true);
            }
            (_, Frame::Goodbye { failure }, _) => return Err(failure.map_or(End::Left, End::Failed)),
            (_, frame, _) => Err(Malformed(format!("{frame:?} is out of place")))?,
        }
        Ok(())
    }
}
