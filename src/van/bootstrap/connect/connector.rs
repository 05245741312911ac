//! The handshake that makes a data link, from either end.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::candidates::{CONNECT_LIMITS, Candidates};
use super::channel::{Channel, GREETING_BYTES};
use super::dial_error::{DialError, out_of_place};
use super::handshake::TcpDial;
use super::rdma::{Rails, RdmaSetup};
use super::shm::ShmSetup;
use super::tcp::flows_between;
use crate::backend::Sink;
use crate::backend::dial::WaitLimit;
use crate::backend::listen::dial_advice;
use crate::base::config::{Config, ShmCopy, TransportChoice};
use crate::base::id::NodeId;
use crate::base::sync::wait_until;
use crate::diag::log::Log;
use crate::transport::rdma::LinkPorts;
use crate::transport::tcp::{self, TcpTransport};
use crate::van::link::BROKEN_AT_PEER;
use crate::van::link_table::LinkTable;
use crate::wire::control::{
    Answer, Greeting, Holder, LinkRequest, ListenAddresses, PortOffer, UnixAddress, Witness,
};

/// Between two tries of rails for a link on which TCP stands in.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub(crate) enum Linked {
    Anew,
    /// A link that existed goes on over the connection with this number.
    Again(u64),
    /// No link, since the peer is on its way out of the job.
    Leaving,
    /// No link by this dial, since the peer is dialling too, and its connection will carry the link.
    Crossed,
}

/// A failed attempt at a link.
enum Miss {
    /// Another candidate may still work.
    TryNext(DialError),
    Fatal(DialError),
    /// The peer has answered, and wants no link by this connection.
    Declined(Linked),
}

impl<T: Into<DialError>> From<T> for Miss {
    fn from(error: T) -> Self {
        Self::TryNext(error.into())
    }
}

fn fatal(cause: io::Error) -> Miss {
    Miss::Fatal(cause.into())
}

/// The bytes that the peer has received, and its witness.
fn acceptance(answer: Answer) -> Result<(u64, Option<Witness>), Miss> {
    match answer {
        Answer::Accepted { received, witness } => Ok((received, witness)),
        Answer::Leaving => Err(Miss::Declined(Linked::Leaving)),
        Answer::Crossed => Err(Miss::Declined(Linked::Crossed)),
        _ => Err(out_of_place().into()),
    }
}

/// What a dialler has opened for one link.
pub(crate) struct Incoming {
    /// The connection on which its request has come.
    pub channel: Channel,
    pub further_flows: Vec<Channel>,
    pub rails: Rails,
}

/// Tells a dialler why it gets no link, and returns that error.
fn refuse(channel: &mut Channel, cause: io::Error) -> io::Error {
    channel.send(&Answer::Refused { reason: cause.to_string() });
    cause
}

/// A node's identity and rules in handshakes.
pub(crate) struct Connector {
    links: Arc<LinkTable>,
    config: Config,
    job: u64,
    me: Holder,
    /// The address of this node's links, if a setting gives one.
    source: Option<IpAddr>,
    /// The number of the next connection that it dials.
    next_connection: AtomicU64,
    shm: ShmSetup,
    rdma: RdmaSetup,
}

impl Connector {
    pub fn new(
        links: Arc<LinkTable>,
        config: Config,
        job: u64,
        me: Holder,
        same_host: Option<UnixAddress>,
        source: Option<IpAddr>,
    ) -> io::Result<Self> {
        let shm = ShmSetup::new(links.clone(), &config, me.id, same_host)?;
        let rdma = RdmaSetup::new(links.clone(), config.clone(), me.id, source);
        Ok(Self { links, config, job, me, source, next_connection: 1.into(), shm, rdma })
    }

