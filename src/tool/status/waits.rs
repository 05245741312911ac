//! Who waits for whom, and what those are doing instead.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::{BarrierStatus, JobPhase, JobStatus, NodeId, NodeState, NodeStatus, Role};

use super::names;

/// The shortest wait that is shown. A healthy job is full of shorter ones.
const NOTABLE_MS: u64 = 1000;

/// Nodes that wait for the same thing from the same nodes.
pub struct Wait {
    pub is_barrier: bool,
    pub what: String,
    pub waiting: Vec<NodeId>,
    pub awaited: Vec<NodeId>,
    /// The longest of their waits.
    pub waited_ms: u64,
}

impl Wait {
    pub fn sentence(&self) -> String {
        let waiting = names::nodes(&self.waiting);
        // Nobody is missing from the barrier of a job that has fewer than `PS_MIN_WORKERS`.
        let awaited =
            if self.awaited.is_empty() { "more workers".into() } else { names::nodes(&self.awaited) };
        let verb = if self.waiting.len() == 1 { "waits" } else { "wait" };
        format!("{waiting} {verb} for {awaited}: {}", self.what)
    }
}

/// Nodes at which waits end, or that are in trouble.
pub struct Holdup {
    pub nodes: Vec<NodeId>,
    pub reason: String,
}

pub fn barrier_name(barrier: &BarrierStatus) -> String {
    if barrier.is_final { "Finalize".into() } else { format!("the barrier of {}", barrier.group) }
}

/// Each node's oldest request, and the barriers. The longest wait comes first.
pub fn waits(status: &JobStatus) -> Vec<Wait> {
    let mut requests = BTreeMap::<_, (Vec<_>, u64)>::new();
    for node in &status.nodes {
        let oldest = node.report.as_ref().and_then(|report| report.oldest_requests.first());
        if let Some((id, request)) =
            node.id.zip(oldest).filter(|(_, request)| request.waited_ms >= NOTABLE_MS)
        {
            // With every reply in, a request waits for the node's own program.
            let awaited = if request.awaited.is_empty() { vec![id] } else { request.awaited.clone() };
            let (waiting, longest) = requests.entry((awaited, request.description.clone())).or_default();
            waiting.push(id);
            *longest = request.waited_ms.max(*longest);
        }
    }
    let requests = requests.into_iter().map(|((awaited, what), (waiting, waited_ms))| Wait {
        is_barrier: false,
        what,
        waiting,
        awaited,
        waited_ms,
    });
    let barriers = status.barriers.iter().filter_map(|barrier| {
        let waited_ms = barrier.waited_ms.filter(|&waited_ms| waited_ms >= NOTABLE_MS)?;
        let (waiting, awaited) = (barrier.arrived.clone(), barrier.missing.clone());
        Some(Wait { is_barrier: true, what: barrier_name(barrier), waiting, awaited, waited_ms })
    });
    let mut waits: Vec<_> = requests.chain(barriers).collect();
    waits.sort_by_key(|wait| Reverse(wait.waited_ms));
    waits
}

/// What is wrong with a node, whether or not anybody waits for it yet.
pub fn troubles(node: &NodeStatus) -> Vec<String> {
    match (node.state, &node.report) {
        (NodeState::Dead, _) => vec!["dead, and not replaced".into()],
        (NodeState::Running, None) => vec!["no answer, so frozen, overloaded or cut off".into()],
        (_, None) => Vec::new(),
        (_, Some(report)) => {
            let cut: Vec<_> =
                report.links.iter().filter(|link| link.is_broken).map(|link| link.peer).collect();
            let mut troubles = report.program_waits.clone();
            if !cut.is_empty() {
                troubles.push(format!("no connection to {}", names::nodes(&cut)));
            }
            troubles
        }
    }
}

/// The nodes that the waits involve.
#[derive(Default)]
struct Parties {
    owing_replies: BTreeSet<NodeId>,
    late_for_barriers: BTreeSet<NodeId>,
    in_barriers: BTreeSet<NodeId>,
}

impl Parties {
    fn of(status: &JobStatus, waits: &[Wait]) -> Self {
        let mut parties = Self::default();
        for wait in waits {
            let awaited =
                if wait.is_barrier { &mut parties.late_for_barriers } else { &mut parties.owing_replies };
            awaited.extend(&wait.awaited);
        }
        parties.in_barriers.extend(status.barriers.iter().flat_map(|barrier| &barrier.arrived));
        parties
    }

    /// How a node without troubles may hold the others up.
    fn part_of(&self, id: NodeId, node: &NodeStatus) -> Option<&'static str> {
        // A server often answers only once every worker has sent the key.
        let may_be_missed = node.role == Role::Worker && !self.owing_replies.is_empty();
        if node.state == NodeState::Left {
            return if may_be_missed { Some("gone from the job") } else { None };
        }
        let statistics = node.report.as_ref()?.statistics;
        if self.owing_replies.contains(&id) {
            return Some(if statistics.requests_queued > 0 {
                "requests are queued for the handler"
            } else {
                "no request is queued. The handler may be waiting for other workers, or may not call Response"
            });
        }
        let is_idle = statistics.requests_pending == 0 && !self.in_barriers.contains(&id);
        if is_idle && (may_be_missed || self.late_for_barriers.contains(&id)) {
            Some("in no request or barrier, so the program is busy elsewhere")
        } else {
            None
        }
    }
}

/// The nodes that hold others up. Those in trouble come first.
pub fn holdups(status: &JobStatus, waits: &[Wait]) -> Vec<Holdup> {
    // In other phases the nodes are not asked, or no longer answer.
    if status.phase != JobPhase::Running {
        return Vec::new();
    }
    let (parties, mut by_reason) = (Parties::of(status, waits), BTreeMap::<_, Vec<_>>::new());
    for (id, node) in status.nodes.iter().filter_map(|node| Some((node.id?, node))) {
        let troubles = troubles(node);
        let part = parties.part_of(id, node).filter(|_| troubles.is_empty());
        for reason in troubles.into_iter().chain(part.map(String::from)) {
            by_reason.entry((part.is_some(), reason)).or_default().push(id);
        }
    }
    by_reason.into_iter().map(|((_, reason), nodes)| Holdup { nodes, reason }).collect()
}
