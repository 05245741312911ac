//! The thread `ps-callback`, which runs an app's callbacks and its response handler.

use std::sync::Arc;
use std::time::Duration;

use crate::base::error::ErrorKind;
use crate::base::sync::ThreadId;
use crate::customer::dispatch::{Completion, Handler, ThreadKind};
use crate::customer::endpoint::Endpoint;
use crate::customer::router::Router;

pub(super) struct CallbackThread {
    pub router: Arc<Router>,
    pub endpoint: Arc<Endpoint>,
}

impl CallbackThread {
    pub fn run(self) {
        ThreadKind::Callback.make_current();
        let (router, completions, me) = (&*self.router, &self.endpoint.completions, ThreadId::current());
        let queue = &completions.queue;
        let (mut state, mut may_spin) = (queue.lock(), false);
        loop {
            if let Some(completion) = queue.begin(&mut state, me) {
                let handler = match completion {
                    Completion::Reply(_) => state.handlers.clone(),
                    Completion::Callback(_) => None,
                };
                drop(state);
                if completions.end_expecting()
                    && let Some(backend) = router.backend()
                {
                    backend.expect_less();
                }
                self.complete(completion, handler);
                (state, may_spin) = (queue.lock(), true);
                state.running = None;
            } else if state.thread != Some(me) {
                // An app that a callback destroyed leaves the rest of its callbacks to this thread.
                if !completions.owes_callbacks() || state.thread.is_some() {
                    return;
                }
                state = queue.sleep(state, Some(Duration::from_millis(10)));
            } else if std::mem::take(&mut may_spin) && completions.owes_callbacks() {
                drop(state);
                router.spin(|| queue.has_news());
                state = queue.lock();
            } else {
                if completions.owes_callbacks()
                    && completions.begin_expecting()
                    && let Some(backend) = router.backend()
                {
                    backend.expect_more_now();
                }
                state = queue.sleep(state, None);
            }
        }
    }

    fn complete(&self, completion: Completion, handler: Option<Handler>) {
        let Self { router, endpoint } = self;
        match completion {
            Completion::Reply(reply) => {
                let timestamp = reply.meta.timestamp;
                if let Some(handler) = handler {
                    router.job.run_guarded("a response handler", move || handler(reply));
                }
                endpoint.count_handled(timestamp, 1);
            }
            Completion::Callback(mut request) => {
                request.join(&router.memory);
                let (timestamp, error) = (request.timestamp, request.error.clone());
                if let Some(error) = error.as_ref().filter(|error| error.kind() == ErrorKind::BadReply) {
                    router.log.error(error);
                }
                let result = error.clone().map_or(Ok(()), Err);
                router.job.run_guarded("a callback", move || request.task.call_back(result));
                endpoint.completions.note_called_back();
                endpoint.retire(timestamp, error);
            }
        }
    }
}
