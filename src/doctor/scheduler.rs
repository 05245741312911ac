//! The path to the scheduler, or on the scheduler its port.

use std::cell::Cell;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::findings::{Findings, Level};
use super::settings::Subject;
use crate::backend::listen::Listener;
use crate::base::config::{Config, Token, TransportChoice};
use crate::base::error::ErrorKind;
use crate::base::sys::interfaces::source_towards;
use crate::base::sys::kernel_text;
use crate::base::text::list;
use crate::postoffice::JobStatus;
use crate::van::bootstrap::connect::channel::Channel;
use crate::wire::packet::{self, Alien};
use crate::wire::status::{JobPhase, NodeState};

/// How long each step may take. A node allows as much, and tries again.
const LIMIT: Duration = Duration::from_secs(5);
const CHECK_THE_WAY: &str =
    "check DMLC_PS_ROOT_URI and DMLC_PS_ROOT_PORT, and the routes, firewalls and MTU on the way there";

/// Finds the token that a local `pslite launch` has made for the job at a host and port. That job is on 127.0.0.1.
pub type LaunchersToken<'a> = &'a dyn Fn(&str, u16) -> Option<String>;

/// What is known of the path to the scheduler.
#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    /// The address from which this host reaches it.
    pub source: Option<IpAddr>,
    pub has_answered: bool,
}

pub(super) fn examine(
    subject: &Subject,
    launchers_token: LaunchersToken<'_>,
    findings: &mut Findings,
) -> Path {
    let config = &subject.config;
    if !subject.has_root {
        let fix = "set DMLC_PS_ROOT_URI and DMLC_PS_ROOT_PORT";
        findings.add(Level::Note, "address", "not checked, since its address is not known", fix);
        return Path::default();
    }
    let addresses = resolve(subject, findings);
    if config.loopback_root().is_some() {
        let text = format!(
            "{} is a loopback address. If the scheduler has it too, no node on another host can join",
            config.root_host
        );
        findings.note("address", text);
    }
    if subject.is_scheduler() {
        check_own_address(config, &addresses, findings);
        check_own_port(config, findings);
        return Path::default();
    }
    if addresses.is_empty() {
        return Path::default();
    }
    let (source, has_answered) = if config.transport == TransportChoice::Zmq {
        (None, listen_for_zmq(config, &addresses, findings))
    } else {
        let source = dial(subject, launchers_token, findings);
        (source, source.is_some())
    };
    Path { source: source.or_else(|| addresses.into_iter().find_map(source_towards)), has_answered }
}

fn resolve(subject: &Subject, findings: &mut Findings) -> Vec<SocketAddr> {
    let Config { root_host, root_port, .. } = &subject.config;
    let resolved = (root_host.as_str(), *root_port).to_socket_addrs().map(Vec::from_iter);
    match &resolved {
        Ok(_) if root_host.parse::<IpAddr>().is_ok() => {}
        Ok(addresses) => {
            findings.ok("address", format_args!("{root_host} is {}", list(addresses.iter().map(SocketAddr::ip))))
        }
        Err(cause) => findings.add(
            // The scheduler itself never looks its name up.
            if subject.is_scheduler() { Level::Warning } else { Level::Error },
            "address",
            format_args!("DMLC_PS_ROOT_URI=\"{root_host}\" does not resolve: {cause}"),
            "correct the name, or give the scheduler's address. Nodes keep trying, for a name that comes with the job",
        ),
    }
    resolved.unwrap_or_default()
}

fn check_own_address(config: &Config, addresses: &[SocketAddr], findings: &mut Findings) {
    if !addresses.is_empty() && addresses.iter().all(|address| Listener::tcp(Some(address.ip()), 0).is_err())
    {
        findings.warn(
            "address",
            format_args!("DMLC_PS_ROOT_URI=\"{}\" is no address of this host", config.root_host),
            "run the scheduler on that host or name this one, unless that address is forwarded here",
        );
    }
}

