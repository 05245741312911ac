//! The handshake that makes a data link, and the choice of its transport.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use socket2::Domain;

use super::Van;
use super::channel::{Channel, Patience, new_socket};
use super::listen::local_address;
use super::shm::{Remote, ShmPipe, segment_bytes};
use super::tcp::TcpPipe;
use crate::config::{Config, ShmCopy, Transport};
use crate::id::NodeId;
use crate::log::Log;
use crate::memory::Segment;
use crate::sys::{random, receive_descriptor, send_descriptor, wait_readable};
use crate::wire::control::{Endpoints, Greeting, LinkAnswer, LinkRequest, LocalEndpoint, Witness};

/// How long one address gets to accept a connection, before the next is tried.
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub(crate) enum Dialled {
    Linked,
    /// The peer is on its way out of the job.
    Leaving,
}

/// A failed attempt at a link.
enum Miss {
    /// Another way may still work.
    TryNext(io::Error),
    Fatal(io::Error),
    Leaving,
}

impl From<io::Error> for Miss {
    fn from(cause: io::Error) -> Self {
        Self::TryNext(cause)
    }
}

/// A node's identity and rules in handshakes.
pub(crate) struct Connector {
    config: Config,
    job: u64,
    me: NodeId,
    same_host: Option<LocalEndpoint>,
    source: Option<IpAddr>,
    /// Boxed, since peers know its address.
    witness: Box<u64>,
}

/// The pid of the process at the other end of a Unix socket, if it belongs to this user.
fn own_users_pid(socket: &impl AsFd) -> io::Result<libc::pid_t> {
    let (peer, own) = (getsockopt(socket, PeerCredentials)?, nix::unistd::geteuid().as_raw());
    if peer.uid() != own {
        return Err(io::Error::other(format!(
            "one end runs as user {} and the other as user {own}",
            peer.uid()
        )));
    }
    Ok(peer.pid())
}

impl Connector {
    pub fn new(
        config: Config,
        job: u64,
        me: NodeId,
        same_host: Option<LocalEndpoint>,
        source: Option<IpAddr>,
    ) -> io::Result<Self> {
        Ok(Self { config, job, me, same_host, source, witness: Box::new(random()?) })
    }

    fn witness(&self) -> Option<Witness> {
        let address = (&raw const *self.witness).expose_provenance() as u64;
        (self.config.shm_copy != ShmCopy::Ring).then_some(Witness { address, value: *self.witness })
    }

    fn segment_bytes(&self) -> usize {
        segment_bytes(self.config.num_workers.max(self.config.num_servers))
    }

    /// The peer's memory, if large values are to be read from it. Fails only under `PS_SHM_COPY=direct`.
    fn choose_copy(
        &self,
        peer: NodeId,
        pid: libc::pid_t,
        witness: Option<Witness>,
        log: &Log,
    ) -> io::Result<Option<Remote>> {
        if self.config.shm_copy == ShmCopy::Ring {
            return Ok(None);
        }
        let offered = witness.ok_or_else(|| io::Error::other("it has PS_SHM_COPY=ring"));
        offered.and_then(|witness| Remote::probe(pid, witness)).map(Some).or_else(|cause| {
            let problem = format!("{} cannot read the memory of {peer}: {cause}", self.me);
            if self.config.shm_copy == ShmCopy::Direct {
                return Err(io::Error::other(format!("PS_SHM_COPY=direct, but {problem}")));
            }
            log.verbose(1, format_args!("large values come through the ring, since {problem}"));
            Ok(None)
        })
    }

