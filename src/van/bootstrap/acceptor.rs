//! A node's listeners, and the connections that it has accepted and not given to a link. On the scheduler, those include
//! the members'.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::connect::channel::{Channel, GREETING_BYTES, loss_of};
use super::connect::{LinkListeners, alien_of};
use super::denial::{Complaints, Denial, GREETING_LIMIT};
use super::handshakes::{FIRST_HANDSHAKE, Handshake, PendingHandshakes};
use crate::backend::{ClientEvent, ControlSink, Event, NodeContext, Output, TURN};
use crate::base::config::Role;
use crate::base::error::{Error, Result};
use crate::base::id::ConnectionId;
use crate::base::sys::{Ready, naming_the_limit};
use crate::wire::control::{Answer, FlowId, Greeting, LinkRequest};
use crate::wire::shared_roster::SharedRoster;

/// Listeners have the poller's tokens from here on. A client's token is its id, which is lower.
const FIRST_LISTENER: u64 = 1 << 62;
/// The longest message of a member: its report, or a failure's cause.
const MEMBER_MESSAGE_BYTES: usize = 16 << 20;

enum Purpose {
    /// The client has sent no greeting.
    Unknown,
    /// The client has asked for an echo or the status, and may ask again or go.
    Query,
    /// The client waits for an answer to its request for a link. Nothing more is read from it.
    Link(LinkRequest),
    /// The client waits to be a further flow of a link, and may go meanwhile.
    Flow(FlowId),
    /// The client talks to the scheduler.
    Member,
}

struct Client {
    channel: Channel,
    origin: Option<SocketAddr>,
    purpose: Purpose,
    /// When it came, or last greeted.
    since: Duration,
}

pub(in crate::van) struct Acceptor {
    node: Arc<NodeContext>,
    listeners: LinkListeners,
    /// The listeners that are not watched until the next tick, since accepting failed.
    resting: Vec<usize>,
    has_warned: bool,
    /// Only if the job has a token.
    handshakes: Option<PendingHandshakes>,
    complaints: Complaints,
    clients: BTreeMap<ConnectionId, Client>,
    last_id: ConnectionId,
    roster: SharedRoster,
}

impl Acceptor {
    pub fn open(node: Arc<NodeContext>) -> Result<Self> {
        let listeners = LinkListeners::open(&node.config, node.fixed_address, &node.log)?;
        Self::new(node, listeners).map_err(|cause| Error::system("start the node", cause))
    }

    fn new(node: Arc<NodeContext>, listeners: LinkListeners) -> io::Result<Self> {
        for (listener, token) in listeners.sockets.iter().zip(FIRST_LISTENER..) {
            node.poller.add(listener.as_fd(), token)?;
        }
        let nodes = node.config.num_workers + node.config.num_servers;
        Ok(Self {
            resting: Vec::with_capacity(listeners.sockets.len()),
            has_warned: false,
            handshakes: node.config.token.clone().map(|token| PendingHandshakes::new(token, nodes)),
            complaints: Complaints::default(),
            clients: BTreeMap::new(),
            last_id: 0,
            roster: SharedRoster::default(),
            listeners,
            node,
        })
    }

    pub fn listeners(&self) -> &LinkListeners {
        &self.listeners
    }

    /// Listens on every address, if the node has kept to loopback for a scheduler that turns out not to.
    pub(super) fn widen_unless_confined(&mut self) -> io::Result<()> {
        if self.listeners.tcp.unconfined_root(&self.node.config).is_some() {
            self.close();
            let wide = self.listeners.widened(&self.node.config, &self.node.log);
            *self = Self::new(self.node.clone(), wide.map_err(io::Error::other)?)?;
        }
        Ok(())
    }

    pub fn close(&mut self) {
        self.listeners.sockets.clear();
        self.resting.clear();
        self.handshakes = None;
        self.clients.clear();
    }

    /// Gives a listener or connection that is ready its turn. Returns whether a request for a link has come.
    pub fn poll(&mut self, control: &mut dyn ControlSink, Ready { token, writable, .. }: Ready) -> bool {
        match token {
            FIRST_LISTENER.. => self.accept((token - FIRST_LISTENER) as usize),
            FIRST_HANDSHAKE.. => self.read_handshake(token),
            id => return self.poll_client(control, id, writable),
        }
        false
    }

    fn accept(&mut self, index: usize) {
        if index < self.listeners.sockets.len()
            && let Err(cause) = self.accept_some(index)
        {
            self.node.poller.remove(self.listeners.sockets[index].as_fd());
            self.resting.push(index);
            if !std::mem::replace(&mut self.has_warned, true) {
                let cause = naming_the_limit(cause);
                self.node.log.warn(format_args!("cannot accept a connection, and will keep trying: {cause}"));
            }
        }
    }

