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
            self.pace(job_view, &endpoint, peer, meta);
        }
    }

    pub fn protect_reply<'a>(
        &self,
        stream: Stream,
        reply: (Payload<'a>, ReadyTokens),
        is_read_in_place: impl FnOnce() -> bool,
    ) -> Result<(Payload<'a>, ReadyTokens)> {
        match self.endpoints.get(self.job.recipient(stream)) {
            Some(endpoint) => endpoint.receive_buffers.protect(&self.memory, reply, is_read_in_place),
            None => Ok(reply),
        }
    }
}
