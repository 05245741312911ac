//! ZeroMQ as a backend.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::address::OwnPort;
use super::arrivals::{Arrival, Arrivals};
use super::clients::{ClientTable, FIRST_CLIENT};
use super::codec::Control;
use super::dealer::Sockets;
use super::heartbeats::HEARTBEATS;
use super::links::{Library, Link, LinkTable, Reader};
use super::outages::Outages;
use super::translate::process_at;
use super::uplink::{Attempt, UPLINK, Uplink};
use crate::backend::{
    Backend, ControlSink, Event, Greeter, LinkStatus, NodeContext, Output, Placement, Pressure,
    SchedulerDial, Sink, UplinkEvent, Urgency,
};
use crate::base::config::Role;
use crate::base::error::{Error, Result};
use crate::base::id::{Group, NodeId};
use crate::base::sync::Mutex;
use crate::base::sys::{Ready, reserve_standard_descriptors};
use crate::base::text::list;
use crate::diag::trace::Step;
use crate::message::Payload;
use crate::transport::End;
use crate::wire::control::{ControlMessage, Holder, Slot, ToScheduler};
use crate::wire::frame::{BODY, Meta, Stream};
use crate::wire::status::{LinkInfo, Statistics};

/// The tokens of the node's poller.
const ARRIVALS: u64 = 0;
const CHANGES: u64 = 1;

/// The locks are taken in the order of the fields, and before any link's.
pub(crate) struct Zmq {
    node: Arc<NodeContext>,
    sockets: Arc<Sockets>,
    own_port: OwnPort,
    arrivals: Arc<Arrivals>,
    outages: Mutex<Outages>,
    /// Used on a worker or server.
    uplink: Mutex<Uplink>,
    /// Used on the scheduler.
    clients: Mutex<ClientTable>,
    links: Arc<LinkTable>,
}

fn cannot_start(cause: io::Error) -> Error {
    Error::system("start ZeroMQ", cause)
}

impl Zmq {
    pub fn open(node: Arc<NodeContext>) -> Result<Self> {
        let own_port = OwnPort::open(node.clone())?;
        let sockets = Arc::new(Sockets::new(&node.config).map_err(cannot_start)?);
        let arrivals = Arc::new(Arrivals::new(node.clone()).map_err(cannot_start)?);
        node.poller.add(arrivals.as_fd(), ARRIVALS).map_err(cannot_start)?;
        node.poller.add(sockets.changes.as_fd(), CHANGES).map_err(cannot_start)?;
        let links = Arc::new(LinkTable::new(node.clone(), sockets.clone()).map_err(cannot_start)?);
        Ok(Self {
            outages: Mutex::new(Outages::new(node.clone(), links.clone())),
            uplink: Mutex::new(Uplink::new(node.clone(), sockets.clone(), links.clone())),
            clients: Mutex::new(ClientTable::new(node.clone(), sockets.clone())),
            node,
            sockets,
            own_port,
            arrivals,
            links,
        })
    }

    /// Tells a slot's link where its process is. Under this library's scheduler, the roster also shows which library
    /// the process runs.
    fn locate(&self, slot: &Slot) -> io::Result<()> {
        let library = match slot.process.pid {
            1.. => Library::Own,
            0 if slot.owner != NodeId::SCHEDULER && self.uplink.lock().is_stock() => Library::Unknown,
            0 => Library::Stock,
        };
        self.links.link(slot.owner).locate(slot, library)
    }

    /// An error says why the message is dropped.
    fn receive(&self, control: &mut dyn ControlSink, arrival: Arrival) -> std::result::Result<(), String> {
        let (own, its, role) = (self.sockets.wire, arrival.wire, self.node.config.role);
        if its != own {
            self.clients.lock().refuse_encoding(&arrival);
            let fault = format!(
                "it has the encoding {its}, and this node has PS_ZMQ_WIRE={own}. Set PS_ZMQ_WIRE={its} on every \
                 pslite_rs node if that is what the stock nodes use"
            );
            let Some(entry) = arrival.applicant() else { return Err(fault) };
            let process = process_at(&entry.host, entry.port);
            Err(format!("a {} ({process}) asks to join, but {fault}", entry.role))
        } else if matches!(arrival.header.control, Some(Control::Ack(_))) {
            Ok(())
        } else if role == Role::Scheduler {
            self.clients.lock().receive(control, arrival)
        } else if arrival.sender == Some(NodeId::SCHEDULER) {
            self.uplink.lock().receive(control, arrival.header)
        } else {
            Err(format!("it is for a scheduler, and this port belongs to a {role}. Check DMLC_PS_ROOT_PORT"))
        }
    }

