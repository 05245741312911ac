//! Giving the messages that have arrived to their apps.

use std::sync::atomic::Ordering::Relaxed;

use super::Router;
use super::endpoint::{Endpoint, Finished, Incoming, RequestHandlers};
use super::lane::LaneState;
use crate::backend::Urgency;
use crate::base::reclaim::NoProgramCode;
use crate::diag::trace::{Contents, Step};
use crate::message::Message;

impl Router {
    pub(super) fn give_credit(&self, request: &Message, urgency: Urgency) {
        self.van().inspect(|van| van.count_handled(self, request, urgency));
    }

    /// Gives a message that has arrived to its app.
    #[inline(always)]
    pub(super) fn hand_over(&self, message: Message) -> Option<Finished> {
        if let Some(trace) = self.trace() {
            let contents = Contents { bytes: message.total(), first_key: message.first_key() };
            trace.note(Step::Arrived(contents), message.sender, &message.meta);
        }
        if message.meta.request {
            self.take_request(&self.apps.get_or_new(self.recipient(message.meta.stream)), message, false);
            return None;
        }
        self.apps.get(message.meta.stream)?.take_reply(message)
    }

    /// `is_credited` says that the sender is owed nothing for it.
    pub(super) fn take_request(&self, endpoint: &Endpoint, mut message: Message, is_credited: bool) {
        endpoint.receive_buffers.claim(&self.memory, &mut message, || false);
        let mut lane = endpoint.requests.lock();
        self.queue_request(&mut lane, Incoming { message, is_credited, is_charged: false });
        endpoint.requests.publish(lane);
    }

    /// Queues a lane's requests afresh, once no handler is going to get to them.
    pub(super) fn park(&self, lane: &mut LaneState<Incoming, RequestHandlers>) {
        let _locked = NoProgramCode::begin();
        for incoming in lane.queue.take_all() {
            lane.handlers.unclaimed -= usize::from(!incoming.message.is_claimed());
            self.queue_request(lane, incoming);
        }
    }

    /// Whether the calling thread is in a handler or callback.
    pub fn is_calling(&self) -> bool {
        self.endpoints().any(|endpoint| endpoint.requests.is_current() || endpoint.completions.is_current())
    }

    /// For a node that is in `Finalize` or leaves. Peers no longer wait for a handler that is the caller, or for one
    /// that does not exist.
    pub fn stop_expecting_handlers(&self) {
        for endpoint in self.endpoints() {
            if endpoint.requests.is_current() {
                endpoint.requests.lock().handlers.is_finalizing = true;
            }
            self.park_again(&endpoint);
        }
    }

    /// Queues a request for its handler. If it has none yet, the sender is not held up until `PS_UNCLAIMED_BYTES` wait:
    /// it may have to get past a barrier before the program sets one.
    #[inline(always)]
    fn queue_request(&self, lane: &mut LaneState<Incoming, RequestHandlers>, mut incoming: Incoming) {
        let meta = incoming.message.meta;
        lane.handlers.lacks_data_handler |= !meta.fence && !meta.command && lane.handlers.data.is_none();
        if is_parked(lane) && !self.keep_parked(&mut incoming) {
            return;
        }
        lane.handlers.unclaimed += usize::from(!incoming.message.is_claimed());
        self.memory.pool.count_growth(lane.queue.push(meta.priority, incoming));
    }

    /// Returns whether a request that no handler will get to is queued. If not, it has been answered.
    #[cold]
    fn keep_parked(&self, incoming: &mut Incoming) -> bool {
        let (request, limit) =
            (&incoming.message, self.job_view().map_or(0, |job_view| job_view.unclaimed_bytes));
        let is_full = !request.meta.fence && (1..=self.unclaimed_bytes.load(Relaxed)).contains(&limit);
        if incoming.is_charged || is_full && !self.finalizations.is_under_way() {
            // A request that keeps its credit has the next ones wait at the sender.
            return true;
        }
        if !std::mem::replace(&mut incoming.is_credited, true) {
            self.give_credit(request, Urgency::Locked);
        }
        if request.meta.fence {
            self.acknowledge(request, Urgency::Locked);
        } else if is_full {
            let reason = format!(
                "{} has no handler there, the node is in Finalize, and it keeps PS_UNCLAIMED_BYTES={limit} of such \
                 requests already",
                self.recipient(request.meta.stream)
            );
            self.refuse(request, &reason, Urgency::Locked);
        } else {
            self.unclaimed_bytes.fetch_add(request.cost(), Relaxed);
            incoming.is_charged = true;
        }
        incoming.is_charged
    }

    /// Once half the room is free again, the requests of other apps that have kept their credit give it back.
    #[cold]
    fn discharge(&self, cost: u64) {
        let before = self.unclaimed_bytes.fetch_sub(cost, Relaxed);
        let half = self.job_view().map_or(0, |job_view| job_view.unclaimed_bytes / 2);
        if (before - cost..before).contains(&half) {
            self.endpoints().for_each(|endpoint| self.park_again(&endpoint));
        }
    }

    fn park_again(&self, endpoint: &Endpoint) {
        let mut lane = endpoint.requests.lock();
        if is_parked(&lane) {
            self.park(&mut lane);
            endpoint.requests.publish(lane);
        }
    }

    /// Takes a request off the books, since its handler is about to be called.
    #[inline]
    pub(super) fn accept_for_handling(
        &self,
        Incoming { message, is_credited, is_charged }: Incoming,
    ) -> Message {
        if is_charged {
            self.discharge(message.cost());
        }
        if !is_credited {
            self.give_credit(&message, Urgency::Now);
        }
        message
    }
}

/// Whether no handler is going to get to a lane's requests, as things are.
fn is_parked(lane: &LaneState<Incoming, RequestHandlers>) -> bool {
    lane.thread.is_none() || lane.handlers.lacks_data_handler || lane.handlers.is_finalizing
}
