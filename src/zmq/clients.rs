//! The scheduler's table of clients. As in ps-lite, it dials each, and hears them all on its own socket.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::adapter::{Action, Adapter};
use super::address::advice_for;
use super::arrivals::Arrival;
use super::codec::{Control, Entry, Extension};
use super::dealer::{Dealer, Sockets};
use super::outages::{FIRST_REPORT, verdict_on};
use super::translate::process_at;
use crate::backend::{ClientEvent, ControlSink, Event, NodeContext, Output};
use crate::base::disconnection::Disconnection;
use crate::base::id::{ConnectionId, Group, NodeId};
use crate::base::pacing::{Pacing, has_passed};
use crate::base::sys::interfaces::source_towards;
use crate::base::sys::random;
use crate::base::text::seconds;
use crate::transport::CLOSED_WITHOUT_GOODBYE;
use crate::wire::control::{Answer, ControlMessage, Join, ToMember, ToScheduler};

/// The id of the first client. A client's id is also the token of its dealer.
pub(super) const FIRST_CLIENT: ConnectionId = 1 << 32;
/// Every node reads it as the scheduler's id. The links' dealers have "ps1", and a peer takes only one of each identity.
const IDENTITY: &str = "ps01";

enum Kind {
    /// A node of this library, with the number of its attempt to join.
    Own(u64),
    Stock(Adapter),
}

struct Client {
    id: ConnectionId,
    /// That of the connection on which it asked to join.
    identity: Vec<u8>,
    dealer: Dealer,
    endpoint: String,
    join: Join,
    kind: Kind,
    /// Whether the scheduler knows of it. That waits until it can be reached.
    has_joined: bool,
    further_slots: u32,
    /// Set while its dealer has no connection.
    down: Option<Disconnection>,
    reports: Pacing,
}

impl Client {
    /// The connection of a stock member, if it has closed. The scheduler itself watches the other members.
    fn closed_stock_connection(&self) -> Option<&Disconnection> {
        self.down.as_ref().filter(|_| self.has_joined && matches!(self.kind, Kind::Stock(_)))
    }

    fn report(&self, control: &mut dyn ControlSink, event: ClientEvent) {
        control.handle(Event::Client(self.id, event));
    }

    /// Lets `change` act on the adapter of a stock node, and carries out what the adapter then asks for.
    fn drive_adapter(&mut self, control: &mut dyn ControlSink, change: impl FnOnce(&mut Adapter)) {
        let Kind::Stock(adapter) = &mut self.kind else { return };
        change(adapter);
        for action in adapter.actions.drain(..) {
            match action {
                Action::Post(message) => {
                    control.handle(Event::Client(self.id, ClientEvent::Received(message)))
                }
                Action::Send(command) => self.dealer.send_control(command),
            }
        }
    }

    /// An error says why the message is dropped.
    fn receive(
        &mut self,
        control: &mut dyn ControlSink,
        arrival: Arrival,
        now: Duration,
    ) -> Result<(), String> {
        match (arrival.header.control, arrival.header.extension, &self.kind) {
            (_, Some(Extension::ControlMessage(message)), Kind::Own(_)) => {
                self.report(control, ClientEvent::Received(message));
            }
            (_, Some(Extension::Slot), _) => {}
            (Some(Control::AddNode(_)), None, Kind::Stock(_)) if !self.has_joined => self.further_slots += 1,
            (Some(Control::AddNode(_)), None, Kind::Stock(_)) => {
                self.drive_adapter(control, |adapter| adapter.post(ToScheduler::AddSlot));
            }
            (Some(Control::Heartbeat(_)), None, Kind::Stock(_)) => {
                self.drive_adapter(control, |adapter| adapter.hear_heartbeat(now));
            }
            (
                Some(Control::Barrier { group, of_instances }),
                None,
                Kind::Stock(Adapter { id: Some(_), .. }),
            ) => {
                let group = Group::from_number(group).filter(|group| group.contains(self.join.role));
                let group = group.ok_or("it is for a barrier that its sender is not in")?;
                let is_final = control.is_next_barrier_final(self.id);
                self.drive_adapter(control, |adapter| {
                    adapter.enter_barrier(group, of_instances);
                    adapter.post_barriers(is_final);
                });
            }
            _ => return Err("it is out of place".into()),
        }
        Ok(())
    }

