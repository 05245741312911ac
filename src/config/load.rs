//! Builds a [`Config`]: which role reads what, and how settings bear on each other.

use super::error::printable;
use super::parse::{self, Parsed, Refusal};
use super::reader::{Lookup, Reader};
use super::table::{self, MAX_NODES};
use super::{Config, ConfigError, Role, ShmCopy, switches};

pub(super) fn config(lookup: Lookup) -> Result<Config, ConfigError> {
    let mut reader = Reader::new(lookup);
    let role = reader.get(table::DMLC_ROLE, role);
    let num_workers = reader.get(table::DMLC_NUM_WORKER, |text| parse::integer(text, 1..=MAX_NODES));
    let num_servers = reader.get(table::DMLC_NUM_SERVER, |text| num_servers(text, role));
    let root_host = reader.get(table::DMLC_PS_ROOT_URI, parse::host);
    let root_port = reader.get(table::DMLC_PS_ROOT_PORT, |text| parse::integer(text, 1..=u16::MAX));

    // Launchers export one environment to every role, so another role's settings must not stop this one.
    let (placement, rank_order) = match role {
        Some(Role::Worker) => (placement(&mut reader, num_workers), RankOrder::default()),
        Some(Role::Server) => (placement(&mut reader, num_servers), RankOrder::default()),
        Some(Role::Scheduler) => (Placement::default(), rank_order(&mut reader)),
        None => (placement(&mut reader, None), rank_order(&mut reader)),
    };
    let worker_id = reader.text(table::DMLC_WORKER_ID).filter(|_| role == Some(Role::Worker));
    let choice = switches::choose(&mut reader);
    check_missing_features(&mut reader);

    // The stand-ins for bad values never get out: `finish` fails if there was one.
    Ok(Config {
        role: role.unwrap_or(Role::Worker),
        num_workers: num_workers.unwrap_or_default(),
        num_servers: num_servers.unwrap_or_default(),
        group_size: reader.get(table::DMLC_GROUP_SIZE, |text| parse::integer(text, 1..=u8::MAX)).unwrap_or(1),
        root_host: root_host.unwrap_or_default(),
        root_port: root_port.unwrap_or_default(),
        node_host: placement.host,
        interface: placement.interface,
        port: placement.port,
        rank: placement.rank,
        worker_id: worker_id.as_deref().map(printable),
        ordered_hosts: rank_order.hosts,
        mixed_mode: rank_order.mixed_mode,
        transport: choice.transport,
        rdma_required_by: choice.rdma_required_by,
        shm_copy: reader.get(table::PS_SHM_COPY, shm_copy).unwrap_or(ShmCopy::Auto),
        start_timeout: reader.get(table::PS_START_TIMEOUT, parse::seconds).flatten(),
        peer_timeout: reader.get(table::PS_PEER_TIMEOUT, parse::seconds).flatten(),
        stall_warning: reader.get(table::PS_STALL_WARNING, parse::seconds).flatten(),
        stall_timeout: reader.get(table::PS_STALL_TIMEOUT, parse::seconds).flatten(),
        max_message_bytes: reader.get(table::PS_MAX_MESSAGE_BYTES, parse::bytes).unwrap_or_default(),
        verbose: reader.get(table::PS_VERBOSE, |text| parse::integer(text, 0..=u8::MAX)).unwrap_or_default(),
        warnings: reader.finish()?,
    })
}

/// Where a worker or a server listens, and the rank that it asks for.
#[derive(Default)]
struct Placement {
    host: Option<String>,
    interface: Option<String>,
    port: Option<u16>,
    rank: Option<u32>,
}

/// `count` is the number of nodes of this role, if that is known.
fn placement(reader: &mut Reader, count: Option<u32>) -> Placement {
    let host = reader.get(table::DMLC_NODE_HOST, parse::host);
    let interface = if host.is_some() { None } else { reader.get(table::DMLC_INTERFACE, parse::interface) };
    let port = port(reader);
    let rank = reader.get(table::DMLC_RANK, |text| rank(text, count)).flatten();
    Placement { host, interface, port, rank }
}

