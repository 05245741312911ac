//! The dialler's first steps on any connection: the proof of the job's token, and the test of large packets.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::channel::{Channel, GREETING_BYTES};
use super::dial_error::{DialError, out_of_place};
use crate::backend::dial::WaitLimit;
use crate::base::config::Token;
use crate::base::sys::interfaces;
use crate::wire::control::{Answer, Greeting, LinkRequest};

/// More than a jumbo frame, so that the path must carry packets of the full size.
const LARGE_ECHO_BYTES: usize = 15_000;
/// How long the large echo may take at first, and on a connection that has just carried a small one.
const LARGE_ECHO_WAITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

/// Tries each address of a host until `open` succeeds there, or is refused.
pub(crate) fn reach<T>(
    host: &str,
    port: u16,
    open: impl Fn(SocketAddr) -> Result<T, DialError>,
) -> Result<T, DialError> {
    let unresolved = |cause| io::Error::other(format!("the name does not resolve ({cause})"));
    let (mut misses, mut is_loopback) = (Vec::new(), true);
    let mut drops_large_packets = false;
    for address in (host, port).to_socket_addrs().map_err(unresolved)? {
        let error = match open(address) {
            Err(
                error @ (DialError::Failed(_) | DialError::Unreached(_) | DialError::DropsLargePackets(_)),
            ) => error,
            decided => return decided,
        };
        is_loopback &= address.ip().is_loopback()
            && matches!(&error, DialError::Failed(cause) if cause.raw_os_error().is_some());
        drops_large_packets |= matches!(error, DialError::DropsLargePackets(_));
        let is_named = address.ip().to_string() != host;
        misses.push(if is_named { format!("at {}: {error}", address.ip()) } else { error.to_string() });
    }
    let mut text = misses.join("; ");
    if is_loopback {
        text += &format!(
            ". That is a loopback address, which leads only to this host or container. If the scheduler is elsewhere, \
             give its address on a network that this host is on. This host has {}",
            interfaces::listing()
        );
    }
    Err(if drops_large_packets { DialError::DropsLargePackets(text) } else { io::Error::other(text).into() })
}

/// How to open TCP connections to one address.
#[derive(Clone, Copy)]
pub(crate) struct TcpDial<'a> {
    pub address: SocketAddr,
    pub source: Option<IpAddr>,
    pub token: Option<&'a Token>,
    pub connect_limit: Duration,
    /// How long each answer may take.
    pub wait: WaitLimit<'a>,
}

impl TcpDial<'_> {
    fn within(&self, limit: Duration) -> WaitLimit<'_> {
        WaitLimit { limit: Some(limit), ..self.wait }
    }

    pub fn open(&self) -> Result<Channel, DialError> {
        let mut channel =
            Channel::dial(self.address, self.source, self.within(self.connect_limit)).map_err(|cause| {
                if cause.kind() == ErrorKind::TimedOut { DialError::Unreached(cause) } else { cause.into() }
            })?;
        channel.prove(self.token, self.wait)?;
        Ok(channel)
    }

    /// Opens the flows of a request that follow its first. The other end keeps them until it accepts the link.
    pub fn open_further(&self, request: &LinkRequest) -> Result<Vec<Channel>, DialError> {
        let open = |index| {
            let mut channel = self.open()?;
            match channel.ask(&Greeting::Flow(request.flow(index)), GREETING_BYTES, self.wait)? {
                Answer::Kept => Ok(channel),
                _ => Err(out_of_place()),
            }
        };
        let explain = |index: u8, error| match error {
            DialError::Unreached(cause) => DialError::Unreached(io::Error::other(format!(
                "flow {} of {} (PS_TCP_FLOWS) got {cause}",
                index + 1,
                request.flows
            ))),
            other => other,
        };
        (1..request.flows).map(|index| open(index).map_err(|error| explain(index, error))).collect()
    }

    /// Opens a connection over which a large message has got there and back. A path that drops large packets lets a job start, and then
    /// hangs it at its first tensor.
    pub fn open_tested(&self) -> Result<Channel, DialError> {
        let mut channel = self.open()?;
        let Some((local, _)) = channel.addresses().filter(|_| !self.address.ip().is_loopback()) else {
            return Ok(channel);
        };
        let echoes_large = |channel: &mut Channel, wait| match channel.ask(
            &Greeting::Echo(vec![0; LARGE_ECHO_BYTES]),
            GREETING_BYTES,
            self.within(wait),
        ) {
            Ok(Answer::Echo(_)) => Ok(true),
            Ok(_) => Err(out_of_place()),
            Err(DialError::Failed(cause)) if cause.kind() == ErrorKind::TimedOut => Ok(false),
            Err(error) => Err(error),
        };
        if echoes_large(&mut channel, LARGE_ECHO_WAITS[0])? {
            return Ok(channel);
        }
        // The other end may just be busy, and then this takes as long. Or only that connection was at fault.
        let mut channel = self.open()?;
        channel.ask(&Greeting::Echo(Vec::new()), GREETING_BYTES, self.wait)?;
        if echoes_large(&mut channel, LARGE_ECHO_WAITS[1])? {
            return Ok(channel);
        }
        Err(DialError::DropsLargePackets(format!(
            "the path between {} and {} drops large packets: a small message got there and back, and one of \
             {LARGE_ECHO_BYTES} bytes did not. Give both ends the path's MTU (ip link set DEVICE mtu BYTES), or set \
             net.ipv4.tcp_mtu_probing=1",
            local.ip(),
            self.address
        )))
    }
}
