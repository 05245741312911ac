//! An app object's life: its threads, its handlers, and the waits for its requests.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use super::callback_thread::{CallbackThread, FailureFilter};
use super::handler_thread::HandlerThread;
use super::issue::Issue;
use super::replier::Replier;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::{NodeId, Target};
use crate::base::sync::{self, Mutex, ThreadId, wait_until};
use crate::customer::dispatch::grace::Grace;
use crate::customer::dispatch::{Handler, ThreadKind};
use crate::customer::endpoint::Endpoint;
use crate::customer::request::{Part, Purpose, Request, SlotState, Table};
use crate::customer::router::Router;
use crate::gpu::ReadyTokens;
use crate::memory::{Content, Few, PoolBox};
use crate::message::{Message, Payload, ReceiveBuffer};
use crate::wire::frame::{Meta, Stream};

const MOST_HANDLER_THREADS: usize = 256;
const BUFFERS_NEED_ONE_THREAD: &str = "an app cannot have both receive buffers and several handler threads, since one thread could overwrite what another reads";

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
    pub(super) router: Arc<Router>,
    replier: Replier,
    pub(in crate::customer) endpoint: Arc<Endpoint>,
    /// The callback thread, and then the handler threads. Empty once the customer is closed.
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Set by whichever comes first of a second handler thread and a receive buffer, which rule each other out.
    has_several_handlers: OnceLock<bool>,
}

impl Customer {
    pub fn new(
        router: &Arc<Router>,
        stream: Stream,
        is_bare: bool,
        filter: Option<FailureFilter>,
    ) -> Result<Self> {
        router.birth.check()?;
        let endpoint = router.endpoints.get_or_new(stream);
        endpoint.table.lock().timer = Some(router.meters.requests.clone());
        let handler_thread = HandlerThread { router: router.clone(), endpoint: endpoint.clone() };
        let callback_thread = CallbackThread { router: router.clone(), endpoint: endpoint.clone(), filter };
        // Each new thread waits for its lock, and then ends unless it finds itself named.
        let (mut requests, mut completions) =
            (endpoint.requests.queue.lock(), endpoint.completions.queue.lock());
        if requests.handlers.has_app {
            let Stream { app, customer, .. } = stream;
            return Err(Error::misuse(format_args!(
                "an object with app id {app} and customer id {customer} exists already"
            )));
        }
        let threads = vec![
            sync::spawn("ps-callback", || callback_thread.run())?,
            sync::spawn("ps-handler", || handler_thread.run())?,
        ];
        endpoint.requests.queue.start(&mut requests, ThreadId::of(&threads[1]));
        endpoint.completions.queue.start(&mut completions, ThreadId::of(&threads[0]));
        requests.handlers.has_app = true;
        requests.handlers.grace = Grace::new(router.barriers.ended(), router.job_view().is_some());
        endpoint.is_bare.store(is_bare, Relaxed);
        drop((requests, completions));
        let replier = Replier { router: router.clone(), endpoint: endpoint.clone() };
        let (threads, has_several_handlers) = (Mutex::new(threads), OnceLock::new());
        Ok(Self { router: router.clone(), replier, endpoint, threads, has_several_handlers })
    }

    pub fn stream(&self) -> Stream {
        self.endpoint.stream
    }

    #[inline]
    pub fn replier(&self) -> &Replier {
        &self.replier
    }

    /// Whether its node has not ended, and this is no forked child.
    pub fn can_serve(&self) -> bool {
        !self.router.birth.is_inherited() && self.router.closed().is_none()
    }

    /// Has a replacement get the unfinished pushes that its predecessor had answered too.
    pub fn repeat_unfinished_pushes(&self) {
        self.endpoint.repeats_pushes.store(true, Relaxed);
    }

    /// Replaces a handler. A call of the old one that has begun runs to its end.
    pub fn set_handler(&self, handles: Handles, handler: Handler) {
        if self.router.birth.is_inherited() {
            return;
        }
        let Endpoint { requests, completions, .. } = &*self.endpoint;
        // Its deleter is the program's code, so it is dropped after the lock.
        let _replaced = match handles {
            Handles::Data => requests.set_data_handler(handler),
            Handles::Commands => requests.set_command_handler(handler),
            Handles::Replies => completions.queue.lock().handlers.replace(handler),
        };
    }

