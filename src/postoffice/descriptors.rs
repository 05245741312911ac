//! How many file descriptors a node takes. One that cannot have them says so before it joins: later, peers would only
//! see it fall silent.

use crate::base::config::{Config, Role, TransportChoice};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sys::{
    advice_for_descriptors, descriptor_limits, open_descriptors, reserve_standard_descriptors,
};
use crate::van::bootstrap::connect::descriptors_of_links;

/// Listeners, pollers, timers, devices, the trace, and the segments of dials under way.
const OWN: u64 = 24;
/// A connection each way, and a doorbell for each of a dealer's three sockets.
const PER_ZMQ_PEER: u64 = 5;

/// The nodes to which one of this role is connected from the start.
fn peers_of(role: Role, workers: u32, servers: u32) -> u64 {
    u64::from(match role {
        Role::Scheduler => workers + servers,
        Role::Server => workers,
        Role::Worker => servers,
    })
}

pub(crate) fn needed(config: &Config, peers: u64) -> u64 {
    OWN + match config.transport {
        TransportChoice::Zmq => PER_ZMQ_PEER * (peers + 1),
        _ if config.role == Role::Scheduler => peers,
        _ => descriptors_of_links(config, peers),
    }
}

pub(crate) fn check(config: &Config) -> Result<()> {
    reserve_standard_descriptors();
    let peers = peers_of(config.role, config.num_workers, config.num_servers);
    let (needed, open, (limit, _)) = (needed(config, peers), open_descriptors(), descriptor_limits());
    if open + needed <= limit {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::System,
        format_args!(
            "too few descriptors: it needs {needed} for {peers} peers besides the {open} that are open, {} in all, and \
             ulimit -n is {limit}. To fix that: {}",
            open + needed,
            advice_for_descriptors(open + needed)
        ),
    ))
}
