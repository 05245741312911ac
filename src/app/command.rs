//! Commands: a number and some bytes, from any node to any other.

use super::{Node, handler_from};
use crate::customer::{Customer, Handles, Replier};
use crate::error::{Error, Result};
use crate::id::{NodeId, Target};
use crate::van::{Message, Payload};
use crate::wire::frame::{BODY, Meta, Stream};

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
pub struct SimpleApp {
    pub(crate) customer: Customer,
}

impl SimpleApp {
    /// An app that talks to those with the same ids on other nodes. On a server or the scheduler, requests go
    /// to the app whose customer id is its app id.
    ///
    /// # Errors
    ///
    /// If the node has an object with these ids already.
    pub fn new(node: &Node, app: i32, customer: i32) -> Result<Self> {
        Ok(Self { customer: Customer::new(&node.exchange, Stream { app, customer, instance: 0 }, false)? })
    }

    /// Sends a command to a node or a group, and returns its timestamp.
    ///
    /// # Errors
    ///
    /// If there is no such node, one of them has left, or the job has failed.
    pub fn request(&self, head: i32, body: &[u8], to: impl Into<Target>) -> Result<i32> {
        self.customer.command(Meta { head, command: true, ..Meta::default() }, body, to.into())
    }

    /// Blocks until every reply to a request has come and been handled.
    ///
    /// # Errors
    ///
    /// The request's error, or a misuse if the wait could never end.
    pub fn wait(&self, timestamp: i32) -> Result<()> {
        self.customer.wait(timestamp)
    }

    /// Sets what is called for each command. Until there is a handler, commands get an empty reply; they wait
    /// half a second from the app's making for one to be set.
    pub fn set_request_handler(&self, handle: impl FnMut(Command) + Send + 'static) {
        self.set_handler(Handles::Commands, handle);
    }

    /// Sets what is called for each reply to a command, on the app's callback thread.
    pub fn set_response_handler(&self, handle: impl FnMut(Command) + Send + 'static) {
        self.set_handler(Handles::Replies, handle);
    }

    fn set_handler(&self, handles: Handles, mut handle: impl FnMut(Command) + Send + 'static) {
        let replier = self.customer.replier.clone();
        let handler = handler_from(move |message| handle(Command { message, replier: replier.clone() }));
        self.customer.set_handler(handles, handler);
    }
}
