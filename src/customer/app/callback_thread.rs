//! The thread `ps-callback`, which runs an app's callbacks and its response handler.

use std::sync::Arc;
use std::time::Duration;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sync::ThreadId;
use crate::customer::dispatch::{Completion, Handler, ThreadKind};
use crate::customer::endpoint::Endpoint;
use crate::customer::router::Router;

/// Is offered the error of each failed request that has a callback. If it returns true, the callback does not run.
pub(crate) type FailureFilter = Box<dyn Fn(&Error) -> bool + Send>;

pub(super) struct CallbackThread {
    pub router: Arc<Router>,
    pub endpoint: Arc<Endpoint>,
    pub filter: Option<FailureFilter>,
}

impl CallbackThread {
    pub fn run(self) {
        ThreadKind::Callback.make_current();
        let (router, completions, me) = (&*self.router, &self.endpoint.completions, ThreadId::current());
        let queue = &completions.queue;
        let cache = router.memory.pool.cache_on_this_thread();
        let (mut state, mut may_spin) = (queue.lock(), false);
        loop {
            if let Some(completion) = state.items.pop() {
                queue.begin(&mut state, me);
                if let Some(Completion::Single(_, next, Some(_))) = state.items.get(1) {
                    next.prefetch_output();
                }
                let handler = match completion {
                    Completion::Reply(_) => state.handlers.clone(),
                    _ => None,
                };
                drop(state);
                self.end_expecting();
                self.complete(completion, handler);
                (state, may_spin) = (queue.lock(), true);
                if state.items.is_empty() {
                    state.end(me);
                }
            } else if !state.is_served_by(me) {
                // An app that a callback destroyed leaves the rest of its callbacks to this thread.
                if !completions.owes_callbacks() || state.is_served() {
                    return;
                }
                state = queue.sleep(state, Some(Duration::from_millis(10)));
            } else if std::mem::take(&mut may_spin) {
                // Also when none is owed, since the program's next requests often follow at once.
                drop(state);
                router.spin(|| {
                    // Before the spin ends, which would otherwise have the I/O thread take over for this very thread.
                    if !queue.is_empty() {
                        self.end_expecting();
                    }
                    queue.has_news()
                });
                state = queue.lock();
            } else {
                if completions.owes_callbacks()
                    && completions.begin_expecting()
                    && let Some(backend) = router.backend()
                {
                    backend.expect_more_now();
                }
                cache.flush();
                state = queue.sleep(state, None);
            }
        }
    }

    #[inline(always)]
    fn end_expecting(&self) {
        if self.endpoint.completions.end_expecting()
            && let Some(backend) = self.router.backend()
        {
            backend.expect_less();
        }
    }

    #[inline(always)]
    fn complete(&self, completion: Completion, handler: Option<Handler>) {
        let Self { router, endpoint, .. } = self;
        match completion {
            Completion::Reply(reply) => {
                let timestamp = reply.meta.timestamp;
                if let Some(handler) = handler {
                    router.job.run_guarded("a response handler", move || handler.handle(reply.into_inner()));
                }
                endpoint.count_handled(timestamp, 1);
            }
            Completion::Callback(mut done) => {
                let (timestamp, result) = (done.timestamp(), done.join(&router.memory));
                self.call_back(timestamp, result, move |result| done.call_back(result));
            }
            Completion::Single(timestamp, mut single, reply) => {
                let result = reply.map_or(Ok(()), |reply| single.join_small(&router.memory, reply));
                self.call_back(timestamp, result, move |result| single.call_back(result));
            }
        }
    }

    /// Runs a request's callback, and then retires the request.
    #[inline(always)]
    fn call_back(&self, timestamp: i32, result: Result<()>, callback: impl FnOnce(Result<()>)) {
        let (Self { router, endpoint, filter }, error) = (self, result.clone().err());
        if let Some(error) = error.as_ref().filter(|error| error.kind() == ErrorKind::BadReply) {
            router.log.error(error);
        }
        router.job.run_guarded("a callback", move || match (&result, filter) {
            (Err(error), Some(filter)) if filter(error) => {}
            _ => callback(result),
        });
        let mut table = endpoint.table.lock();
        endpoint.completions.note_called_back(&mut table);
        endpoint.retire(table, timestamp, error);
    }
}
