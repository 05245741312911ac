//! The ways to one peer, in the order in which they are tried, and what has gone wrong with each.

use std::collections::VecDeque;
use std::fmt;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::channel::is_transient;
use super::dial_error::DialError;
use crate::base::config::TransportChoice;

/// How long an address gets to accept a connection: at first, which covers one lost packet, and once every other
/// has had its turn.
pub(super) const CONNECT_LIMITS: [Duration; 2] = [Duration::from_millis(1500), Duration::from_secs(8)];
/// `PS_PEER_TIMEOUT` is divided by these, for the greetings on successive connections to one address. The peer may be
/// slow, but a connection can also fall silent by itself.
const GREETING_SHARES: [u32; 3] = [4, 4, 2];
/// How many connections to one address may break before they carry a link.
const MOST_TRANSIENT_ERRORS: usize = 20;
/// Between two tries at an address that refuses connections.
const OUTAGE_PAUSE: Duration = Duration::from_millis(200);

/// Whether the network has turned the connection away, and not the peer.
fn may_be_an_outage(error: &DialError) -> bool {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    matches!(error, DialError::Failed(cause)
        if is_transient(cause) || matches!(cause.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable))
}

/// One route to a peer that is worth a dial, and how it has fared.
#[derive(Clone, Copy, Default)]
pub(super) struct Candidate {
    /// `None` is shared memory.
    pub address: Option<SocketAddr>,
    /// Connections that were not accepted in time.
    silences: usize,
    /// Connections that broke before they carried a link.
    transient_errors: usize,
    /// Connections that were accepted, and brought no answer.
    mute: usize,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => write!(f, "TCP to {address}"),
            None => f.write_str("shared memory"),
        }
    }
}

impl Candidate {
    /// How long its address gets to accept a connection.
    pub fn connect_limit(self, peer_timeout: Option<Duration>) -> Duration {
        CONNECT_LIMITS[self.silences].min(peer_timeout.unwrap_or(Duration::MAX))
    }

    /// How long each answer may take.
    pub fn answer_limit(self, peer_timeout: Option<Duration>) -> Option<Duration> {
        peer_timeout.map(|timeout| timeout / GREETING_SHARES[self.mute])
    }

    /// Whether this miss is what any peer on another host gives.
    fn is_only_for_this_host(self, error: &DialError) -> bool {
        let is_refused =
            matches!(error, DialError::Failed(cause) if cause.kind() == ErrorKind::ConnectionRefused);
        self.address.map_or(is_refused, |address| address.ip().is_loopback())
    }
}

pub(super) struct Candidates<'a> {
    /// All that the peer offers, the preferred one first.
    addresses: &'a [SocketAddr],
    transport: TransportChoice,
    untried: VecDeque<Candidate>,
    misses: Vec<(Candidate, DialError)>,
    /// The faults of the network that are worth a warning even if another candidate works, by address.
    faults: Vec<(Option<SocketAddr>, String)>,
    began: Instant,
    /// For how long a first choice that refuses connections is tried again.
    outage_limit: Option<Duration>,
}

impl<'a> Candidates<'a> {
    pub fn new(
        addresses: &'a [SocketAddr],
        transport: TransportChoice,
        tries_shm: bool,
        outage_limit: Option<Duration>,
    ) -> Self {
        let mut untried = VecDeque::new();
        if tries_shm {
            untried.push_back(Candidate::default());
        }
        if transport.needs_tcp_port() {
            untried.extend(
                addresses.iter().map(|&address| Candidate { address: Some(address), ..Candidate::default() }),
            );
        }
        Self {
            addresses,
            transport,
            untried,
            misses: Vec::new(),
            faults: Vec::new(),
            began: Instant::now(),
            outage_limit,
        }
    }

    pub fn next(&mut self) -> Option<Candidate> {
        self.untried.pop_front()
    }

    /// The fault of a candidate that was preferred to the one that has worked, if there is one.
    pub fn fault_before(&self, working: Candidate) -> Option<&str> {
        self.faults.iter().find(|(address, _)| *address != working.address).map(|(_, fault)| &**fault)
    }

    /// Takes in a failed try, and decides whether and when its candidate gets another. It may sleep.
    pub fn note_miss(&mut self, candidate: Candidate, error: DialError) {
        let Candidate { address, silences, transient_errors, mute } = candidate;
        if matches!(error, DialError::Unreached(_) | DialError::DropsLargePackets(_)) {
            self.faults.push((address, format!("{candidate}: {error}")));
        }
        match &error {
            DialError::Unreached(_) if silences + 1 < CONNECT_LIMITS.len() => {
                self.untried.push_back(Candidate { silences: silences + 1, ..candidate });
            }
            // The preferred address is still the best.
            DialError::Failed(cause)
                if address.is_some() && is_transient(cause) && transient_errors < MOST_TRANSIENT_ERRORS =>
            {
                self.untried.push_front(Candidate { transient_errors: transient_errors + 1, ..candidate });
            }
            DialError::Failed(cause)
                if address.is_some()
                    && cause.kind() == ErrorKind::TimedOut
                    && mute + 1 < GREETING_SHARES.len() =>
            {
                self.untried.push_front(Candidate { mute: mute + 1, ..candidate });
            }
            _ => self.misses.push((candidate, error)),
        }
        // No candidate works. The first choice may only be down for a moment, as while a proxy restarts.
        let may_recover = |(missed, error): &(Candidate, DialError)| {
            missed.address.is_some()
                && missed.address.as_ref() == self.addresses.first()
                && may_be_an_outage(error)
        };
        if self.untried.is_empty()
            && self.outage_limit.is_none_or(|limit| self.began.elapsed() < limit)
            && let Some(index) = self.misses.iter().position(may_recover)
        {
            std::thread::sleep(OUTAGE_PAUSE);
            self.untried.push_back(self.misses.remove(index).0);
        }
    }

    /// What went wrong with each candidate, in the order of preference, and what to try.
    pub fn explain(self, general_advice: &str) -> String {
        let Self { addresses, transport, mut misses, .. } = self;
        let is_remote = |(candidate, error): &(Candidate, DialError)| !candidate.is_only_for_this_host(error);
        if misses.iter().any(|miss| miss.0.address.is_some() && is_remote(miss)) {
            misses.retain(is_remote);
        }
        let preference =
            |candidate: &Candidate| addresses.iter().position(|&own| Some(own) == candidate.address);
        misses.sort_by_key(|(candidate, _)| preference(candidate).unwrap_or(usize::MAX));
        let advice = match transport {
            TransportChoice::Shm => "PS_TRANSPORT=shm allows no other way",
            _ if addresses.is_empty() => {
                "It accepts only shared memory; give every node the same PS_TRANSPORT"
            }
            _ if misses
                .iter()
                .any(|(_, error)| matches!(error, DialError::Refused(why) if why.contains("no RDMA"))) =>
            {
                "Run pslite doctor on both hosts"
            }
            _ if misses.iter().all(|(_, error)| matches!(error, DialError::DropsLargePackets(_))) => {
                "Or choose another network with DMLC_INTERFACE"
            }
            _ => general_advice,
        };
        let misses: Vec<_> =
            misses.iter().map(|(candidate, error)| format!("{candidate}: {error}")).collect();
        format!("{}. {advice}", misses.join("; "))
    }
}