    fn check_tcp(&self, channel: &Channel, peer: NodeId) -> io::Result<()> {
        let is_remote = channel
            .addresses()
            .is_some_and(|(here, there)| here.ip() != there.ip() && !there.ip().is_loopback());
        match &self.config.rdma_required_by {
            Some(setting) if is_remote && peer != NodeId::SCHEDULER && self.me != NodeId::SCHEDULER => {
                Err(io::Error::other(format!(
                    "{setting} asks for RDMA between hosts, which this version lacks; set PS_TRANSPORT=tcp"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Links to a peer by the first way that works, or says what went wrong with each.
    pub fn dial(
        &self,
        van: &Van,
        peer: NodeId,
        endpoints: &Endpoints,
        is_cancelled: &dyn Fn() -> bool,
        log: &Log,
    ) -> Result<Dialled, String> {
        let transport = if peer == NodeId::SCHEDULER { Transport::Tcp } else { self.config.transport };
        let patience = Patience { limit: self.config.peer_timeout, is_cancelled };
        let mut misses = Vec::new();
        let mut attempt = |way: String, result: Result<(), Miss>| match result {
            Ok(()) => {
                log.verbose(1, format_args!("linked to {peer} by {way}"));
                Some(Ok(Dialled::Linked))
            }
            Err(Miss::Leaving) => Some(Ok(Dialled::Leaving)),
            Err(Miss::Fatal(cause)) => Some(Err(format!("{way}: {cause}"))),
            Err(Miss::TryNext(cause)) => {
                log.verbose(1, format_args!("no link to {peer} by {way}: {cause}"));
                misses.push(format!("{way}: {cause}"));
                None
            }
        };
        if transport != Transport::Tcp {
            let endpoint =
                endpoints.same_host.ok_or_else(|| io::Error::other("its settings forbid that").into());
            let result = endpoint.and_then(|endpoint| self.dial_local(van, peer, endpoint, patience, log));
            if let Some(result) = attempt("shared memory".into(), result) {
                return result;
            }
        }
        for &address in endpoints.addresses.iter().filter(|_| transport != Transport::Shm) {
            if let Some(result) =
                attempt(format!("TCP to {address}"), self.dial_tcp(van, peer, address, patience))
            {
                return result;
            }
        }
        if transport == Transport::Shm {
            misses.push("PS_TRANSPORT=shm allows no other way".into());
        } else if endpoints.addresses.is_empty() {
            misses.push("it accepts only shared memory".into());
        }
        Err(misses.join("; "))
    }

    fn ask(
        &self,
        channel: &mut Channel,
        to: NodeId,
        nonce: Option<u64>,
        patience: Patience<'_>,
    ) -> Result<Option<Witness>, Miss> {
        let witness = nonce.and(self.witness());
        channel.send(&Greeting::Link(LinkRequest { job: self.job, from: self.me, to, nonce, witness }));
        match channel.await_answer(patience)? {
            LinkAnswer::Refused { reason } => Err(io::Error::other(format!("refused: {reason}")).into()),
            LinkAnswer::Leaving => Err(Miss::Leaving),
            LinkAnswer::Accepted { witness } => Ok(witness),
        }
    }

    fn dial_tcp(
        &self,
        van: &Van,
        peer: NodeId,
        address: SocketAddr,
        patience: Patience<'_>,
    ) -> Result<(), Miss> {
        let source = self.source.filter(|_| peer != NodeId::SCHEDULER);
        let mut channel =
            Channel::dial(address, source, Patience { limit: Some(CONNECT_LIMIT), ..patience })?;
        self.check_tcp(&channel, peer).map_err(Miss::Fatal)?;
        self.ask(&mut channel, peer, None, patience)?;
        let pipe = TcpPipe::new(channel.into_socket(), self.config.peer_timeout);
        pipe.and_then(|pipe| van.attach(peer, Box::new(pipe))).map_err(Miss::Fatal)
    }

    fn dial_local(
        &self,
        van: &Van,
        peer: NodeId,
        endpoint: LocalEndpoint,
        patience: Patience<'_>,
        log: &Log,
    ) -> Result<(), Miss> {
        let socket = new_socket(Domain::UNIX)?;
        patience.retry(|step| match socket.connect(&local_address(endpoint)) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                std::thread::sleep(step);
                Ok(None)
            }
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                Err(io::Error::other("it is on another host, or in another network namespace"))
            }
            connected => connected.map(Some),
        })?;
        let pid = own_users_pid(&*socket)?;
        let mut channel = Channel::new(socket);
        let witness =
            self.ask(&mut channel, peer, Some(endpoint.nonce), patience).map_err(|miss| match miss {
                Miss::TryNext(cause) if self.config.shm_copy == ShmCopy::Direct => Miss::Fatal(cause),
                other => other,
            })?;

        let finish = || {
            patience.retry(|step| Ok(wait_readable([channel.as_fd()], Some(step))[0].then_some(())))?;
            let segment = Segment::open(&*receive_descriptor(channel.as_fd())?, self.segment_bytes())?;
            let chosen = self.choose_copy(peer, pid, witness, log);
            let remote = chosen.as_ref().ok().copied().flatten();
            // Attached even so: dropping the pipe would look like a crash, and hide the cause.
            van.attach(peer, Box::new(ShmPipe::new(channel.into_socket(), segment, false, remote)))?;
            chosen.map(drop)
        };
        finish().map_err(Miss::Fatal)
    }

    /// Answers a request for a link, without blocking. `is_member` says whether its sender's id exists.
    pub fn accept(
        &self,
        van: &Van,
        mut channel: Channel,
        request: &LinkRequest,
        is_member: bool,
        log: &Log,
    ) -> io::Result<()> {
        let LinkRequest { job, from, to, .. } = *request;
        let checked = if job != self.job {
            Err(io::Error::other(format!(
                "the request is for job {job:016x}, and this is job {:016x}",
                self.job
            )))
        } else if to != self.me {
            Err(io::Error::other(format!("the request is for {to}, and this is {}", self.me)))
        } else if !is_member || from == self.me || van.is_attached(from) {
            Err(io::Error::other(format!("{to} expects no link from {from}")))
        } else if channel.addresses().is_some() {
            self.check_tcp(&channel, from)
        } else {
            return self.accept_local(van, channel, request, log);
        };
        checked.inspect_err(|cause| channel.send(&LinkAnswer::Refused { reason: cause.to_string() }))?;
        channel.send(&LinkAnswer::Accepted { witness: None });
        van.attach(from, Box::new(TcpPipe::new(channel.into_socket(), self.config.peer_timeout)?))
    }

    fn accept_local(
        &self,
        van: &Van,
        mut channel: Channel,
        request: &LinkRequest,
        log: &Log,
    ) -> io::Result<()> {
        let prepare = || {
            let pid = own_users_pid(&channel)?;
            if self.same_host.is_none_or(|endpoint| Some(endpoint.nonce) != request.nonce) {
                return Err(io::Error::other("the request lacks this node's nonce"));
            }
            let remote = self.choose_copy(request.from, pid, request.witness, log)?;
            Ok((remote, Segment::create(self.segment_bytes())?))
        };
        let (remote, (segment, file)) = prepare()
            .inspect_err(|cause| channel.send(&LinkAnswer::Refused { reason: cause.to_string() }))?;
        channel.send(&LinkAnswer::Accepted { witness: self.witness() });
        send_descriptor(channel.as_fd(), file.as_fd())?;
        van.attach(request.from, Box::new(ShmPipe::new(channel.into_socket(), segment, true, remote)))
    }
}
