//! Setting up a link over shared memory: a Unix socket to the peer, a segment that is passed over it, and a probe of
//! whether each end can read the other's memory.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use socket2::{Domain, SockAddr};

use super::channel::Channel;
use crate::backend::dial::WaitLimit;
use crate::backend::listen::Listener;
use crate::base::config::{Config, ShmCopy};
use crate::base::id::NodeId;
use crate::base::sys::sockets::{new_socket, own_users_pid};
use crate::base::sys::{Guarded, random, receive_descriptor, send_descriptor, wait_readable};
use crate::diag::log::Log;
use crate::memory::Segment;
use crate::transport::shm::{Remote, ShmTransport, segment_bytes};
use crate::van::link_table::LinkTable;
use crate::wire::control::{Holder, LinkRequest, UnixAddress, Witness};

pub(crate) fn unix_address(address: UnixAddress) -> SockAddr {
    SockAddr::unix(format!("\0pslite-{:016x}", address.name)).expect("the name is short")
}

/// Listens on a new abstract Unix socket.
pub(crate) fn listen() -> io::Result<(Listener, UnixAddress)> {
    let address = UnixAddress { name: random()?, nonce: random()? };
    Ok((Listener::on(&unix_address(address))?, address))
}

/// The accepting end's side of a link that it has yet to announce.
pub(super) struct Prepared {
    remote: Option<Remote>,
    segment: Segment,
    file: Guarded<OwnedFd>,
}

pub(super) struct ShmSetup {
    links: Arc<LinkTable>,
    own: NodeId,
    copy: ShmCopy,
    segment_bytes: usize,
    /// Where this node listens, if it does.
    listener: Option<UnixAddress>,
    /// A random word that peers read to see that they have the right process. Boxed, since they know its address.
    witness: Box<u64>,
}

impl ShmSetup {
    pub fn new(
        links: Arc<LinkTable>,
        config: &Config,
        own: NodeId,
        listener: Option<UnixAddress>,
    ) -> io::Result<Self> {
        let segment_bytes = segment_bytes(config.most_ranks());
        Ok(Self { links, own, copy: config.shm_copy, segment_bytes, listener, witness: Box::new(random()?) })
    }

    /// What lets a peer read this process, unless the settings forbid that.
    pub fn witness(&self) -> Option<Witness> {
        let address = (&raw const *self.witness).expose_provenance() as u64;
        if self.copy == ShmCopy::Ring { None } else { Some(Witness { address, value: *self.witness }) }
    }

    /// The peer's memory, if large values are to be read from it. Fails only under `PS_SHM_COPY=direct`.
    fn choose_copy(
        &self,
        peer: NodeId,
        pid: libc::pid_t,
        witness: Option<Witness>,
        log: &Log,
    ) -> io::Result<Option<Remote>> {
        if self.copy == ShmCopy::Ring {
            return Ok(None);
        }
        let offered = witness.ok_or_else(|| io::Error::other("it has PS_SHM_COPY=ring"));
        offered.and_then(|witness| Remote::probe(pid, witness)).map(Some).or_else(|cause| {
            let problem = format!("{} cannot read the memory of {peer}: {cause}", self.own);
            if self.copy == ShmCopy::Direct {
                return Err(io::Error::other(format!("PS_SHM_COPY=direct, but {problem}")));
            }
            log.verbose(1, format_args!("large values come through the ring, since {problem}"));
            Ok(None)
        })
    }

    fn attach(
        &self,
        peer: Holder,
        channel: Channel,
        segment: Segment,
        is_creator: bool,
        remote: Option<Remote>,
    ) -> io::Result<()> {
        let memory = &self.links.context.memory;
        let mut transport =
            ShmTransport::new(channel.into_socket(), segment, is_creator, remote, &memory.pool, &memory.gpu);
        if self.copy == ShmCopy::Auto {
            transport.choose_by_size();
        }
        self.links.attach(peer, Box::new(transport))
    }

    /// Connects to a peer's Unix socket, and returns the peer's pid too.
    pub fn connect(listener: UnixAddress, wait: WaitLimit<'_>) -> io::Result<(Channel, libc::pid_t)> {
        let socket = new_socket(Domain::UNIX)?;
        wait.retry(|step| match socket.connect(&unix_address(listener)) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                std::thread::sleep(step);
                Ok(None)
            }
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                Err(io::Error::new(cause.kind(), "nothing listens at its Unix socket, as when it is on another host, or in another network namespace"))
            }
            connected => connected.map(Some),
        })?;
        let pid = own_users_pid(&*socket)?;
        Ok((Channel::new(socket), pid))
    }

    /// The dialler's last step, once the peer has accepted its request.
    pub fn finish_dial(
        &self,
        peer: Holder,
        channel: Channel,
        pid: libc::pid_t,
        witness: Option<Witness>,
        wait: WaitLimit<'_>,
        log: &Log,
    ) -> io::Result<()> {
        wait.until(|step| wait_readable([channel.as_fd()], Some(step))[0])?;
        let segment = Segment::open(&*receive_descriptor(channel.as_fd())?, self.segment_bytes)?;
        let chosen = self.choose_copy(peer.id, pid, witness, log);
        // Attached even after an error: dropping the socket would look like a crash, and hide the cause.
        self.attach(peer, channel, segment, false, chosen.as_ref().ok().copied().flatten())?;
        chosen.map(drop)
    }

    /// The accepting end's first step. An error is the reason for refusing the request.
    pub fn prepare(&self, channel: &Channel, request: &LinkRequest, log: &Log) -> io::Result<Prepared> {
        let pid = own_users_pid(channel)?;
        if self.listener.is_none_or(|listener| Some(listener.nonce) != request.nonce) {
            return Err(io::Error::other("the request lacks this node's nonce"));
        }
        let remote = self.choose_copy(request.from.id, pid, request.witness, log)?;
        let (segment, file) = Segment::create(self.segment_bytes)?;
        Ok(Prepared { remote, segment, file })
    }

    /// The accepting end's last step, once it has said that it accepts.
    pub fn finish_accept(&self, peer: Holder, channel: Channel, prepared: Prepared) -> io::Result<()> {
        send_descriptor(channel.as_fd(), prepared.file.as_fd())?;
        self.attach(peer, channel, prepared.segment, true, prepared.remote)
    }
}
