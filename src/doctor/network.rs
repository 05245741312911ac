//! This host's interfaces, the addresses that a node would offer its peers, and its port.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::findings::{Findings, Level};
use super::scheduler::Path;
use super::settings::Subject;
use crate::backend::listen::{Listener, Listeners, TcpBinding, fixed_address};
use crate::base::config::{Config, TransportChoice};
use crate::base::error::Result;
use crate::base::sys::interfaces::{self, Interface};
use crate::base::sys::kernel_text;
use crate::base::text::list;
use crate::diag::log::Log;

/// More nodes than one host runs.
const PLENTY_OF_PORTS: usize = 256;

pub(super) fn examine(subject: &Subject, path: Path, findings: &mut Findings) {
    let (config, own) = (&subject.config, interfaces::usable().unwrap_or_default());
    list_interfaces(&own, findings);
    if subject.is_scheduler() {
        let only = config.loopback_root().map_or("every address".into(), |only| only.to_string());
        return findings.ok("choice", format_args!("the scheduler listens on {only}"));
    }
    let fixed = match fixed_address(config) {
        Ok(fixed) => fixed,
        Err(error) => {
            return findings.error("choice", error, "name an interface or address that this host has");
        }
    };
    if !config.transport.needs_tcp_port() {
        return findings
            .note("choice", "the settings allow only shared memory, so every peer must be on this host");
    }
    match binding_of(config, fixed, path) {
        Ok(binding) => {
            check_choice(config, fixed, binding, path.source, &own, findings);
            check_ports(subject, binding.only, findings);
        }
        Err(error) => findings.error("choice", error, "allow this process to listen on TCP ports"),
    }
}

/// Where a node would listen, on any port: the ports have a check of their own.
fn binding_of(config: &Config, fixed: Option<IpAddr>, path: Path) -> Result<TcpBinding> {
    let config = &Config { port: None, port_range: None, ..config.clone() };
    let binding = Listeners::open(config, fixed, &Log::default())?.binding;
    if path.has_answered && binding.unconfined_root(config).is_some() {
        return Ok(Listeners::widened(binding, config, &Log::default())?.binding);
    }
    Ok(binding)
}

fn list_interfaces(own: &[Interface], findings: &mut Findings) {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for interface in own {
        by_name.entry(&interface.name).or_default().push(interface);
    }
    for (name, entries) in by_name {
        let mut traits = vec![list(entries.iter().map(|entry| entry.address))];
        traits.extend(interfaces::rated_mbps(name).map(|speed| format!("{speed} Mbit/s")));
        traits.extend(kernel_text(format!("/sys/class/net/{name}/mtu")).map(|mtu| format!("MTU {mtu}")));
        if interfaces::is_bridge(name) {
            traits.push("a bridge".into());
        }
        if !entries[0].is_running {
            traits.push("no carrier".into());
        }
        findings.note("interface", format_args!("{name}: {}", traits.join("; ")));
    }
}

fn check_choice(
    config: &Config,
    fixed: Option<IpAddr>,
    binding: TcpBinding,
    towards_scheduler: Option<IpAddr>,
    own: &[Interface],
    findings: &mut Findings,
) {
    let source = towards_scheduler.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    let offered = match config.transport {
        TransportChoice::Zmq => vec![binding.own_address(source)],
        _ => binding.listen_addresses(source).addresses.iter().map(SocketAddr::ip).collect(),
    };
    let describe = |&address: &IpAddr| match interfaces::name_of(address, own) {
        _ if address.is_unspecified() => "the address that reaches the scheduler".into(),
        Some(name) => format!("{address} ({name})"),
        None => address.to_string(),
    };
    let Some((first, others)) = offered.split_first() else { return };
    let others = match others {
        [] => String::new(),
        _ => format!(", and failing that over {}", list(others.iter().map(describe))),
    };
    findings.ok("choice", format_args!("TCP links go over {}{others}", describe(first)));

    let Some(name) = interfaces::name_of(*first, own) else { return };
    if first.is_loopback() && towards_scheduler.is_some_and(|towards| !towards.is_loopback()) {
        let text = format!("no peer on another host can reach {first}");
        findings.warn(
            "choice",
            text,
            "unset DMLC_NODE_HOST and DMLC_INTERFACE, or name a network that all nodes are on",
        );
    } else if own.iter().any(|interface| interface.name == name && !interface.is_running) {
        findings.warn(
            "choice",
            format_args!("{name} has no carrier"),
            "connect it, or name another in DMLC_INTERFACE",
        );
    } else if let (None, Some((faster, speed, ours))) = (fixed, interfaces::faster_than(&[name.into()])) {
        let text = format!("{name} has {ours} Mbit/s, and {faster} is up and unused at {speed} Mbit/s");
        findings.warn(
            "choice",
            text,
            format_args!("if the other nodes are on its network too, set DMLC_INTERFACE={faster}"),
        );
    }
}

/// `only` is the one address that the node listens on.
fn check_ports(subject: &Subject, only: Option<IpAddr>, findings: &mut Findings) {
    let config = &subject.config;
    match config.port.map(|port| (port, Listener::on_asked_port(only, port, config))) {
        Some((port, Ok(_))) => findings.ok("port", format_args!("port {port} is free")),
        Some((port, Err(cause))) => findings.warn(
            "port",
            format_args!(
                "a node would take another port than {port}, which DMLC_PORT or PORT asks for: {cause}"
            ),
            "free that port, or set DMLC_PORT=0",
        ),
        None => {}
    }
    let Some(range) = &config.port_range else { return };
    let name = format!("PS_PORT_RANGE={}-{}", range.start(), range.end());
    let wanted = subject.members().map_or(PLENTY_OF_PORTS, |members| PLENTY_OF_PORTS.min(members as usize));
    let is_free = |&port: &u16| port != config.root_port && Listener::tcp(only, port).is_ok();
    let free = range.clone().filter(is_free).take(wanted.max(subject.roles.len())).count();
    if free >= wanted {
        return findings.ok("port_range", format_args!("free ports in {name}: at least {free}"));
    }
    findings.add(
        // How many of the job's nodes this host runs is not known.
        if free < subject.roles.len().max(1) { Level::Error } else { Level::Note },
        "port_range",
        format_args!("free ports in {name}: {free}"),
        "make the range hold a free port for each worker and server on this host, besides DMLC_PS_ROOT_PORT",
    );
}
