//! Requests and their completion, and the threads that run handlers and callbacks.

mod backpressure;
mod carrier;
mod dispatch;
mod exchange;
mod failures;
mod gate;
mod grace;
mod intake;
mod landings;
mod lane;
mod losses;
mod mailbox;
mod mailboxes;
mod replacement;
mod request;
mod send;
mod stall;
mod table;
mod wiring;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread::JoinHandle;
use std::time::Instant;

use self::grace::Grace;
use self::mailbox::Mailbox;
use self::table::State;
use crate::error::{Error, ErrorKind, Result};
use crate::id::NodeId;
use crate::memory::Landing;
use crate::sync::{self, Mutex, ThreadId};
use crate::van::{Message, wait_until};
use crate::wire::frame::Stream;

pub(crate) use carrier::Carrier;
pub(crate) use exchange::Exchange;
pub(crate) use losses::Losses;
pub(crate) use mailbox::Handler;
pub(crate) use request::{Part, Purpose, Request, Room, Task};
pub(crate) use send::{Replier, is_copied};
pub(crate) use stall::Waits;
pub(crate) use wiring::{Event, Wiring};

/// Which messages a handler is for.
#[derive(Clone, Copy)]
pub(crate) enum Handles {
    Data,
    Commands,
    /// Replies to commands, and on a bare customer all replies.
    Replies,
}

