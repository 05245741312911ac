//! The words that both forms of a report use.

use crate::{JobPhase, NodeId, NodeState, Role};

/// The most runs of consecutive ranks that are shown for each role.
const SHOWN_RUNS: usize = 8;

/// Names nodes, as in "servers 0-3, 7 and worker 2".
pub fn nodes(ids: &[NodeId]) -> String {
    let of_role = |role| {
        let mut ranks: Vec<_> = ids.iter().filter(|id| id.role() == role).map(|id| id.rank()).collect();
        ranks.sort_unstable();
        match ranks[..] {
            [] => None,
            [rank] => Some(NodeId::new(role, rank).to_string()),
            _ => Some(format!("{role}s {}", runs(&ranks))),
        }
    };
    let parts: Vec<_> =
        [Role::Scheduler, Role::Server, Role::Worker].into_iter().filter_map(of_role).collect();
    if parts.is_empty() { "none".into() } else { parts.join(" and ") }
}

fn runs(ranks: &[u32]) -> String {
    let mut runs = ranks.chunk_by(|one, next| one + 1 == *next);
    let shown = runs.by_ref().take(SHOWN_RUNS).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let shown = shown.collect::<Vec<_>>().join(", ");
    match runs.flatten().count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn phase(phase: JobPhase) -> &'static str {
    match phase {
        JobPhase::Starting => "starting",
        JobPhase::Running => "running",
        JobPhase::Ending => "ending",
        JobPhase::Failed => "failed",
    }
}

pub fn state(state: NodeState) -> &'static str {
    match state {
        NodeState::Joined => "joined",
        NodeState::Spare => "spare",
        NodeState::Running => "running",
        NodeState::Left => "left",
        NodeState::Dead => "dead",
    }
}
