//! Requests and their completion, and the threads that run handlers and callbacks.

mod backpressure;
mod dispatch;
mod endpoint;
mod endpoints;
mod failures;
mod gate;
mod grace;
mod intake;
mod job_view;
pub(crate) mod join;
mod lane;
mod losses;
pub(crate) mod owners;
pub(crate) mod owning;
mod permutation;
mod receive_buffers;
mod replacement;
mod replies;
mod request;
mod router;
mod send;
pub(crate) mod slice;
mod stall;
pub(crate) mod submit;
mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread::JoinHandle;
use std::time::Instant;

use self::endpoint::Endpoint;
use self::grace::Grace;
use self::table::State;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::NodeId;
use crate::base::sync;
use crate::base::sync::{Mutex, ThreadId, wait_until};
use crate::message::{Message, ReceiveBuffer};
use crate::wire::frame::Stream;

pub(crate) use endpoint::Handler;
pub(crate) use job_view::{Event, JobView};
pub(crate) use losses::Losses;
pub(crate) use request::{Part, Purpose, Request, Room, Task};
pub(crate) use router::Router;
pub(crate) use send::{Replier, is_copied};
pub(crate) use stall::Waits;

/// Which messages a handler is for.
#[derive(Clone, Copy)]
pub(crate) enum Handles {
    Data,
    Commands,
    /// Replies to commands, and on a bare customer all replies.
    Replies,
}

