//! The two threads of an app object. Handlers run on one and callbacks on the other, so a handler may wait
//! for a request. No lock is held while either runs the program's code.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::endpoint::{Completion, Endpoint, Handler, Incoming, RequestHandlers};
use super::grace::Progress;
use super::lane::LaneState;
use super::{Event, Router, grace};
use crate::backend::Urgency;
use crate::base::error::{ErrorKind, panic_text};
use crate::base::sync::ThreadId;
use crate::diag::trace::Step;
use crate::message::Message;

/// What kind of thread calls the library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    Program,
    Handler,
    Callback,
}

thread_local! {
    pub(super) static CALLER: Cell<Caller> = const { Cell::new(Caller::Program) };
}

enum Verdict {
    Handle(Handler),
    Acknowledge,
    /// Until the lane changes.
    Wait,
    AwaitCommandHandler,
    /// For this long, while the replies to the request's sender drain.
    HoldBack(Duration),
}

impl Router {
    fn run_guarded(&self, what: &str, code: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(code)) {
            self.notify(Event::Fail(format!("{what} panicked: {}", panic_text(&*panic))));
        }
    }

    pub(super) fn acknowledge(&self, request: &Message, urgency: Urgency) {
        self.answer_unhandled(request.sender, request.meta.reply(), &[], urgency);
    }

    /// Fails a request that no handler gets to see.
    pub(super) fn refuse(&self, request: &Message, reason: &str, urgency: Urgency) {
        self.answer_unhandled(request.sender, request.meta.error_reply(), reason.as_bytes(), urgency);
        self.warn_often(format_args!("rejected a request of {}: {reason}", request.sender));
    }

    fn progress(&self) -> Progress {
        let retirements = || self.endpoints().map(|endpoint| endpoint.retirements.load(Relaxed)).sum();
        Progress {
            barriers_passed: self.barriers.ended(),
            is_in_barrier: self.barriers.is_under_way() || self.finalizations.is_under_way(),
            waits_at: self.endpoints().any(|endpoint| endpoint.is_waited_on()).then(retirements),
        }
    }

    /// What to do about the next request.
    fn judge(&self, endpoint: &Endpoint, lane: &LaneState<Incoming, RequestHandlers>) -> Verdict {
        let Some(Incoming { message, .. }) = lane.queue.peek().filter(|_| self.closed().is_none()) else {
            return Verdict::Wait;
        };
        match if message.meta.command { &lane.handlers.command } else { &lane.handlers.data } {
            _ if message.meta.fence => Verdict::Acknowledge,
            Some(handler) => match endpoint.backpressure.hold_back(self, message.sender, &message.meta) {
                Some(pause) => Verdict::HoldBack(pause),
                None => Verdict::Handle(handler.clone()),
            },
            None if !message.meta.command => Verdict::Wait,
            None if lane.handlers.grace.has_lapsed(Instant::now()) => Verdict::Acknowledge,
            None => Verdict::AwaitCommandHandler,
        }
    }

    pub(super) fn run_handlers(&self, endpoint: &Arc<Endpoint>) {
        CALLER.set(Caller::Handler);
        let (lane, me) = (&endpoint.requests, ThreadId::current());
        let (mut state, mut may_spin) = (lane.lock(), false);
        while state.thread == Some(me) {
            let verdict = self.judge(endpoint, &state);
            state.handlers.lacks_command_handler = matches!(verdict, Verdict::AwaitCommandHandler);
            let handler = match verdict {
                Verdict::Handle(handler) => Some(handler),
                Verdict::Acknowledge => None,
                Verdict::Wait if std::mem::take(&mut may_spin) => {
                    drop(state);
                    self.spin(|| lane.has_news());
                    state = lane.lock();
                    continue;
                }
                Verdict::Wait => {
                    state = lane.sleep(state, None);
                    continue;
                }
                Verdict::AwaitCommandHandler => {
                    // The list of endpoints may not be locked under a lane.
                    drop(lane.sleep(state, Some(grace::TICK)));
                    let progress = self.progress();
                    state = lane.lock();
                    state.handlers.grace.observe(progress, Instant::now());
                    continue;
                }
                Verdict::HoldBack(pause) => {
                    state = self.while_expecting(|| lane.sleep(state, Some(pause)));
                    continue;
                }
            };
            let incoming = lane.begin(&mut state, me).expect("it was just seen");
            drop(state);
            let message = self.accept_for_handling(incoming);
            let is_unclaimed = !message.is_claimed();
            let traced = self.trace().map(|trace| (trace, message.sender, message.meta));
            traced.as_ref().inspect(|(trace, sender, meta)| trace.note(Step::HandlerCalled, *sender, meta));
            if let Some(handler) = handler {
                self.handle(endpoint, handler, message);
            } else {
                if !message.meta.fence {
                    let (head, sender, app) = (message.meta.head, message.sender, endpoint.stream);
                    self.warn_often(format_args!(
                        "the command {head} from {sender} gets an empty reply, since {app} has no handler for commands"
                    ));
                }
                self.acknowledge(&message, Urgency::Now);
            }
            traced.as_ref().inspect(|(trace, sender, meta)| trace.note(Step::HandlerReturned, *sender, meta));
            (state, may_spin) = (lane.lock(), true);
            state.running = None;
            state.handlers.unclaimed -= usize::from(is_unclaimed);
        }
    }

    fn handle(&self, endpoint: &Endpoint, handler: Handler, mut request: Message) {
        // Its buffer may have been given since it arrived.
        endpoint.receive_buffers.claim(&self.memory, &mut request, || false);
        match request.settle(&self.memory) {
            Ok(_claim) => self.run_guarded("a request handler", move || handler(request)),
            Err(error) if error.kind() == ErrorKind::Misuse => {
                self.refuse(&request, error.message(), Urgency::Now)
            }
            Err(error) => self.notify(Event::Fail(error.to_string())),
        }
    }

    pub(super) fn run_callbacks(&self, endpoint: &Arc<Endpoint>) {
        CALLER.set(Caller::Callback);
        let (lane, me) = (&endpoint.completions, ThreadId::current());
        let is_owed = || endpoint.callbacks_owed.load(Relaxed) > 0;
        let (mut state, mut may_spin) = (lane.lock(), false);
        loop {
            if let Some(completion) = lane.begin(&mut state, me) {
                let handler =
                    matches!(completion, Completion::Reply(_)).then(|| state.handlers.clone()).flatten();
                drop(state);
                if endpoint.is_expecting.load(Relaxed) && endpoint.is_expecting.swap(false, Relaxed) {
                    self.van().inspect(|van| van.expect_less());
                }
                self.complete(endpoint, completion, handler);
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
                self.spin(|| lane.has_news());
                state = lane.lock();
            } else {
                if is_owed() && !endpoint.is_expecting.swap(true, Relaxed) {
                    self.van().inspect(|van| van.expect_more_now());
                }
                state = lane.sleep(state, None);
            }
        }
    }

    fn complete(&self, endpoint: &Arc<Endpoint>, completion: Completion, handler: Option<Handler>) {
        match completion {
            Completion::Reply(reply) => {
                let timestamp = reply.meta.timestamp;
                if let Some(handler) = handler {
                    self.run_guarded("a response handler", move || handler(reply));
                }
                endpoint.count_handled(timestamp, 1);
            }
            Completion::Callback(mut request) => {
                request.join(&self.memory);
                let (timestamp, error) = (request.timestamp, request.error.clone());
                if let Some(error) = error.as_ref().filter(|error| error.kind() == ErrorKind::BadReply) {
                    self.log.error(error);
                }
                let result = error.clone().map_or(Ok(()), Err);
                self.run_guarded("a callback", move || request.task.call_back(result));
                endpoint.callbacks_owed.fetch_sub(1, Relaxed);
                endpoint.retire(timestamp, error);
            }
        }
    }
}