    fn accept_some(&mut self, index: usize) -> io::Result<()> {
        for _ in 0..TURN {
            let Some((socket, origin)) = self.listeners.sockets[index].accept()? else { break };
            let handshake = Handshake::new(socket, origin, self.node.now());
            let Some(handshakes) = &mut self.handshakes else {
                self.add_client(handshake)?;
                continue;
            };
            if let Some(displaced) = handshakes.add(&self.node.poller, handshake)? {
                self.deny_handshake(displaced, Denial::Crowded);
            }
        }
        Ok(())
    }

    fn read_handshake(&mut self, token: u64) {
        match self.handshakes.as_mut().and_then(|handshakes| handshakes.read(&self.node.poller, token)) {
            // If there is no room for the client, it dials again.
            Some((handshake, Ok(()))) => drop(self.add_client(handshake)),
            Some((handshake, Err(denial))) => self.deny_handshake(handshake, denial),
            None => {}
        }
    }

    fn deny_handshake(&mut self, handshake: Handshake, denial: Denial) {
        self.complaints.log(&self.node.log, handshake.origin, denial, self.node.now());
        handshake.deny(denial);
    }

    fn add_client(&mut self, Handshake { socket, origin, .. }: Handshake) -> io::Result<()> {
        self.last_id += 1;
        self.node.poller.add(socket.as_fd(), self.last_id)?;
        let (channel, since) = (Channel::new(socket), self.node.now());
        self.clients.insert(self.last_id, Client { channel, origin, purpose: Purpose::Unknown, since });
        Ok(())
    }

    fn remove(&mut self, id: ConnectionId) -> Option<Client> {
        let client = self.clients.remove(&id)?;
        self.node.poller.remove(client.channel.as_fd());
        Some(client)
    }

    fn deny(&mut self, id: ConnectionId, denial: Denial) {
        let Some(Client { mut channel, origin, .. }) = self.remove(id) else { return };
        self.complaints.log(&self.node.log, origin, denial, self.node.now());
        let reason = denial.to_string();
        channel.send(&match denial {
            Denial::Mute => Answer::Retry { reason },
            _ => Answer::Refused { reason },
        });
    }

    /// Returns whether the client has asked for a link.
    fn poll_client(&mut self, control: &mut dyn ControlSink, id: ConnectionId, has_room: bool) -> bool {
        let Some(client) = self.clients.get_mut(&id) else { return false };
        if has_room {
            client.channel.flush();
            client.channel.watch_room(&self.node.poller, id);
        }
        match client.purpose {
            Purpose::Member => {
                if let Err(cause) = read_member(control, id, &mut client.channel) {
                    let event = match cause.kind() {
                        ErrorKind::InvalidData => ClientEvent::Expelled(loss_of(&cause)),
                        _ => ClientEvent::Lost(loss_of(&cause)),
                    };
                    control.handle(Event::Client(id, event));
                    self.remove(id);
                }
            }
            Purpose::Unknown | Purpose::Query | Purpose::Flow(_) => {
                if let Err(denial) = self.read_greeting(control, id) {
                    self.deny(id, denial);
                }
            }
            Purpose::Link(_) => {}
        }
        matches!(self.clients.get(&id), Some(Client { purpose: Purpose::Link(_), .. }))
    }

