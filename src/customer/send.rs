//! Sending requests and replies.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::dispatch::{CALLER, Caller};
use super::mailbox::Mailbox;
use super::{Customer, Event, Exchange, Part, Purpose, Request, Wiring};
use crate::cuda::Events;
use crate::error::Result;
use crate::id::{NodeId, Target};
use crate::memory::{Content, Few, Hold, Lent, Pool, PoolBox};
use crate::trace::Step;
use crate::van::{Message, Payload, SMALL_BYTES, Sink, Urgency};
use crate::wire::frame::Meta;

/// Whether a message is quicker copied than lent, and can be at once.
#[inline]
pub(crate) fn is_copied(content: &Content<'_>, events: Events) -> bool {
    content.total() <= SMALL_BYTES && content.gpu.is_none() && events.is_empty()
}

impl Exchange {
    /// Sends to a node of the job, which may be this one, once the events have completed. They stay valid for as long as
    /// the payload does.
    #[inline(always)]
    pub fn send(
        &self,
        wiring: &Wiring,
        peer: NodeId,
        meta: Meta,
        (payload, events): (Payload<'_>, Events),
        urgency: Urgency,
    ) -> Result<()> {
        wiring.note_queued(peer, &meta, &payload);
        if self.pool.gpu.is_used() {
            // Now, since starting it allocates, and the next tick may find the node warm.
            self.need_gpu_thread();
        }
        if events.is_empty() && self.gate.is_empty() {
            return self.send_now(wiring, peer, meta, payload, urgency);
        }
        wiring.check_size(payload.content().total() as u64)?;
        let events = match payload {
            Payload::Lent(_) => events,
            Payload::Borrowed(_) => events.wait().map(|()| Events::default())?,
        };
        if events.is_empty() && !self.gate.holds_back(peer, &meta) {
            return self.send_now(wiring, peer, meta, payload, urgency);
        }
        self.hold(peer, meta, payload, events)
    }

    #[inline]
    pub(super) fn send_now(
        &self,
        wiring: &Wiring,
        peer: NodeId,
        meta: Meta,
        payload: Payload<'_>,
        urgency: Urgency,
    ) -> Result<()> {
        if self.log.shows(2) {
            let bytes = payload.content().total();
            self.log.info(format_args!("sending {bytes} bytes to {peer}: {meta:?}"));
        }
        if peer != wiring.me {
            return wiring.van.send(self, peer, meta, payload, urgency);
        }
        wiring.check_size(payload.content().total() as u64)?;
        self.trace().inspect(|trace| trace.note(Step::Sent, peer, &meta));
        self.deliver(Message::copy_of(&self.pool, peer, meta, payload.content())?);
        Ok(())
    }

    /// Answers in a handler's place. With no caller to return an error to, one fails the job.
    pub(super) fn answer_unhandled(&self, to: NodeId, meta: Meta, body: &[u8], urgency: Urgency) {
        let Some(wiring) = self.wiring() else { return };
        let body = &body[..body.len().min(wiring.max_message_bytes as usize)];
        let payload = Payload::Borrowed([&[], &[], &[], body].into());
        let sent = wiring.roster.owner_of(to).and_then(|to| {
            wiring.note_queued(to, &meta, &payload);
            self.send_now(wiring, to, meta, payload, urgency)
        });
        if let Err(error) = sent {
            self.notify(Event::Fail(error.to_string()));
        }
    }
}

/// Answers a customer's requests, without keeping the customer.
#[derive(Clone)]
pub(crate) struct Replier {
    pub(super) exchange: Arc<Exchange>,
    pub(super) mailbox: Arc<Mailbox>,
}

impl Replier {
    pub fn pool(&self) -> Result<&Arc<Pool>> {
        self.exchange.birth.check().map(|()| &self.exchange.pool)
    }

