//! Builds a [`Config`]: which role reads what, and how settings bear on each other.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::printable;
use super::parse::{Parsed, Refusal};
use super::reader::{Lookup, Reader};
use super::table::MAX_NODES;
use super::{
    Config, ConfigError, Role, ShmCopy, Token, Transport, address, gpu, parse, rdma, switches, table,
};

pub(super) fn config(lookup: Lookup) -> Result<Config, ConfigError> {
    let mut reader = Reader::new(lookup);
    let role = reader.get(table::DMLC_ROLE, role);
    let num_workers = reader.get(table::DMLC_NUM_WORKER, |text| parse::integer(text, 1..=MAX_NODES));
    let num_servers = reader.get(table::DMLC_NUM_SERVER, |text| num_servers(text, role));
    let (root_host, root_port) = (root_host(&mut reader), root_port(&mut reader));

    // Launchers export one environment to every role, so another role's settings must not stop this one.
    let (placement, rank_order) = match role {
        Some(Role::Worker) => (placement(&mut reader, num_workers), RankOrder::default()),
        Some(Role::Server) => (placement(&mut reader, num_servers), RankOrder::default()),
        Some(Role::Scheduler) => (Placement::default(), rank_order(&mut reader)),
        None => (placement(&mut reader, None), rank_order(&mut reader)),
    };
    let worker_id = reader.text(table::DMLC_WORKER_ID).filter(|_| role == Some(Role::Worker));
    let choice = switches::choose(&mut reader);
    // Quotes and a `#` may be part of a secret.
    let token = reader.verbatim(table::PS_JOB_TOKEN).as_deref().and_then(Token::new);
    if choice.transport == Transport::Zmq && token.is_some() {
        let complaint = "PS_JOB_TOKEN is set, and over ZeroMQ no node can prove it. Unset it, or choose another transport";
        reader.object(complaint);
    }
    let heartbeat_timeout = heartbeat_timeout(&mut reader);
    let recovery_timeout = recovery_timeout(&mut reader);
    let stall_timeout = reader.get(table::PS_STALL_TIMEOUT, parse::seconds);
    let resend_after = resend_after(&mut reader);
    let drop_percent = reader.get(table::PS_DROP_MSG, drop_percent).unwrap_or(0);
    if drop_percent > 0 && resend_after.is_none() {
        reader.warn(
            table::PS_DROP_MSG,
            "loses messages for good, so requests will stall; PS_RESEND=1 brings them again",
        );
    }

    // The stand-ins for bad values never get out: `finish` fails if there was one.
    Ok(Config {
        role: role.unwrap_or(Role::Worker),
        num_workers: num_workers.unwrap_or_default(),
        num_servers: num_servers.unwrap_or_default(),
        group_size: reader
            .get(table::DMLC_GROUP_SIZE, |text| group_size(text, choice.transport))
            .unwrap_or(1),
        root_host: root_host.unwrap_or_default(),
        root_port: root_port.unwrap_or_default(),
        root_is_public: reader.get_or_ignore(table::DMLC_USE_KUBERNETES, parse::boolean).unwrap_or(false),
        node_host: placement.host,
        interface: placement.interface,
        port: placement.port,
        port_range: placement.port_range,
        token,
        rank: placement.rank,
        worker_id: worker_id.as_deref().map(printable),
        ordered_hosts: rank_order.hosts,
        mixed_mode: rank_order.mixed_mode,
        transport: choice.transport,
        allows_shm: choice.allows_shm,
        allows_rdma: choice.allows_rdma,
        rdma: rdma::read(&mut reader),
        rdma_required_by: choice.rdma_required_by,
        zmq_wire: choice.zmq_wire,
        zmq_is_local: choice.is_local,
        shm_copy: reader.get(table::PS_SHM_COPY, shm_copy).unwrap_or(ShmCopy::Auto),
        shm_pool_bytes: reader.get(table::PS_SHM_POOL_BYTES, parse::bytes_or_none).unwrap_or_default(),
        tcp_flows: reader.get(table::PS_TCP_FLOWS, |text| parse::count_or_auto(text, 16)).flatten(),
        io_threads: reader.get(table::PS_IO_THREADS, |text| parse::count_or_auto(text, 64)).flatten(),
        gpu: gpu::read(&mut reader),
        start_timeout: reader.get(table::PS_START_TIMEOUT, parse::seconds).flatten(),
        peer_timeout: peer_timeout(&mut reader, heartbeat_timeout),
        stall_warning: reader.get(table::PS_STALL_WARNING, parse::seconds).flatten(),
        stall_timeout: stall_timeout.flatten(),
        heartbeat_timeout,
        recovery_timeout: recovery_timeout.flatten(),
        reconnect_timeout: reader.get(table::PS_RECONNECT_TIMEOUT, parse::seconds).flatten(),
        stall_rule_is_off: stall_timeout == Some(None),
        recovers: recovery_timeout.is_some() || heartbeat_timeout.is_some(),
        drop_percent,
        resend_after,
        max_message_bytes: reader.get(table::PS_MAX_MESSAGE_BYTES, parse::bytes).unwrap_or_default(),
        send_queue_bytes: reader.get(table::PS_SEND_QUEUE_BYTES, parse::bytes_or_none).unwrap_or_default(),
        unclaimed_bytes: reader.get(table::PS_UNCLAIMED_BYTES, parse::bytes_or_none).unwrap_or_default(),
        verbose: verbosity(&mut reader),
        trace: reader.path(table::PS_TRACE),
        warnings: reader.finish()?,
    })
}

