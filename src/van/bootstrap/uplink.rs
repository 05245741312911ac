//! A worker's or server's connection to the scheduler: making it, and reading and writing it.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::acceptor::Acceptor;
use super::connect::channel::{Channel, loss_of};
use super::connect::handshake::{TcpDial, reach};
use super::connect::{DialError, alien_of};
use crate::backend::dial::WaitLimit;
use crate::backend::listen::isolation_warning;
use crate::backend::{ControlSink, Event, Greeter, NodeContext, SchedulerDial, UplinkEvent};
use crate::base::config::Role;
use crate::base::sync::Mutex;
use crate::wire::control::{ControlMessage, Greeting, Process, ToScheduler};
use crate::wire::packet::Alien;

/// The uplink's token in the node's poller.
pub(in crate::van) const UPLINK: u64 = u64::MAX;
/// How long one of the scheduler's addresses gets to accept a connection, and then for each answer.
const DIAL_LIMIT: Duration = Duration::from_secs(5);
/// Covers one lost packet.
const SHORTEST_REDIAL_LIMIT: Duration = Duration::from_millis(1500);
/// The longest message of the scheduler: the roster of the largest job.
const SCHEDULER_MESSAGE_BYTES: usize = 1 << 30;

pub(in crate::van) struct Uplink {
    node: Arc<NodeContext>,
    acceptor: Arc<Mutex<Acceptor>>,
    channel: Mutex<Option<Channel>>,
    root: Root,
}

/// Where the scheduler was last reached. `None` on the scheduler, which never dials.
pub(in crate::van) type Root = Arc<Mutex<Option<SocketAddr>>>;

impl Uplink {
    pub fn new(node: Arc<NodeContext>, acceptor: Arc<Mutex<Acceptor>>) -> Self {
        Self { node, acceptor, channel: Mutex::default(), root: Root::default() }
    }

    pub fn root(&self) -> Root {
        self.root.clone()
    }

    pub fn dial(&self, dial: SchedulerDial<'_>) -> Greeter<'_> {
        let SchedulerDial { job, may_have_moved, began, is_cancelled } = dial;
        let (config, log) = (&self.node.config, &self.node.log);
        let tcp_dial = |address, limit| TcpDial {
            address,
            source: None,
            token: config.token.as_ref(),
            connect_limit: limit,
            wait: WaitLimit { limit: Some(limit), is_cancelled },
        };
        // A try that hangs must leave time for others.
        let redial =
            |root| tcp_dial(root, (began.elapsed() / 2).clamp(SHORTEST_REDIAL_LIMIT, DIAL_LIMIT)).open();
        let known_root = *self.root.lock();
        let dialled = match job.and(known_root) {
            Some(_) if may_have_moved => reach(&config.root_host, config.root_port, redial),
            Some(root) => redial(root),
            None => reach(&config.root_host, config.root_port, |address| {
                tcp_dial(address, DIAL_LIMIT).open_tested()
            }),
        };
        if let (None, Err(error)) = (job, &dialled) {
            log.verbose(1, format_args!("no connection to the scheduler yet: {error}"));
        }
        Box::new(move |control| {
            let greeted = dialled.and_then(|channel| Ok(self.greet(channel, job)?));
            let is_connected = greeted.is_ok();
            control.handle(Event::Uplink(greeted.map_or_else(event_of, |()| UplinkEvent::Connected)));
            is_connected
        })
    }

    /// Makes a new connection the uplink. `job` is the one in which the node has its place, if it has.
    fn greet(&self, mut channel: Channel, job: Option<u64>) -> io::Result<()> {
        let greeting = match job {
            Some(job) => Greeting::Rejoin { job, key: self.node.key },
            None => self.ask_to_join(&channel)?,
        };
        self.node.poller.add(channel.as_fd(), UPLINK)?;
        self.hang_up();
        if let Some((_, root)) = channel.addresses() {
            *self.root.lock() = Some(root);
        }
        channel.send(&greeting);
        *self.channel.lock() = Some(channel);
        Ok(())
    }

    /// Only a connection to the scheduler shows which addresses this node should offer.
    fn ask_to_join(&self, channel: &Channel) -> io::Result<Greeting> {
        let (node, (local, root)) = (&self.node, channel.addresses().ok_or(ErrorKind::ConnectionReset)?);
        let mut acceptor = self.acceptor.lock();
        acceptor.widen_unless_confined()?;
        let (address, listen) = (
            Some(acceptor.listeners().tcp.own_address(local.ip())),
            acceptor.listeners().addresses(local.ip()),
        );
        drop(acceptor);
        // A worker dials its servers, so it can do without being reached.
        if node.config.role == Role::Server
            && let Some(warning) = isolation_warning(&node.config, node.fixed_address, root.ip())
        {
            node.log.warn(warning);
        }
        node.log.verbose(1, format_args!("joining at {root}, and offering {:?}", listen.addresses));
        Ok(Greeting::Join(node.join_request(Process { address, listen, ..node.process.clone() })))
    }

    pub fn hang_up(&self) {
        if let Some(channel) = self.channel.lock().take() {
            self.node.poller.remove(channel.as_fd());
        }
    }

    pub fn post(&self, message: &ControlMessage<ToScheduler>) {
        if let Some(channel) = &mut *self.channel.lock() {
            channel.send(message);
            channel.watch_room(&self.node.poller, UPLINK);
        }
    }

    /// Reads one message, or the connection's end. Returns whether there was either.
    pub fn poll(&self, control: &mut dyn ControlSink, has_room: bool) -> bool {
        let Some(channel) = &mut *self.channel.lock() else { return false };
        if has_room {
            channel.flush();
            channel.watch_room(&self.node.poller, UPLINK);
        }
        let event = match channel.receive(SCHEDULER_MESSAGE_BYTES) {
            Ok(None) => return false,
            Ok(Some(answer)) => UplinkEvent::Received(answer),
            Err(cause) => match alien_of(&cause) {
                Some(Alien::Version(_)) => event_of(cause.into()),
                // A proxy that has lost its way to the scheduler may say so in its own protocol.
                Some(Alien::Stranger(..)) => UplinkEvent::Lost(loss_of(&cause)),
                _ if cause.kind() == ErrorKind::InvalidData => UplinkEvent::Violated(loss_of(&cause)),
                _ => UplinkEvent::Lost(loss_of(&cause)),
            },
        };
        control.handle(Event::Uplink(event));
        true
    }
}

fn event_of(error: DialError) -> UplinkEvent {
    match error {
        DialError::Refused(reason) => UplinkEvent::Refused(reason),
        DialError::Unfit(reason) => UplinkEvent::Unfit(reason),
        DialError::DropsLargePackets(fault) => UplinkEvent::PathFaulty(fault),
        setback => UplinkEvent::Unreached(setback.to_string()),
    }
}
