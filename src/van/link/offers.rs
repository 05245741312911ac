//! Reading the values that an RDMA peer has offered. All of it runs under the receiver's lock.

use std::sync::Arc;

use super::{Link, add};
use crate::backend::Sink;
use crate::base::error::Result;
use crate::gpu::Path;
use crate::memory::Extent;
use crate::message::{Message, NodeMemory};
use crate::transport::rdma::{RdmaPipe, Registration};
use crate::van::Van;
use crate::van::arrivals::{Arrivals, Step};
use crate::wire::frame::{Frame, Way};

/// Settles whether the values are read in place. Returns the registration of the memory that they are read into.
fn register(memory: &NodeMemory, message: &mut Message) -> Option<Arc<Registration>> {
    let span = match message.vals() {
        Extent::Gpu(span) => span,
        host => return memory.registry.find(host.addresses()),
    };
    let registered = memory.registry.find_gpu(&memory.gpu, span);
    message.set_path(registered.as_ref().map_or_else(|&why| why, |_| Path::Rdma));
    registered.ok().or_else(|| memory.registry.find_bounce_buffers(&memory.gpu, span.gpu))
}

impl Link {
    pub(super) fn start_reads(
        &self,
        van: &Van,
        sink: &impl Sink,
        arrivals: &mut Arrivals,
        pipe: &RdmaPipe,
    ) -> Result<()> {
        // Behind an offer whose lane is full, there may be one for another lane.
        let mut patience = 2 * pipe.lanes() - 1;
        let prepare = |message: &mut _, may_move| sink.prepare(message, may_move);
        arrivals.visit_offers(prepare, |message, offer| {
            if matches!(offer.step, Step::New) {
                offer.step = Step::Reading(register(&van.memory, message));
            }
            let (Way::Rdma(grant), Step::Reading(registration)) = (offer.way, &offer.step) else {
                unreachable!("an RDMA link accepts no other offer")
            };
            while let Some(into) = message.room_for_vals(offer.started)? {
                // A pageable stage is not registered.
                let addresses = Extent::Host(into).addresses();
                let registration = registration.as_deref().filter(|own| own.covers(&addresses));
                // SAFETY: the message and the offer are kept until all is read or the pipe is halted, each byte is
                // given out once, GPU memory only with its registration, and the lane was checked when the offer came.
                match unsafe { pipe.start_read(offer.loan, grant, offer.started, into, registration) } {
                    0 => {
                        patience -= 1;
                        break;
                    }
                    len => offer.started += len,
                }
            }
            Ok(patience > 0)
        })
    }

    pub(super) fn finish_reads(&self, arrivals: &mut Arrivals, pipe: &RdmaPipe) -> Result<()> {
        let mut result = Ok(());
        pipe.retire(|loan, len| {
            add(&self.bytes_read, len as u64);
            match arrivals.note_read(loan, len) {
                Ok(true) => drop(self.sender.with_outbox(|outbox| outbox.stage(&Frame::Fetched { loan }))),
                Ok(false) => {}
                Err(error) => result = Err(error),
            }
        });
        result
    }
}
