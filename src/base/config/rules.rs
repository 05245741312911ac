//! The settings that take more than a plain parser, or that bear on each other.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::error::{Parsed, Refusal};
use super::reader::Reader;
use super::table::MAX_NODES;
use super::{LogFormat, Role, ShmCopy, TransportChoice, address, parse, table};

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
pub(super) struct Placement {
    pub host: Option<String>,
    pub interface: Option<String>,
    pub port: Option<u16>,
    pub port_range: Option<RangeInclusive<u16>>,
    pub rank: Option<u32>,
}

/// `count` is the number of nodes of this role, if that is known.
pub(super) fn placement(reader: &mut Reader, count: Option<u32>) -> Placement {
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
pub(super) struct RankOrder {
    pub hosts: Vec<String>,
    pub mixed_mode: bool,
}

pub(super) fn rank_order(reader: &mut Reader) -> RankOrder {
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
pub(super) fn peer_timeout(reader: &mut Reader, heartbeat_timeout: Option<Duration>) -> Option<Duration> {
    let timeout = reader.get(table::PS_PEER_TIMEOUT, parse::seconds).flatten();
    if reader.text(table::PS_PEER_TIMEOUT).is_some() { timeout } else { timeout.max(heartbeat_timeout) }
}

/// ps-lite accepts a negative `PS_HEARTBEAT_TIMEOUT`, and people use one for "off".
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

/// `PS_MAX_WORKERS` and `PS_MIN_WORKERS`, between which the number at the start must lie.
pub(super) fn worker_bounds(reader: &mut Reader, num_workers: Option<u32>) -> (Option<u32>, Option<u32>) {
    let starts_with = |count| format!("DMLC_NUM_WORKER={count}, the number that the job starts with");
    let most =
        reader.get(table::PS_MAX_WORKERS, |text| match (parse::integer(text, 1..=MAX_NODES)?, num_workers) {
            (most, Some(count)) if most < count => {
                Err(Refusal::Because(format!("is below {}", starts_with(count))))
            }
            (most, _) => Ok(most),
        });
    let is_elastic = reader.text(table::PS_MAX_WORKERS).is_some();
    let fewest =
        reader.get(table::PS_MIN_WORKERS, |text| match (parse::integer(text, 1..=MAX_NODES)?, num_workers) {
            _ if !is_elastic => {
                Err(Refusal::Because("needs PS_MAX_WORKERS, without which no worker may be lost".into()))
            }
            (fewest, Some(count)) if fewest > count => {
                Err(Refusal::Because(format!("is above {}", starts_with(count))))
            }
            (fewest, _) => Ok(fewest),
        });
    (most, fewest)
}

/// No job is stopped over how much it logs.
pub(super) fn verbosity(reader: &mut Reader) -> u8 {
    let level = |text: &str| match parse::yes_or_no(text) {
        Some(is_on) => Ok(is_on.into()),
        None => Ok(parse::any_integer(text)?.clamp(0, u8::MAX.into()) as u8),
    };
    reader.get_or_ignore(table::PS_VERBOSE, level).unwrap_or(0)
}

/// No job is stopped over how its lines look.
pub(super) fn log_format(reader: &mut Reader) -> LogFormat {
    let format = |text: &str| match text.to_ascii_lowercase().as_str() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => Err(Refusal::Invalid),
    };
    reader.get_or_ignore(table::PS_LOG_FORMAT, format).unwrap_or_default()
}

pub(super) fn resend_after(reader: &mut Reader) -> Option<Duration> {
    let timeout = reader.get(table::PS_RESEND_TIMEOUT, parse::milliseconds);
    if reader.get(table::PS_RESEND, parse::boolean)? { timeout } else { None }
}

pub(super) fn drop_percent(text: &str) -> Parsed<u8> {
    if parse::yes_or_no(text) == Some(false) { Ok(0) } else { parse::integer(text, 0..=100) }
}

pub(super) fn role(text: &str) -> Parsed<Role> {
    match text.to_ascii_lowercase().as_str() {
        "worker" => Ok(Role::Worker),
        "server" => Ok(Role::Server),
        "scheduler" => Ok(Role::Scheduler),
        "joint" => Err(Refusal::Because("names two nodes: in C or Rust, start a worker and a server".into())),
        _ => Err(Refusal::Invalid),
    }
}

pub(super) fn num_servers(text: &str, role: Option<Role>) -> Parsed<u32> {
    match parse::integer(text, 0..=MAX_NODES)? {
        0 if role == Some(Role::Server) => {
            Err(Refusal::Because("leaves no place for this node, a server, which needs at least 1".into()))
        }
        count => Ok(count),
    }
}

pub(super) fn group_size(text: &str, transport: TransportChoice) -> Parsed<u8> {
    match parse::integer(text, 1..=u8::MAX)? {
        2.. if transport == TransportChoice::Zmq => {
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
            let hint = "In an elastic job, a worker needs PS_MAX_WORKERS too for a higher one";
            Err(Refusal::Because(format!("is too high: the job has {count} of this role. {hint}")))
        }
        _ => Ok(Some(rank)),
    }
}

pub(super) fn shm_copy(text: &str) -> Parsed<ShmCopy> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(ShmCopy::Auto),
        "direct" => Ok(ShmCopy::Direct),
        "ring" => Ok(ShmCopy::Ring),
        _ => Err(Refusal::Invalid),
    }
}
