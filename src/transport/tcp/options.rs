//! The socket options of a link's flows.

use std::io;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use super::unsent;
use crate::base::sys::Guarded;
use crate::base::sys::sockets::{addresses_of, is_within_host};
use crate::transport::Connection;

/// Has the kernel give a connection up when it has been dead for a third of the timeout.
fn keep_alive(socket: &Socket, peer_timeout: Option<Duration>) -> io::Result<()> {
    let interval = peer_timeout.map_or(Duration::from_secs(60), |timeout| timeout / 12);
    let interval = interval.clamp(Duration::from_secs(1), Duration::from_secs(3600));
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))?;
    // The least is above the kernel's first retransmissions, and the most is what it can store.
    let limit =
        |timeout: Duration| (timeout / 3).clamp(Duration::from_millis(500), Duration::from_secs(1 << 20));
    socket.set_tcp_user_timeout(peer_timeout.map(limit))
}

/// Sets the flows of a connection up for a link.
pub(crate) fn prepare(
    flows: &[Guarded<Socket>],
    number: u64,
    is_dialled: bool,
    peer_timeout: Option<Duration>,
) -> io::Result<Connection> {
    for flow in flows {
        unsent::start(flow)?;
        // Heartbeats take another connection, and so do not show that this one has been cut. The kernel gives it
        // up after one to two thirds of the timeout, which leaves the rest for dialling again.
        keep_alive(flow, peer_timeout)?;
    }
    let (local, peer) = addresses_of(&flows[0])?;
    if is_within_host(local, peer) {
        // Within a host there is no network to congest, and BBR would pace each packet by a timer. Every kernel has
        // Reno, and a refusal costs only speed.
        flows.iter().for_each(|flow| drop(flow.set_tcp_congestion(b"reno")));
    }
    Ok(Connection { number, is_dialled, flows: flows.len() as u8, local, peer })
}
