//! Reading the values that an RDMA peer has offered. All of it runs under the receiver's lock.

use super::{Link, add};
use crate::van::inbox::Inbox;
use crate::van::rdma::RdmaPipe;
use crate::van::{Sink, Van};
use crate::wire::frame::{Frame, VALS};

impl Link {
    pub(super) fn start_reads(&self, van: &Van, sink: &impl Sink, inbox: &mut Inbox, pipe: &RdmaPipe) {
        // Behind an offer whose lane is full, there may be one for another lane.
        let mut patience = 2 * pipe.lanes() - 1;
        let prepare = |message: &mut _, may_move| sink.prepare(message, may_move);
        inbox.visit_offers(prepare, |message, offer| {
            if !std::mem::replace(&mut offer.is_prepared, true) {
                let start = message.raw(VALS).addr().get();
                offer.registration = van.pool.registry.find(start..start + message.size(VALS));
            }
            while let Some(into) = message.vals_from(offer.started) {
                let registration = offer.registration.as_deref();
                // SAFETY: the inbox keeps the message and the offer until all is read or the pipe is halted, each
                // byte is given out once, and the lane was checked when the offer came.
                match unsafe { pipe.start_read(offer.loan, offer.grant, offer.started, into, registration) } {
                    0 => {
                        patience -= 1;
                        break;
                    }
                    len => offer.started += len,
                }
            }
            patience > 0
        });
    }

    pub(super) fn finish_reads(&self, inbox: &mut Inbox, pipe: &RdmaPipe) {
        pipe.retire(|loan, len| {
            add(&self.bytes_read, len as u64);
            if inbox.note_fetched(loan, len) {
                self.sender.with_outbox(|outbox| outbox.stage(&Frame::Fetched { loan }));
            }
        });
    }
}