    /// Takes in what has become of the connection of the dealer with this token.
    fn watch(&self, control: &mut dyn ControlSink, token: u64) {
        match token {
            UPLINK => self.uplink.lock().watch(control),
            HEARTBEATS => self.uplink.lock().heartbeats.watch(),
            FIRST_CLIENT.. => self.clients.lock().watch(control, token),
            _ => {
                if let Some(peer) = NodeId::from_number(token as i32) {
                    self.outages.lock().watch(peer);
                }
            }
        }
    }
}

impl<S: Sink> Backend<S> for Zmq {
    fn start(&self, sink: &Arc<S>) -> Result<()> {
        self.own_port.settle()?;
        let Some(socket) = self.own_port.bind(&self.sockets).map_err(cannot_start)? else { return Ok(()) };
        let (links, sink, arrivals) = (self.links.clone(), sink.clone(), self.arrivals.clone());
        self.node.spawn_io("ps-zmq", move || Reader::new(&links, &*sink, &arrivals).run(socket))
    }

    fn dial_scheduler(&self, _: SchedulerDial<'_>) -> Greeter<'_> {
        match Attempt::begin(&self.node, &self.own_port, &self.sockets) {
            Ok(attempt) => Box::new(|control| {
                self.uplink.lock().adopt(control, attempt);
                true
            }),
            Err(cause) => Box::new(move |control| {
                control.handle(Event::Uplink(UplinkEvent::Unreached(cause.to_string())));
                false
            }),
        }
    }

    fn reconnects_by_itself(&self) -> bool {
        true
    }

    fn post(&self, control: &mut dyn ControlSink, message: ControlMessage<ToScheduler>) {
        if self.node.config.role != Role::Scheduler {
            self.uplink.lock().post(control, message);
        } else if let ToScheduler::Barrier { group: Group::ALL, .. } = message.message {
            self.clients.lock().post_barriers(control);
        }
    }

    fn hang_up(&self, control: &dyn ControlSink) {
        // In a running job, the dealer makes its connection again by itself.
        if control.is_joining() {
            self.uplink.lock().hang_up();
        }
    }

    fn serve(&self, control: &mut dyn ControlSink, output: Output) {
        self.clients.lock().serve(control, output);
    }

    fn poll(&self, _: &Arc<S>, control: &mut dyn ControlSink, ready: Ready) -> bool {
        if ready.token == ARRIVALS {
            let Some(arrival) = self.arrivals.pop() else { return false };
            let sender = arrival.sender;
            if let Err(why) = self.receive(control, arrival) {
                self.arrivals.complain(sender, why);
            }
        } else {
            let Some(change) = self.sockets.changes.ready().next() else { return false };
            self.watch(control, change.token);
        }
        true
    }

    fn due(&self) -> Option<Duration> {
        let outages = self.outages.lock().due();
        outages.into_iter().chain(self.clients.lock().due()).min()
    }

    fn tick(&self, control: &mut dyn ControlSink) {
        // libzmq accepts and dials again on threads of its own, so there is no better moment.
        reserve_standard_descriptors();
        self.clients.lock().tick(control);
        self.outages.lock().tick(control, &mut self.uplink.lock());
    }

    fn silent_nodes(&self, limit: Duration) -> Vec<NodeId> {
        let mut heartbeats = Vec::from_iter(self.uplink.lock().stock_heartbeat());
        heartbeats.extend(self.clients.lock().stock_heartbeats());
        // A stock node's heartbeats come every whole second at best.
        let (limit, now) = (limit + Duration::from_secs(1), self.node.now());
        heartbeats.into_iter().filter(|&(_, last)| now - last > limit).map(|(id, _)| id).collect()
    }

    fn link_up(self: Arc<Self>, _: &Arc<S>, placement: &Arc<Placement>) -> Result<()> {
        let system = |cause| Error::system("set up the links", cause);
        let (mut own, mut peers) = (placement.me, placement.partners());
        if self.uplink.lock().is_stock() {
            // A stock scheduler counts no incarnations, and is told of barriers on the link to it.
            own.incarnation = 0;
            peers.push(NodeId::SCHEDULER);
        }
        self.links.context.set_own(own);
        placement.roster.all_slots().try_for_each(|slot| self.locate(slot)).map_err(system)?;
        peers.into_iter().try_for_each(|peer| self.outages.lock().connect(peer)).map_err(system)?;
        self.links.start_delivering(placement.clone());
        Ok(())
    }

    fn forget(&self, sink: &Arc<S>, peer: Holder, is_expected: bool) {
        let link = self.links.link(peer.id);
        if link.library() != Library::Own && !is_expected && !self.node.peers.has_left(peer.id) {
            self.node.log.warn(format_args!(
                "{} has closed its connection before the job's end, or been cut off. A stock node says no goodbye, so it counts as \
                 having left, but may have crashed: read its log",
                self.node.name_of(peer.id)
            ));
        }
        link.end(peer, None);
        sink.link_ended(peer, End::Left);
    }

    fn renew(&self, _: &S, peer: Holder) {
        self.links.link(peer.id).renew(peer);
    }

    fn relink(&self, _: &Arc<S>, _: &mut dyn ControlSink, peer: NodeId) -> Result<()> {
        let Some(placement) = self.node.placement() else { return Ok(()) };
        let system = |cause| Error::system(format_args!("link to {peer}"), cause);
        if let Some(slot) = placement.latest().slot(peer) {
            self.locate(slot).map_err(system)?;
        }
        if placement.partners().contains(&peer) {
            self.outages.lock().connect(peer).map_err(system)?;
        }
        Ok(())
    }

    fn send(&self, _: &S, to: NodeId, meta: Meta, payload: Payload<'_>, _: Urgency) -> Result<()> {
        let link = self.links.link(to);
        if meta.error && link.library() == Library::Stock {
            // A stock node would take a rejection for success.
            let reason = String::from_utf8_lossy(payload.content().host[BODY]);
            self.node.events.push(Event::Fail(format!(
                "it rejected a request of {to}, a stock node that cannot be told so: {reason}"
            )));
            return Ok(());
        }
        if let Some(trace) = &self.node.trace {
            trace.note(Step::Sent, to, &meta);
        }
        link.send(meta, payload)
    }

    fn queued_bytes(&self) -> Arc<AtomicU64> {
        self.links.queued_bytes.clone()
    }

    fn queued_around(&self, priority: i32) -> (u64, u64) {
        self.links.iter().fold((0, 0), |sums, link| link.meter.backlog().add_around(priority, sums))
    }

    fn pressure(&self, peer: NodeId, _: &Meta) -> Option<Pressure> {
        Some(self.links.get(peer)?.meter.backlog().pressure())
    }

    fn close_stream(&self, stream: Stream) {
        self.links.iter().for_each(|link| link.close_stream(stream));
    }

    fn link_statuses(&self) -> Vec<LinkStatus> {
        self.links.iter().map(Link::status).collect()
    }

    fn movement(&self) -> u64 {
        self.links.iter().map(Link::movement).fold(0, u64::wrapping_add)
    }

    fn statistics(&self) -> Statistics {
        let mut statistics = self.node.memory.statistics();
        self.node.peers.add_to(&mut statistics);
        statistics
    }

    fn links(&self) -> Vec<LinkInfo> {
        let Some(roster) = self.node.placement().map(|placement| placement.latest()) else {
            return Vec::new();
        };
        self.links.iter().filter_map(|link| link.info(&roster)).collect()
    }

    fn summary(&self) -> String {
        let peers: Vec<_> =
            self.links.iter().filter(|link| link.carries_data()).map(|link| link.id).collect();
        let to = if peers.is_empty() { String::new() } else { format!(" to {}", list(peers)) };
        format!("zmq ({}){to}", self.sockets.wire)
    }

    fn whereabouts(&self, peer: NodeId) -> String {
        self.links.link(peer).whereabouts()
    }

    fn send_fences(&self, _: &S) -> Result<()> {
        self.links.iter().filter(|link| link.has_unanswered()).try_for_each(Link::send_fences)
    }

    fn say_goodbye(&self, _: &S, failure: Option<&str>) {
        self.links.say_goodbye(failure);
    }

    fn stop(&self) {
        self.links.stop();
    }

    fn close(&self) {
        self.own_port.close();
        self.uplink.lock().hang_up();
        self.clients.lock().close();
        self.links.iter().for_each(|link| link.end(link.holder(), None));
        self.sockets.close();
    }
}
