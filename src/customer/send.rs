//! Sending requests and replies.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::dispatch::{CALLER, Caller};
use super::endpoint::Endpoint;
use super::{Customer, Event, JobView, Part, Purpose, Request, Router};
use crate::backend::{Sink, Urgency};
use crate::base::error::Result;
use crate::base::id::{NodeId, Target};
use crate::diag::trace::Step;
use crate::gpu::Events;
use crate::memory::{Content, Few, PoolBox};
use crate::message::{Hold, Lent, Message, NodeMemory, Payload, SMALL_BYTES};
use crate::wire::frame::Meta;

/// Whether a message is quicker copied than lent, and can be at once.
#[inline]
pub(crate) fn is_copied(content: &Content<'_>, events: Events) -> bool {
    content.total() <= SMALL_BYTES && content.gpu.is_none() && events.is_empty()
}

impl Router {
    /// Sends to a node of the job, which may be this one, once the events have completed. They stay valid for as long as
    /// the payload does.
    #[inline(always)]
    pub fn send(
        &self,
        job_view: &JobView,
        peer: NodeId,
        meta: Meta,
        (payload, events): (Payload<'_>, Events),
        urgency: Urgency,
    ) -> Result<()> {
        job_view.note_queued(peer, &meta, &payload);
        if self.memory.gpu.is_used() {
            // Now, since starting it allocates, and the next tick may find the node warm.
            self.need_gpu_thread();
        }
        if events.is_empty() && self.gate.is_empty() {
            return self.send_now(job_view, peer, meta, payload, urgency);
        }
        job_view.check_size(payload.content().total() as u64)?;
        let events = match payload {
            Payload::Lent(_) => events,
            Payload::Borrowed(_) => events.wait().map(|()| Events::default())?,
        };
        if events.is_empty() && !self.gate.holds_back(peer, &meta) {
            return self.send_now(job_view, peer, meta, payload, urgency);
        }
        self.hold(peer, meta, payload, events)
    }

    #[inline]
    pub(super) fn send_now(
        &self,
        job_view: &JobView,
        peer: NodeId,
        meta: Meta,
        payload: Payload<'_>,
        urgency: Urgency,
    ) -> Result<()> {
        if self.log.shows(2) {
            let bytes = payload.content().total();
            self.log.info(format_args!("sending {bytes} bytes to {peer}: {meta:?}"));
        }
        if peer != job_view.me {
            return job_view.van.send(self, peer, meta, payload, urgency);
        }
        job_view.check_size(payload.content().total() as u64)?;
        self.trace().inspect(|trace| trace.note(Step::Sent, peer, &meta));
        self.deliver(Message::copy_of(&self.memory, peer, meta, payload.content())?);
        Ok(())
    }

    /// Answers in a handler's place. With no caller to return an error to, one fails the job.
    pub(super) fn answer_unhandled(&self, to: NodeId, meta: Meta, body: &[u8], urgency: Urgency) {
        let Some(job_view) = self.job_view() else { return };
        let body = &body[..body.len().min(job_view.max_message_bytes as usize)];
        let payload = Payload::Borrowed([&[], &[], &[], body].into());
        let sent = job_view.roster.owner_of(to).and_then(|to| {
            job_view.note_queued(to, &meta, &payload);
            self.send_now(job_view, to, meta, payload, urgency)
        });
        if let Err(error) = sent {
            self.notify(Event::Fail(error.to_string()));
        }
    }
}

/// Answers a customer's requests, without keeping the customer.
#[derive(Clone)]
pub(crate) struct Replier {
    pub(super) router: Arc<Router>,
    pub(super) endpoint: Arc<Endpoint>,
}

impl Replier {
    pub fn memory(&self) -> Result<&NodeMemory> {
        self.router.birth.check().map(|()| &self.router.memory)
    }

