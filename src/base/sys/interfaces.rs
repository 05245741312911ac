//! The host's network interfaces and their addresses.

use std::io;
use std::net::IpAddr;
use std::path::Path;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use super::altname::main_name_of;
use super::kernel_text;
use crate::base::text::list;

/// One address of an interface that is up.
#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub name: String,
    pub address: IpAddr,
    /// Whether the interface has a carrier.
    pub is_running: bool,
}

/// The addresses that a peer could dial, IPv4 first. Link-local IPv6 ones mean nothing on another host.
pub(crate) fn usable() -> io::Result<Vec<Interface>> {
    let up = getifaddrs()?.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP));
    let mut found: Vec<_> = up
        .filter_map(|entry| {
            let address = entry.address?;
            let v6 = address.as_sockaddr_in6().map(|v6| v6.ip()).filter(|ip| !ip.is_unicast_link_local());
            let address = address.as_sockaddr_in().map(|v4| v4.ip().into()).or(v6.map(IpAddr::V6))?;
            Some(Interface {
                name: entry.interface_name,
                address,
                // The first flag follows the carrier by up to a second, in which a new container's node may start.
                is_running: entry
                    .flags
                    .intersects(InterfaceFlags::IFF_RUNNING | InterfaceFlags::IFF_LOWER_UP),
            })
        })
        .collect();
    found.sort_by_key(|interface| interface.address.is_ipv6());
    Ok(found)
}

/// The name of the interface that has this address.
pub(crate) fn name_of(address: IpAddr, among: &[Interface]) -> Option<&str> {
    // The loopback interface answers for all of 127/8, but lists one address.
    let matches = |own: IpAddr| own == address || own.is_loopback() && address.is_loopback();
    among.iter().find(|interface| matches(interface.address)).map(|interface| interface.name.as_str())
}

/// Whether a connection to this address stays on this host.
pub(crate) fn is_own(address: IpAddr) -> bool {
    address.is_loopback()
        || address.is_unspecified()
        || name_of(address, &usable().unwrap_or_default()).is_some()
}

/// The first usable address of an interface, by any of its names or by the label of one address, such as `eth0:1`.
pub(crate) fn address_of(name: &str) -> io::Result<Option<IpAddr>> {
    let (own, name) = (usable()?, main_name_of(name).unwrap_or_else(|| name.into()));
    // An address with a label is listed under that, and not under its interface.
    let fitting =
        own.iter().filter(|entry| entry.name == name || entry.name.split(':').next() == Some(&name));
    Ok(fitting.min_by_key(|entry| (entry.address.is_ipv6(), entry.name != name)).map(|entry| entry.address))
}

/// The address that other hosts are most likely to reach. Like ps-lite it takes the first, but bridges come last.
pub(crate) fn outside_address() -> Option<IpAddr> {
    let running = usable().ok()?.into_iter().filter(|entry| entry.is_running && !entry.address.is_loopback());
    Some(running.min_by_key(|entry| (entry.address.is_ipv6(), is_bridge(&entry.name)))?.address)
}

pub(crate) fn is_bridge(name: &str) -> bool {
    Path::new("/sys/class/net").join(name).join("bridge").exists()
}

/// The speed in Mbit/s that the driver reports. Loopback and many virtual devices report none.
pub(crate) fn rated_mbps(name: &str) -> Option<u32> {
    kernel_text(Path::new("/sys/class/net").join(name).join("speed"))?.parse().ok()
}

/// The interfaces with their addresses, for a message. Loopback comes last, since it is seldom the one wanted.
pub(crate) fn listing() -> String {
    let mut own = usable().unwrap_or_default();
    own.sort_by_key(|interface| interface.address.is_loopback());
    list(own.iter().map(|interface| format!("{} ({})", interface.name, interface.address)))
}

/// Why an interface is not among the usable ones, for a message.
pub(crate) fn fault_of(name: &str) -> &'static str {
    let name = main_name_of(name).unwrap_or_else(|| name.into());
    match getifaddrs().into_iter().flatten().find(|entry| entry.interface_name == name) {
        None => "does not exist on this host or in this container",
        Some(entry) if !entry.flags.contains(InterfaceFlags::IFF_UP) => "is down",
        Some(_) => "has no address that another host could dial",
    }
}

/// The fastest interface that could carry data and is faster than all of `used`, with its speed and theirs.
pub(crate) fn faster_than(used: &[String]) -> Option<(String, u32, u32)> {
    let speeds: Option<Vec<_>> = used.iter().map(|name| rated_mbps(name)).collect();
    let speed = speeds?.into_iter().max()?;
    // A bridge reports the speed of whatever is plugged into it.
    let others = usable().ok()?.into_iter().filter(|other| other.is_running && !is_bridge(&other.name));
    let (faster, name) = others.filter_map(|other| Some((rated_mbps(&other.name)?, other.name))).max()?;
    if faster > speed { Some((name, faster, speed)) } else { None }
}

/// The address that the routing table picks. Connecting a UDP socket sends nothing.
#[cfg(any(feature = "tool", feature = "zmq"))]
pub(crate) fn source_towards(address: std::net::SocketAddr) -> Option<IpAddr> {
    use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(address).ok()?;
    Some(socket.local_addr().ok()?.ip().to_canonical())
}
