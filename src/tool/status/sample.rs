//! A job's status, and the rates since the one before it.

use std::collections::HashMap;

use crate::{JobStatus, LinkInfo, NodeId, NodeReport, NodeStatus};

/// Rates in bytes a second.
#[derive(Clone, Copy)]
pub struct Rates {
    pub sent: u64,
    pub received: u64,
}

pub struct Sample {
    pub status: JobStatus,
    /// The reports of the sample before, by node and incarnation, since a replacement counts from zero.
    earlier: HashMap<(NodeId, u32), NodeReport>,
}

impl Sample {
    pub fn first(status: JobStatus) -> Self {
        Self { status, earlier: HashMap::new() }
    }

    pub fn followed_by(self, status: JobStatus) -> Self {
        let nodes = self.status.nodes.into_iter();
        Self {
            status,
            earlier: nodes.filter_map(|node| Some(((node.id?, node.incarnation), node.report?))).collect(),
        }
    }

    /// The nodes that have reported.
    pub fn reports(&self) -> impl Iterator<Item = (NodeId, &NodeStatus, &NodeReport)> {
        self.status.nodes.iter().filter_map(|node| Some((node.id?, node, node.report.as_ref()?)))
    }

    pub fn rates(&self, node: &NodeStatus) -> Option<Rates> {
        self.rates_of(node, |report| Some([report.statistics.bytes_sent, report.statistics.bytes_received]))
    }

    pub fn link_rates(&self, node: &NodeStatus, link: &LinkInfo) -> Option<Rates> {
        self.rates_of(node, |report| {
            let found =
                &report.links[report.links.binary_search_by_key(&link.peer, |other| other.peer).ok()?];
            // The link to a replacement is a new one.
            let is_same = (found.peer_pid, &found.peer_host) == (link.peer_pid, &link.peer_host);
            if is_same { Some([found.bytes_sent, found.bytes_received]) } else { None }
        })
    }

    fn rates_of(&self, node: &NodeStatus, totals: impl Fn(&NodeReport) -> Option<[u64; 2]>) -> Option<Rates> {
        let (earlier, later) = (self.earlier.get(&(node.id?, node.incarnation))?, node.report.as_ref()?);
        let (before, after) = (totals(earlier)?, totals(later)?);
        let milliseconds = later.uptime_ms.checked_sub(earlier.uptime_ms)?;
        let rate =
            |side: usize| after[side].checked_sub(before[side])?.checked_mul(1000)?.checked_div(milliseconds);
        Some(Rates { sent: rate(0)?, received: rate(1)? })
    }
}
