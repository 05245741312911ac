//! Trying the ways to a peer until one carries a link.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, ErrorKind};
use std::iter::once;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use socket2::Domain;

use super::channel::{Channel, GREETING_BYTES, Patience, is_hiccup, new_socket};
use super::handshake::{Approach, Rebuff, out_of_place};
use super::{Connector, Linked, Rails, own_users_pid};
use crate::backend::listen::{dial_advice, local_address};
use crate::base::config::{ShmCopy, Transport};
use crate::base::id::NodeId;
use crate::base::sys::{receive_descriptor, wait_readable};
use crate::diag::log::Log;
use crate::memory::Segment;
use crate::transport::shm::ShmPipe;
use crate::van::Van;
use crate::wire::control::{Answer, Endpoints, Greeting, Holder, LinkRequest, LocalEndpoint, Witness};

/// How long an address gets to accept a connection: at first, which covers one lost packet, and once every other
/// has had its turn.
const CONNECT_LIMITS: [Duration; 2] = [Duration::from_millis(1500), Duration::from_secs(8)];
/// `PS_PEER_TIMEOUT` is divided by these, for the greetings on successive connections to one address. The peer may be
/// slow, but a connection can also fall silent by itself.
const GREETING_SHARES: [u32; 3] = [4, 4, 2];
/// How many connections to one address may break before they carry a link.
const MOST_HICCUPS: usize = 20;
/// Between two tries at an address that refuses connections.
const OUTAGE_PAUSE: Duration = Duration::from_millis(200);

/// A failed attempt at a link.
enum Miss {
    /// Another way may still work.
    TryNext(Rebuff),
    Fatal(Rebuff),
    /// The peer has answered, and wants no link by this connection.
    Declined(Linked),
}

impl<T: Into<Rebuff>> From<T> for Miss {
    fn from(rebuff: T) -> Self {
        Self::TryNext(rebuff.into())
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

/// Whether the network has turned the connection away, and not the peer.
fn may_be_an_outage(rebuff: &Rebuff) -> bool {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    matches!(rebuff, Rebuff::Failed(cause)
        if is_hiccup(cause) || matches!(cause.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable))
}

/// One way to a peer, and how it has fared.
#[derive(Clone, Copy, Default)]
struct Way {
    /// `None` is shared memory.
    address: Option<SocketAddr>,
    silences: usize,
    hiccups: usize,
    /// Connections that were accepted, and brought no answer.
    mute: usize,
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => write!(f, "TCP to {address}"),
            None => f.write_str("shared memory"),
        }
    }
}

impl Way {
    /// Whether this miss is what any peer on another host gives.
    fn is_only_for_this_host(self, rebuff: &Rebuff) -> bool {
        let is_refused =
            matches!(rebuff, Rebuff::Failed(cause) if cause.kind() == ErrorKind::ConnectionRefused);
        self.address.map_or(is_refused, |address| address.ip().is_loopback())
    }
}

/// What went wrong with each way, in the order of preference, and what to try.
fn explain(
    mut misses: Vec<(Way, Rebuff)>,
    endpoints: &Endpoints,
    transport: Transport,
    general_advice: &str,
) -> String {
    let is_remote = |(way, rebuff): &(Way, Rebuff)| !way.is_only_for_this_host(rebuff);
    if misses.iter().any(|miss| miss.0.address.is_some() && is_remote(miss)) {
        misses.retain(is_remote);
    }
    let preference = |way: &Way| endpoints.addresses.iter().position(|&own| Some(own) == way.address);
    misses.sort_by_key(|(way, _)| preference(way).unwrap_or(usize::MAX));
    let advice = match transport {
        Transport::Shm => "PS_TRANSPORT=shm allows no other way",
        _ if endpoints.addresses.is_empty() => {
            "It accepts only shared memory; give every node the same PS_TRANSPORT"
        }
        _ if misses
            .iter()
            .any(|(_, rebuff)| matches!(rebuff, Rebuff::Refused(why) if why.contains("no RDMA"))) =>
        {
            "Run pslite doctor on both hosts"
        }
        _ if misses.iter().all(|(_, rebuff)| matches!(rebuff, Rebuff::DropsLargePackets(_))) => {
            "Or choose another network with DMLC_INTERFACE"
        }
        _ => general_advice,
    };
    let misses: Vec<_> = misses.iter().map(|(way, rebuff)| format!("{way}: {rebuff}")).collect();
    format!("{}. {advice}", misses.join("; "))
}

