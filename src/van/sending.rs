//! Queueing a message on its link, and who writes it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Van;
use super::link::Link;
use super::outbox::Outbox;
use crate::backend::{Pressure, Sink, Urgency, check_size, weight_of};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::message::{Message, Payload, SMALL_BYTES};
use crate::transport::End;
use crate::transport::pipe::Pipe;
use crate::wire::frame::{Envelope, Meta, Stream};

impl Van {
    /// Queues a message, and never waits for the peer. If the link has ended, the message is dropped, and
    /// the sink has been or will be told.
    pub fn send(
        &self,
        sink: &impl Sink,
        peer: NodeId,
        meta: Meta,
        payload: Payload<'_>,
        urgency: Urgency,
    ) -> Result<()> {
        let envelope = Envelope { meta, sizes: payload.content().sizes().map(|size| size as u64) };
        let (total, weight) = (envelope.total(), weight_of(&payload));
        check_size(total, self.max_message_bytes)?;
        let Some(link) = self.link_or_new(peer).filter(|link| link.is_for(&meta)) else { return Ok(()) };
        let ask = || meta.request && !meta.fence && link.unanswered.fetch_add(1, Relaxed) <= 0;
        let count = |outbox: &Outbox| {
            link.sent.count(&meta, total);
            outbox.is_worth_a_write()
        };
        // A payload outlives the lock, since its hold may not be dropped under it.
        let (is_first, queued) = if total <= SMALL_BYTES as u64 && payload.content().gpu.is_none() {
            let sections = payload.content().host;
            let push =
                |outbox: &mut Outbox| outbox.push_small(envelope, sections, weight).map(|()| count(outbox));
            match link.live_pipe().and_then(Pipe::as_shm).filter(|_| urgency != Urgency::Locked) {
                Some(ring) => (ask(), link.sender.write_through(ring, push)),
                None => (ask(), link.sender.with_outbox(push)),
            }
        } else {
            let mut body = Some(self.body_of(link, envelope, payload.into_lent(&self.memory)?)?);
            let push = |outbox: &mut Outbox| {
                outbox.enqueue(envelope, body.take().expect("it is queued once"), weight);
                Ok(count(outbox))
            };
            (ask(), link.sender.with_outbox(push))
        };
        if link.pipe().is_none() && !link.is_wanted.swap(true, SeqCst) {
            sink.needs_link(peer);
        }
        let is_worth_a_write = queued.transpose()?.unwrap_or(false);
        let is_due =
            is_worth_a_write || matches!(urgency, Urgency::Request | Urgency::FromCallback) && is_first;
        // Setting the timer for it would cost more than a small message, and wake the I/O thread in the middle of a batch.
        let is_from_batch = matches!(urgency, Urgency::FromCallback | Urgency::FromHandler)
            || urgency == Urgency::Request && self.driver.is_streaming();
        let is_batched = is_from_batch && !is_due && total <= SMALL_BYTES as u64;
        if is_batched && link.pipe().and_then(Pipe::as_tcp).is_some() && self.driver.duty.stands_by() {
            return Ok(());
        }
        self.dispatch(sink, link, if is_due && urgency != Urgency::Locked { Urgency::Now } else { urgency });
        Ok(())
    }

    /// What all queued messages keep alive.
    pub fn queued_bytes(&self) -> u64 {
        self.queued_bytes.load(Relaxed)
    }

    /// How much of that has a lower priority than this, and how much has not.
    pub fn queued_around(&self, priority: i32) -> (u64, u64) {
        self.all_links().fold((0, 0), |sums, link| {
            link.sender.with_outbox(|outbox| outbox.add_around(priority, sums)).unwrap_or(sums)
        })
    }

    /// The queue that such a message would join, if there is one.
    pub fn pressure(&self, peer: NodeId, meta: &Meta) -> Option<Pressure> {
        let sender = &self.link(peer.index())?.sender;
        sender.with_outbox(|outbox| outbox.pressure(meta, sender.bytes.load(Relaxed)))?
    }

    /// Says that a stream's app object has been deleted. What it has queued is still sent.
    pub fn close_stream(&self, stream: Stream) {
        for link in self.all_links() {
            link.sender.with_outbox(|outbox| outbox.close_stream(stream));
        }
    }

    pub fn is_rdma(&self, peer: NodeId) -> bool {
        self.link(peer.index()).and_then(|link| link.pipe()?.as_rdma()).is_some()
    }

    /// Sees to it that a link's output is written.
    pub(super) fn dispatch(&self, sink: &impl Sink, link: &Link, urgency: Urgency) {
        let Some(pipe) = link.live_pipe() else { return };
        let is_write_free = pipe.in_memory().is_some() && pipe.as_rdma().is_none();
        let writes = urgency == Urgency::Now || urgency != Urgency::Locked && is_write_free;
        if writes {
            self.flush(sink, link, pipe);
        }
        // Work that a device has refused completes nothing, and so wakes nobody.
        if link.sender.can_flush(pipe) || pipe.as_rdma().is_some_and(|pipe| pipe.has_failed()) {
            self.driver.see_to_it();
        }
    }

    pub(super) fn flush(&self, sink: &impl Sink, link: &Link, pipe: &dyn Pipe) -> bool {
        let watch_room = || pipe.as_tcp().into_iter().for_each(|pipe| pipe.watch_room(true));
        link.sender.can_flush(pipe)
            && link.sender.flush(pipe, &link.bytes_read, watch_room).unwrap_or_else(|cause| {
                let hint = if cause.raw_os_error() == Some(libc::EFAULT) {
                    ". Was an array freed while it was being sent?"
                } else {
                    ""
                };
                let lost = |cause| End::Lost(format!("writing to it failed: {cause}{hint}"));
                sink.link_ended(link.peer, cause.downcast().unwrap_or_else(lost));
                false
            })
    }

    /// Gives a peer the credit of a request back.
    pub fn count_handled(&self, sink: &impl Sink, request: &Message, urgency: Urgency) {
        let Some(link) = self.link(request.sender.index()).filter(|link| link.is_for(&request.meta)) else {
            return;
        };
        if link.sender.with_outbox(|outbox| outbox.count_handled(request.meta.stream, request.cost()))
            == Some(true)
        {
            // A ring holds little, so what the grant lets in must not wait for the handler to run out of work.
            if link.is_on_this_host() {
                self.driver.expect_bulk();
            }
            self.dispatch(sink, link, urgency);
        }
    }
}
