//! Messages that a program builds and sends itself, as with `Van::Send`.

use crate::backend::Urgency;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::customer::router::Router;
use crate::gpu::ReadyTokens;
use crate::message::Payload;
use crate::wire::frame::Meta;

/// Sends a message as it is. It is paced with the app that it comes from, if that exists. A reply is dropped once the
/// job has ended.
pub(crate) fn send_direct(
    router: &Router,
    peer: NodeId,
    mut meta: Meta,
    mut payload: Payload<'_>,
    mut ready: ReadyTokens,
) -> Result<()> {
    let job_view = match router.ready() {
        Err(_) if !meta.request && router.closed().is_some() => return Ok(()),
        ready => ready?,
    };
    let peer = job_view.roster.owner_of(peer)?;
    let urgency = if meta.request {
        if job_view.has_full_queues()
            && let Some(endpoint) = router.endpoints.get(meta.stream)
        {
            endpoint.backpressure.admit(&router.job, job_view, peer, &meta);
        }
        meta.incarnation = 0;
        Urgency::Request
    } else {
        if let Some(endpoint) = router.endpoints.get(router.job.recipient(meta.stream)) {
            endpoint.backpressure.admit(&router.job, job_view, peer, &meta);
            endpoint.receive_buffers.note_reply(peer, || meta);
            let reads_in_place = || job_view.backend.reads_in_place(peer);
            payload =
                endpoint.receive_buffers.protect(&router.memory, payload, &mut ready, reads_in_place)?;
        }
        Urgency::Now
    };
    router.send(job_view, peer, meta, payload, ready, urgency)
}