    /// Links to a peer by the first candidate that works, or says what went wrong with each.
    pub fn dial(
        &self,
        peer: Holder,
        listen: &ListenAddresses,
        is_cancelled: &dyn Fn() -> bool,
        log: &Log,
    ) -> Result<Linked, String> {
        let (is_scheduler, timeout) = (peer.id == NodeId::SCHEDULER, self.config.peer_timeout);
        let transport = if is_scheduler { TransportChoice::Tcp } else { self.config.transport };
        let outage_limit = self.config.reconnect_timeout.into_iter().chain(timeout).min();
        let mut candidates = Candidates::new(
            &listen.addresses,
            transport,
            self.config.allows_shm && !is_scheduler,
            outage_limit,
        );
        while let Some(candidate) = candidates.next().filter(|_| !is_cancelled()) {
            let result = match candidate.address {
                Some(address) => {
                    let wait = WaitLimit { limit: candidate.answer_limit(timeout), is_cancelled };
                    let tcp_dial = self.tcp_dial(peer, address, candidate.connect_limit(timeout), wait);
                    tcp_dial
                        .open_tested()
                        .map_err(Miss::from)
                        .and_then(|channel| self.link_over(peer, channel, tcp_dial, log))
                }
                None => {
                    self.dial_local(peer, listen.same_host, WaitLimit { limit: timeout, is_cancelled }, log)
                }
            };
            match result {
                Ok(linked) => {
                    log.verbose(1, format_args!("linked to {} by {candidate}", peer.id));
                    if let Some(fault) = candidates.fault_before(candidate) {
                        log.warn(format_args!(
                            "linked to {} by {candidate}, since its first choice failed. {fault}",
                            peer.id
                        ));
                    }
                    return Ok(linked);
                }
                Err(Miss::Declined(outcome)) => return Ok(outcome),
                Err(Miss::Fatal(error)) => return Err(format!("{candidate}: {error}")),
                Err(Miss::TryNext(error)) => {
                    log.verbose(1, format_args!("no link to {} by {candidate}: {error}", peer.id));
                    candidates.note_miss(candidate, error);
                }
            }
        }
        Err(candidates.explain(&dial_advice(listen, &self.config, self.source)))
    }

    /// If TCP stands in for RDMA on a link, tries rails out now and then. Returns whether some work before it is cancelled.
    pub fn await_rails(
        &self,
        peer: Holder,
        address: SocketAddr,
        is_cancelled: &dyn Fn() -> bool,
        log: &Log,
    ) -> bool {
        let wait = WaitLimit { limit: self.config.peer_timeout, is_cancelled };
        // The peer drops a connection that ends before its verdict, and the link hears nothing of it.
        let try_out = || {
            let mut channel = self.tcp_dial(peer, address, CONNECT_LIMITS[0], wait).open().ok()?;
            let ports = self.rdma.offer_ports(&channel, peer, log)?.ok()?;
            let request = LinkRequest { ports: Some(Ok(ports.offers())), ..self.request(peer) };
            let answer = channel.ask(&Greeting::Link(request), GREETING_BYTES, wait).ok()?;
            self.rdma.follow(&mut channel, &ports, answer, peer.id, is_cancelled).ok()
        };
        let longer = |pause: &Duration| Some(LONGEST_PAUSE.min(*pause * 2));
        std::iter::successors(self.rdma.pause_before_retry(peer), longer)
            .take_while(|&pause| !wait_until(Some(pause), is_cancelled))
            .any(|_| try_out().is_some_and(|rails| rails.exist()))
    }

    /// One try at a new connection for a link whose last one has broken.
    pub fn redial(
        &self,
        peer: Holder,
        address: SocketAddr,
        is_cancelled: &dyn Fn() -> bool,
        log: &Log,
    ) -> Result<Linked, String> {
        // A connection that hangs must not use up all the time that the link has.
        let wait = WaitLimit { limit: self.config.peer_timeout.map(|timeout| timeout / 4), is_cancelled };
        let tcp_dial = self.tcp_dial(peer, address, CONNECT_LIMITS[0], wait);
        let opened = tcp_dial.open().map_err(Miss::from);
        match opened.and_then(|channel| self.link_over(peer, channel, tcp_dial, log)) {
            Ok(outcome) | Err(Miss::Declined(outcome)) => Ok(outcome),
            Err(Miss::TryNext(error) | Miss::Fatal(error)) => Err(format!("dialling {address}: {error}")),
        }
    }