    /// Why the client is given up, if that is due.
    fn judge(&mut self, node: &NodeContext, control: &dyn ControlSink) -> Option<String> {
        let (down, now) = (self.down.as_mut()?, node.now());
        if self.has_joined {
            if let Kind::Stock(Adapter { id: Some(id), .. }) = self.kind
                && down.needs_check(now)
            {
                down.is_running = control.is_running(id);
            }
            return verdict_on(node, control, self.closed_stock_connection()?);
        }
        let waited = now - down.since;
        let gives_up = has_passed(node.config.peer_timeout, waited);
        if gives_up || self.reports.is_due(Some(FIRST_REPORT), waited) {
            let (Join { role, process, .. }, endpoint) = (&self.join, &self.endpoint);
            node.log.warn(format_args!(
                "a {role} ({process}) asked to join {} ago, and cannot be reached at {endpoint}{}. {}",
                seconds(waited),
                if gives_up { ", so it is given up (PS_PEER_TIMEOUT)" } else { "" },
                advice_for(endpoint)
            ));
        }
        if gives_up { Some("it cannot be reached".into()) } else { None }
    }
}

pub(super) struct ClientTable {
    node: Arc<NodeContext>,
    sockets: Arc<Sockets>,
    clients: BTreeMap<ConnectionId, Client>,
    by_identity: HashMap<Vec<u8>, ConnectionId>,
    /// The stock nodes of the running job.
    stock_members: BTreeMap<NodeId, ConnectionId>,
    next_id: ConnectionId,
    /// Known from the start on.
    job: Option<u64>,
    last_tick: Duration,
}

impl ClientTable {
    pub fn new(node: Arc<NodeContext>, sockets: Arc<Sockets>) -> Self {
        Self {
            node,
            sockets,
            clients: BTreeMap::new(),
            by_identity: HashMap::new(),
            stock_members: BTreeMap::new(),
            next_id: FIRST_CLIENT,
            job: None,
            last_tick: Duration::ZERO,
        }
    }

    pub fn due(&self) -> Option<Duration> {
        let closed = self.clients.values().filter_map(Client::closed_stock_connection);
        closed.map(|closed| closed.next_check(self.last_tick)).min()
    }

    /// When each stock member last sent a heartbeat.
    pub fn stock_heartbeats(&self) -> impl Iterator<Item = (NodeId, Duration)> {
        self.stock_members.iter().map(|(&member, id)| match self.clients.get(id) {
            Some(Client { kind: Kind::Stock(adapter), .. }) => (member, adapter.last_heartbeat),
            _ => (member, Duration::ZERO),
        })
    }

    fn remove(&mut self, id: ConnectionId) {
        if let Some(client) = self.clients.remove(&id) {
            self.by_identity.remove(&client.identity);
        }
    }

    pub fn close(&mut self) {
        self.clients.clear();
        self.by_identity.clear();
        self.stock_members.clear();
    }

    /// Refuses a node of this library that has another encoding. A stock one cannot be told.
    pub fn refuse_encoding(&self, arrival: &Arrival) {
        let (Some(entry), Some(Extension::Join { call, .. })) =
            (arrival.applicant(), &arrival.header.extension)
        else {
            return;
        };
        let (sockets, its, own) = (&self.sockets, arrival.wire, self.sockets.wire);
        let reason = format!(
            "it has PS_ZMQ_WIRE={its}, and the scheduler has PS_ZMQ_WIRE={own}. Give every node the same"
        );
        if let Ok(mut dealer) = sockets.dial(&sockets.endpoint(&entry.host, entry.port), IDENTITY, 0) {
            let refusal = Extension::Answer { call: *call, answer: Answer::Refused { reason } };
            dealer.send_in(its, &sockets.extension_only(refusal));
        }
    }

