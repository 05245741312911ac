//! The limits of this process and host, against what a node of this job needs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};

use nix::sys::resource::{Resource, getrlimit};

use super::findings::{Findings, Level, binary_size};
use super::settings::Subject;
use crate::base::config::Role;
use crate::base::sync;
use crate::base::sys::{advice_for_descriptors, descriptor_limits, kernel_text};
use crate::postoffice::descriptors;
use crate::transport::shm::segment_bytes;

const STANDARD_STREAMS: u64 = 3;
/// The descriptors that a program should have left for itself.
const PROGRAM_FILES: u64 = 128;
/// The threads that a node may need: two of its own, two of an app, the diallers of a start, and a margin.
const THREADS: usize = 16;
/// Beyond the segments, for the pool and requests that wait for a handler.
const WORKING_BYTES: u64 = 256 << 20;

pub(super) fn examine(subject: &Subject, findings: &mut Findings) {
    check_files(subject, findings);
    check_backlog(subject, findings);
    check_threads(findings);
    check_memory(subject, findings);
    if std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1) {
        let fix = "give each node two or more, as with mpirun --bind-to none or srun --cpus-per-task";
        findings.add(
            Level::Note,
            "cores",
            "this process has one core, which a node's threads would share",
            fix,
        );
    }
}

/// The sum of `count` over the node's roles. An unknown role may be the scheduler, which has the most connections.
fn over_roles(subject: &Subject, count: impl Fn(Role) -> Option<u32>) -> Option<u64> {
    let roles = if subject.roles.is_empty() { &[Role::Scheduler] } else { &subject.roles[..] };
    roles.iter().map(|&role| count(role).map(u64::from)).sum()
}

fn peers(subject: &Subject, role: Role) -> Option<u32> {
    match role {
        Role::Scheduler => subject.members(),
        Role::Server => subject.workers,
        Role::Worker => subject.servers,
    }
}

fn check_files(subject: &Subject, findings: &mut Findings) {
    let (soft, _) = descriptor_limits();
    let peers = over_roles(subject, |role| peers(subject, role));
    let further_nodes =
        subject.roles.len().saturating_sub(1) as u64 * descriptors::needed(&subject.config, 0);
    let needed = STANDARD_STREAMS + descriptors::needed(&subject.config, peers.unwrap_or(0)) + further_nodes;
    let text = match peers {
        Some(peers) => {
            format!("{soft} files may be open, and the library needs about {needed} for {peers} peers")
        }
        None => {
            format!("{soft} files may be open, and the library needs about {needed} and more for each peer")
        }
    };
    let wanted = needed + PROGRAM_FILES;
    if soft >= wanted {
        return findings.ok("open_files", text);
    }
    let fix = advice_for_descriptors(wanted);
    findings.add(if soft < needed { Level::Error } else { Level::Warning }, "open_files", text, fix);
}

fn check_backlog(subject: &Subject, findings: &mut Findings) {
    let backlog = kernel_text("/proc/sys/net/core/somaxconn").and_then(|text| text.parse::<u64>().ok());
    // Nobody dials a worker at the start.
    let diallers =
        over_roles(subject, |role| if role == Role::Worker { Some(0) } else { peers(subject, role) });
    let Some((backlog, diallers @ 1..)) = backlog.zip(diallers) else { return };
    let text = format!("{backlog} connections can wait to be accepted, and {diallers} may come at once");
    if backlog >= diallers {
        findings.ok("backlog", text);
    } else {
        let fix = format!("sysctl net.core.somaxconn={diallers}");
        findings.warn("backlog", format_args!("{text}, so the start may be slow"), fix);
    }
}

/// Tries to start the threads, since several limits bear on that, and other processes count towards some.
fn check_threads(findings: &mut Findings) {
    let latch = Arc::new(RwLock::new(()));
    let closed = latch.write();
    let start = |_| {
        let latch = latch.clone();
        sync::spawn("ps-doctor", move || drop(latch.read())).ok()
    };
    let threads: Vec<_> = (0..THREADS).map_while(start).collect();
    drop(closed);
    let started = threads.len();
    for thread in threads {
        sync::join(thread);
    }
    if started == THREADS {
        return findings
            .ok("threads", format_args!("the {THREADS} threads that a node may need can be started"));
    }
    findings.error(
        "threads",
        format_args!("only {started} of the {THREADS} threads that a node may need can be started"),
        "raise ulimit -u, ulimit -v, and the container's or service's limit of processes (pids.max)",
    );
}

fn check_memory(subject: &Subject, findings: &mut Findings) {
    let address_space = getrlimit(Resource::RLIMIT_AS).ok().map(|(soft, _)| soft);
    let bounds = [
        (available_memory(), "is available on this host", "stop other processes, or run fewer nodes here"),
        (cgroup_limit(), "is the control group's limit", "raise the container's or job's memory limit"),
        (address_space, "is the limit of address space", "ulimit -v unlimited"),
    ];
    let known = bounds.into_iter().filter_map(|(bytes, what, fix)| Some((bytes?, what, fix)));
    let Some((bytes, what, fix)) = known.min().filter(|&(bytes, ..)| bytes < u64::MAX) else { return };

    let may_share = !subject.is_scheduler() && subject.config.allows_shm;
    let most = subject.workers.zip(subject.servers).map(|(workers, servers)| workers.max(servers));
    let links = over_roles(subject, |role| if role == Role::Scheduler { most } else { peers(subject, role) });
    let segments =
        most.zip(links).filter(|_| may_share).map(|(most, links)| links * segment_bytes(most) as u64);
    let mut text = format!("{} of memory {what}", binary_size(bytes));
    if let Some(segments) = segments {
        text += &format!(", and links within the host take up to {}", binary_size(segments));
    }
    if bytes >= segments.unwrap_or(0) + WORKING_BYTES {
        findings.ok("memory", text);
    } else {
        findings.warn("memory", format_args!("{text}, which leaves little for messages"), fix);
    }
}

fn available_memory() -> Option<u64> {
    let meminfo = kernel_text("/proc/meminfo")?;
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}

/// The lowest of this process's group and those above it, in either version of control groups.
fn cgroup_limit() -> Option<u64> {
    let files = |line: &str| -> Option<Vec<PathBuf>> {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, name) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        Some(Path::new(group).ancestors().map(|group| Path::new(root).join(group).join(name)).collect())
    };
    let groups = kernel_text("/proc/self/cgroup")?;
    groups.lines().filter_map(files).flatten().filter_map(|file| kernel_text(file)?.parse().ok()).min()
}