fn port(reader: &mut Reader) -> Option<u16> {
    if reader.text(table::DMLC_PORT).is_some() {
        return reader.get(table::DMLC_PORT, parse::node_port).flatten();
    }
    // Other software uses the name `PORT` too, so a strange value may not be meant for this library.
    parse::node_port(&reader.text(table::PORT)?).unwrap_or_else(|_| {
        reader.warn(table::PORT, &format!("is not valid and is ignored; allowed: {}", table::PORT.allowed));
        None
    })
}

/// How the scheduler orders nodes when it hands out ranks.
#[derive(Default)]
struct RankOrder {
    hosts: Vec<String>,
    mixed_mode: bool,
}

fn rank_order(reader: &mut Reader) -> RankOrder {
    let hosts = reader.get(table::BYTEPS_ORDERED_HOSTS, parse::host_list).unwrap_or_default();
    let mixed_mode = reader.get(table::BYTEPS_ENABLE_MIXED_MODE, |text| match parse::boolean(text)? {
        true if !hosts.is_empty() => Err(Refusal::Because(format!(
            "conflicts with {}: both set the order of ranks, so unset one",
            table::BYTEPS_ORDERED_HOSTS.name
        ))),
        mixed_mode => Ok(mixed_mode),
    });
    RankOrder { hosts, mixed_mode: mixed_mode.unwrap_or_default() }
}

/// Refuses what a job could not do without, and warns of what it can.
fn check_missing_features(reader: &mut Reader) {
    reader.refuse_secret(table::PS_JOB_TOKEN, &Refusal::Lacks("authentication of nodes"));
    reader.get(table::PS_RECOVERY_TIMEOUT, |text| match parse::seconds(text)? {
        None => Ok(()),
        Some(_) => Err(Refusal::Lacks("replacement of dead nodes")),
    });
    if reader.get(table::PS_HEARTBEAT_TIMEOUT, parse::seconds).flatten().is_some() {
        reader.warn(
            table::PS_HEARTBEAT_TIMEOUT,
            "has no effect: a dead node is not replaced, it fails the job; PS_PEER_TIMEOUT limits silence",
        );
    }
    if reader.get(table::PS_DROP_MSG, |text| parse::integer(text, 0..=100_u8)).is_some_and(|rate| rate > 0) {
        reader.warn(table::PS_DROP_MSG, "has no effect: no message will be dropped");
    }
}

fn role(text: &str) -> Parsed<Role> {
    match text.to_ascii_lowercase().as_str() {
        "worker" => Ok(Role::Worker),
        "server" => Ok(Role::Server),
        "scheduler" => Ok(Role::Scheduler),
        "joint" => Err(Refusal::Because("names two nodes: in C or Rust, start a worker and a server".into())),
        _ => Err(Refusal::Invalid),
    }
}

fn num_servers(text: &str, role: Option<Role>) -> Parsed<u32> {
    match parse::integer(text, 0..=MAX_NODES)? {
        0 if role == Some(Role::Server) => {
            Err(Refusal::Because("leaves no place for this node, a server, which needs at least 1".into()))
        }
        count => Ok(count),
    }
}

fn rank(text: &str, count: Option<u32>) -> Parsed<Option<u32>> {
    if text == "-1" {
        return Ok(None);
    }
    let rank = parse::integer(text, 0..=u32::MAX)?;
    match count {
        Some(count) if rank >= count => {
            Err(Refusal::Because(format!("is too high: the job has {count} of this role")))
        }
        _ => Ok(Some(rank)),
    }
}

fn shm_copy(text: &str) -> Parsed<ShmCopy> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(ShmCopy::Auto),
        "direct" => Ok(ShmCopy::Direct),
        "ring" => Ok(ShmCopy::Ring),
        _ => Err(Refusal::Invalid),
    }
}
