//! Answering an app's requests.

use std::sync::Arc;

use super::issue::is_copied;
use crate::backend::{FollowUp, Urgency};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::customer::dispatch::ThreadKind;
use crate::customer::endpoint::Endpoint;
use crate::customer::router::Router;
use crate::gpu::ReadyTokens;
use crate::memory::Content;
use crate::message::{Message, NodeMemory, Payload, SMALL_BYTES};
use crate::wire::frame::value_type::ValueType;
use crate::wire::frame::{Meta, SmallFrame};

/// Answers a customer's requests, without keeping the customer.
#[derive(Clone)]
pub(crate) struct Replier {
    pub(super) router: Arc<Router>,
    pub(super) endpoint: Arc<Endpoint>,
}

impl Replier {
    #[inline]
    pub fn memory(&self) -> Result<&NodeMemory> {
        self.router.birth.check()?;
        Ok(&self.router.memory)
    }

    #[inline]
    fn urgency(&self) -> Urgency {
        if self.endpoint.requests.queue.is_empty() {
            Urgency::Now
        } else if ThreadKind::current() == ThreadKind::Handler {
            Urgency::FromHandler
        } else {
            Urgency::Soon
        }
    }

    /// Answers as [`respond`](Self::respond) does if the reply is small and can be copied at once. Returns whether it has.
    #[inline(always)]
    pub fn respond_if_small(&self, to: NodeId, meta: Meta, content: Content<'_>) -> Result<bool> {
        let router = &*self.router;
        if !is_copied(&content, ReadyTokens::default()) {
            return Ok(false);
        }
        // Made before any call, across which each field would have to be saved.
        let frame = SmallFrame::new(&meta, content.host);
        let Some(job_view) = router.job_view() else { return Ok(false) };
        let Some(link) = router.small_link(job_view, to, frame.total()) else { return Ok(false) };
        self.endpoint.receive_buffers.note_reply(to, || frame.meta());
        let follow_up = link.queue(&frame)?;
        if follow_up != FollowUp::Nothing {
            link.follow_up(router, follow_up, self.urgency());
        }
        Ok(true)
    }

    /// Once the job has ended, or the asker has left, nobody waits for the answer, and it is dropped.
    #[inline(never)]
    pub fn respond(&self, to: NodeId, meta: Meta, payload: Payload<'_>, ready: ReadyTokens) -> Result<()> {
        let Self { router, endpoint } = self;
        router.birth.check()?;
        let job_view = match router.job.ready() {
            Err(_) if router.closed().is_some() => return Ok(()),
            ready => ready?,
        };
        let urgency = self.urgency();
        let to = job_view.roster.owner_of(to)?;
        endpoint.backpressure.admit(&router.job, job_view, to, &meta);
        endpoint.receive_buffers.note_reply(to, || meta);
        let mut ready = ready.for_values(payload.content().gpu)?.pending()?;
        let reads_in_place = || job_view.backend.reads_in_place(to);
        let payload =
            endpoint.receive_buffers.protect(&router.memory, payload, &mut ready, reads_in_place)?;
        router.send(job_view, to, meta, payload, ready, urgency)
    }

    /// Answers a request with an error. A reason that is too long for a small message is cut.
    pub fn reject(&self, to: NodeId, request: &Meta, reason: &str) -> Result<()> {
        let limit = self.router.job_view().map_or(0, |job_view| job_view.max_message_bytes);
        let body = &reason.as_bytes()[..reason.len().min(SMALL_BYTES).min(limit as usize)];
        let payload = Payload::Borrowed([&[], &[], &[], body].into());
        self.respond(to, request.error_reply(), payload, ReadyTokens::default())?;

        // The sender may never wait for this request, and then only this line shows that it was not carried out.
        let (app, reason) = (request.stream.app, String::from_utf8_lossy(body));
        self.router
            .job
            .warnings
            .throttled(format_args!("rejected a request of {to} for app {app}: {reason}"));
        Ok(())
    }

    /// Keeps the requests that do not fit this type out of the receive buffers.
    pub fn expect_values(&self, value_type: ValueType) -> Result<()> {
        self.router.birth.check()?;
        self.endpoint.receive_buffers.expect_values(value_type);
        Ok(())
    }

    /// Whether a request fits a handler for this type. If it does not, it is rejected.
    #[inline]
    pub fn admits(&self, request: &Message, value_type: ValueType) -> bool {
        let Some(reason) = value_type.objection_to(&request.meta, |section| request.size(section)) else {
            return true;
        };
        if let Err(error) = self.reject(request.sender, &request.meta, &reason) {
            self.router.job.fail(error);
        }
        false
    }
}