fn check_own_port(config: &Config, findings: &mut Findings) {
    let port = config.root_port;
    match Listener::for_scheduler(config) {
        Ok(_) => findings.ok("port", format_args!("port {port} is free")),
        Err(error) => {
            let fix =
                format!("choose another DMLC_PS_ROOT_PORT, or see who has it: ss -tanp 'sport = {port}'");
            return findings.error("port", error, fix);
        }
    }
    let range = kernel_text("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    if let [first, last] = range.split_whitespace().flat_map(str::parse).collect::<Vec<u16>>()[..]
        && (first..=last).contains(&port)
    {
        let text = format!("any outgoing connection may take it first, since those use {first} to {last}");
        findings.add(Level::Note, "port", text, "choose a DMLC_PS_ROOT_PORT outside that range");
    }
}

/// ZeroMQ speaks first. Nothing is sent, since a stock scheduler crashes on what it does not understand. Returns whether
/// anything listens.
fn listen_for_zmq(config: &Config, addresses: &[SocketAddr], findings: &mut Findings) -> bool {
    let place = format!("{}, port {}", config.root_host, config.root_port);
    let address = addresses.iter().min_by_key(|address| address.is_ipv6()).expect("there is one");
    let hears_zmq = |mut stream: TcpStream| {
        let mut signature = [0; 10];
        let heard = stream.set_read_timeout(Some(LIMIT)).and_then(|()| stream.read_exact(&mut signature));
        heard.is_ok() && packet::missing(&signature, 0) == Err(Alien::ZeroMq)
    };
    let heard = TcpStream::connect_timeout(address, LIMIT).map(hears_zmq);
    match &heard {
        Ok(true) => findings.ok(
            "handshake",
            format_args!("the scheduler at {place} speaks ZeroMQ. Its encoding is not checked"),
        ),
        Ok(false) => findings.error(
            "handshake",
            format_args!("what listens at {place} does not speak ZeroMQ, which this node's settings choose"),
            "give the scheduler PS_TRANSPORT=zmq too, or take it from this node",
        ),
        Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => note_silence(&place, findings),
        Err(cause) => findings.error(
            "handshake",
            format_args!("cannot use the scheduler at {place}: {cause}"),
            CHECK_THE_WAY,
        ),
    }
    heard.is_ok()
}

fn note_silence(place: &str, findings: &mut Findings) {
    findings.add(
        Level::Note,
        "handshake",
        format_args!("nothing listens at {place} yet, or a firewall rejects the connection"),
        "to check the handshake too, run this again once the scheduler has started",
    );
}

/// Goes through a node's handshake, and asks for the status where a node would ask to join.
fn dial(subject: &Subject, launchers_token: LaunchersToken<'_>, findings: &mut Findings) -> Option<IpAddr> {
    let (Config { root_host, root_port, token, .. }, ends) = (&subject.config, Cell::new(None));
    let place = format!("{root_host}, port {root_port}");
    let found = if token.is_some() { None } else { launchers_token(root_host, *root_port) };
    let (host, token) = match found {
        Some(found) => {
            let text = "PS_JOB_TOKEN is unset, so this check uses the one that your `pslite launch` has made for that job";
            findings.add(
                Level::Note,
                "handshake",
                text,
                "start a further node with `pslite launch --join`, which sets it",
            );
            ("127.0.0.1", Token::new(&found))
        }
        None => (root_host.as_str(), token.clone()),
    };
    let note_ends = |channel: &Channel| ends.set(channel.addresses());
    match JobStatus::inquire(host, *root_port, token.as_ref(), LIMIT, note_ends) {
        Ok(status) => {
            let proof = if token.is_some() { ", shares PS_JOB_TOKEN" } else { "" };
            let is_echoed = ends.get().is_some_and(|(_, there)| !there.ip().is_loopback());
            let echo = if is_echoed { ", gets large packets" } else { "" };
            findings.ok(
                "handshake",
                format_args!("the scheduler at {place} answers{proof}{echo} and speaks this version"),
            );
            check_job(subject, &status, findings);
        }
        Err(error) if error.kind() == ErrorKind::PeerLeft => note_silence(&place, findings),
        Err(error) => {
            let fix = if error.kind() == ErrorKind::Config {
                "give every node the scheduler's port, its PS_JOB_TOKEN, its PS_TRANSPORT and its release of pslite_rs"
            } else {
                CHECK_THE_WAY
            };
            findings.error("handshake", format_args!("cannot use the scheduler at {place}: {error}"), fix);
        }
    }
    ends.get().map(|(here, _)| here.ip())
}

fn check_job(subject: &Subject, status: &JobStatus, findings: &mut Findings) {
    let group_size = if subject.roles.is_empty() { None } else { Some(subject.config.group_size.into()) };
    for (name, here, there) in [
        ("DMLC_NUM_WORKER", subject.workers, status.workers),
        ("DMLC_NUM_SERVER", subject.servers, status.servers),
        ("DMLC_GROUP_SIZE", group_size, status.group_size.into()),
    ] {
        if let Some(here) = here.filter(|&here| here != there) {
            let text = format!("{name} is {here} here and {there} on the scheduler");
            findings.error(
                "job",
                text,
                "give every node the same, or stop that scheduler if it is an older job's",
            );
        }
    }
    let has_vacancy = status.nodes.iter().any(|node| {
        node.state == NodeState::Dead && (subject.roles.is_empty() || subject.roles.contains(&node.role))
    });
    match status.phase {
        JobPhase::Starting => findings.ok("job", "its job waits for nodes"),
        JobPhase::Running if has_vacancy => findings.ok("job", "its job waits for a dead node's replacement"),
        JobPhase::Running => findings.warn(
            "job",
            "its job is running, and has no place for this node",
            "for a new job, stop that one or choose another port. `pslite status` shows its nodes",
        ),
        JobPhase::Ending | JobPhase::Failed => {
            findings.note("job", "its job is ending, and nodes wait for the next")
        }
    }
}
