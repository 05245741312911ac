//! In a job that replaces dead nodes, a request keeps its messages. Those that a dead node has not answered go to
//! its replacement, in their first order and before any new one.

use std::sync::Arc;

use super::endpoint::Endpoint;
use super::request::{Purpose, Request};
use super::{JobView, Router};
use crate::backend::Urgency;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::NodeId;
use crate::gpu::Events;
use crate::memory::PoolBox;
use crate::message::{Hold, Lent, Payload};
use crate::wire::control::{Holder, Incarnation};
use crate::wire::frame::Meta;

pub(super) struct Kept {
    /// Its incarnation is that of the process to which the message has gone, or 0 if it has not gone yet.
    meta: Meta,
    /// Counts the messages of one customer.
    number: u64,
    message: Lent,
    events: Events,
}

impl Endpoint {
    /// Keeps a request's message. Returns the process to send it to, unless that is left to [`Router::renew`].
    ///
    /// # Safety
    /// A lent payload stays valid until the request's task is dropped.
    pub(super) unsafe fn keep(
        &self,
        job_view: &JobView,
        peer: NodeId,
        meta: Meta,
        (payload, events): (&Payload<'_>, Events),
    ) -> Result<Option<Incarnation>> {
        let message = match payload {
            Payload::Borrowed(content) => Lent::copy_of(&self.memory, *content)?,
            // SAFETY: as the caller promises, and it is read only under a hold on the request.
            Payload::Lent(lent) => unsafe { Lent::new(lent.content(), Hold::owning(&self.memory.pool, ())?) },
        };
        let mut kept = PoolBox::new(&self.memory.pool, Kept { meta, number: 0, message, events })?;
        let mut table = self.table.lock();
        let addressee = (table.renewing != Some(peer)).then(|| job_view.van.incarnation(peer));
        table.messages_kept += 1;
        (kept.number, kept.meta.incarnation) = (table.messages_kept, addressee.unwrap_or(0));
        let parts = &mut table.waiting(meta.timestamp).expect("the issue holds it").parts;
        if let Some(part) = parts.iter_mut().find(|part| part.peer == peer && part.kept.is_none()) {
            part.kept = Some(kept);
        }
        Ok(addressee)
    }

    /// The messages that this process lacks, in order. Once there are none, new ones go straight to it.
    fn take_unanswered(self: &Arc<Self>, peer: Holder) -> Vec<(u64, Meta, Lent, Events)> {
        let (mut table, mut messages) = (self.table.lock(), Vec::new());
        for request in table.all_waiting().filter(|request| request.error.is_none()) {
            for part in request.parts.iter_mut().filter(|part| part.peer == peer.id && !part.is_answered) {
                let Some(kept) = part.kept.as_mut().filter(|kept| kept.meta.incarnation < peer.incarnation)
                else {
                    continue;
                };
                (kept.meta.incarnation, part.reply_bytes) = (peer.incarnation, None);
                request.holds += 1;
                // SAFETY: the hold keeps the request, and so its task and this part, from being dropped.
                let lent = unsafe {
                    Lent::new(kept.message.content(), Hold::counted(self.clone(), request.timestamp))
                };
                messages.push((kept.number, kept.meta, lent, kept.events));
            }
        }
        table.renewing.take_if(|_| messages.is_empty());
        drop(table);
        messages.sort_by_key(|&(number, ..)| number);
        messages
    }
}

impl Router {
    /// Changes with each [`renew`](Self::renew), and waits for one that is under way.
    pub fn renewals(&self) -> u64 {
        *self.renewals.lock()
    }

    /// Turns from an earlier process of this rank, called `gone`, to this one. Only one thread may call it.
    pub fn renew(&self, job_view: &JobView, peer: Holder, gone: &str) -> Result<()> {
        if job_view.van.incarnation(peer.id) >= peer.incarnation {
            return Ok(());
        }
        let mut renewals = self.renewals.lock();
        *renewals += 1;
        self.apps.set_renewing(Some(peer.id));
        self.endpoints().for_each(|endpoint| endpoint.table.lock().renewing = Some(peer.id));
        job_view.van.renew(self, peer);
        self.apps.set_renewing(None);
        self.deliver_held(None);
        // The library never saw the messages of a program's own protocol as a request's.
        let is_lost = |request: &Request| {
            matches!(request.purpose, Purpose::Other) && request.unanswered().any(|owing| owing == peer.id)
        };
        let error = Error::new(ErrorKind::PeerLeft, format_args!("the request needs {gone}, which has died"));
        for endpoint in self.endpoints() {
            endpoint.fail(|request| is_lost(request).then(|| error.clone()));
            while let Some(messages) =
                Some(endpoint.take_unanswered(peer)).filter(|messages| !messages.is_empty())
            {
                for (_, meta, lent, events) in messages {
                    self.send(job_view, peer.id, meta, (Payload::Lent(lent), events), Urgency::Soon)?;
                }
            }
        }
        Ok(())
    }
}
