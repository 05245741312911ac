//! What a node says about itself: at its start, when it stalls, and when it is asked.

mod skew;

use std::path::Path;
use std::time::{Duration, Instant};

pub(super) use self::skew::SkewWatch;
use super::procfs;
use super::state::Member;
use crate::backend::{Backend, NodeContext, Placement};
use crate::base::config::Role;
use crate::base::id::NodeId;
use crate::base::pacing::{Pacing, has_passed};
use crate::base::sys::interfaces::faster_than;
use crate::customer::{Router, Waits};
use crate::wire::status::NodeReport;

/// One piece of text, so that `grep` finds it in a program that has linked the library.
const LIBRARY: &str = concat!("pslite_rs ", env!("CARGO_PKG_VERSION"));
const REPORTED_LINKS: usize = 256;
const REPORTED_REQUESTS: usize = 8;
/// A handler that has run for less is not worth a mention.
const REPORTED_WAIT: Duration = Duration::from_secs(1);

pub(super) fn announce_start(node: &NodeContext, placement: &Placement, backend: &dyn Backend<Router>) {
    let (log, workers, servers) = (&node.log, node.config.num_workers, node.config.num_servers);
    let how = match placement.is_recovery() {
        true if placement.roster.policy.writes_off(placement.me.id.role()) => " in a running job",
        true => " as a replacement",
        false => "",
    };
    let summary = backend.summary();
    let summary = if summary.is_empty() { "links are made on demand" } else { &summary };
    log.info(format_args!("started{how} (workers: {workers}, servers: {servers}); {summary}; {LIBRARY}"));

    let mut used: Vec<_> = backend.links().into_iter().filter_map(|link| link.interface).collect();
    used.sort();
    used.dedup();
    if node.fixed_address.is_none()
        && let Some((name, speed, ours)) = faster_than(&used)
    {
        log.warn(format_args!(
            "data goes over {} at {ours} Mbit/s, and {name} is up and unused at {speed} Mbit/s. If the other nodes \
             are on its network too, set DMLC_INTERFACE={name}",
            used.join(" and ")
        ));
    }
}

/// This node's part of the job's status.
pub(super) fn node_report(node: &NodeContext, router: &Router) -> NodeReport {
    let now = Instant::now();
    let mut links = router.backend().map(|backend| backend.links()).unwrap_or_default();
    let links_omitted = links.len().saturating_sub(REPORTED_LINKS) as u32;
    let backlog = links.iter().map(|link| link.backlog).sum();
    links.sort_by_key(|link| (!link.is_broken, link.backlog == 0));
    links.truncate(REPORTED_LINKS);
    links.sort_by_key(|link| link.peer);
    let (activity, waits) = router.stalls().scan(now);
    let workers = (0..).map_while(|rank| node.peers.get(NodeId::new(Role::Worker, rank)));
    NodeReport {
        uptime_ms: node.now().as_millis() as u64,
        statistics: router.stalls().statistics(),
        links,
        links_omitted,
        oldest_requests: router.stalls().oldest_requests(REPORTED_REQUESTS, now),
        gpu_traffic: node.memory.gpu.tally.traffic(),
        program_waits: router.stalls().describe_program_stalls(now, REPORTED_WAIT),
        metrics: router.meters.read(),
        keys_received: workers.map(|worker| worker.received.keys()).sum(),
        backlog,
        resident_bytes: resident_bytes(),
        quiet_ms: router.meters.quiet.observe(activity.movement, now).as_millis() as u64,
        program_wait_ms: waits.program.unwrap_or_default().as_millis() as u64,
    }
}

fn resident_bytes() -> Option<u64> {
    let status = procfs::read(Path::new("/proc/self"), "status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(size.trim().parse::<u64>().ok()? << 10)
}

/// Logs the warnings about avoidable copies, which arise where nothing may be logged.
pub(super) fn report_copies(node: &NodeContext) {
    for warning in node.memory.take_warnings() {
        node.log.warn(warning);
    }
}

/// Spaces out the reports of unanswered requests, and of program code that does not return.
#[derive(Default)]
pub(super) struct StallReports {
    requests: Pacing,
    program: Pacing,
}

impl StallReports {
    pub fn tick(
        &mut self,
        node: &NodeContext,
        router: &Router,
        member: &mut Member,
        waits: Waits,
        now: Instant,
    ) {
        let (first, waited) = (node.config.stall_warning, waits.request.unwrap_or_default());
        let fails = has_passed(node.config.stall_timeout, waited);
        if (self.requests.is_due(first, waited) || fails)
            && let Some((mut text, advice, key)) = router.stalls().describe_oldest_request(now)
        {
            if fails {
                text = format!("PS_STALL_TIMEOUT has passed on {}: {text}", node.own_name());
            }
            member.report_request(text, advice, key, fails, node.now());
        }
        if self.program.is_due(first, waits.program.unwrap_or_default()) {
            for text in router.stalls().describe_program_stalls(now, first.unwrap_or_default()) {
                node.log.warn(text);
            }
        }
    }
}
