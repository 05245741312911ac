//! A report for people. Its length does not grow with the job.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::doctor::binary_size;
use crate::{JobPhase, JobStatus, LinkInfo, NodeId, NodeState, NodeStatus, Role, Statistics};

use super::sample::{Rates, Sample};
use super::{names, waits};
use crate::tool::output::Page;
use crate::tool::words::{counted, duration, rate};

/// A table with more rows than this is replaced by totals and the rows that stand out.
const FULL_TABLE: usize = 20;
/// The most rows that a shortened table shows, and the most lines of any list.
const SHOWN: usize = 8;
const UNKNOWN: &str = "-";

pub fn describe(sample: &Sample) -> String {
    let (status, mut page) = (&sample.status, Page::default());
    // An elastic job no longer has the number that it started with.
    let ranked = status.nodes.iter().filter(|node| node.role == Role::Worker && node.id.is_some());
    let workers = if status.phase == JobPhase::Running { ranked.count() as u32 } else { status.workers };
    let (servers, workers) = (counted(status.servers, "server"), counted(workers, "worker"));
    page.line(format_args!(
        "job {:016x}, {servers} and {workers}: {}",
        status.job,
        names::phase(status.phase)
    ));
    some_of(&mut page, status.notes.iter().cloned());
    some_of(&mut page, status.skew().iter().map(|skew| format!("warning: {skew}")));
    if status.phase == JobPhase::Running {
        who_waits(&mut page, status);
    }
    nodes(&mut page, sample);
    links(&mut page, sample);
    gpu_paths(&mut page, sample);
    requests(&mut page, sample);
    barriers(&mut page, status);
    page.0
}

fn some_of(page: &mut Page, mut lines: impl Iterator<Item = String>) {
    for line in lines.by_ref().take(SHOWN) {
        page.item(line);
    }
    more(page, lines.count());
}

fn more(page: &mut Page, count: usize) {
    if count > 0 {
        page.item(format_args!("and {count} more, which --json lists"));
    }
}

fn who_waits(page: &mut Page, status: &JobStatus) {
    let waits = waits::waits(status);
    page.heading("who waits for whom");
    if waits.is_empty() {
        page.item("nobody reports a wait of a second or more");
    }
    let sentences = waits.iter().map(|wait| format!("{} ({})", wait.sentence(), duration(wait.waited_ms)));
    some_of(page, sentences);
    let holdups = waits::holdups(status, &waits).into_iter();
    some_of(page, holdups.map(|holdup| format!("{}: {}", names::nodes(&holdup.nodes), holdup.reason)));
}

fn nodes(page: &mut Page, sample: &Sample) {
    let (all, mut rows) = (&sample.status.nodes, Vec::new());
    let mut shown: Vec<_> = all.iter().collect();
    if all.len() > FULL_TABLE {
        rows.extend([Role::Server, Role::Worker].into_iter().filter_map(|role| role_row(sample, role)));
        shown = outstanding(&sample.status);
    }
    let omitted = all.len() - shown.len();
    rows.extend(shown.into_iter().map(|node| node_row(sample, node)));
    page.heading("nodes");
    page.table(["NODE", "HOST", "PID", "STATE", "SENDS", "RECEIVES", "POOL USED", "PENDING", "QUEUED"], rows);
    more(page, omitted);
}

/// The nodes to show: those in trouble, then those that hold others up, and then any that is out of the ordinary.
fn outstanding(status: &JobStatus) -> Vec<&NodeStatus> {
    let holdups = waits::holdups(status, &waits::waits(status));
    let place = |node: &NodeStatus| {
        let is_odd = node.incarnation > 1 || !matches!(node.state, NodeState::Running | NodeState::Joined);
        let holdup = node.id.and_then(|id| holdups.iter().position(|holdup| holdup.nodes.contains(&id)));
        if is_odd || node.role == Role::Scheduler { holdup.or(Some(usize::MAX)) } else { holdup }
    };
    let mut placed: Vec<_> = status.nodes.iter().filter_map(|node| Some((place(node)?, node))).collect();
    placed.sort_by_key(|&(place, _)| place);
    placed.into_iter().take(SHOWN).map(|(_, node)| node).collect()
}