pub(super) fn root_host(reader: &mut Reader) -> Option<String> {
    let own_port = reader.text(table::DMLC_PS_ROOT_PORT).and_then(|text| address::root_port(&text).ok());
    reader.get(table::DMLC_PS_ROOT_URI, |text| match (address::root(text)?, own_port) {
        ((_, Some(port)), Some(own)) if port != own => {
            Err(Refusal::Because(format!("names port {port}, and DMLC_PS_ROOT_PORT names {own}")))
        }
        ((host, _), _) => Ok(host),
    })
}

pub(super) fn root_port(reader: &mut Reader) -> Option<u16> {
    reader.get(table::DMLC_PS_ROOT_PORT, address::root_port)
}

/// Where a worker or a server listens, and the rank that it asks for.
#[derive(Default)]
struct Placement {
    host: Option<String>,
    interface: Option<String>,
    port: Option<u16>,
    port_range: Option<RangeInclusive<u16>>,
    rank: Option<u32>,
}

/// `count` is the number of nodes of this role, if that is known.
fn placement(reader: &mut Reader, count: Option<u32>) -> Placement {
    let host = reader.get(table::DMLC_NODE_HOST, address::host);
    let interface = if host.is_some() { None } else { reader.get(table::DMLC_INTERFACE, address::interface) };
    let (mut port, port_range) = (port(reader), reader.get(table::PS_PORT_RANGE, address::port_range));
    if let Some(outside) = port.take_if(|port| port_range.as_ref().is_some_and(|range| !range.contains(port)))
    {
        reader
            .warn(table::PS_PORT_RANGE, &format!("excludes port {outside}, so DMLC_PORT or PORT is ignored"));
    }
    let rank = reader.get(table::DMLC_RANK, |text| rank(text, count)).flatten();
    Placement { host, interface, port, port_range, rank }
}

/// Other software sets both names: Kubernetes gives `DMLC_PORT` the URL of a service that is named `dmlc`.
fn port(reader: &mut Reader) -> Option<u16> {
    let mut read = |setting| reader.get_or_ignore(setting, address::node_port);
    read(table::DMLC_PORT).or_else(|| read(table::PORT)).flatten()
}

/// How the scheduler orders nodes when it hands out ranks.
#[derive(Default)]
struct RankOrder {
    hosts: Vec<String>,
    mixed_mode: bool,
}

fn rank_order(reader: &mut Reader) -> RankOrder {
    let hosts = reader.get(table::BYTEPS_ORDERED_HOSTS, address::host_list).unwrap_or_default();
    let mixed_mode = reader.get(table::BYTEPS_ENABLE_MIXED_MODE, |text| match parse::boolean(text)? {
        true if !hosts.is_empty() => Err(Refusal::Because(format!(
            "conflicts with {}: both set the order of ranks, so unset one",
            table::BYTEPS_ORDERED_HOSTS.name
        ))),
        mixed_mode => Ok(mixed_mode),
    });
    RankOrder { hosts, mixed_mode: mixed_mode.unwrap_or_default() }
}

/// `PS_PEER_TIMEOUT`. Unless that is set, no node dies sooner than ps-lite's own setting allows.
fn peer_timeout(reader: &mut Reader, heartbeat_timeout: Option<Duration>) -> Option<Duration> {
    let timeout = reader.get(table::PS_PEER_TIMEOUT, parse::seconds).flatten();
    if reader.text(table::PS_PEER_TIMEOUT).is_some() { timeout } else { timeout.max(heartbeat_timeout) }
}

/// A job runs in ps-lite with a negative one, which people use for "off".
pub(super) fn heartbeat_timeout(reader: &mut Reader) -> Option<Duration> {
    let is_negative = |text: &str| parse::any_integer(text).is_ok_and(|number| number < 0);
    reader.get(table::PS_HEARTBEAT_TIMEOUT, |text| {
        if is_negative(text) { Ok(None) } else { parse::seconds(text) }
    })?
}

/// `None` if it does not turn recovery on. Here `off` differs from `0`, which waits for ever.
pub(super) fn recovery_timeout(reader: &mut Reader) -> Option<Option<Duration>> {
    reader.get(table::PS_RECOVERY_TIMEOUT, |text| match text.to_ascii_lowercase().as_str() {
        "never" => Err(Refusal::Because("could mean no recovery (off) or no limit (0)".into())),
        _ if parse::yes_or_no(text) == Some(false) => Ok(None),
        _ => parse::seconds(text).map(Some),
    })?
}

/// No job is stopped over how much it logs.
pub(super) fn verbosity(reader: &mut Reader) -> u8 {
    let level = |text: &str| match parse::yes_or_no(text) {
        Some(is_on) => Ok(is_on.into()),
        None => Ok(parse::any_integer(text)?.clamp(0, u8::MAX.into()) as u8),
    };
    reader.get_or_ignore(table::PS_VERBOSE, level).unwrap_or(0)
}

fn resend_after(reader: &mut Reader) -> Option<Duration> {
    let timeout = reader.get(table::PS_RESEND_TIMEOUT, parse::milliseconds);
    if reader.get(table::PS_RESEND, parse::boolean)? { timeout } else { None }
}

fn drop_percent(text: &str) -> Parsed<u8> {
    if parse::yes_or_no(text) == Some(false) { Ok(0) } else { parse::integer(text, 0..=100) }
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

fn group_size(text: &str, transport: Transport) -> Parsed<u8> {
    match parse::integer(text, 1..=u8::MAX)? {
        2.. if transport == Transport::Zmq => {
            Err(Refusal::Because("needs a native transport: over ZeroMQ it must be 1".into()))
        }
        size => Ok(size),
    }
}

fn rank(text: &str, count: Option<u32>) -> Parsed<Option<u32>> {
    if parse::any_integer(text) == Ok(-1) {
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