    /// Has this many threads call the handlers, each for other senders.
    pub fn set_handler_threads(&self, count: usize) -> Result<()> {
        self.router.birth.check()?;
        let (mut threads, requests) = (self.threads.lock(), &self.endpoint.requests);
        let Some(present) = threads.len().checked_sub(1) else {
            return Err(Error::misuse("the app has been closed"));
        };
        if !(present..=MOST_HANDLER_THREADS).contains(&count) {
            return Err(Error::misuse(format_args!(
                "the app can have from {present} to {MOST_HANDLER_THREADS} handler threads, and not {count}"
            )));
        }
        if count > 1 && !self.has_several_handlers.get_or_init(|| true) {
            return Err(Error::misuse(BUFFERS_NEED_ONE_THREAD));
        }
        for _ in present..count {
            let handler_thread =
                HandlerThread { router: self.router.clone(), endpoint: self.endpoint.clone() };
            // The new thread waits for this lock, and then ends unless it finds itself named.
            let mut state = requests.queue.lock();
            let thread = sync::spawn("ps-handler", || handler_thread.run())?;
            requests.add_thread(&mut state, ThreadId::of(&thread));
            threads.push(thread);
        }
        Ok(())
    }

    /// From now on, the handler finds in this buffer the values that the worker pushes with this first key.
    pub fn receive_into(&self, worker: NodeId, key: u64, receive_buffer: Arc<ReceiveBuffer>) -> Result<()> {
        self.router.birth.check()?;
        if *self.has_several_handlers.get_or_init(|| false) {
            return Err(Error::misuse(BUFFERS_NEED_ONE_THREAD));
        }
        receive_buffer.prepare(&self.router.memory)?;
        self.endpoint.receive_buffers.add(&self.router.memory, worker, key, receive_buffer);
        Ok(())
    }