    /// An error says why the message is dropped.
    pub fn receive(&mut self, control: &mut dyn ControlSink, arrival: Arrival) -> Result<(), String> {
        let known = match arrival.sender {
            Some(member) => self.stock_members.get(&member),
            None => self.by_identity.get(&arrival.identity),
        };
        if let Some(client) = known.and_then(|id| self.clients.get_mut(id)) {
            return client.receive(control, arrival, self.node.now());
        }
        match (arrival.applicant(), &arrival.header.extension) {
            (Some(entry), None | Some(Extension::Join { .. })) if arrival.sender.is_none() => {
                self.add(control, entry, &arrival)
            }
            // From a client that has been dismissed, and does not know it yet.
            (_, extension) if extension.is_some() || known.is_some() => Ok(()),
            _ => Err("its sender is not in this job. Does it belong to an older one?".into()),
        }
    }

    fn add(&mut self, control: &mut dyn ControlSink, entry: &Entry, arrival: &Arrival) -> Result<(), String> {
        let unanswerable = |cause| format!("its sender cannot be dialled: {cause}");
        let (join, kind) = match &arrival.header.extension {
            Some(Extension::Join { call, join }) => (Join::clone(join), Kind::Own(*call)),
            _ => {
                // A stock node does not say how large it takes the job to be.
                let own = self.node.join_request(process_at(&entry.host, entry.port));
                let key = random().map_err(unanswerable)?;
                (Join { key, role: entry.role, rank: entry.rank, ..own }, Kind::Stock(Adapter::default()))
            }
        };
        self.node.log.verbose(1, format_args!("a {} ({}) asks to join", join.role, join.process));
        let (id, endpoint) = (self.next_id, self.sockets.endpoint(&entry.host, entry.port));
        let dealer = self.sockets.dial(&endpoint, IDENTITY, id).map_err(unanswerable)?;
        self.next_id += 1;
        if let Some(address) = join.process.listen.addresses.first().copied().and_then(source_towards) {
            control.handle(Event::ReachedAt(address));
        }
        // A process has one port, so whoever had it is gone, and its dealer must not reach this one.
        if let Some(earlier) = self.clients.values().find(|client| client.endpoint == endpoint) {
            earlier.report(
                control,
                ClientEvent::Expelled("another process has asked to join from its port".into()),
            );
            self.remove(earlier.id);
        }
        let client = Client {
            id,
            identity: arrival.identity.clone(),
            dealer,
            endpoint,
            join,
            kind,
            has_joined: false,
            further_slots: 0,
            down: Some(Disconnection::new(CLOSED_WITHOUT_GOODBYE, self.node.now())),
            reports: Pacing::default(),
        };
        self.by_identity.insert(client.identity.clone(), id);
        self.clients.insert(id, client);
        Ok(())
    }

    /// Takes in what has become of the connection to a client.
    pub fn watch(&mut self, control: &mut dyn ControlSink, id: ConnectionId) {
        while let Some(client) = self.clients.get_mut(&id)
            && client.dealer.advance()
        {
            if client.dealer.is_up {
                client.down = None;
                if !client.has_joined {
                    self.admit(control, id);
                } else if let (Some(job), Kind::Own(_)) = (self.job, &client.kind) {
                    client.report(control, ClientEvent::Rejoin { job, key: client.join.key });
                }
            } else if client.down.is_none() {
                client.down = Some(Disconnection::new(CLOSED_WITHOUT_GOODBYE, self.node.now()));
                if !matches!(client.kind, Kind::Stock(Adapter { id: Some(_), .. })) {
                    client.report(control, ClientEvent::Lost(CLOSED_WITHOUT_GOODBYE.into()));
                }
            }
        }
    }

    /// Tells the scheduler of a client that it can now reach.
    fn admit(&mut self, control: &mut dyn ControlSink, id: ConnectionId) {
        if let Some((rival, silence)) = self.silent_rival_of(&self.clients[&id].join) {
            let why = format!("it has been silent for {} (PS_HEARTBEAT_TIMEOUT)", seconds(silence));
            control.handle(Event::Client(rival, ClientEvent::Expelled(why)));
        }
        let client = self.clients.get_mut(&id).expect("it was just seen");
        client.has_joined = true;
        client.report(control, ClientEvent::Join(Box::new(client.join.clone()), None));
        for _ in 0..client.further_slots {
            client.drive_adapter(control, |adapter| adapter.post(ToScheduler::AddSlot));
        }
    }

