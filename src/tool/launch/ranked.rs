//! One node of a job whose processes another launcher starts, watches and ends.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;

use crate::NodeId;

use super::Arguments;
use super::job::{Commands, Job};
use super::placement::Placement;
use crate::tool::error::{Error, Result, say};
use crate::tool::root::{self, is_loopback};
use crate::tool::words::counted;

const OR_LOCAL: &str = "or pass --local to run the whole job on this host";

pub fn become_node(arguments: &Arguments, commands: &Commands, placement: &Placement) -> Result<Infallible> {
    let Placement { rank, source, .. } = *placement;
    if arguments.restarts > 0 {
        return Err(Error::usage(format!(
            "--restarts is for a local job, but {source} is set: leave restarts to that launcher, {OR_LOCAL}"
        )));
    }
    let job = Job {
        servers: arguments.servers(),
        workers: workers(arguments, placement)?,
        root_host: root_host(arguments, placement)?,
        root_port: root_port(arguments, placement)?,
        token: None,
        commands,
    };
    let Some(node) = job.nodes().nth(rank as usize) else {
        let needs = needs(job.servers, job.workers);
        return Err(Error::usage(format!("{source}={rank} is beyond the last rank: {needs}")));
    };
    if node == NodeId::SCHEDULER {
        say(format_args!("starting {job}"));
    }
    Err(job.cannot_start(node, job.command_of(node).exec()))
}

fn needs(servers: u32, workers: u32) -> String {
    let size = 1 + servers + workers;
    format!(
        "the scheduler, {} and {} need {size} ranks",
        counted(servers, "server"),
        counted(workers, "worker")
    )
}

fn workers(arguments: &Arguments, placement: &Placement) -> Result<u32> {
    let (servers, source) = (arguments.servers(), placement.source);
    let Some(size) = placement.size else {
        let unknown = || Error::usage(format!("pass --workers: {source} comes without the number of ranks"));
        return arguments.workers.ok_or_else(unknown);
    };
    let workers = arguments.workers.unwrap_or(size.saturating_sub(1 + servers).max(1));
    if size != 1 + servers + workers {
        return Err(Error::usage(format!(
            "{}, but the launcher that set {source} has started {size}: make them agree, {OR_LOCAL}",
            needs(servers, workers)
        )));
    }
    Ok(workers)
}

fn root_host(arguments: &Arguments, placement: &Placement) -> Result<String> {
    const FIX: &str = "pass --root HOST[:PORT] or set DMLC_PS_ROOT_URI, naming the host of rank 0";
    match root::host(arguments.root.as_ref())?.or_else(|| placement.root_host.clone()) {
        Some(host) if placement.spans_hosts && is_loopback(&host) => Err(Error::usage(format!(
            "the ranks are on several hosts, so they cannot all reach a scheduler at {host}: {FIX}"
        ))),
        Some(host) => Ok(host),
        None => Err(Error::usage(format!(
            "{} is set, but the scheduler's host is not known: {FIX}, {OR_LOCAL}",
            placement.source
        ))),
    }
}

fn root_port(arguments: &Arguments, placement: &Placement) -> Result<u16> {
    root::named_port(arguments.root.as_ref(), arguments.port)?.or(placement.root_port).ok_or_else(|| {
        Error::usage(
            "the ranks have no way to agree on the scheduler's port: pass --port or set DMLC_PS_ROOT_PORT",
        )
    })
}
