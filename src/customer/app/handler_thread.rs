//! The thread `ps-handler`, which gives an app's requests to its handlers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::backend::Urgency;
use crate::base::error::ErrorKind;
use crate::base::sync::ThreadId;
use crate::customer::dispatch::grace::Progress;
use crate::customer::dispatch::{Handler, Incoming, RequestState, ThreadKind, grace};
use crate::customer::endpoint::Endpoint;
use crate::customer::router::Router;
use crate::diag::trace::Step;
use crate::message::Message;

/// What to do about the next request.
enum Verdict {
    Handle(Handler),
    Acknowledge,
    /// Sleep until the queue changes.
    Wait,
    AwaitCommandHandler,
    /// Sleep for this long, while the replies to the request's sender drain.
    HoldBack(Duration),
}

pub(super) struct HandlerThread {
    pub router: Arc<Router>,
    pub endpoint: Arc<Endpoint>,
}

impl HandlerThread {
    pub fn run(self) {
        ThreadKind::Handler.make_current();
        let (router, queue, me) = (&*self.router, &self.endpoint.requests.queue, ThreadId::current());
        let (mut state, mut may_spin) = (queue.lock(), false);
        while state.thread == Some(me) {
            let verdict = self.judge(&state);
            state.handlers.lacks_command_handler = matches!(verdict, Verdict::AwaitCommandHandler);
            let handler = match verdict {
                Verdict::Handle(handler) => Some(handler),
                Verdict::Acknowledge => None,
                Verdict::Wait if std::mem::take(&mut may_spin) => {
                    drop(state);
                    router.spin(|| queue.has_news());
                    state = queue.lock();
                    continue;
                }
                Verdict::Wait => {
                    state = queue.sleep(state, None);
                    continue;
                }
                Verdict::AwaitCommandHandler => {
                    // The list of endpoints may not be locked under a dispatch queue.
                    drop(queue.sleep(state, Some(grace::TICK)));
                    let progress = self.progress();
                    state = queue.lock();
                    state.handlers.grace.observe(progress, Instant::now());
                    continue;
                }
                Verdict::HoldBack(pause) => {
                    state = router.job.while_expecting(|| queue.sleep(state, Some(pause)));
                    continue;
                }
            };
            let incoming = queue.begin(&mut state, me).expect("it was just seen");
            drop(state);
            let is_without_buffer = !incoming.message.is_claimed();
            self.dispatch(incoming, handler);
            (state, may_spin) = (queue.lock(), true);
            state.running = None;
            state.handlers.without_buffer -= usize::from(is_without_buffer);
        }
    }

    fn judge(&self, state: &RequestState) -> Verdict {
        let next = state.items.peek().filter(|_| self.router.closed().is_none());
        let Some(Incoming { message, .. }) = next else { return Verdict::Wait };
        if message.meta.fence {
            return Verdict::Acknowledge;
        }
        let Self { router, endpoint } = self;
        let handler = if message.meta.command { &state.handlers.command } else { &state.handlers.data };
        match handler {
            Some(handler) => {
                match endpoint.backpressure.hold_back(&router.job, message.sender, &message.meta) {
                    Some(pause) => Verdict::HoldBack(pause),
                    None => Verdict::Handle(handler.clone()),
                }
            }
            None if !message.meta.command => Verdict::Wait,
            None if state.handlers.grace.has_lapsed(Instant::now()) => Verdict::Acknowledge,
            None => Verdict::AwaitCommandHandler,
        }
    }

    fn progress(&self) -> Progress {
        let Router { endpoints, barriers, finalizations, .. } = &*self.router;
        let mut waits_at = None;
        if endpoints.iter().any(|endpoint| endpoint.is_waited_on()) {
            waits_at = Some(endpoints.iter().map(|endpoint| endpoint.retirements.load(Relaxed)).sum());
        }
        let is_in_barrier = barriers.is_under_way() || finalizations.is_under_way();
        Progress { barriers_passed: barriers.ended(), is_in_barrier, waits_at }
    }

    /// Gives a request's credit back, and has it handled. Without a handler, it gets an empty reply.
    #[inline(always)]
    fn dispatch(&self, Incoming { message, is_credited, is_charged }: Incoming, handler: Option<Handler>) {
        let router = &*self.router;
        if is_charged {
            router.discharge(&message);
        }
        if !is_credited {
            router.give_credit(&message, Urgency::Now);
        }
        let traced = router.trace().map(|trace| (trace, message.sender, message.meta));
        if let Some((trace, sender, meta)) = &traced {
            trace.note(Step::HandlerCalled, *sender, meta);
        }
        match handler {
            Some(handler) => self.handle(handler, message),
            None => self.answer_empty(&message),
        }
        if let Some((trace, sender, meta)) = &traced {
            trace.note(Step::HandlerReturned, *sender, meta);
        }
    }

    fn handle(&self, handler: Handler, mut request: Message) {
        let router = &*self.router;
        // Its receive buffer may have been registered since it arrived.
        self.endpoint.receive_buffers.claim(&router.memory, &mut request, || false);
        match request.settle(&router.memory) {
            Ok(_claim) => router.job.run_guarded("a request handler", move || handler(request)),
            Err(error) if error.kind() == ErrorKind::Misuse => {
                router.reject(&request, error.message(), Urgency::Now)
            }
            Err(error) => router.job.fail(error),
        }
    }

    fn answer_empty(&self, request: &Message) {
        if !request.meta.fence {
            let (head, sender, app) = (request.meta.head, request.sender, self.endpoint.stream);
            self.router.job.warnings.throttled(format_args!(
                "the command {head} from {sender} gets an empty reply, since {app} has no handler for commands"
            ));
        }
        self.router.answer_empty(request, Urgency::Now);
    }
}