    /// Once the job has ended, or the asker has left, nobody waits for the answer, and it is dropped.
    pub fn respond(&self, to: NodeId, meta: Meta, payload: Payload<'_>, events: Events) -> Result<()> {
        self.exchange.birth.check()?;
        let wiring = match self.exchange.ready() {
            Err(_) if self.exchange.closed().is_some() => return Ok(()),
            ready => ready?,
        };
        let urgency = match CALLER.get() {
            _ if self.mailbox.requests.is_empty() => Urgency::Now,
            Caller::Handler => Urgency::FromHandler,
            _ => Urgency::Soon,
        };
        let to = wiring.roster.owner_of(to)?;
        self.mailbox.backpressure.admit(&self.exchange, wiring, to, &meta);
        let reply = (payload, events.pending()?);
        let reply = self.mailbox.landings.protect(&self.exchange.pool, reply, || wiring.van.is_rdma(to))?;
        self.exchange.send(wiring, to, meta, reply, urgency)
    }
}

impl Customer {
    /// Enters a request in the table. It cannot finish until the result is dropped.
    pub fn issue(&self, mut request: PoolBox<Request>) -> Result<Issue<'_>> {
        let wiring = self.exchange.ready()?;
        let has_callback = request.has_callback;
        request.holds = 1;
        let mut table = self.mailbox.table.lock();
        if let Some(error) = self.exchange.refusal(&request) {
            drop(table);
            return Err(error);
        }
        let (timestamp, grew) = table.insert(request);
        drop(table);
        self.exchange.pool.count_growth(grew);
        // For later callbacks than the first, their thread sees to it that the links are polled.
        if has_callback
            && self.mailbox.callbacks_owed.fetch_add(1, Relaxed) == 0
            && !self.mailbox.is_expecting.swap(true, Relaxed)
        {
            wiring.van.expect_more();
        }
        Ok(Issue { customer: self, wiring, timestamp })
    }

    /// Enters a request whose replies go to the response handler, one from each of the target's nodes.
    pub fn issue_counted(&self, purpose: Purpose, target: Target) -> Result<(Issue<'_>, Vec<NodeId>)> {
        let (pool, roster) = (&self.exchange.pool, &self.exchange.ready()?.roster);
        let peers =
            roster.ids(target)?.into_iter().map(|id| roster.owner_of(id)).collect::<Result<Vec<_>>>()?;
        let parts = Few::collect(
            pool,
            peers.len(),
            peers.iter().map(|&peer| Part::new(peer, Payload::EMPTY.content())),
        )?;
        Ok((self.issue(Request::new(pool, purpose, parts, None, false, ())?)?, peers))
    }

    pub fn command(&self, meta: Meta, body: &[u8], target: Target) -> Result<i32> {
        self.exchange.ready()?.check_size(body.len() as u64)?;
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
    wiring: &'a Wiring,
    pub timestamp: i32,
}

impl Issue<'_> {
    /// Sends one part. If that fails, so does the request. `is_view` is as in [`Lent`].
    ///
    /// # Safety
    /// The content and the events stay valid until the request's task is dropped.
    pub unsafe fn send(&self, peer: NodeId, meta: Meta, content: Content<'_>, events: Events, is_view: bool) {
        let mailbox = &self.customer.mailbox;
        let payload = if is_copied(&content, events) {
            Payload::Borrowed(content)
        } else {
            mailbox.table.lock().waiting(self.timestamp).expect("the issue holds it").holds += 1;
            // SAFETY: the hold keeps the task from being dropped.
            let mut lent = unsafe { Lent::new(content, Hold::counted(mailbox.clone(), self.timestamp)) };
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
        let (Customer { exchange, mailbox, .. }, wiring) = (self.customer, self.wiring);
        let mut meta = Meta { stream: mailbox.stream, timestamp: self.timestamp, request: true, ..meta };
        mailbox.backpressure.admit(exchange, wiring, peer, &meta);
        let urgency = if CALLER.get() == Caller::Callback { Urgency::FromCallback } else { Urgency::Request };
        let send = || {
            if wiring.roster.recovers {
                // SAFETY: as the caller promises.
                let Some(addressee) = unsafe { mailbox.keep(wiring, peer, meta, (&payload, events)) }? else {
                    return Ok(());
                };
                meta.incarnation = addressee;
            }
            exchange.send(wiring, peer, meta, (payload, events), urgency)
        };
        if let Err(error) = send() {
            mailbox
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
        self.customer.mailbox.end_hold(self.timestamp);
    }
}