fn node_row(sample: &Sample, node: &NodeStatus) -> [String; 9] {
    let mut state = names::state(node.state).to_owned();
    if node.state == NodeState::Running && node.report.is_none() {
        state = format!("silent for {}", duration(node.silence_ms));
    }
    if node.incarnation > 1 {
        state += &format!(", incarnation {}", node.incarnation);
    }
    let name = node.id.map_or_else(|| node.role.to_string(), |id| id.to_string());
    row(sample, [name, node.host.clone(), node.pid.to_string(), state], &[node])
}

fn role_row(sample: &Sample, role: Role) -> Option<[String; 9]> {
    let nodes: Vec<_> = sample.status.nodes.iter().filter(|node| node.role == role).collect();
    let (mut states, mut hosts) = (BTreeMap::<_, u32>::new(), Vec::new());
    for node in &nodes {
        let is_silent = node.state == NodeState::Running && node.report.is_none();
        *states.entry(if is_silent { "silent" } else { names::state(node.state) }).or_default() += 1;
        hosts.push(&node.host);
    }
    hosts.sort();
    hosts.dedup();
    let states =
        states.into_iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ");
    let start = [format!("all {role}s"), counted(hosts.len() as u32, "host"), String::new(), states];
    if nodes.is_empty() { None } else { Some(row(sample, start, &nodes)) }
}

/// Completes a row with the totals of these nodes.
fn row(sample: &Sample, [name, host, pid, state]: [String; 4], nodes: &[&NodeStatus]) -> [String; 9] {
    let speed = |of: fn(Rates) -> u64| {
        nodes.iter().filter_map(|node| sample.rates(node).map(of)).reduce(u64::saturating_add).map(rate)
    };
    let total = |of: fn(Statistics) -> u64| {
        nodes.iter().filter_map(|node| Some(of(node.report.as_ref()?.statistics))).reduce(u64::saturating_add)
    };
    let pool = total(|counters| counters.pool_used_bytes).zip(total(|counters| counters.pool_bytes));
    let [sends, receives, pool, pending, queued] = [
        speed(|rates| rates.sent),
        speed(|rates| rates.received),
        pool.map(|(used, size)| format!("{} of {}", binary_size(used), binary_size(size))),
        total(|counters| counters.requests_pending).map(|count| count.to_string()),
        total(|counters| counters.requests_queued).map(|count| count.to_string()),
    ]
    .map(|cell| cell.unwrap_or_else(|| UNKNOWN.into()));
    [name, host, pid, state, sends, receives, pool, pending, queued]
}

/// One direction of a link, as its sender reports it.
struct Direction<'a> {
    from: NodeId,
    link: &'a LinkInfo,
    rate: Option<u64>,
}

impl Direction<'_> {
    fn transport(&self) -> String {
        let transport = self.link.route.transport();
        let name = match (self.link.route.path(), &self.link.interface) {
            (Some(path), _) => format!("{transport} ({path})"),
            (None, Some(interface)) => format!("{transport} on {interface}"),
            (None, None) if self.link.devices.is_empty() => transport.into(),
            (None, None) => format!("{transport} on {}", self.link.devices.join(" and ")),
        };
        if self.link.flows > 1 { format!("{name} ({} flows)", self.link.flows) } else { name }
    }

    fn row(&self) -> [String; 6] {
        let state = match self.link {
            LinkInfo { is_broken: true, .. } => "broken".into(),
            LinkInfo { reconnections: 0, .. } => "up".into(),
            LinkInfo { reconnections, .. } => format!("up, reconnections: {reconnections}"),
        };
        let (from, to, backlog) =
            (self.from.to_string(), self.link.peer.to_string(), self.link.backlog.to_string());
        [from, to, self.transport(), self.rate.map_or(UNKNOWN.into(), rate), backlog, state]
    }
}

fn links(page: &mut Page, sample: &Sample) {
    let directions = sample.reports().flat_map(|(from, node, report)| {
        report.links.iter().map(move |link| Direction {
            from,
            link,
            rate: sample.link_rates(node, link).map(|rates| rates.sent),
        })
    });
    let mut directions: Vec<_> = directions.collect();
    let count = directions.len();
    if count == 0 {
        return;
    }
    page.heading("links, in each direction");
    if count > FULL_TABLE {
        transports(page, &directions);
        keep_outstanding(&mut directions);
        if !directions.is_empty() {
            page.line("");
        }
    }
    if !directions.is_empty() {
        page.table(
            ["FROM", "TO", "TRANSPORT", "RATE", "BACKLOG", "STATE"],
            directions.iter().map(Direction::row),
        );
        more(page, count - directions.len());
    }
    match sample.reports().map(|(_, _, report)| u64::from(report.links_omitted)).sum() {
        0 => {}
        omitted => page.item(format_args!("the nodes have left {omitted} out of their reports")),
    }
}

