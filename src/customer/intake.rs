//! Giving the messages that have arrived to their apps.

use super::Exchange;
use super::lane::LaneState;
use super::mailbox::{Incoming, Mailbox, RequestHandlers};
use super::request::Request;
use crate::memory::PoolBox;
use crate::trace::{Contents, Step};
use crate::van::{Message, Urgency};

impl Exchange {
    pub(super) fn give_credit(&self, request: &Message, urgency: Urgency) {
        self.van().inspect(|van| van.count_handled(self, request, urgency));
    }

    /// Gives a message that has arrived to its app.
    #[inline(always)]
    pub(super) fn hand_over(&self, message: Message) -> Option<PoolBox<Request>> {
        if let Some(trace) = self.trace() {
            let contents = Contents { bytes: message.total(), first_key: message.first_key() };
            trace.note(Step::Arrived(contents), message.sender, &message.meta);
        }
        if message.meta.request {
            self.take_request(self.mailbox(self.recipient(message.meta.stream)), message, false);
            return None;
        }
        self.existing_mailbox(message.meta.stream)?.take_reply(message)
    }

    /// `is_credited` says that the sender is owed nothing for it.
    pub(super) fn take_request(&self, mailbox: &Mailbox, mut message: Message, is_credited: bool) {
        mailbox.landings.claim(&self.pool, &mut message, || false);
        let mut lane = mailbox.requests.lock();
        self.queue_request(&mut lane, message, is_credited);
        mailbox.requests.publish(lane);
    }

    /// Queues a lane's requests afresh, once no handler is going to get to them.
    pub(super) fn park(&self, lane: &mut LaneState<Incoming, RequestHandlers>) {
        for incoming in lane.queue.take_all() {
            lane.handlers.unclaimed -= usize::from(!incoming.message.is_claimed());
            self.queue_request(lane, incoming.message, incoming.is_credited);
        }
    }

    /// Whether the calling thread is in a handler or callback.
    pub fn is_calling(&self) -> bool {
        self.mailboxes().any(|mailbox| mailbox.requests.is_current() || mailbox.completions.is_current())
    }

    /// If the caller is a handler, peers no longer wait for it to get to their requests.
    pub fn park_calling_handler(&self) {
        for mailbox in self.mailboxes().filter(|mailbox| mailbox.requests.is_current()) {
            let mut lane = mailbox.requests.lock();
            lane.handlers.is_finalizing = true;
            self.park(&mut lane);
            mailbox.requests.publish(lane);
        }
    }

    /// Queues a request for its handler. If it has none yet, the sender is not held up: it may have to get
    /// past a barrier before the program sets one.
    #[inline(always)]
    pub(super) fn queue_request(
        &self,
        lane: &mut LaneState<Incoming, RequestHandlers>,
        message: Message,
        is_credited: bool,
    ) {
        let meta = message.meta;
        lane.handlers.lacks_data_handler |= !meta.fence && !meta.command && lane.handlers.data.is_none();
        let is_parked =
            lane.thread.is_none() || lane.handlers.lacks_data_handler || lane.handlers.is_finalizing;
        if is_parked && !is_credited {
            self.give_credit(&message, Urgency::Locked);
        }
        if is_parked && meta.fence {
            return self.acknowledge(&message, Urgency::Locked);
        }
        lane.handlers.unclaimed += usize::from(!message.is_claimed());
        let incoming = Incoming { message, is_credited: is_credited || is_parked };
        self.pool.count_growth(lane.queue.push(meta.priority, incoming));
    }
}
