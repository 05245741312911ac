//! The handshake that makes a data link, and the choice of its transport.

mod accept;
pub(crate) mod channel;
mod dial;
mod flows;
pub(crate) mod handshake;
mod rails;

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use self::channel::Channel;
use super::Van;
use crate::base::config::{Config, ShmCopy};
use crate::base::id::NodeId;
use crate::base::sys::random;
use crate::diag::log::Log;
use crate::transport::shm::{Remote, segment_bytes};
use crate::transport::tcp::{Connection, TcpPipe};
use crate::wire::control::{Holder, LocalEndpoint, Witness};

pub(crate) use flows::FLOWS_PER_NODE;
pub(crate) use rails::Rails;

pub(crate) enum Linked {
    Anew,
    /// A link that existed goes on over the connection with this number.
    Again(u64),
    /// No link, since the peer is on its way out of the job.
    Leaving,
    /// No link by this dial, since the peer is dialling too, and its connection will carry the link.
    Crossed,
}

/// A node's identity and rules in handshakes.
pub(crate) struct Connector {
    config: Config,
    job: u64,
    me: Holder,
    same_host: Option<LocalEndpoint>,
    source: Option<IpAddr>,
    /// Boxed, since peers know its address.
    witness: Box<u64>,
    requests: AtomicU64,
    has_explained_tcp: AtomicBool,
}

/// The pid of the process at the other end of a Unix socket, if it belongs to this user.
pub(crate) fn own_users_pid(socket: &impl AsFd) -> io::Result<libc::pid_t> {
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
        me: Holder,
        same_host: Option<LocalEndpoint>,
        source: Option<IpAddr>,
    ) -> io::Result<Self> {
        Ok(Self {
            config,
            job,
            me,
            same_host,
            source,
            witness: Box::new(random()?),
            requests: 1.into(),
            has_explained_tcp: false.into(),
        })
    }

    fn witness(&self) -> Option<Witness> {
        let address = (&raw const *self.witness).expose_provenance() as u64;
        (self.config.shm_copy != ShmCopy::Ring).then_some(Witness { address, value: *self.witness })
    }

    /// How many links the busier role has.
    fn peers(&self) -> u32 {
        self.config.num_workers.max(self.config.num_servers)
    }

    fn segment_bytes(&self) -> usize {
        segment_bytes(self.peers())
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
            let problem = format!("{} cannot read the memory of {peer}: {cause}", self.me.id);
            if self.config.shm_copy == ShmCopy::Direct {
                return Err(io::Error::other(format!("PS_SHM_COPY=direct, but {problem}")));
            }
            log.verbose(1, format_args!("large values come through the ring, since {problem}"));
            Ok(None)
        })
    }

    /// Makes a link of a TCP connection, or gives it to the link that lacks one.
    fn attach_tcp(
        &self,
        van: &Van,
        peer: Holder,
        flows: impl Iterator<Item = Channel>,
        number: u64,
        is_dialled: bool,
        received: u64,
    ) -> io::Result<Linked> {
        let flows: Vec<_> = flows.map(Channel::into_socket).collect();
        let connection = Connection::over(&flows, number, is_dialled, self.config.peer_timeout)?;
        let Some(link) = van.link_to(peer).filter(|link| link.pipe().is_some()) else {
            return van
                .attach(peer, Box::new(TcpPipe::new(flows, connection, self.peers())))
                .map(|()| Linked::Anew);
        };
        link.resume(van, flows, connection, received)?;
        van.driver.kick();
        Ok(Linked::Again(number))
    }
}