impl Connector {
    /// Links to a peer by the first way that works, or says what went wrong with each.
    pub fn dial(
        &self,
        van: &Van,
        peer: Holder,
        endpoints: &Endpoints,
        is_cancelled: &dyn Fn() -> bool,
        log: &Log,
    ) -> Result<Linked, String> {
        let transport = if peer.id == NodeId::SCHEDULER { Transport::Tcp } else { self.config.transport };
        let patience = Patience { limit: self.config.peer_timeout, is_cancelled };
        let local = (self.config.allows_shm && peer.id != NodeId::SCHEDULER).then_some(None);
        let addresses = endpoints.addresses.iter().filter(|_| transport != Transport::Shm).copied().map(Some);
        let mut ways: VecDeque<_> =
            local.into_iter().chain(addresses).map(|address| Way { address, ..Way::default() }).collect();
        let (mut misses, mut faults, began) = (Vec::new(), Vec::new(), Instant::now());
        let outage_limit = self.config.reconnect_timeout.into_iter().chain(patience.limit).min();
        while let Some(way) = ways.pop_front().filter(|_| !is_cancelled()) {
            let result = match way.address {
                Some(address) => {
                    let limit = CONNECT_LIMITS[way.silences].min(patience.limit.unwrap_or(Duration::MAX));
                    let share = patience.limit.map(|timeout| timeout / GREETING_SHARES[way.mute]);
                    let approach = self.approach(peer, address, limit, Patience { limit: share, ..patience });
                    let opened = approach.open_tested().map_err(Miss::from);
                    opened.and_then(|channel| self.link_over(van, peer, channel, approach, log))
                }
                None => self.dial_local(van, peer, endpoints.same_host, patience, log),
            };
            let rebuff = match result {
                Ok(linked) => {
                    log.verbose(1, format_args!("linked to {} by {way}", peer.id));
                    if let Some((_, fault)) = faults.iter().find(|(faulty, _)| *faulty != way.address) {
                        log.warn(format_args!(
                            "linked to {} by {way}, since its first choice failed. {fault}",
                            peer.id
                        ));
                    }
                    return Ok(linked);
                }
                Err(Miss::Declined(outcome)) => return Ok(outcome),
                Err(Miss::Fatal(rebuff)) => return Err(format!("{way}: {rebuff}")),
                Err(Miss::TryNext(rebuff)) => rebuff,
            };
            log.verbose(1, format_args!("no link to {} by {way}: {rebuff}", peer.id));
            if matches!(rebuff, Rebuff::Unreached(_) | Rebuff::DropsLargePackets(_)) {
                faults.push((way.address, format!("{way}: {rebuff}")));
            }
            match &rebuff {
                Rebuff::Unreached(_) if way.silences + 1 < CONNECT_LIMITS.len() => {
                    ways.push_back(Way { silences: way.silences + 1, ..way })
                }
                // The preferred address is still the best.
                Rebuff::Failed(cause)
                    if way.address.is_some() && is_hiccup(cause) && way.hiccups < MOST_HICCUPS =>
                {
                    ways.push_front(Way { hiccups: way.hiccups + 1, ..way })
                }
                Rebuff::Failed(cause)
                    if way.address.is_some()
                        && cause.kind() == ErrorKind::TimedOut
                        && way.mute + 1 < GREETING_SHARES.len() =>
                {
                    ways.push_front(Way { mute: way.mute + 1, ..way })
                }
                _ => misses.push((way, rebuff)),
            }
            // No way works. The first choice may only be down for a moment, as while a proxy restarts.
            let may_recover = |(way, rebuff): &(Way, Rebuff)| {
                way.address.is_some()
                    && way.address == endpoints.addresses.first().copied()
                    && may_be_an_outage(rebuff)
            };
            if ways.is_empty()
                && outage_limit.is_none_or(|limit| began.elapsed() < limit)
                && let Some(index) = misses.iter().position(may_recover)
            {
                std::thread::sleep(OUTAGE_PAUSE);
                ways.push_back(misses.remove(index).0);
            }
        }
        Err(explain(misses, endpoints, transport, &dial_advice(endpoints, &self.config, self.source)))
    }

    /// One try at a new connection for a link whose last one has broken.
    pub fn redial(
        &self,
        van: &Van,
        peer: Holder,
        address: SocketAddr,
        is_cancelled: &dyn Fn() -> bool,
        log: &Log,
    ) -> Result<Linked, String> {
        // A connection that hangs must not use up all the time that the link has.
        let patience = Patience { limit: self.config.peer_timeout.map(|timeout| timeout / 4), is_cancelled };
        let approach = self.approach(peer, address, CONNECT_LIMITS[0], patience);
        let opened = approach.open().map_err(Miss::from);
        match opened.and_then(|channel| self.link_over(van, peer, channel, approach, log)) {
            Ok(outcome) | Err(Miss::Declined(outcome)) => Ok(outcome),
            Err(Miss::TryNext(rebuff) | Miss::Fatal(rebuff)) => Err(format!("dialling {address}: {rebuff}")),
        }
    }

