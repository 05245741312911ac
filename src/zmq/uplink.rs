//! A worker's or server's connection to the scheduler, which shows only in its first answer whether it is a stock one.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use super::address::OwnPort;
use super::codec::{Control, Entry, Extension, Header};
use super::dealer::{Dealer, Sockets};
use super::heartbeats::HeartbeatDealer;
use super::links::LinkTable;
use super::proxy::{Action, Proxy};
use crate::backend::{ControlSink, Event, NodeContext, UplinkEvent};
use crate::base::config::Config;
use crate::base::id::NodeId;
use crate::base::sys::random;
use crate::transport::CLOSED_WITHOUT_GOODBYE;
use crate::wire::control::{ControlMessage, Join, ListenAddresses, Process, ToScheduler};

/// The token of the uplink's dealer.
pub(super) const UPLINK: u64 = u64::MAX;
/// A scheduler that hangs up this soon after a request may have crashed on it. A crash may first write a core.
const AT_ONCE: Duration = Duration::from_secs(3);

/// One attempt to join. The one that succeeds lasts for the job.
pub(super) struct Attempt {
    number: u64,
    join: Join,
    entry: Entry,
    /// Under a stock scheduler, only until the start. The link's dealer then takes over, since it has the node's id.
    dealer: Option<Dealer>,
    /// `None` once the scheduler has proved to be this library's.
    proxy: Option<Proxy>,
    /// When the request was sent.
    asked: Option<Duration>,
}

impl Attempt {
    /// Blocks while the scheduler's name is resolved. libzmq then connects in the background.
    pub fn begin(node: &NodeContext, own_port: &OwnPort, sockets: &Arc<Sockets>) -> io::Result<Self> {
        let Config { role, rank, ref root_host, root_port, .. } = node.config;
        let unresolved = |cause| io::Error::other(format!("the name does not resolve ({cause})"));
        let roots = (root_host.as_str(), root_port).to_socket_addrs().map_err(unresolved)?;
        // A stock scheduler has no IPv6.
        let root = roots.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let own = own_port.address(root)?;
        let (address, port, number) = (own.ip(), own.port(), random()?);
        let listen = ListenAddresses { addresses: vec![own], is_fixed: true, ..ListenAddresses::default() };
        let join = node.join_request(Process { address: Some(address), listen, ..node.process.clone() });
        let entry =
            Entry { role, id: None, host: address.to_string(), port, is_recovery: false, customer: 0, rank };
        // To a stock scheduler, an identity that is not "ps" and a number is that of a newcomer.
        let endpoint = sockets.endpoint(&root.ip().to_string(), root.port());
        let dealer = sockets.dial(&endpoint, &format!("rs{number:x}"), UPLINK)?;
        let proxy = Proxy::new(entry.clone());
        Ok(Self { number, join, entry, dealer: Some(dealer), proxy: Some(proxy), asked: None })
    }
}

pub(super) struct Uplink {
    node: Arc<NodeContext>,
    sockets: Arc<Sockets>,
    links: Arc<LinkTable>,
    attempt: Option<Attempt>,
    /// Used only under a stock scheduler.
    pub heartbeats: HeartbeatDealer,
    has_warned: bool,
}

impl Uplink {
    pub fn new(node: Arc<NodeContext>, sockets: Arc<Sockets>, links: Arc<LinkTable>) -> Self {
        Self {
            node,
            sockets,
            links,
            attempt: None,
            heartbeats: HeartbeatDealer::default(),
            has_warned: false,
        }
    }

    pub fn adopt(&mut self, control: &mut dyn ControlSink, attempt: Attempt) {
        self.attempt = Some(attempt);
        // Its dealer may be connected already.
        self.watch(control);
    }

    pub fn hang_up(&mut self) {
        self.attempt = None;
        self.heartbeats = HeartbeatDealer::default();
    }

    fn started_proxy(&self) -> Option<&Proxy> {
        self.attempt.as_ref()?.proxy.as_ref().filter(|proxy| proxy.has_started())
    }

    /// Whether the job runs under a stock scheduler.
    pub fn is_stock(&self) -> bool {
        self.started_proxy().is_some()
    }

    /// When a stock scheduler last answered a heartbeat.
    pub fn stock_heartbeat(&self) -> Option<(NodeId, Duration)> {
        self.started_proxy().map(|proxy| (NodeId::SCHEDULER, proxy.last_heartbeat))
    }

