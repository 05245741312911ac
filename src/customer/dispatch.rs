//! The two threads of an app object. Handlers run on one and callbacks on the other, so a handler may wait
//! for a request. No lock is held while either runs the program's code.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::mailbox::{Completion, Handler, Incoming, Mailbox, RequestHandlers};
use super::{Event, Exchange};
use crate::error::{ErrorKind, panic_text};
use crate::sync::ThreadId;
use crate::trace::Step;
use crate::van::{Message, Urgency};

/// How long after an app is made its commands wait for a handler, before they are only acknowledged.
const HANDLER_GRACE: Duration = Duration::from_millis(500);

enum Verdict {
    Handle(Handler),
    Acknowledge,
    /// Until the lane changes, or for this long.
    Wait(Option<Duration>),
}

fn judge(handlers: &RequestHandlers, message: &Message) -> Verdict {
    let handler = if message.meta.command { &handlers.command } else { &handlers.data };
    match (handler, handlers.claimed) {
        _ if message.meta.fence => Verdict::Acknowledge,
        (Some(handler), _) => Verdict::Handle(handler.clone()),
        (None, Some(claimed)) if message.meta.command => HANDLER_GRACE
            .checked_sub(claimed.elapsed())
            .map_or(Verdict::Acknowledge, |rest| Verdict::Wait(Some(rest))),
        (None, _) => Verdict::Wait(None),
    }
}

impl Exchange {
    fn run_guarded(&self, what: &str, code: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(code)) {
            self.notify(Event::Fail(format!("{what} panicked: {}", panic_text(&*panic))));
        }
    }

    pub(super) fn acknowledge(&self, request: &Message, urgency: Urgency) {
        if let Err(error) = self.send_empty_reply(request, urgency) {
            self.notify(Event::Fail(error.to_string()));
        }
    }

    pub(super) fn run_handlers(&self, mailbox: &Mailbox) {
        let (lane, me) = (&mailbox.requests, ThreadId::current());
        let (mut state, mut may_spin) = (lane.lock(), false);
        while state.thread == Some(me) {
            let next = state.queue.peek().filter(|_| self.closed().is_none());
            let verdict = next.map_or(Verdict::Wait(None), |next| judge(&state.handlers, &next.message));
            if let Verdict::Wait(limit) = verdict {
                if std::mem::take(&mut may_spin) {
                    drop(state);
                    self.spin(|| !lane.is_empty());
                    state = lane.lock();
                } else {
                    state = lane.sleep(state, limit);
                }
                continue;
            }
            let Incoming { message, is_credited } = lane.begin(&mut state, me).expect("it was just seen");
            drop(state);
            let is_unclaimed = !message.is_claimed();
            if !is_credited {
                self.give_credit(&message, Urgency::Now);
            }
            let traced = self.trace().map(|trace| (trace, message.sender, message.meta));
            traced.as_ref().inspect(|(trace, sender, meta)| trace.note(Step::HandlerCalled, *sender, meta));
            match verdict {
                Verdict::Handle(handler) => self.handle(mailbox, handler, message),
                _ => self.acknowledge(&message, Urgency::Now),
            }
            traced.as_ref().inspect(|(trace, sender, meta)| trace.note(Step::HandlerReturned, *sender, meta));
            (state, may_spin) = (lane.lock(), true);
            state.running = None;
            state.handlers.unclaimed -= usize::from(is_unclaimed);
        }
    }

    fn handle(&self, mailbox: &Mailbox, handler: Handler, mut request: Message) {
        // Its buffer may have been given since it arrived.
        mailbox.landings.claim(&self.pool, &mut request, || false);
        match request.settle(&self.pool) {
            Ok(_claim) => self.run_guarded("a request handler", move || handler(request)),
            Err(error) => self.notify(Event::Fail(error.to_string())),
        }
    }

    pub(super) fn run_callbacks(&self, mailbox: &Mailbox) {
        let (lane, me) = (&mailbox.completions, ThreadId::current());
        let is_owed = || mailbox.callbacks_owed.load(Relaxed) > 0;
        let (mut state, mut may_spin) = (lane.lock(), false);
        loop {
            if let Some(completion) = lane.begin(&mut state, me) {
                let handler =
                    matches!(completion, Completion::Reply(_)).then(|| state.handlers.clone()).flatten();
                drop(state);
                self.complete(mailbox, completion, handler);
                (state, may_spin) = (lane.lock(), true);
                state.running = None;
            } else if state.thread != Some(me) {
                // An app that a callback destroyed leaves the rest of its callbacks to this thread.
                if !is_owed() || state.thread.is_some() {
                    return;
                }
                state = lane.sleep(state, Some(Duration::from_millis(10)));
            } else if std::mem::take(&mut may_spin) && is_owed() {
                drop(state);
                self.spin(|| !lane.is_empty());
                state = lane.lock();
            } else {
                state = lane.sleep(state, None);
            }
        }
    }

    fn complete(&self, mailbox: &Mailbox, completion: Completion, handler: Option<Handler>) {
        match completion {
            Completion::Reply(reply) => {
                let timestamp = reply.meta.timestamp;
                if let Some(handler) = handler {
                    self.run_guarded("a response handler", move || handler(reply));
                }
                mailbox.count_handled(timestamp, 1);
            }
            Completion::Callback(mut request) => {
                request.join(&self.pool);
                let (timestamp, error) = (request.timestamp, request.error.clone());
                if let Some(error) = error.as_ref().filter(|error| error.kind() == ErrorKind::BadReply) {
                    self.log.error(error);
                }
                let result = error.clone().map_or(Ok(()), Err);
                self.run_guarded("a callback", move || request.task.call_back(result));
                mailbox.callbacks_owed.fetch_sub(1, Relaxed);
                self.van().inspect(|van| van.expect_less());
                mailbox.retire(mailbox.table.lock(), timestamp, error);
            }
        }
    }
}
