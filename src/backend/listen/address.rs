//! The address that `DMLC_NODE_HOST` or `DMLC_INTERFACE` chooses, and what to say when it leads nowhere.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};

use super::Listener;
use crate::base::config::Config;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sys::interfaces;
use crate::wire::control::ListenAddresses;

/// Debian's `/etc/hosts` gives it to the host's own name, so `hostname -i` prints it too.
const DEBIAN_OWN_NAME: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 1, 1));

/// Whether a host that resolves to loopback was meant as that. A host's own name often resolves so here, while other
/// hosts know a real address for it.
fn means_loopback(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => address != DEBIAN_OWN_NAME,
        Err(_) => host.split(['.', '-']).any(|word| word.starts_with("localhost") || word == "loopback"),
    }
}

fn unusable(problem: String) -> Error {
    Error::new(
        ErrorKind::Config,
        format_args!("{problem}. Unset it, or choose among {}", interfaces::listing()),
    )
}

fn address_of_host(host: &str) -> Result<Option<IpAddr>> {
    let resolved = (host, 0).to_socket_addrs().map_err(|cause| {
        Error::new(ErrorKind::Config, format_args!("DMLC_NODE_HOST=\"{host}\" does not resolve: {cause}"))
    })?;
    let own = resolved.map(|address| address.ip()).filter(|&address| Listener::tcp(Some(address), 0).is_ok());
    match own.min_by_key(IpAddr::is_loopback) {
        None => Err(unusable(format!("DMLC_NODE_HOST=\"{host}\" is no address of this host"))),
        Some(address) if address.is_unspecified() || address.is_loopback() && !means_loopback(host) => {
            Ok(None)
        }
        address => Ok(address),
    }
}

/// `None` leaves the choice to the node.
pub(crate) fn fixed_address(config: &Config) -> Result<Option<IpAddr>> {
    if let Some(host) = &config.node_host {
        return address_of_host(host);
    }
    let Some(name) = &config.interface else { return Ok(None) };
    match interfaces::address_of(name) {
        Ok(None) => Err(unusable(format!("DMLC_INTERFACE=\"{name}\" {}", interfaces::fault_of(name)))),
        found => found.map_err(|cause| Error::system("list the network interfaces", cause)),
    }
}

/// The setting that has fixed this node's address, with its value.
fn fixing_setting(config: &Config) -> String {
    match (&config.node_host, &config.interface) {
        (Some(host), _) => format!("DMLC_NODE_HOST=\"{host}\""),
        (None, interface) => format!("DMLC_INTERFACE=\"{}\"", interface.as_deref().unwrap_or_default()),
    }
}

/// A warning, if the node's own setting hides it from a job whose scheduler is at `root`.
pub(crate) fn isolation_warning(config: &Config, fixed: Option<IpAddr>, root: IpAddr) -> Option<String> {
    let fixed = fixed.filter(|fixed| fixed.is_loopback() && !interfaces::is_own(root))?;
    Some(format!(
        "{} has this node listen only at {fixed}, which no other host can reach, and the scheduler at {root} is not on \
         this host. Unset it, or choose among {}",
        fixing_setting(config),
        interfaces::listing()
    ))
}

pub(crate) const LOOPBACK_ADVICE: &str = "It listens only on loopback, which no other host can reach. Its DMLC_NODE_HOST \
     or DMLC_INTERFACE chooses that, or else a loopback address in its DMLC_PS_ROOT_URI";

/// What to try when no address of a peer could be dialled. `source` is this node's own fixed address.
pub(crate) fn dial_advice(peer: &ListenAddresses, config: &Config, source: Option<IpAddr>) -> String {
    const FIREWALL: &str = "let its port through every firewall (PS_PORT_RANGE confines the ports)";
    if peer.is_fixed && peer.addresses.iter().all(|address| address.ip().is_loopback()) {
        return LOOPBACK_ADVICE.into();
    }
    let source = source.filter(|source| !source.is_loopback());
    let own = source.map(|source| format!("{} has this node dial from {source}. ", fixing_setting(config)));
    let its =
        if peer.is_fixed { "Its DMLC_NODE_HOST or DMLC_INTERFACE has chosen that address. " } else { "" };
    format!(
        "{its}{}Choose a network that both hosts are on with DMLC_INTERFACE, or {FIREWALL}",
        own.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopbacks_own_names_mean_loopback() {
        for host in ["127.0.0.1", "127.0.0.2", "::1", "localhost", "localhost4.localdomain4", "ip6-loopback"]
        {
            assert!(means_loopback(host), "{host}");
        }
        for host in ["127.0.1.1", "gpu7", "gpu7.localdomain"] {
            assert!(!means_loopback(host), "{host}");
        }
    }
}
