//! The router's earlier method names, until their callers have moved.

use super::{JobView, Router};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::gpu::ReadyTokens;
use crate::message::Payload;
use crate::wire::frame::{Meta, Stream};

#[allow(dead_code, reason = "the callers move one by one")]
impl Router {
    pub fn await_room(&self, job_view: &JobView, peer: NodeId, meta: &Meta) {
        let sender = if meta.request { meta.stream } else { self.job.recipient(meta.stream) };
        if job_view.has_full_queues()
            && let Some(endpoint) = self.endpoints.get(sender)
        {
            endpoint.backpressure.admit(&self.job, job_view, peer, meta);
        }
    }

    pub fn protect_reply<'a>(
        &self,
        stream: Stream,
        reply: (Payload<'a>, ReadyTokens),
        is_read_in_place: impl FnOnce() -> bool,
    ) -> Result<(Payload<'a>, ReadyTokens)> {
        match self.endpoints.get(self.job.recipient(stream)) {
            Some(endpoint) => {
                let mut ready = reply.1;
                Ok((
                    endpoint.receive_buffers.protect(&self.memory, reply.0, &mut ready, is_read_in_place)?,
                    ready,
                ))
            }
            None => Ok(reply),
        }
    }
}

pub(crate) mod submit_module {
    pub(crate) use crate::customer::Caller;
    use crate::customer::{Customer, Operation, Options, OutputRegion, Share, Submission};

    pub(crate) struct Order<'a> {
        pub operation: Operation,
        pub options: Options,
        pub pairs: Share<'a>,
        pub value_type: crate::wire::frame::value_type::ValueType,
        pub bound_for: (u8, i8),
        pub slices: Option<&'a [(u32, Share<'a>)]>,
        pub room: Option<OutputRegion>,
        pub lens_room: Option<usize>,
        pub has_callback: bool,
    }

    /// # Safety
    /// The arrays stay valid until the request has finished.
    pub(crate) unsafe fn submit(
        customer: &Customer,
        order: &Order<'_>,
        caller: impl Caller,
    ) -> crate::Result<i32> {
        let Order {
            operation,
            options,
            pairs,
            value_type,
            bound_for,
            slices,
            room: output,
            lens_room: lens_capacity,
            has_callback,
        } = *order;
        let submission = Submission {
            operation,
            options,
            pairs,
            value_type,
            bound_for,
            slices,
            output,
            lens_capacity,
            has_callback,
        };
        // SAFETY: as the caller promises.
        unsafe { crate::customer::app::submit(customer, &submission, caller) }
    }
}
