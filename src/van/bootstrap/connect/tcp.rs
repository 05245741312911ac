//! Setting up a link over TCP. The end that dials decides how many flows it gets.

use nix::sys::resource::{Resource, getrlimit};

use crate::base::config::{Config, TransportChoice};
use crate::base::id::NodeId;

/// The kernel needs a core for each busy flow, and the program needs the rest.
const CORES_PER_FLOW: usize = 4;
const MOST_FLOWS: usize = 8;
/// So many flows fill a host's port, be they to one peer or to many.
const FLOWS_PER_NODE: usize = 16;
/// Flows leave the program all but one in so many of its descriptors.
const DESCRIPTORS_PER_FLOW: usize = 16;

/// `peers` is the larger of the numbers of workers and servers, so that the busier end is not overrun.
fn default_flows(is_remote: bool, cores: usize, peers: usize, descriptors: usize) -> u8 {
    let of_node = FLOWS_PER_NODE.min(descriptors / DESCRIPTORS_PER_FLOW);
    let flows = (cores / CORES_PER_FLOW).min(of_node / peers.max(1));
    if is_remote { flows.clamp(1, MOST_FLOWS) as u8 } else { 1 }
}

/// How many flows the link from `own` to `peer` gets. `is_remote` says whether it leaves the host.
pub(super) fn flows_between(config: &Config, own: NodeId, peer: NodeId, is_remote: bool) -> u8 {
    // Only links between workers and servers carry tensors.
    if peer.role() == own.role() || [peer, own].contains(&NodeId::SCHEDULER) {
        return 1;
    }
    config.tcp_flows.unwrap_or_else(|| {
        default_flows(
            is_remote,
            std::thread::available_parallelism().map_or(1, usize::from),
            config.most_ranks() as usize,
            getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft as usize),
        )
    })
}

/// How many file descriptors a worker's or server's links to so many peers may take.
pub(crate) fn descriptors_of_links(config: &Config, peers: u64) -> u64 {
    match (config.transport, config.tcp_flows) {
        (TransportChoice::Auto | TransportChoice::Tcp, Some(flows)) => peers * u64::from(flows),
        (TransportChoice::Auto | TransportChoice::Tcp, None) => peers.max(FLOWS_PER_NODE as u64),
        _ => peers,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_host_with_few_remote_peers_gets_several_flows() {
        assert_eq!(
            [2, 7, 8, 16, 32, 192].map(|cores| default_flows(true, cores, 1, 1024)),
            [1, 1, 2, 4, 8, 8]
        );
        assert_eq!(
            [2, 3, 4, 8, 9, 1000].map(|peers| default_flows(true, 64, peers, 1024)),
            [8, 5, 4, 2, 1, 1]
        );
        assert_eq!([0, 64, 128, usize::MAX].map(|limit| default_flows(true, 64, 2, limit)), [1, 2, 4, 8]);
        assert_eq!(default_flows(false, 64, 1, 1024), 1);
    }
}