    /// Takes in what has become of the dealer's connection.
    pub fn watch(&mut self, control: &mut dyn ControlSink) {
        let now = self.node.now();
        while let Some(Attempt { dealer: Some(dealer), number, join, entry, asked, proxy }) =
            &mut self.attempt
        {
            let was_up = dealer.is_up;
            if !dealer.advance() {
                return;
            }
            if dealer.is_up {
                if asked.replace(now).is_none() {
                    let extension = Extension::Join { call: *number, join: Box::new(join.clone()) };
                    dealer
                        .send(&self.sockets.control(Control::AddNode(vec![entry.clone()]), Some(extension)));
                }
                control.handle(Event::Uplink(UplinkEvent::Connected));
            } else if control.is_joining() {
                let is_unanswered = proxy.is_some() && asked.is_some_and(|asked| now - asked < AT_ONCE);
                return self.start_over(control, was_up, is_unanswered);
            } else if was_up {
                control.handle(Event::Uplink(UplinkEvent::Lost(CLOSED_WITHOUT_GOODBYE.into())));
            }
        }
    }

    /// `is_unanswered` says that the scheduler has hung up at once, in place of an answer.
    fn start_over(&mut self, control: &mut dyn ControlSink, was_up: bool, is_unanswered: bool) {
        let Config { zmq_wire: wire, root_host, root_port, .. } = &self.node.config;
        let why = if !was_up {
            "what listens there does not speak ZeroMQ. If it is a pslite_rs scheduler, give it PS_TRANSPORT=zmq too, \
             or take that from this node"
                .into()
        } else if is_unanswered {
            format!(
                "it has hung up on this node's request to join. A stock scheduler crashes on another encoding than its \
                 own, so check PS_ZMQ_WIRE={wire}: MXNet has dmlc, BytePS from PyPI byteps, and its master byteps-master"
            )
        } else {
            "its connection has closed".into()
        };
        if (!was_up || is_unanswered) && !std::mem::replace(&mut self.has_warned, true) {
            self.node
                .log
                .warn(format_args!("cannot join the scheduler at {root_host}, port {root_port}: {why}"));
        }
        control.handle(Event::Uplink(UplinkEvent::Lost(why)));
        self.hang_up();
    }

    pub fn post(&mut self, control: &mut dyn ControlSink, message: ControlMessage<ToScheduler>) {
        match &mut self.attempt {
            Some(Attempt { asked: Some(_), proxy: Some(proxy), .. }) => {
                proxy.hear_member(message, &self.node.config, self.node.now());
                self.run_proxy(control);
            }
            Some(Attempt { asked: Some(_), dealer: Some(dealer), .. }) if dealer.is_up => {
                dealer.send(&self.sockets.extension_only(Extension::ControlMessage(message)));
            }
            // The messages that must arrive are sent again once there is a connection.
            _ => {}
        }
    }

    /// Takes a message of the scheduler. An error says why it is dropped.
    pub fn receive(&mut self, control: &mut dyn ControlSink, header: Header) -> Result<(), String> {
        let Some(attempt) = &mut self.attempt else { return Ok(()) };
        match (header.extension, header.control, &mut attempt.proxy) {
            (Some(Extension::Answer { call, .. }), ..) if call != attempt.number => {}
            (Some(Extension::Answer { answer, .. }), _, proxy)
                if !proxy.as_ref().is_some_and(Proxy::has_started) =>
            {
                if proxy.take().is_some() {
                    // The scheduler has had none of the control messages so far.
                    control.handle(Event::Uplink(UplinkEvent::Connected));
                }
                control.handle(Event::Uplink(UplinkEvent::Received(answer)));
            }
            (None, Some(command), Some(proxy)) => {
                proxy.hear_scheduler(command, &self.node.config, &attempt.join.process, self.node.now())?;
                if proxy.has_started() {
                    attempt.dealer = None;
                }
                self.run_proxy(control);
            }
            _ => return Err("it is out of place".into()),
        }
        Ok(())
    }

    pub fn lose_stock_scheduler(&mut self, control: &mut dyn ControlSink) {
        if let Some(Attempt { proxy: Some(proxy), .. }) = &mut self.attempt {
            proxy.lose_scheduler();
        }
        self.run_proxy(control);
    }

    fn run_proxy(&mut self, control: &mut dyn ControlSink) {
        let Some(Attempt { proxy: Some(proxy), dealer, .. }) = &mut self.attempt else { return };
        let link = self.links.link(NodeId::SCHEDULER);
        while let Some(action) = proxy.actions.pop_front() {
            match (action, &mut *dealer) {
                (Action::Tell(answer), _) => control.handle(Event::Uplink(UplinkEvent::Received(answer))),
                (Action::Send(command), Some(dealer)) => {
                    dealer.send(&self.sockets.control(command, Some(Extension::Slot)));
                }
                (Action::Send(heartbeat @ Control::Heartbeat(_)), None) => {
                    if let Some(placement) = self.node.placement() {
                        self.heartbeats.send(&self.sockets, &link.endpoint(), placement.me.id, heartbeat);
                    }
                }
                (Action::Send(command), None) => {
                    if let Err(error) = link.send_control(&self.sockets.control(command, None)) {
                        control.handle(Event::Fail(error.to_string()));
                    }
                }
            }
        }
    }
}