/// Keeps the directions that are or were broken, have a backlog, or have less than half of the median rate.
fn keep_outstanding(directions: &mut Vec<Direction>) {
    let mut rates: Vec<_> = directions.iter().filter_map(|direction| direction.rate).collect();
    rates.sort_unstable();
    let slow = rates.get(rates.len() / 2).map_or(0, |median| median / 2);
    let trouble = |Direction { link, .. }: &Direction| (link.is_broken, link.reconnections, link.backlog);
    directions.retain(|direction| {
        trouble(direction) != (false, 0, 0) || direction.rate.is_some_and(|rate| rate < slow)
    });
    directions.sort_by_key(|direction| (Reverse(trouble(direction)), direction.rate));
    directions.truncate(SHOWN);
}

fn transports(page: &mut Page, directions: &[Direction]) {
    let mut by_transport = BTreeMap::<_, Vec<_>>::new();
    for direction in directions {
        by_transport.entry(direction.transport()).or_default().push(direction);
    }
    let omitted = by_transport.len().saturating_sub(SHOWN);
    let rows = by_transport.into_iter().take(SHOWN).map(|(transport, directions)| {
        let mut rates: Vec<_> = directions.iter().filter_map(|direction| direction.rate).collect();
        rates.sort_unstable();
        let [slowest, median, fastest] = [rates.first(), rates.get(rates.len() / 2), rates.last()]
            .map(|found| found.map_or(UNKNOWN.into(), |&found| rate(found)));
        let broken = directions.iter().filter(|direction| direction.link.is_broken).count();
        [transport, directions.len().to_string(), broken.to_string(), slowest, median, fastest]
    });
    page.table(["TRANSPORT", "COUNT", "BROKEN", "SLOWEST", "MEDIAN", "FASTEST"], rows);
    more(page, omitted);
}

fn gpu_paths(page: &mut Page, sample: &Sample) {
    let mut by_path = BTreeMap::<_, (u64, Vec<_>)>::new();
    for (id, _, report) in sample.reports() {
        for traffic in &report.gpu_traffic {
            let (bytes, nodes) = by_path.entry((traffic.path.to_string(), &traffic.reason)).or_default();
            *bytes = bytes.saturating_add(traffic.bytes);
            nodes.push(id);
        }
    }
    if !by_path.is_empty() {
        let row = |((path, reason), (bytes, nodes)): ((_, &String), (_, Vec<_>))| {
            [path, binary_size(bytes), names::nodes(&nodes), reason.clone()]
        };
        page.heading("GPU memory, since the start");
        page.table(["PATH", "BYTES", "NODES", "WHY"], by_path.into_iter().map(row));
    }
}

fn requests(page: &mut Page, sample: &Sample) {
    let all = sample
        .reports()
        .flat_map(|(id, _, report)| report.oldest_requests.iter().map(move |request| (id, request)));
    let mut oldest: Vec<_> = all.collect();
    if oldest.is_empty() {
        return;
    }
    oldest.sort_by_key(|(_, request)| Reverse(request.waited_ms));
    let rows = oldest.into_iter().take(SHOWN).map(|(id, request)| {
        let (waited, awaited) = (duration(request.waited_ms), names::nodes(&request.awaited));
        [
            id.to_string(),
            waited,
            request.app.to_string(),
            request.timestamp.to_string(),
            request.description.clone(),
            awaited,
        ]
    });
    page.heading("oldest requests");
    page.table(["NODE", "WAITED", "APP", "TIMESTAMP", "REQUEST", "AWAITS"], rows);
}

fn barriers(page: &mut Page, status: &JobStatus) {
    let rows = status.barriers.iter().filter_map(|barrier| {
        let [arrived, missing] = [&barrier.arrived, &barrier.missing].map(|ids| names::nodes(ids));
        Some([waits::barrier_name(barrier), duration(barrier.waited_ms?), arrived, missing])
    });
    let rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        page.heading("barriers");
        page.table(["BARRIER", "WAITED", "ARRIVED", "MISSING"], rows);
    }
}
