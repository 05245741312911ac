//! From the tidied text of one value to a host, a port or an interface.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;

use super::error::printable;
use super::error::{Parsed, Refusal};
use super::parse::integer;
use super::tidy;

/// A port to listen on, where 0 leaves the choice to the system.
pub(super) fn node_port(text: &str) -> Parsed<Option<u16>> {
    integer(text, 0..=u16::MAX).map(|port| if port == 0 { None } else { Some(port) })
}

/// The scheduler's host. The setting is called a URI, so it may come with a scheme and a port.
pub(super) fn root(text: &str) -> Parsed<(String, Option<u16>)> {
    let text = text.split_once("://").map_or(text, |(_scheme, rest)| rest.trim_end_matches('/'));
    // The whole text comes first: the last colon of a bare IPv6 address starts no port.
    if let Ok(host) = host(text) {
        return Ok((host, None));
    }
    let (before, port) = text.rsplit_once(':').ok_or(Refusal::Invalid)?;
    Ok((host(before)?, Some(integer(port, 1..=u16::MAX)?)))
}

/// Kubernetes sets `DMLC_PS_ROOT_PORT` to the URL of a service that is named `dmlc-ps-root`.
pub(super) fn root_port(text: &str) -> Parsed<u16> {
    if text.contains("://") { root(text)?.1.ok_or(Refusal::Invalid) } else { integer(text, 1..=u16::MAX) }
}

/// Two ports with a hyphen or, as firewalls write it, a colon between them. Or one port.
pub(super) fn port_range(text: &str) -> Parsed<RangeInclusive<u16>> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    let first = integer(first.trim(), 1..=u16::MAX)?;
    Ok(first..=integer(last.trim(), first..=u16::MAX)?)
}

pub(super) fn interface(text: &str) -> Parsed<String> {
    // Linux's limit for an alternative name, without the terminating zero.
    const MAX_BYTES: usize = 127;
    let forbidden = |c: char| c.is_whitespace() || c.is_control() || c == '/' || c == ',';
    if text.is_empty() || text.len() > MAX_BYTES || text.contains(forbidden) {
        return Err(Refusal::Invalid);
    }
    Ok(text.to_owned())
}

/// A name or an address, in the one spelling under which equal hosts compare equal.
pub(super) fn host(text: &str) -> Parsed<String> {
    if let Some(literal) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        ipv6(literal)
    } else if let Ok(address) = text.parse::<IpAddr>() {
        Ok(address.to_string())
    } else if text.contains(':') {
        ipv6(text)
    } else {
        host_name(text)
    }
}

fn ipv6(text: &str) -> Parsed<String> {
    let address = |text: &str| text.parse::<Ipv6Addr>().map_err(|_| Refusal::Invalid);
    match text.split_once('%') {
        Some((literal, zone)) => Ok(format!("{}%{}", address(literal)?, interface(zone)?)),
        None => Ok(address(text)?.to_string()),
    }
}

fn host_name(text: &str) -> Parsed<String> {
    const MAX_BYTES: usize = 253;
    // Container runtimes put underscores in names, although DNS does not.
    let spelled_well = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let mistyped_address =
        text.contains('.') && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if text.is_empty() || text.len() > MAX_BYTES || !spelled_well || mistyped_address {
        return Err(Refusal::Invalid);
    }
    Ok(text.to_ascii_lowercase())
}

/// Distinct hosts, with their ports dropped.
pub(super) fn host_list(text: &str) -> Parsed<Vec<String>> {
    let mut hosts = Vec::new();
    let mut seen = HashSet::new();
    for entry in tidy::entries(text) {
        // The whole entry comes first: the last colon of a bare IPv6 address starts no port.
        let host = host(entry)
            .or_else(|refusal| entry.rsplit_once(':').map_or(Err(refusal), |(before, _port)| host(before)))
            .map_err(|_| Refusal::Because(format!("holds \"{}\", which is no host", printable(entry))))?;
        if !seen.insert(host.clone()) {
            return Err(Refusal::Because(format!("names {host} twice")));
        }
        hosts.push(host);
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::config::parse::tests::{reads, refuses};

    #[test]
    fn the_schedulers_address_may_be_a_url() {
        reads(root, ("a".into(), None), &["a", "tcp://a", "http://A/"]);
        reads(root, ("::1".into(), Some(9)), &["[::1]:9", "tcp://[::1]:9"]);
        reads(root_port, 9091, &["9091", "tcp://10.96.0.7:9091"]);
        refuses(root, &["a:0", "a:b", "tcp://", "http://a/b"]);
        refuses(root_port, &["0", "tcp://a", "10.0.0.1:9091"]);
    }

    #[test]
    fn hosts_get_one_spelling() {
        for (text, canonical) in [
            ("10.0.0.1", "10.0.0.1"),
            ("Job_1-PS.example.", "job_1-ps.example."),
            ("123456789012", "123456789012"),
            ("[::1]", "::1"),
            ("FD00:0:0::0001", "fd00::1"),
            ("[FE80::1%enP1s0]", "fe80::1%enP1s0"),
        ] {
            assert_eq!(host(text).as_deref(), Ok(canonical));
        }
        refuses(host, &["a:9000", "[::1]:9000", "tcp://a", "a b", "10.0.0.256", "[]", "[::1", "[a]", "::1%"]);
        refuses(host, &[&"a".repeat(254)]);
    }

    #[test]
    fn a_port_range_runs_upwards() {
        for text in ["9000-9009", "9000:9009", "9000 - 9009"] {
            assert_eq!(port_range(text), Ok(9000..=9009));
        }
        assert_eq!(port_range("65535"), Ok(65535..=65535));
        refuses(port_range, &["9009-9000", "0-9", "9000-", "-9000", "1-65536", "1-2-3", "1,2"]);
    }

    #[test]
    fn an_interface_is_one_name() {
        assert_eq!(interface("enP1s0:1").as_deref(), Ok("enP1s0:1"));
        refuses(interface, &["eth0,eth1", "eth 0", "a/b", "eth\x000", &"e".repeat(128)]);
    }

    #[test]
    fn host_lists_lose_their_ports() {
        let hosts = host_list("10.0.0.2:1234, Node-A,[fd00::1]:80,fd00::2:80,").unwrap();
        assert_eq!(hosts, ["10.0.0.2", "node-a", "fd00::1", "fd00::2:80"]);
        assert_eq!(host_list("a:1,b,A:2"), Err(Refusal::Because("names a twice".into())));
        refuses(host_list, &["a/b", "a,:80", "a:1:2"]);
    }
}
