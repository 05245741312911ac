//! Commands: a number and some bytes, from any node to any other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::detached::DetachedApps;
use super::node::Node;
use crate::base::error::{Error, Result};
use crate::base::id::{NodeId, Target};
use crate::base::sync::Mutex;
use crate::customer::{Customer, Handler, Handles, Replier};
use crate::message::{Message, Payload};
use crate::wire::frame::{BODY, Stream};

/// A command that has arrived, or a reply to one.
pub struct Command {
    message: Message,
    replier: Replier,
}

impl Command {
    /// Who sent it.
    pub fn sender(&self) -> NodeId {
        self.message.sender
    }

    /// Counts the processes that have had the sender's id, up to the one that has sent this.
    pub fn incarnation(&self) -> u32 {
        self.message.meta.incarnation.max(1)
    }

    /// The number that the request was given.
    pub fn head(&self) -> i32 {
        self.message.meta.head
    }

    /// The request's timestamp.
    pub fn timestamp(&self) -> i32 {
        self.message.meta.timestamp
    }

    /// Its bytes.
    pub fn body(&self) -> &[u8] {
        self.message.section(BODY)
    }

    /// Answers a request, at any time and from any thread.
    ///
    /// # Errors
    ///
    /// If this is a reply, or the body is over `PS_MAX_MESSAGE_BYTES`.
    pub fn respond(self, body: &[u8]) -> Result<()> {
        self.check_is_request()?;
        self.replier.respond(
            self.sender(),
            self.message.meta.reply(),
            Payload::Borrowed([&[], &[], &[], body].into()),
            Default::default(),
        )
    }

    /// Answers a request with an error. It fails with [`ErrorKind::Rejected`](crate::ErrorKind::Rejected) and this
    /// reason, and the job goes on.
    ///
    /// # Errors
    ///
    /// If this is a reply.
    pub fn reject(self, reason: &str) -> Result<()> {
        self.check_is_request()?;
        self.replier.reject(self.sender(), &self.message.meta, reason)
    }

    fn check_is_request(&self) -> Result<()> {
        if self.message.meta.request { Ok(()) } else { Err(Error::misuse("a reply cannot be answered")) }
    }
}

/// Sends and handles commands.
///
/// Dropping it [closes](Self::close) it, unless it only serves: one that has a handler for requests and has made none
/// itself goes on until its node is dropped, or an app with the same ids is made.
pub struct SimpleApp {
    pub(crate) customer: Arc<Customer>,
    detached: Weak<DetachedApps>,
    has_request_handler: AtomicBool,
    has_made_request: AtomicBool,
}

impl Drop for SimpleApp {
    fn drop(&mut self) {
        let only_serves = *self.has_request_handler.get_mut() && !*self.has_made_request.get_mut();
        if only_serves
            && self.customer.can_serve()
            && let Some(detached) = self.detached.upgrade()
        {
            detached.add(self.customer.clone());
        }
    }
}

impl SimpleApp {
    /// An app that talks to those with the same ids on other nodes. On a server or the scheduler, requests go
    /// to the app whose customer id is its app id.
    ///
    /// # Errors
    ///
    /// If the node has an object with these ids already.
    pub fn new(node: &Node, app: i32, customer: i32) -> Result<Self> {
        let stream = Stream { app, customer, instance: 0 };
        Ok(Self {
            customer: Arc::new(node.customer(stream, false, None)?),
            detached: Arc::downgrade(&node.detached),
            has_request_handler: false.into(),
            has_made_request: false.into(),
        })
    }

    /// Abandons the unfinished requests, and returns once no handler or callback runs and the handlers have been
    /// dropped. Requests from other nodes then wait for the next app with these ids.
    pub fn close(mut self) {
        *self.has_request_handler.get_mut() = false;
    }

    /// The customer, for making a request.
    #[inline]
    pub(super) fn requester(&self) -> &Arc<Customer> {
        // Threads that share the app would fight over the cache line of a store.
        if !self.has_made_request.load(Relaxed) {
            self.has_made_request.store(true, Relaxed);
        }
        &self.customer
    }

    /// Sends a command to a node or a group, and returns its timestamp.
    ///
    /// # Errors
    ///
    /// If there is no such node, one of them has left, or the job has failed.
    pub fn request(&self, head: i32, body: &[u8], to: impl Into<Target>) -> Result<i32> {
        self.requester().command(head, body, to.into())
    }

    /// Blocks until every reply to a request has come and been handled.
    ///
    /// # Errors
    ///
    /// The request's error, or a misuse if the wait could never end.
    pub fn wait(&self, timestamp: i32) -> Result<()> {
        self.customer.wait(timestamp)
    }

    /// Waits as [`wait`](Self::wait) does, but no longer than `limit`. Returns false if the request goes on.
    ///
    /// # Errors
    ///
    /// The request's error, or a misuse if the wait could never end.
    pub fn wait_timeout(&self, timestamp: i32, limit: Duration) -> Result<bool> {
        self.customer.wait_until(timestamp, Instant::now().checked_add(limit))
    }

    /// Sets what is called for each command. Commands wait for it while the app has no handler for data either,
    /// and its node has not gone on to a barrier. Then they get an empty reply.
    pub fn set_request_handler(&self, handle: impl FnMut(Command) + Send + 'static) {
        self.serve(Handles::Commands, self.handler_for(handle));
    }

    /// Sets what is called for each reply to a command, on the app's callback thread.
    pub fn set_response_handler(&self, handle: impl FnMut(Command) + Send + 'static) {
        self.customer.set_handler(Handles::Replies, self.handler_for(handle));
    }

    /// Sets a handler for requests.
    pub(super) fn serve(&self, handles: Handles, handler: Handler) {
        self.has_request_handler.store(true, Relaxed);
        self.customer.set_handler(handles, handler);
    }

    fn handler_for(&self, mut handle: impl FnMut(Command) + Send + 'static) -> Handler {
        let replier = self.customer.replier().clone();
        handler_from(move |message| handle(Command { message, replier: replier.clone() }))
    }
}

/// The lock keeps the calls apart, also where an app has several handler threads.
pub(super) fn handler_from(handle: impl FnMut(Message) + Send + 'static) -> Handler {
    let handle = Mutex::new(handle);
    Arc::new(move |message| handle.lock()(message))
}