/// An app object's claim on its endpoint.
pub(crate) struct Customer {
    pub router: Arc<Router>,
    pub replier: Replier,
    endpoint: Arc<Endpoint>,
    /// Empty once the customer is closed.
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Customer {
    pub fn new(router: &Arc<Router>, stream: Stream, is_bare: bool) -> Result<Self> {
        router.birth.check()?;
        let endpoint = router.apps.get_or_new(stream);
        let spawn = |name, run: fn(&Router, &Arc<Endpoint>)| {
            let (router, endpoint) = (router.clone(), endpoint.clone());
            sync::spawn(name, move || run(&router, &endpoint))
        };
        // Each new thread waits for its lock, and then ends unless it finds itself named.
        let (mut requests, mut completions) = (endpoint.requests.lock(), endpoint.completions.lock());
        if requests.handlers.is_claimed {
            let Stream { app, customer, .. } = stream;
            return Err(Error::misuse(format_args!(
                "an object with app id {app} and customer id {customer} exists already"
            )));
        }
        let threads =
            vec![spawn("ps-handler", Router::run_handlers)?, spawn("ps-callback", Router::run_callbacks)?];
        endpoint.requests.start(&mut requests, ThreadId::of(&threads[0]));
        endpoint.completions.start(&mut completions, ThreadId::of(&threads[1]));
        requests.handlers.is_claimed = true;
        requests.handlers.grace = Grace::new(router.barriers.ended(), router.job_view().is_some());
        endpoint.is_bare.store(is_bare, Relaxed);
        drop((requests, completions));
        let replier = Replier { router: router.clone(), endpoint: endpoint.clone() };
        Ok(Self { router: router.clone(), replier, endpoint, threads: Mutex::new(threads) })
    }

    pub fn stream(&self) -> Stream {
        self.endpoint.stream
    }

    /// Replaces a handler. A call of the old one that has begun runs to its end.
    pub fn set_handler(&self, handles: Handles, handler: Handler) {
        if self.router.birth.is_inherited() {
            return;
        }
        let _replaced;
        let mut lane = self.endpoint.requests.lock();
        _replaced = match handles {
            Handles::Data => {
                lane.handlers.lacks_data_handler = false;
                lane.handlers.grace.note_data_handler(Instant::now());
                lane.handlers.data.replace(handler)
            }
            Handles::Commands => lane.handlers.command.replace(handler),
            Handles::Replies => self.endpoint.completions.lock().handlers.replace(handler),
        };
        self.endpoint.requests.publish(lane);
    }

    /// From now on, the handler finds in this buffer the values that the worker pushes with this first key.
    pub fn receive_into(&self, worker: NodeId, key: u64, receive_buffer: Arc<ReceiveBuffer>) -> Result<()> {
        self.router.birth.check()?;
        self.endpoint.receive_buffers.add(&self.router.memory, worker, key, receive_buffer);
        Ok(())
    }

    /// Blocks until a request has finished, and its callback too.
    pub fn wait(&self, timestamp: i32) -> Result<()> {
        self.router.birth.check()?;
        let endpoint = &*self.endpoint;
        let mut table = endpoint.table.lock();
        if !table.was_issued(timestamp) {
            return Err(Error::misuse(format_args!("no request of this app has the timestamp {timestamp}")));
        }
        if let Some(slot) = table.busy_slot(timestamp) {
            let (needs_callbacks, needs_handlers) = self.needs(&slot.state);
            let seen = std::cell::Cell::new(endpoint.retirements.load(Acquire));
            drop(table);
            if needs_callbacks && endpoint.completions.is_current()
                || needs_handlers && endpoint.requests.is_current()
            {
                let (here, lacks) =
                    if needs_handlers { ("handler", "handled") } else { ("callback", "completed") };
                return Err(Error::misuse(format_args!(
                    "a {here} cannot wait for timestamp {timestamp}, since that request is {lacks} by the same thread"
                )));
            }
            self.router.spin(|| {
                let retirements = endpoint.retirements.load(Acquire);
                seen.replace(retirements) != retirements
                    && endpoint.table.lock().busy_slot(timestamp).is_none()
            });
            table = endpoint.table.lock();
        }
        if table.busy_slot(timestamp).is_some() {
            // The I/O thread may be woken next, and needs this lock.
            drop(table);
            table = self.router.while_expecting(|| endpoint.await_retirement(timestamp));
        }
        table.failure(timestamp).map_or(Ok(()), Err)
    }

    /// Whether a request needs this customer's callback thread, and its handler thread.
    fn needs(&self, state: &State) -> (bool, bool) {
        let State::Waiting(request) = state else {
            return (matches!(state, State::Finishing { has_callback: true }), false);
        };
        let me = self.router.job_view().map(|job_view| job_view.me);
        let asks_itself = request.unanswered().any(|peer| Some(peer) == me);
        (
            request.needs_callback_thread(),
            asks_itself && self.router.recipient(self.stream()) == self.stream(),
        )
    }

    /// The replies counted so far. A finished request keeps its count until some thousands more are made.
    pub fn responses(&self, timestamp: i32) -> Result<u32> {
        self.router.birth.check()?;
        Ok(self.endpoint.table.lock().slot(timestamp).map_or(0, |slot| slot.responses))
    }

    /// Counts replies that will never come.
    pub fn add_responses(&self, timestamp: i32, count: usize) -> Result<()> {
        self.router.birth.check()?;
        self.endpoint.count_handled(timestamp, count);
        Ok(())
    }

    /// Hands this customer a message as if it had arrived.
    pub fn accept(&self, message: Message) -> Result<()> {
        self.router.birth.check()?;
        if message.meta.request {
            self.router.take_request(&self.endpoint, message, true);
        } else {
            self.endpoint.take_reply(message);
        }
        Ok(())
    }

    /// Abandons the unfinished requests, and returns once no link uses their memory and no handler or
    /// callback runs, other than the caller. Requests that are still queued wait for the next such app.
    pub fn close(&self) {
        if self.router.birth.is_inherited() {
            return;
        }
        let (endpoint, threads) = (&self.endpoint, std::mem::take(&mut *self.threads.lock()));
        let Ok([handler_thread, callback_thread]) = <[_; 2]>::try_from(threads) else { return };
        let abandon = || {
            endpoint.fail(|_| {
                Some(Error::new(ErrorKind::Abandoned, "the app was destroyed before the answer came"))
            })
        };

        let mut lane = endpoint.requests.lock();
        endpoint.requests.stop(&mut lane);
        let handlers = (lane.handlers.data.take(), lane.handlers.command.take());
        lane.handlers.is_finalizing = false;
        self.router.park(&mut lane);
        endpoint.requests.publish(lane);
        // A handler may be waiting for a request, and may make another before it returns.
        wait_until(None, || {
            abandon();
            endpoint.requests.is_current() || endpoint.requests.lock().running.is_none()
        });
        sync::join(handler_thread);
        let is_callback = endpoint.completions.is_current();
        wait_until(None, || {
            abandon();
            let mut table = endpoint.table.lock();
            if is_callback { table.all_waiting().next().is_none() } else { table.busy() == 0 }
        });

        let mut lane = endpoint.completions.lock();
        endpoint.completions.stop(&mut lane);
        let reply_handler = lane.handlers.take();
        endpoint.completions.publish(lane);
        sync::join(callback_thread);
        if let Some(van) = self.router.van() {
            van.close_stream(endpoint.stream);
        }
        endpoint.requests.lock().handlers.is_claimed = false;
        endpoint.receive_buffers.clear(&self.router.memory);
        drop((handlers, reply_handler));
    }
}

impl Drop for Customer {
    fn drop(&mut self) {
        if self.router.birth.is_inherited() {
            // The threads do not exist here, and the locks may be held for ever.
            return std::mem::forget((self.router.clone(), std::mem::take(&mut self.threads)));
        }
        self.close();
        self.router.apps.note_deletion();
    }
}
