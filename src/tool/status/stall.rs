//! For how long a job has been stalled. `docs/monitoring.md` states the rules.

use crate::{JobPhase, JobStatus, NodeState, NodeStatus};

use super::{names, waits};

pub struct Stall {
    pub waited_ms: u64,
    /// The wait in words, without its length.
    pub what: String,
}

/// The longest of the waits that count as a stall.
pub fn longest(status: &JobStatus) -> Option<Stall> {
    // The library has limits of its own for a start and for a replacement, and fails the job when they pass.
    if status.phase != JobPhase::Running || status.vacancies > 0 {
        return None;
    }
    let reports = || status.nodes.iter().filter_map(|node| Some((node, node.report.as_ref()?)));
    let quiet_ms = reports().map(|(_, report)| report.quiet_ms).min().unwrap_or(u64::MAX);
    let waits = waits::waits(status).into_iter().map(|wait| {
        // Those who are missing from a barrier may still be at work.
        let waited_ms = if wait.is_barrier { wait.waited_ms.min(quiet_ms) } else { wait.waited_ms };
        Stall { waited_ms, what: wait.sentence() }
    });
    let stall = waits.chain(status.nodes.iter().filter_map(of_node)).max_by_key(|stall| stall.waited_ms)?;
    // What came before a replacement was a wait for it.
    let replacements = reports().filter(|(node, _)| node.incarnation > 1);
    let waited_ms = replacements.map(|(_, report)| report.uptime_ms).fold(stall.waited_ms, u64::min);
    Some(Stall { waited_ms, ..stall })
}

fn of_node(node: &NodeStatus) -> Option<Stall> {
    let name = names::nodes(&[node.id.filter(|_| node.state == NodeState::Running)?]);
    Some(match &node.report {
        None => Stall { waited_ms: node.silence_ms, what: format!("{name} is silent") },
        Some(report) => Stall {
            waited_ms: report.program_wait_ms,
            what: format!("on {name}, {}", report.program_waits.first()?),
        },
    })
}