    fn read_greeting(
        &mut self,
        control: &mut dyn ControlSink,
        id: ConnectionId,
    ) -> std::result::Result<(), Denial> {
        let (client, role) = (self.clients.get_mut(&id).expect("it was just seen"), self.node.config.role);
        let greeting = match client.channel.receive(GREETING_BYTES) {
            Ok(None) => return Ok(()),
            // Whoever asks faster than it reads would make the answers pile up.
            Ok(Some(_)) if client.channel.has_output() => return Err(Denial::Malformed),
            Ok(Some(greeting)) => greeting,
            Err(cause) if cause.kind() == ErrorKind::InvalidData => {
                return Err(alien_of(&cause).map_or(Denial::Malformed, Denial::Alien));
            }
            Err(_) if matches!(client.purpose, Purpose::Query | Purpose::Flow(_)) => {
                self.remove(id);
                return Ok(());
            }
            Err(_) => return Err(Denial::HungUp { is_mid_greeting: !client.channel.is_between_messages() }),
        };
        (client.purpose, client.since) = (Purpose::Query, self.node.now());
        match greeting {
            Greeting::Knock(_) | Greeting::Proof(_) => return Err(Denial::HasToken),
            Greeting::Verdict(_) | Greeting::Rails(_) => return Err(Denial::Malformed),
            Greeting::Echo(bytes) => self.send(id, &Answer::Echo(bytes)),
            Greeting::Flow(flow) => {
                client.purpose = Purpose::Flow(flow);
                self.send(id, &Answer::Kept);
            }
            Greeting::Link(request) => {
                self.node.poller.remove(client.channel.as_fd());
                client.purpose = Purpose::Link(request);
            }
            _ if role != Role::Scheduler => return Err(Denial::NoScheduler(role)),
            Greeting::Status => control.handle(Event::Client(id, ClientEvent::AskStatus)),
            Greeting::Join(join) => {
                self.node.log.verbose(1, format_args!("a {} ({}) asks to join", join.role, join.process));
                client.purpose = Purpose::Member;
                if let Some((local, _)) = client.channel.addresses() {
                    control.handle(Event::ReachedAt(local.ip()));
                }
                let origin = client.origin.map(|origin| origin.ip());
                control.handle(Event::Client(id, ClientEvent::Join(Box::new(join), origin)));
            }
            Greeting::Rejoin { job, key } => {
                client.purpose = Purpose::Member;
                control.handle(Event::Client(id, ClientEvent::Rejoin { job, key }));
            }
        }
        Ok(())
    }

    /// Does what the scheduler asks.
    pub fn serve(&mut self, output: Output) {
        match output {
            Output::Send(id, answer) => self.send(id, &answer),
            Output::HangUp(id) => drop(self.remove(id)),
            Output::Rebind { new, member } => {
                self.remove(member);
                if let Some(client) = self.remove(new)
                    && self.node.poller.add(client.channel.as_fd(), member).is_ok()
                {
                    self.clients.insert(member, client);
                }
            }
        }
    }

    fn send(&mut self, id: ConnectionId, answer: &Answer) {
        if let Some(Client { channel, .. }) = self.clients.get_mut(&id) {
            channel.send_answer(answer, &mut self.roster);
            channel.watch_room(&self.node.poller, id);
        }
    }

    /// Hands over a request for a link for which `is_due` holds, with its connection.
    pub(super) fn take_link_request(
        &mut self,
        is_due: impl Fn(&LinkRequest) -> bool,
    ) -> Option<(Channel, LinkRequest)> {
        let (id, request) = self.clients.iter().find_map(|(&id, client)| match &client.purpose {
            Purpose::Link(request) if is_due(request) => Some((id, request.clone())),
            _ => None,
        })?;
        Some((self.clients.remove(&id)?.channel, request))
    }

    /// Hands over the further flows of a request in their order, as far as they are there.
    pub(super) fn take_flows(&mut self, request: &LinkRequest) -> Vec<Channel> {
        let take = |index| {
            let is_it = |client: &Client| matches!(client.purpose, Purpose::Flow(flow) if flow == request.flow(index));
            let (&id, _) = self.clients.iter().find(|(_, client)| is_it(client))?;
            Some(self.remove(id)?.channel)
        };
        (1..request.flows).map_while(take).collect()
    }

    /// Watches the resting listeners again, and closes the connections that have taken too long.
    pub fn tick(&mut self) {
        let now = self.node.now();
        self.resting.retain(|&index| {
            self.node
                .poller
                .add(self.listeners.sockets[index].as_fd(), FIRST_LISTENER + index as u64)
                .is_err()
        });
        while let Some(handshakes) = &mut self.handshakes
            && let Some(overdue) = handshakes.take_overdue(&self.node.poller, now)
        {
            self.deny_handshake(overdue, Denial::Mute);
        }
        let is_overdue = |client: &Client| {
            !matches!(client.purpose, Purpose::Member) && now - client.since > GREETING_LIMIT
        };
        while let Some((&id, client)) = self.clients.iter().find(|(_, client)| is_overdue(client)) {
            match client.purpose {
                Purpose::Unknown => self.deny(id, Denial::Mute),
                _ => drop(self.remove(id)),
            }
        }
    }
}

/// Passes on the messages that a member has sent, for one turn.
fn read_member(control: &mut dyn ControlSink, id: ConnectionId, channel: &mut Channel) -> io::Result<()> {
    for _ in 0..TURN {
        let Some(message) = channel.receive(MEMBER_MESSAGE_BYTES)? else { break };
        control.handle(Event::Client(id, ClientEvent::Received(message)));
    }
    Ok(())
}