    #[inline]
    pub(super) fn issue(&self, request: PoolBox<Request>) -> Result<Issue<'_>> {
        Issue::new(&self.router, &self.endpoint, request)
    }

    /// Enters a request whose replies go to the response handler, one from each of the target's nodes.
    fn issue_counted(&self, purpose: Purpose, target: Target) -> Result<(Issue<'_>, Vec<NodeId>)> {
        let (memory, roster) = (&self.router.memory, self.router.ready()?.placement.latest());
        let peers =
            roster.ids(target)?.into_iter().map(|id| roster.owner_of(id)).collect::<Result<Vec<_>>>()?;
        let parts = peers.iter().map(|&peer| Part::new(peer, Payload::EMPTY.content()));
        let parts = Few::collect(&memory.pool, peers.len(), parts)?;
        Ok((self.issue(Request::new(memory, purpose, parts, None, false, ())?)?, peers))
    }

    /// Makes a timestamp for a request that the program sends itself.
    pub fn new_request(&self, target: Target) -> Result<i32> {
        Ok(self.issue_counted(Purpose::Other, target)?.0.timestamp)
    }

    pub fn command(&self, head: i32, body: &[u8], target: Target) -> Result<i32> {
        self.router.ready()?.check_size(body.len() as u64)?;
        let (issue, peers) = self.issue_counted(Purpose::Command { head }, target)?;
        for peer in peers {
            issue.send_command(peer, head, body);
        }
        Ok(issue.timestamp)
    }

    /// Blocks until a request has finished, and its callback too.
    #[inline]
    pub fn wait(&self, timestamp: i32) -> Result<()> {
        self.router.birth.check()?;
        if self.has_succeeded(timestamp) { Ok(()) } else { self.wait_in_table(timestamp, None).map(drop) }
    }

    /// [`wait`](Self::wait) that gives up at the deadline, if there is one, and then returns false.
    pub fn wait_until(&self, timestamp: i32, deadline: Option<Instant>) -> Result<bool> {
        self.router.birth.check()?;
        if self.has_succeeded(timestamp) { Ok(true) } else { self.wait_in_table(timestamp, deadline) }
    }

    #[inline]
    fn has_succeeded(&self, timestamp: i32) -> bool {
        self.endpoint.succeeded.get().contains(&timestamp)
    }

    #[inline(never)]
    fn wait_in_table(&self, timestamp: i32, deadline: Option<Instant>) -> Result<bool> {
        let endpoint = &*self.endpoint;
        let is_overdue = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let mut table = endpoint.table.lock();
        if !table.was_issued(timestamp) {
            return Err(Error::misuse(format_args!("no request of this app has the timestamp {timestamp}")));
        }
        if table.busy_slot(timestamp).is_some() {
            if is_overdue() {
                return Ok(false);
            }
            let (needs_callbacks, needs_handlers) = self.needs(&mut table, timestamp);
            let seen = Cell::new(endpoint.retirements.load(Acquire));
            drop(table);
            if needs_callbacks && endpoint.completions.queue.is_current()
                || needs_handlers && endpoint.requests.queue.is_current()
            {
                let (here, lacks) =
                    if needs_handlers { ("handler", "handled") } else { ("callback", "completed") };
                return Err(Error::misuse(format_args!(
                    "a {here} cannot wait for timestamp {timestamp}, since that request is {lacks} by the same thread"
                )));
            }
            let cache = self.router.memory.pool.cache_on_this_thread();
            self.router.spin(|| {
                let retirements = endpoint.retirements.load(Acquire);
                seen.replace(retirements) != retirements
                    && (self.has_succeeded(timestamp) || endpoint.table.lock().busy_slot(timestamp).is_none())
                    || is_overdue()
            });
            drop(cache);
            if self.has_succeeded(timestamp) {
                return Ok(true);
            }
            table = endpoint.table.lock();
        }
        if table.busy_slot(timestamp).is_some() {
            // The I/O thread may be woken next, and needs this lock.
            drop(table);
            table = self.router.job.while_expecting(|| endpoint.await_retirement(timestamp, deadline));
        }
        table.failure(timestamp).map_or(Ok(table.busy_slot(timestamp).is_none()), Err)
    }

    /// Whether a request needs this customer's callback thread, and its handler thread. Only one of those two could wait
    /// for itself, so for any other thread it needs neither.
    fn needs(&self, table: &mut Table, timestamp: i32) -> (bool, bool) {
        if ThreadKind::current() == ThreadKind::Program {
            return (false, false);
        }
        let Some(request) = table.pending_at(timestamp) else {
            let state = table.slot(timestamp).map(|slot| &slot.state);
            return (matches!(state, Some(SlotState::Finishing { has_callback: true })), false);
        };
        let asks_itself = self.router.job_view().is_some_and(|job_view| request.awaits(job_view.me));
        (
            request.has_callback || request.purpose.is_counted(),
            asks_itself && self.router.job.recipient(self.stream()) == self.stream(),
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

    /// Hands this customer a copy of a message, as if it had arrived.
    pub fn accept(
        &self,
        mut sender: NodeId,
        meta: Meta,
        content: Content<'_>,
        ready: ReadyTokens,
    ) -> Result<()> {
        self.router.birth.check()?;
        if let Some(job_view) = self.router.job_view() {
            sender = job_view.roster.owner_of(sender)?;
        }
        ready.for_values(content.gpu)?.wait()?;
        let message = Message::copy_of(&self.router.memory, sender, meta, content)?;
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
        let (endpoint, mut threads) = (&self.endpoint, std::mem::take(&mut *self.threads.lock()).into_iter());
        let Some(callback_thread) = threads.next() else { return };
        let abandon = || {
            endpoint.fail(|_| {
                Some(Error::new(ErrorKind::Abandoned, "the app was destroyed before the answer came"))
            })
        };

        let handlers = self.router.stop_handlers(endpoint);
        // A handler may be waiting for a request, and may make another before it returns.
        wait_until(None, || {
            abandon();
            !endpoint.requests.queue.lock().are_others_running()
        });
        threads.for_each(sync::join);
        let is_callback = endpoint.completions.queue.is_current();
        wait_until(None, || {
            abandon();
            let table = endpoint.table.lock();
            if is_callback { table.pending().next().is_none() } else { table.busy() == 0 }
        });

        let mut state = endpoint.completions.queue.lock();
        endpoint.completions.queue.stop(&mut state);
        let reply_handler = state.handlers.take();
        endpoint.completions.queue.publish(state);
        sync::join(callback_thread);
        if let Some(backend) = self.router.backend() {
            backend.close_stream(endpoint.stream);
        }
        endpoint.requests.queue.lock().handlers.has_app = false;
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
        self.router.endpoints.note_deletion();
    }
}