    /// Once the job has ended, or the asker has left, nobody waits for the answer, and it is dropped.
    pub fn respond(&self, to: NodeId, meta: Meta, payload: Payload<'_>, events: Events) -> Result<()> {
        self.router.birth.check()?;
        let job_view = match self.router.ready() {
            Err(_) if self.router.closed().is_some() => return Ok(()),
            ready => ready?,
        };
        let urgency = match CALLER.get() {
            _ if self.endpoint.requests.is_empty() => Urgency::Now,
            Caller::Handler => Urgency::FromHandler,
            _ => Urgency::Soon,
        };
        let to = job_view.roster.owner_of(to)?;
        self.endpoint.backpressure.admit(&self.router, job_view, to, &meta);
        let reply = (payload, events.pending()?);
        let reply =
            self.endpoint.receive_buffers.protect(&self.router.memory, reply, || job_view.van.is_rdma(to))?;
        self.router.send(job_view, to, meta, reply, urgency)
    }
}

impl Customer {
    /// Enters a request in the table. It cannot finish until the result is dropped.
    pub fn issue(&self, mut request: PoolBox<Request>) -> Result<Issue<'_>> {
        let job_view = self.router.ready()?;
        let has_callback = request.has_callback;
        request.holds = 1;
        let mut table = self.endpoint.table.lock();
        if let Some(error) = self.router.refusal(&request) {
            drop(table);
            return Err(error);
        }
        let (timestamp, grew) = table.insert(request);
        drop(table);
        self.router.memory.pool.count_growth(grew);
        // For later callbacks than the first, their thread sees to it that the links are polled.
        if has_callback
            && self.endpoint.callbacks_owed.fetch_add(1, Relaxed) == 0
            && !self.endpoint.is_expecting.swap(true, Relaxed)
        {
            job_view.van.expect_more();
        }
        Ok(Issue { customer: self, job_view, timestamp })
    }

    /// Enters a request whose replies go to the response handler, one from each of the target's nodes.
    pub fn issue_counted(&self, purpose: Purpose, target: Target) -> Result<(Issue<'_>, Vec<NodeId>)> {
        let (memory, roster) = (&self.router.memory, &self.router.ready()?.roster);
        let peers =
            roster.ids(target)?.into_iter().map(|id| roster.owner_of(id)).collect::<Result<Vec<_>>>()?;
        let parts = Few::collect(
            &memory.pool,
            peers.len(),
            peers.iter().map(|&peer| Part::new(peer, Payload::EMPTY.content())),
        )?;
        Ok((self.issue(Request::new(memory, purpose, parts, None, false, ())?)?, peers))
    }

    pub fn command(&self, meta: Meta, body: &[u8], target: Target) -> Result<i32> {
        self.router.ready()?.check_size(body.len() as u64)?;
        let (issue, peers) = self.issue_counted(Purpose::Command { head: meta.head }, target)?;
        for peer in peers {
            // SAFETY: nothing is lent.
            unsafe {
                issue.send_payload(
                    peer,
                    meta,
                    Payload::Borrowed([&[], &[], &[], body].into()),
                    Events::default(),
                )
            };
        }
        Ok(issue.timestamp)
    }
}

/// A request that is being sent.
pub(crate) struct Issue<'a> {
    customer: &'a Customer,
    job_view: &'a JobView,
    pub timestamp: i32,
}

impl Issue<'_> {
    /// Sends one part. If that fails, so does the request. `is_view` is as in [`Lent`].
    ///
    /// # Safety
    /// The content and the events stay valid until the request's task is dropped.
    pub unsafe fn send(&self, peer: NodeId, meta: Meta, content: Content<'_>, events: Events, is_view: bool) {
        let endpoint = &self.customer.endpoint;
        let payload = if is_copied(&content, events) {
            Payload::Borrowed(content)
        } else {
            endpoint.table.lock().waiting(self.timestamp).expect("the issue holds it").holds += 1;
            // SAFETY: the hold keeps the task from being dropped.
            let mut lent = unsafe { Lent::new(content, Hold::counted(endpoint.clone(), self.timestamp)) };
            lent.is_view = is_view;
            Payload::Lent(lent)
        };
        // SAFETY: as the caller promises.
        unsafe { self.send_payload(peer, meta, payload, events) };
    }

    /// # Safety
    /// A lent payload stays valid until the request's task is dropped.
    #[inline(always)]
    unsafe fn send_payload(&self, peer: NodeId, meta: Meta, payload: Payload<'_>, events: Events) {
        let (Customer { router, endpoint, .. }, job_view) = (self.customer, self.job_view);
        let mut meta = Meta { stream: endpoint.stream, timestamp: self.timestamp, request: true, ..meta };
        endpoint.backpressure.admit(router, job_view, peer, &meta);
        let urgency = if CALLER.get() == Caller::Callback { Urgency::FromCallback } else { Urgency::Request };
        let send = || {
            if job_view.roster.recovers {
                // SAFETY: as the caller promises.
                let Some(addressee) = unsafe { endpoint.keep(job_view, peer, meta, (&payload, events)) }?
                else {
                    return Ok(());
                };
                meta.incarnation = addressee;
            }
            router.send(job_view, peer, meta, (payload, events), urgency)
        };
        if let Err(error) = send() {
            endpoint
                .table
                .lock()
                .waiting(self.timestamp)
                .expect("the issue holds it")
                .error
                .get_or_insert(error);
        }
    }
}

impl Drop for Issue<'_> {
    fn drop(&mut self) {
        self.customer.endpoint.end_hold(self.timestamp);
    }
}