/// An app object's claim on its mailbox.
pub(crate) struct Customer {
    pub exchange: Arc<Exchange>,
    pub replier: Replier,
    mailbox: Arc<Mailbox>,
    /// Empty once the customer is closed.
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Customer {
    pub fn new(exchange: &Arc<Exchange>, stream: Stream, is_bare: bool) -> Result<Self> {
        exchange.birth.check()?;
        let mailbox = exchange.apps.get_or_new(stream);
        let spawn = |name, run: fn(&Exchange, &Arc<Mailbox>)| {
            let (exchange, mailbox) = (exchange.clone(), mailbox.clone());
            sync::spawn(name, move || run(&exchange, &mailbox))
        };
        // Each new thread waits for its lock, and then ends unless it finds itself named.
        let (mut requests, mut completions) = (mailbox.requests.lock(), mailbox.completions.lock());
        if requests.handlers.is_claimed {
            let Stream { app, customer, .. } = stream;
            return Err(Error::misuse(format_args!(
                "an object with app id {app} and customer id {customer} exists already"
            )));
        }
        let threads = vec![
            spawn("ps-handler", Exchange::run_handlers)?,
            spawn("ps-callback", Exchange::run_callbacks)?,
        ];
        mailbox.requests.start(&mut requests, ThreadId::of(&threads[0]));
        mailbox.completions.start(&mut completions, ThreadId::of(&threads[1]));
        requests.handlers.is_claimed = true;
        requests.handlers.grace = Grace::new(exchange.barriers.ended(), exchange.wiring().is_some());
        mailbox.is_bare.store(is_bare, Relaxed);
        drop((requests, completions));
        let replier = Replier { exchange: exchange.clone(), mailbox: mailbox.clone() };
        Ok(Self { exchange: exchange.clone(), replier, mailbox, threads: Mutex::new(threads) })
    }

    pub fn stream(&self) -> Stream {
        self.mailbox.stream
    }

    /// Replaces a handler. A call of the old one that has begun runs to its end.
    pub fn set_handler(&self, handles: Handles, handler: Handler) {
        if self.exchange.birth.is_inherited() {
            return;
        }
        let _replaced;
        let mut lane = self.mailbox.requests.lock();
        _replaced = match handles {
            Handles::Data => {
                lane.handlers.lacks_data_handler = false;
                lane.handlers.grace.note_data_handler(Instant::now());
                lane.handlers.data.replace(handler)
            }
            Handles::Commands => lane.handlers.command.replace(handler),
            Handles::Replies => self.mailbox.completions.lock().handlers.replace(handler),
        };
        self.mailbox.requests.publish(lane);
    }

    /// From now on, the handler finds in this buffer the values that the worker pushes with this first key.
    pub fn receive_into(&self, worker: NodeId, key: u64, landing: Arc<Landing>) -> Result<()> {
        self.exchange.birth.check()?;
        self.mailbox.landings.add(&self.exchange.pool, worker, key, landing);
        Ok(())
    }

    /// Blocks until a request has finished, and its callback too.
    pub fn wait(&self, timestamp: i32) -> Result<()> {
        self.exchange.birth.check()?;
        let mailbox = &*self.mailbox;
        let mut table = mailbox.table.lock();
        if !table.was_issued(timestamp) {
            return Err(Error::misuse(format_args!("no request of this app has the timestamp {timestamp}")));
        }
        if let Some(slot) = table.busy_slot(timestamp) {
            let (needs_callbacks, needs_handlers) = self.needs(&slot.state);
            let seen = std::cell::Cell::new(mailbox.retirements.load(Acquire));
            drop(table);
            if needs_callbacks && mailbox.completions.is_current()
                || needs_handlers && mailbox.requests.is_current()
            {
                let (here, lacks) =
                    if needs_handlers { ("handler", "handled") } else { ("callback", "completed") };
                return Err(Error::misuse(format_args!(
                    "a {here} cannot wait for timestamp {timestamp}, since that request is {lacks} by the same thread"
                )));
            }
            self.exchange.spin(|| {
                let retirements = mailbox.retirements.load(Acquire);
                seen.replace(retirements) != retirements
                    && mailbox.table.lock().busy_slot(timestamp).is_none()
            });
            table = mailbox.table.lock();
        }
        if table.busy_slot(timestamp).is_some() {
            // The I/O thread may be woken next, and needs this lock.
            drop(table);
            table = self.exchange.while_expecting(|| mailbox.await_retirement(timestamp));
        }
        table.failure(timestamp).map_or(Ok(()), Err)
    }

    /// Whether a request needs this customer's callback thread, and its handler thread.
    fn needs(&self, state: &State) -> (bool, bool) {
        let State::Waiting(request) = state else {
            return (matches!(state, State::Finishing { has_callback: true }), false);
        };
        let me = self.exchange.wiring().map(|wiring| wiring.me);
        let asks_itself = request.unanswered().any(|peer| Some(peer) == me);
        (
            request.needs_callback_thread(),
            asks_itself && self.exchange.recipient(self.stream()) == self.stream(),
        )
    }

    /// The replies counted so far. A finished request keeps its count until some thousands more are made.
    pub fn responses(&self, timestamp: i32) -> Result<u32> {
        self.exchange.birth.check()?;
        Ok(self.mailbox.table.lock().slot(timestamp).map_or(0, |slot| slot.responses))
    }

    /// Counts replies that will never come.
    pub fn add_responses(&self, timestamp: i32, count: usize) -> Result<()> {
        self.exchange.birth.check()?;
        self.mailbox.count_handled(timestamp, count);
        Ok(())
    }

    /// Hands this customer a message as if it had arrived.
    pub fn accept(&self, message: Message) -> Result<()> {
        self.exchange.birth.check()?;
        if message.meta.request {
            self.exchange.take_request(&self.mailbox, message, true);
        } else {
            self.mailbox.take_reply(message);
        }
        Ok(())
    }

    /// Abandons the unfinished requests, and returns once no link uses their memory and no handler or
    /// callback runs, other than the caller. Requests that are still queued wait for the next such app.
    pub fn close(&self) {
        if self.exchange.birth.is_inherited() {
            return;
        }
        let (mailbox, threads) = (&self.mailbox, std::mem::take(&mut *self.threads.lock()));
        let Ok([handler_thread, callback_thread]) = <[_; 2]>::try_from(threads) else { return };
        let abandon = || {
            mailbox.fail(|_| {
                Some(Error::new(ErrorKind::Abandoned, "the app was destroyed before the answer came"))
            })
        };

        let mut lane = mailbox.requests.lock();
        mailbox.requests.stop(&mut lane);
        let handlers = (lane.handlers.data.take(), lane.handlers.command.take());
        lane.handlers.is_finalizing = false;
        self.exchange.park(&mut lane);
        mailbox.requests.publish(lane);
        // A handler may be waiting for a request, and may make another before it returns.
        wait_until(None, || {
            abandon();
            mailbox.requests.is_current() || mailbox.requests.lock().running.is_none()
        });
        sync::join(handler_thread);
        let is_callback = mailbox.completions.is_current();
        wait_until(None, || {
            abandon();
            let mut table = mailbox.table.lock();
            if is_callback { table.all_waiting().next().is_none() } else { table.busy() == 0 }
        });

        let mut lane = mailbox.completions.lock();
        mailbox.completions.stop(&mut lane);
        let reply_handler = lane.handlers.take();
        mailbox.completions.publish(lane);
        sync::join(callback_thread);
        if let Some(van) = self.exchange.van() {
            van.close_stream(mailbox.stream);
        }
        mailbox.requests.lock().handlers.is_claimed = false;
        mailbox.landings.clear(&self.exchange.pool);
        drop((handlers, reply_handler));
    }
}

impl Drop for Customer {
    fn drop(&mut self) {
        if self.exchange.birth.is_inherited() {
            // The threads do not exist here, and the locks may be held for ever.
            return std::mem::forget((self.exchange.clone(), std::mem::take(&mut self.threads)));
        }
        self.close();
        self.exchange.apps.note_deletion();
    }
}