    fn approach<'a>(
        &'a self,
        peer: Holder,
        address: SocketAddr,
        connect_limit: Duration,
        patience: Patience<'a>,
    ) -> Approach<'a> {
        // A packet from loopback cannot leave the host.
        let can_reach = |source: &IpAddr| !source.is_loopback() || address.ip().is_loopback();
        let source = self.source.filter(|source| peer.id != NodeId::SCHEDULER && can_reach(source));
        Approach { address, source, token: self.config.token.as_ref(), connect_limit, patience }
    }

    fn request(&self, van: &Van, to: Holder, nonce: Option<u64>, rails: &Rails) -> LinkRequest {
        let (connection, witness) = (self.requests.fetch_add(1, Relaxed), nonce.and(self.witness()));
        // It stands still, since the link has no connection.
        let received = van.link_to(to).map_or(0, |link| link.bytes_read.load(Relaxed));
        LinkRequest {
            job: self.job,
            from: self.me,
            to,
            connection,
            received,
            nonce,
            witness,
            rails: rails.offers(),
            flows: 1,
        }
    }

    /// Makes an RDMA link by way of a TCP connection, or else a link of that.
    fn link_over(
        &self,
        van: &Van,
        peer: Holder,
        mut channel: Channel,
        approach: Approach<'_>,
        log: &Log,
    ) -> Result<Linked, Miss> {
        let patience = approach.patience;
        let mut rails = self.new_rails(van, &channel, peer.id, log);
        self.check_rails(&channel, &rails, peer.id, log).map_err(fatal)?;
        let request =
            LinkRequest { flows: self.flows_to(peer.id, &channel), ..self.request(van, peer, None, &rails) };
        // The other end needs them before the last word of a link that is to be TCP.
        let further_flows =
            |rails: &Rails| if rails.has_lanes() { Ok(Vec::new()) } else { approach.open_further(&request) };
        let mut further = further_flows(&rails)?;
        let mut answer = channel.ask(&Greeting::Link(request.clone()), GREETING_BYTES, patience)?;
        if let Answer::Rails(theirs) = answer {
            // The peer may attach the link at the verdict, and a link over RDMA cannot be made twice.
            let patience = Patience { limit: self.config.peer_timeout, ..patience };
            let verdict;
            (rails, verdict) = self.try_rails(van, rails, theirs, peer.id, patience, log);
            self.check_rails(&channel, &rails, peer.id, log).map_err(fatal)?;
            further = further_flows(&rails)?;
            answer = channel.ask(&verdict, GREETING_BYTES, patience)?;
        }
        let (received, _) = acceptance(answer)?;
        match rails.0 {
            Some(Ok(lanes)) => self.attach_rdma(van, peer, channel, lanes, true, log).map_err(fatal),
            _ => Ok(self.attach_tcp(
                van,
                peer,
                once(channel).chain(further),
                request.connection,
                true,
                received,
            )?),
        }
    }

    fn dial_local(
        &self,
        van: &Van,
        peer: Holder,
        endpoint: Option<LocalEndpoint>,
        patience: Patience<'_>,
        log: &Log,
    ) -> Result<Linked, Miss> {
        let endpoint = endpoint.ok_or_else(|| io::Error::other("its settings forbid that"))?;
        let socket = new_socket(Domain::UNIX)?;
        patience.retry(|step| match socket.connect(&local_address(endpoint)) {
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
        let mut channel = Channel::new(socket);
        channel.prove(self.config.token.as_ref(), patience)?;
        let request = Greeting::Link(self.request(van, peer, Some(endpoint.nonce), &Rails::default()));
        let answer = channel.ask(&request, GREETING_BYTES, patience).map_err(Miss::from);
        let (_, witness) = answer.and_then(acceptance).map_err(|miss| match miss {
            Miss::TryNext(rebuff) if self.config.shm_copy == ShmCopy::Direct => Miss::Fatal(rebuff),
            other => other,
        })?;

        let finish = || {
            patience.retry(|step| Ok(wait_readable([channel.as_fd()], Some(step))[0].then_some(())))?;
            let segment = Segment::open(&*receive_descriptor(channel.as_fd())?, self.segment_bytes())?;
            let chosen = self.choose_copy(peer.id, pid, witness, log);
            let remote = chosen.as_ref().ok().copied().flatten();
            // Attached even so: dropping the pipe would look like a crash, and hide the cause.
            van.attach(peer, Box::new(ShmPipe::new(channel.into_socket(), segment, false, remote)))?;
            chosen.map(|_| Linked::Anew)
        };
        finish().map_err(fatal)
    }
}
