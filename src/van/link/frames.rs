//! What each frame does to a link. All of it runs under the receiver's lock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::fetching::UNREADABLE;
use super::{Link, Phase, Receiver};
use crate::backend::{Sink, check_size};
use crate::gpu::Path;
use crate::message::Message;
use crate::transport::End;
use crate::transport::pipe::Pipe;
use crate::van::Van;
use crate::van::journal::Journal;
use crate::van::outbox::Loan;
use crate::wire::Malformed;
use crate::wire::frame::{Envelope, Frame, Way};

impl Link {
    /// Whether a peer on this link may make such an offer.
    fn allows(&self, way: Way) -> bool {
        match way {
            Way::Rdma(grant) => {
                self.pipe().and_then(Pipe::as_rdma).is_some_and(|pipe| usize::from(grant.lane) < pipe.lanes())
            }
            Way::Ipc { .. } | Way::SharedHeap { .. } => self.is_on_this_host(),
        }
    }

    #[inline(never)]
    pub(super) fn obey(
        &self,
        van: &Van,
        sink: &impl Sink,
        receiver: &mut Receiver,
        frame: Frame,
    ) -> Result<Option<Loan>, End> {
        let expect = |envelope: Envelope| {
            check_size(envelope.total(), van.max_message_bytes).map_err(End::refusal)?;
            Message::expect(&van.memory, self.peer.id, &envelope, sink.place(self.peer.id, &envelope))
                .map_err(End::refusal)
        };
        let land = |envelope| {
            let mut message = expect(envelope)?;
            message.provide(&van.memory).map_err(End::refusal).map(|()| message)
        };
        let fetches = || self.pipe().and_then(Pipe::in_memory).is_some_and(|pipe| pipe.fetches());
        match (&receiver.phase, frame) {
            (Phase::Greeting, Frame::Open { fetches }) => {
                let lends = fetches && self.pipe().and_then(Pipe::in_memory).is_some();
                self.sender.with_outbox(|outbox| outbox.lends = lends);
                self.lends.store(lends, Relaxed);
                receiver.phase = Phase::Open;
                self.is_open.store(true, SeqCst);
            }
            (Phase::Open, Frame::Message { envelope, piece }) => {
                let mut message = land(envelope)?;
                // Its way to a receive buffer on a GPU then overlaps with its arrival.
                if message.is_movable()
                    && van.memory.gpu.is_used()
                    && receiver.inbox.foresee_key(&mut message, piece)
                {
                    sink.prepare(&mut message, true);
                }
                receiver.inbox.begin_message(message, piece)?
            }
            (Phase::Open, Frame::Offer { envelope, piece, way }) if self.allows(way) => {
                let message =
                    if matches!(way, Way::SharedHeap { .. }) { expect(envelope) } else { land(envelope) };
                receiver.inbox.begin_offer(message?, piece, way)?
            }
            (Phase::Open, Frame::More { piece }) => receiver.inbox.begin_piece(piece)?,
            (Phase::Open, Frame::Loan { envelope, addresses }) if fetches() => {
                receiver.inbox.arrivals.add_loan(expect(envelope)?, addresses)?;
            }
            (Phase::Open, Frame::Fetched { loan }) => {
                match self.sender.with_outbox(|outbox| outbox.end_loan(loan)) {
                    Some(None) => Err(Malformed(format!("loan {loan} was never made")))?,
                    Some(Some(ended)) => {
                        ended.shared_bytes().inspect(|&bytes| van.memory.gpu.tally.count(Path::Ipc, bytes));
                        return Ok(Some(ended));
                    }
                    None => {}
                }
            }
            (Phase::Open, Frame::Values { loan, piece }) => {
                receiver.inbox.begin_values(&van.memory, loan, piece)?
            }
            (Phase::Open, Frame::Decline { loan, why: UNREADABLE }) => self.stop_lending(sink, loan)?,
            (Phase::Open, Frame::Decline { loan, why }) => self.send_declined(van, loan, why)?,
            (Phase::Open, Frame::Export { block, start, len, handle }) if self.is_on_this_host() => {
                receiver.inbox.arrivals.imports.add(block, start, len, handle)?
            }
            (Phase::Open, Frame::Revoke { block }) => receiver.inbox.arrivals.imports.remove(block),
            (Phase::Open, Frame::SharedHeap { len }) => {
                self.map_shared_heap(van, &mut receiver.inbox.arrivals, len)
            }
            (Phase::Open, Frame::SharedHeapMapped) => self.has_mapped_shared_heap.store(true, Relaxed),
            (Phase::Open, Frame::Credit { stream, refund }) => {
                self.sender.with_outbox(|outbox| outbox.take_refund(stream, refund));
            }
            (Phase::Open, Frame::Receipt { received, asks })
                if self.pipe().and_then(Pipe::as_tcp).is_some() =>
            {
                let confirm = |journal: &mut Journal| {
                    journal.confirm(received, asks);
                    journal.has_spent()
                };
                receiver.must_release = self.sender.with_journal(confirm) == Some(true);
            }
            (_, Frame::Goodbye { failure }) => return Err(failure.map_or(End::Left, End::Failed)),
            (_, frame) => Err(Malformed(format!("{frame:?} is out of place")))?,
        }
        Ok(None)
    }
}
