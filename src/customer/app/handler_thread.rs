//! A thread `ps-handler`, which gives an app's requests to its handlers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::refunds::Refunds;
use crate::backend::{Handled, Urgency};
use crate::base::error::ErrorKind;
use crate::base::id::NodeId;
use crate::base::sync::ThreadId;
use crate::customer::dispatch::grace::Progress;
use crate::customer::dispatch::{
    Handler, Incoming, RequestGuard, RequestQueue, RequestState, ThreadKind, grace,
};
use crate::customer::endpoint::Endpoint;
use crate::customer::router::Router;
use crate::diag::metrics::{Stopwatch, Weight};
use crate::diag::trace::Step;
use crate::message::{Message, SmallMessage};
use crate::wire::frame::Meta;

/// What to do about the next request.
enum Verdict<'a> {
    Handle(&'a Handler),
    HandleSmall,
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
        let (cache, mut refunds) = (router.memory.pool.cache_on_this_thread(), Refunds::new(router));
        let (mut state, mut may_spin, mut has_served) = (queue.lock(), false, false);
        while state.is_served_by(me) {
            let has_several = state.threads().len() > 1;
            state = match self.judge(&mut state, me) {
                Verdict::Handle(handler) => {
                    let handler = Some(handler.clone());
                    (may_spin, has_served) = (true, true);
                    self.serve(state, handler, me, &mut refunds)
                }
                Verdict::HandleSmall => {
                    (may_spin, has_served) = (true, true);
                    self.serve_small(state, me, &mut refunds)
                }
                Verdict::Acknowledge => {
                    (may_spin, has_served) = (true, true);
                    self.serve(state, None, me, &mut refunds)
                }
                Verdict::Wait if std::mem::take(&mut may_spin) => {
                    drop(state);
                    router.spin(|| queue.has_news());
                    queue.lock()
                }
                // What many sleeping threads kept would add up to all of a sender's credit.
                _ if std::mem::take(&mut has_served) => {
                    drop(state);
                    refunds.give_back();
                    cache.flush();
                    queue.lock()
                }
                Verdict::Wait => {
                    if has_several {
                        // A thread that polls may stay in a handler for long, while this one could take a request.
                        router.job.while_expecting(|| queue.sleep(state, None))
                    } else {
                        queue.sleep(state, None)
                    }
                }
                Verdict::AwaitCommandHandler => {
                    state.handlers.lacks_command_handler = true;
                    // The list of endpoints may not be locked under a dispatch queue.
                    drop(queue.sleep(state, Some(grace::TICK)));
                    let progress = self.progress();
                    let mut state = queue.lock();
                    state.handlers.lacks_command_handler = false;
                    state.handlers.grace.observe(progress, Instant::now());
                    state
                }
                // On the queue, it could take a wake-up that is meant for a thread that is free.
                Verdict::HoldBack(pause) if has_several => {
                    drop(state);
                    router.job.while_expecting(|| std::thread::sleep(pause));
                    queue.lock()
                }
                Verdict::HoldBack(pause) => router.job.while_expecting(|| queue.sleep(state, Some(pause))),
            };
        }
    }

    /// Gives the next request to a handler, and as many further ones as are for the same.
    #[inline(never)]
    fn serve<'a>(
        &'a self,
        mut state: RequestGuard<'a>,
        handler: Option<Handler>,
        me: ThreadId,
        refunds: &mut Refunds<'_>,
    ) -> RequestGuard<'a> {
        let requests = &self.endpoint.requests;
        loop {
            let weight = state.handlers.sampler.choose().filter(|_| handler.is_some());
            let request = requests.begin(state, me);
            let stopwatch = self.start_timing(weight);
            let is_without_buffer = self.dispatch(request, handler.as_ref(), refunds);
            self.stop_timing(stopwatch);
            state = requests.queue.lock();
            state.handlers.without_buffer -= usize::from(is_without_buffer);
            let goes_on = |own| {
                state.is_served_by(me)
                    && matches!(self.judge(&mut state, me), Verdict::Handle(next) if Arc::ptr_eq(own, next))
            };
            if !handler.as_ref().is_some_and(goes_on) {
                return self.end_serving(state, handler, me);
            }
        }
    }

    /// Does as `serve` does for small requests, until one may need another verdict.
    #[inline(always)]
    fn serve_small<'a>(
        &'a self,
        mut state: RequestGuard<'a>,
        me: ThreadId,
        refunds: &mut Refunds<'_>,
    ) -> RequestGuard<'a> {
        let (router, requests) = (&*self.router, &self.endpoint.requests);
        let handler = state.handlers.lend_data();
        while let Some(request) = requests.begin_small(&mut state, me) {
            let weight = state.handlers.sampler.choose();
            drop(state);
            let stopwatch = self.start_timing(weight);
            let handled = Handled::of_small(&request);
            self.dispatch_small(request, &handler);
            // So little credit can wait for the handler, and the reply need not wait for it.
            refunds.add(handled, weight.is_some());
            self.stop_timing(stopwatch);
            state = requests.queue.lock();
            state.handlers.without_buffer -= 1;
            // A queue that is stopped loses its handler too.
            if !state.handlers.is_for_data(&handler)
                || !router.job.ready().is_ok_and(|view| !view.has_full_queues())
            {
                break;
            }
        }
        self.end_serving(state, Some(handler), me)
    }

    #[inline(always)]
    fn start_timing(&self, weight: Option<Weight>) -> Option<Stopwatch> {
        Some(self.router.meters.handlers.start(weight?))
    }

    #[inline(always)]
    fn stop_timing(&self, stopwatch: Option<Stopwatch>) {
        if let Some(stopwatch) = stopwatch {
            self.router.meters.handlers.stop(stopwatch);
        }
    }

    /// Lets go of a handler, and no longer counts as running.
    #[inline(always)]
    fn end_serving<'a>(
        &'a self,
        mut state: RequestGuard<'a>,
        handler: Option<Handler>,
        me: ThreadId,
    ) -> RequestGuard<'a> {
        if let Some(replaced) = handler.and_then(|handler| state.handlers.put_back(handler)) {
            drop(state);
            drop(replaced);
            state = self.endpoint.requests.queue.lock();
        }
        state.end(me);
        state
    }

    #[inline(always)]
    fn judge<'a>(&self, state: &'a mut RequestState, me: ThreadId) -> Verdict<'a> {
        RequestQueue::sort_out(state, &self.router.memory.pool, me);
        let state = &*state;
        if self.router.closed().is_some() {
            return Verdict::Wait;
        }
        if let Some(request) = state.items.next_small() {
            return self.offer(Verdict::HandleSmall, request.sender.id, || request.meta());
        }
        let Some(Incoming { message, .. }) = RequestQueue::next(state, me) else { return Verdict::Wait };
        if message.meta.fence {
            return Verdict::Acknowledge;
        }
        match if message.meta.command { &state.handlers.command } else { &state.handlers.data } {
            Some(handler) => self.offer(Verdict::Handle(handler), message.sender, || message.meta),
            None if !message.meta.command => Verdict::Wait,
            None if state.handlers.grace.has_lapsed(Instant::now()) => Verdict::Acknowledge,
            None => Verdict::AwaitCommandHandler,
        }
    }

    #[inline(always)]
    fn offer<'a>(&self, verdict: Verdict<'a>, sender: NodeId, request: impl FnOnce() -> Meta) -> Verdict<'a> {
        let pause = self.endpoint.backpressure.hold_back(&self.router.job, sender, request);
        pause.map_or(verdict, Verdict::HoldBack)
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

    #[inline(always)]
    fn dispatch_small(&self, request: SmallMessage, handler: &Handler) {
        // A receive buffer may have been registered since it arrived.
        if self.endpoint.receive_buffers.are_in_use() {
            self.handle_in_full(handler, request);
        } else {
            self.router.job.run_guarded("a request handler", move || handler.handle_small(request));
        }
    }

    #[cold]
    fn handle_in_full(&self, handler: &Handler, request: SmallMessage) {
        self.handle(handler, request.into());
    }

    /// Gives a request's credit back, and has it handled. Without a handler, it gets an empty reply. Returns whether it
    /// came in line for no receive buffer.
    #[inline(never)]
    fn dispatch(
        &self,
        Incoming { message, is_credited, is_charged }: Incoming,
        handler: Option<&Handler>,
        refunds: &mut Refunds<'_>,
    ) -> bool {
        let (router, is_without_buffer) = (&*self.router, !message.is_claimed());
        if is_charged {
            router.discharge(&message);
        }
        if !is_credited {
            refunds.add(Handled::of(&message), true);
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
        is_without_buffer
    }

    #[inline(never)]
    fn handle(&self, handler: &Handler, mut request: Message) {
        let router = &*self.router;
        // Its receive buffer may have been registered since it arrived.
        self.endpoint.receive_buffers.claim(&router.memory, &mut request, || false);
        match request.settle(&router.memory) {
            Ok(_claim) => router.job.run_guarded("a request handler", move || handler.handle(request)),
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