    fn tcp_dial<'a>(
        &'a self,
        peer: Holder,
        address: SocketAddr,
        connect_limit: Duration,
        wait: WaitLimit<'a>,
    ) -> TcpDial<'a> {
        // A packet from loopback cannot leave the host.
        let can_reach = |source: &IpAddr| !source.is_loopback() || address.ip().is_loopback();
        let source = self.source.filter(|source| peer.id != NodeId::SCHEDULER && can_reach(source));
        TcpDial { address, source, token: self.config.token.as_ref(), connect_limit, wait }
    }

    fn request(&self, to: Holder) -> LinkRequest {
        LinkRequest {
            job: self.job,
            from: self.me,
            to,
            connection: self.next_connection.fetch_add(1, Relaxed),
            // The count cannot change meanwhile, since the link has no connection.
            received: self.links.to(to).map_or(0, |link| link.state.received.load(Relaxed)),
            nonce: None,
            witness: None,
            ports: None,
            flows: 1,
        }
    }

    /// Makes an RDMA link by way of a TCP connection, or else a link of that connection.
    fn link_over(
        &self,
        peer: Holder,
        mut channel: Channel,
        tcp_dial: TcpDial<'_>,
        log: &Log,
    ) -> Result<Linked, Miss> {
        let ports = self.rdma.offer_ports(&channel, peer, log);
        let lack = ports.as_ref().and_then(|ports| ports.as_ref().err());
        self.rdma.check(&channel, lack, peer.id, log).map_err(fatal)?;
        let flows = flows_between(&self.config, self.me.id, peer.id, channel.is_remote());
        let offers = ports
            .as_ref()
            .map(|ports| ports.as_ref().map(LinkPorts::offers).map_err(|lack| lack.why.clone()));
        let request = LinkRequest { flows, ports: offers, ..self.request(peer) };
        // If the link is to be TCP, the peer must have the further flows before it gives its last answer.
        let further_flows =
            |has_rails| if has_rails { Ok(Vec::new()) } else { tcp_dial.open_further(&request) };
        let (mut further, mut rails) =
            (further_flows(matches!(request.ports, Some(Ok(_))))?, Rails::default());
        let mut answer = channel.ask(&Greeting::Link(request.clone()), GREETING_BYTES, tcp_dial.wait)?;
        if let (Answer::Rails { .. }, Some(Ok(ports))) = (&answer, &ports) {
            // The peer may attach the link at the verdict, and then takes no other for a new one.
            let wait = WaitLimit { limit: self.config.peer_timeout, ..tcp_dial.wait };
            rails = self.rdma.follow(&mut channel, ports, answer, peer.id, wait.is_cancelled)?;
            self.rdma.check(&channel, rails.lack(), peer.id, log).map_err(fatal)?;
            further = further_flows(rails.exist())?;
            answer = channel.ask(&rails.verdict(), GREETING_BYTES, wait)?;
        }
        let (received, _) = acceptance(answer)?;
        let incoming = Incoming { channel, further_flows: further, rails };
        Ok(self.attach(peer, incoming, request.connection, true, received, log)?)
    }

    fn dial_local(
        &self,
        peer: Holder,
        listener: Option<UnixAddress>,
        wait: WaitLimit<'_>,
        log: &Log,
    ) -> Result<Linked, Miss> {
        let listener = listener.ok_or_else(|| io::Error::other("its settings forbid that"))?;
        let (mut channel, pid) = ShmSetup::connect(listener, wait)?;
        channel.prove(self.config.token.as_ref(), wait)?;
        let request =
            LinkRequest { nonce: Some(listener.nonce), witness: self.shm.witness(), ..self.request(peer) };
        let answer = channel.ask(&Greeting::Link(request), GREETING_BYTES, wait).map_err(Miss::from);
        let (_, witness) = answer.and_then(acceptance).map_err(|miss| match miss {
            Miss::TryNext(error) if self.config.shm_copy == ShmCopy::Direct => Miss::Fatal(error),
            other => other,
        })?;
        self.shm.finish_dial(peer, channel, pid, witness, wait, log).map_err(fatal)?;
        Ok(Linked::Anew)
    }

    /// Makes a link of a TCP connection and its rails, or gives them to the link that lacks a connection.
    fn attach(
        &self,
        peer: Holder,
        Incoming { channel, further_flows, rails }: Incoming,
        number: u64,
        is_dialled: bool,
        received: u64,
        log: &Log,
    ) -> io::Result<Linked> {
        let flows: Vec<_> = [channel].into_iter().chain(further_flows).map(Channel::into_socket).collect();
        let connection = tcp::prepare(&flows, number, is_dialled, self.config.peer_timeout)?;
        let rdma = self.rdma.connect(peer, rails, number, log)?;
        if let Some(link) = self.links.attached_to(peer) {
            link.resume(flows, rdma.map(|rdma| Box::new(rdma) as _), connection, received)?;
            self.links.context.io_thread.wake_now();
            return Ok(Linked::Again(number));
        }
        let tcp = TcpTransport::new(flows, connection, self.config.most_ranks());
        self.links.attach(peer, self.rdma.transport(tcp, rdma))?;
        Ok(Linked::Anew)
    }

    /// Why a request is for another node, if it is.
    pub fn misdirection(&self, LinkRequest { job, to, .. }: &LinkRequest) -> Option<String> {
        let name = |node: &Holder| format!("{} (incarnation {})", node.id, node.incarnation);
        if *job != self.job {
            Some(format!("the request is for job {job:016x}, and this is job {:016x}", self.job))
        } else if *to != self.me {
            Some(format!("the request is for {}, and this is {}", name(to), name(&self.me)))
        } else {
            None
        }
    }

    /// Agrees on rails with a dialler that offers ports. It blocks, so the control thread must leave it to another.
    pub fn answer_rails(
        &self,
        channel: &mut Channel,
        offers: &[PortOffer],
        peer: Holder,
        is_cancelled: &dyn Fn() -> bool,
        log: &Log,
    ) -> io::Result<Rails> {
        self.rdma.lead(channel, offers, peer, is_cancelled, log)
    }

    /// Checks a request. Returns the bytes that its link has read so far, which is 0 for a new one.
    fn admit(
        &self,
        sink: &impl Sink,
        incoming: &Incoming,
        request: &LinkRequest,
        is_member: bool,
        log: &Log,
    ) -> io::Result<u64> {
        if let Some(reason) = self.misdirection(request) {
            return Err(io::Error::other(reason));
        }
        let from = request.from;
        let unexpected = || io::Error::other(format!("{} expects no link from {}", self.me.id, from.id));
        if !is_member || from.id == self.me.id {
            return Err(unexpected());
        }
        self.rdma.check(&incoming.channel, incoming.rails.lack(), from.id, log)?;
        let Some(link) = self.links.attached_to(from) else { return Ok(0) };
        if !incoming.channel.is_tcp() || link.connection().is_none_or(|connection| connection.is_dialled) {
            return Err(unexpected());
        }
        link.interrupt_before(sink, request.connection, BROKEN_AT_PEER).ok_or_else(unexpected)
    }

    /// Answers a request for a link, without blocking. `is_member` says whether its sender is alive and in the job.
    pub fn accept(
        &self,
        sink: &impl Sink,
        incoming: Incoming,
        request: &LinkRequest,
        is_member: bool,
        log: &Log,
    ) -> io::Result<Linked> {
        let admitted = self.admit(sink, &incoming, request, is_member, log);
        let Incoming { mut channel, further_flows, rails } = incoming;
        let received = admitted.map_err(|cause| refuse(&mut channel, cause))?;
        if !channel.is_tcp() {
            let prepared =
                self.shm.prepare(&channel, request, log).map_err(|cause| refuse(&mut channel, cause))?;
            channel.send(&Answer::Accepted { received: 0, witness: self.shm.witness() });
            return self.shm.finish_accept(request.from, channel, prepared).map(|()| Linked::Anew);
        }
        let flows = 1 + further_flows.len();
        if !rails.exist() && flows != usize::from(request.flows) {
            let reason = format!(
                "only {flows} of the link's {} flows have reached {} (PS_TCP_FLOWS=1 needs no others)",
                request.flows, self.me.id
            );
            channel.send(&Answer::Retry { reason: reason.clone() });
            return Err(io::Error::new(ErrorKind::ConnectionAborted, reason));
        }
        channel.send(&Answer::Accepted { received, witness: None });
        let incoming = Incoming { channel, further_flows, rails };
        self.attach(request.from, incoming, request.connection, false, request.received, log)
    }
}