    /// The stock member that must make room for a newcomer, and for how long it has been silent. As in ps-lite, its
    /// silence matters only once another wants its place.
    fn silent_rival_of(&self, join: &Join) -> Option<(ConnectionId, Duration)> {
        let is_gone = |id| self.clients.get(id).is_none_or(|client| client.down.is_some());
        if self.stock_members.iter().any(|(member, id)| member.role() == join.role && is_gone(id)) {
            return None;
        }
        let is_rival =
            |member: NodeId| member.role() == join.role && join.rank.is_none_or(|rank| rank == member.rank());
        let rivals = self.stock_heartbeats().filter(|&(member, _)| is_rival(member));
        let (member, last) = rivals.min_by_key(|&(_, last)| last)?;
        let silence = self.node.now() - last;
        has_passed(self.node.config.heartbeat_timeout, silence)
            .then(|| (self.stock_members[&member], silence))
    }

    pub fn serve(&mut self, control: &mut dyn ControlSink, output: Output) {
        match output {
            Output::Send(id, answer) => self.answer(control, id, answer),
            Output::HangUp(id) => self.remove(id),
            // A client keeps its dealer, and so its id, when it has a new connection.
            Output::Rebind { .. } => {}
        }
    }

    fn answer(&mut self, control: &mut dyn ControlSink, id: ConnectionId, answer: Answer) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        if let Answer::ControlMessage(ControlMessage {
            message: ToMember::Roster { you, roster, .. }, ..
        }) = &answer
        {
            self.job = Some(roster.job);
            match client.kind {
                Kind::Own(_) => self.stock_members.remove(you),
                Kind::Stock(_) => self.stock_members.insert(*you, id),
            };
        }
        match (&client.kind, answer) {
            // It would overtake those that the break has lost. All are sent again once there is a connection.
            (Kind::Own(_), Answer::ControlMessage(_)) if !client.dealer.is_up => {}
            (&Kind::Own(call), answer) => {
                client.dealer.send(&self.sockets.extension_only(Extension::Answer { call, answer }));
            }
            (
                Kind::Stock(Adapter { id: None, .. }),
                Answer::Refused { reason } | Answer::Retry { reason },
            ) => {
                let Join { role, process, .. } = &client.join;
                self.node.log.warn(format_args!(
                    "a stock {role} ({process}) has no place and cannot be told, so stop it and start it again: {reason}"
                ));
            }
            (Kind::Stock(_), answer) => {
                let node = &self.node;
                client.drive_adapter(control, |adapter| {
                    adapter.hear_scheduler(answer, &node.config, node.now())
                });
            }
        }
    }

    /// The scheduler's own member has entered a barrier of all nodes, which shows whether that is the final one.
    pub fn post_barriers(&mut self, control: &mut dyn ControlSink) {
        for client in self.clients.values_mut().filter(|client| client.has_joined) {
            let is_final = control.is_next_barrier_final(client.id);
            client.drive_adapter(control, |adapter| adapter.post_barriers(is_final));
        }
    }

    pub fn tick(&mut self, control: &mut dyn ControlSink) {
        for client in self.clients.values_mut().filter(|client| client.has_joined) {
            client.drive_adapter(control, Adapter::tick);
        }
        self.last_tick = self.node.now();
        let judge = |client: &mut Client| Some((client.id, client.judge(&self.node, control)?));
        let gone: Vec<_> = self.clients.values_mut().filter_map(judge).collect();
        for (id, why) in gone {
            if self.node.config.recovers {
                control.handle(Event::Client(id, ClientEvent::Expelled(why)));
            } else if let Some(client) = self.clients.get_mut(&id) {
                client.drive_adapter(control, |adapter| adapter.post(ToScheduler::Goodbye));
            }
            self.remove(id);
        }
    }
}
