//! Entering a request in its table, and sending its parts.

use std::sync::Arc;

use crate::backend::Urgency;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::customer::dispatch::ThreadKind;
use crate::customer::endpoint::Endpoint;
use crate::customer::request::{KeptMessage, Request};
use crate::customer::router::{JobView, Router};
use crate::gpu::ReadyTokens;
use crate::memory::{Content, PoolBox};
use crate::message::{Hold, Lent, Payload, SMALL_BYTES};
use crate::wire::frame::Meta;

/// Whether a message is quicker copied than lent, and can be at once.
#[inline(always)]
pub(crate) fn is_copied(content: &Content<'_>, ready: ReadyTokens) -> bool {
    content.total() <= SMALL_BYTES && content.gpu.is_none() && ready.is_empty()
}

#[inline]
pub(super) fn urgency_of_request() -> Urgency {
    if ThreadKind::current() == ThreadKind::Callback { Urgency::FromCallback } else { Urgency::Request }
}

/// A request that is being sent. It cannot finish until this is dropped.
pub(super) struct Issue<'a> {
    router: &'a Router,
    endpoint: &'a Arc<Endpoint>,
    job_view: &'a JobView,
    pub timestamp: i32,
}

impl<'a> Issue<'a> {
    pub fn new(
        router: &'a Router,
        endpoint: &'a Arc<Endpoint>,
        mut request: PoolBox<Request>,
    ) -> Result<Self> {
        let job_view = router.ready()?;
        let has_callback = request.has_callback;
        request.holds = 1;
        let mut table = endpoint.table.lock();
        if let Err(error) =
            router.job.check_request(|| request.purpose, request.parts.iter().map(|part| part.peer))
        {
            drop(table);
            return Err(error);
        }
        let (timestamp, grew) = table.insert(request);
        let is_first_owed = has_callback && endpoint.completions.owe_callback(&mut table);
        drop(table);
        router.memory.pool.count_growth(grew);
        // The first callback that is owed has the I/O thread poll. While more are, the callback thread keeps the links polled.
        if is_first_owed && endpoint.completions.begin_expecting() {
            job_view.backend.expect_more();
        }
        Ok(Self { router, endpoint, job_view, timestamp })
    }

    /// Sends one part. If that fails, so does the request. `is_view` says that the program keeps the values anyway.
    ///
    /// # Safety
    /// The content and the tokens stay valid until the request's task is dropped.
    pub unsafe fn send(
        &self,
        peer: NodeId,
        meta: Meta,
        content: Content<'_>,
        ready: ReadyTokens,
        is_view: bool,
    ) {
        let payload = if is_copied(&content, ready) {
            Payload::Borrowed(content)
        } else {
            self.endpoint.table.lock().held(self.timestamp).holds += 1;
            // SAFETY: the hold keeps the task from being dropped.
            let mut lent =
                unsafe { Lent::new(content, Hold::counted(self.endpoint.clone(), self.timestamp)) };
            lent.is_view = is_view;
            Payload::Lent(lent)
        };
        // SAFETY: as the caller promises.
        if let Err(error) = unsafe { self.send_payload(peer, meta, payload, ready) } {
            self.endpoint.table.lock().held(self.timestamp).error.get_or_insert(error);
        }
    }

    /// Sends a copy of a command's body. If that fails, so does the request.
    pub fn send_command(&self, peer: NodeId, head: i32, body: &[u8]) {
        let meta = Meta { head, command: true, ..Meta::default() };
        let payload = Payload::Borrowed([&[], &[], &[], body].into());
        // SAFETY: nothing is lent.
        if let Err(error) = unsafe { self.send_payload(peer, meta, payload, ReadyTokens::default()) } {
            self.endpoint.table.lock().held(self.timestamp).error.get_or_insert(error);
        }
    }

    /// # Safety
    /// A lent payload stays valid until the request's task is dropped.
    #[inline(always)]
    unsafe fn send_payload(
        &self,
        peer: NodeId,
        meta: Meta,
        payload: Payload<'_>,
        ready: ReadyTokens,
    ) -> Result<()> {
        let Self { router, endpoint, job_view, timestamp } = *self;
        let mut meta = Meta { stream: endpoint.stream, timestamp, request: true, ..meta };
        endpoint.backpressure.admit(&router.job, job_view, peer, &meta);
        if job_view.roster.policy.recovers {
            // SAFETY: as the caller promises.
            let kept = unsafe { KeptMessage::new(&router.memory, meta, &payload, ready) }?;
            let Some(addressee) = endpoint.keep(peer, kept, || job_view.peers.incarnation(peer)) else {
                // The renewal that is under way sends it.
                return Ok(());
            };
            meta.incarnation = addressee;
        }
        router.send(job_view, peer, meta, payload, ready, urgency_of_request())
    }
}

impl Drop for Issue<'_> {
    fn drop(&mut self) {
        self.endpoint.end_hold(self.timestamp);
    }
}
