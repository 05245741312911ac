//! Which of a host's ports a node can use, and by which of their addresses and partitions.

use std::io;
use std::net::{IpAddr, Ipv6Addr};

use super::pairing::FULL_MEMBER;
use super::verbs::{Device, Gid, Library, Port};
use crate::base::config::Config;
use crate::base::sys::interfaces;
use crate::base::text::list;
use crate::wire::control::GidKind;

/// More would not fit into a handshake.
const MOST_PARTITIONS: usize = 16;

fn as_gid(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    }
}

/// Whether a network interface, or its address, belongs to this port.
fn serves(port: &Port, address: IpAddr, interface: Option<&str>) -> bool {
    port.gids.iter().any(|gid| gid.address == as_gid(address))
        || port.interfaces.iter().any(|own| Some(own.as_str()) == interface)
}

/// The GID with this index. Without one: that of the link's own address, RoCE v2 before v1, and then one that
/// routers pass.
pub(super) fn choose_gid(port: &Port, index: Option<u8>, own: IpAddr) -> Option<&Gid> {
    port.gids.iter().filter(|gid| index.is_none_or(|index| gid.index == index)).min_by_key(|gid| {
        let is_v4 = gid.address.to_ipv4_mapped().is_some();
        (
            gid.address != as_gid(own),
            gid.kind == GidKind::RoceV1,
            gid.address.is_unicast_link_local(),
            !is_v4,
            gid.index,
        )
    })
}

/// The keys of the port's partitions that the settings allow.
pub(super) fn partition_keys(port: &Port, config: &Config) -> Vec<u16> {
    let is_allowed =
        |partition| partition != 0 && config.rdma.partition.is_none_or(|named| named == partition);
    port.partition_keys
        .iter()
        .copied()
        .filter(|key| is_allowed(key & !FULL_MEMBER))
        .take(MOST_PARTITIONS)
        .collect()
}

/// Why a node has no RDMA.
#[derive(Clone)]
pub(crate) struct NoRdma {
    pub why: String,
    /// Whether the host is not meant to have it, so that this is no surprise.
    pub is_absent: bool,
}

impl NoRdma {
    pub fn absent(why: impl Into<String>) -> Self {
        Self { why: why.into(), is_absent: true }
    }

    pub fn faulty(why: String) -> Self {
        Self { why, is_absent: false }
    }
}

/// The devices that the settings allow, each with its usable ports.
pub(super) fn find_ports(
    library: &'static Library,
    config: &Config,
    fixed: Option<IpAddr>,
) -> Result<Vec<(Device, Vec<Port>)>, NoRdma> {
    let named = &config.rdma.ports;
    let is_named = |device: &str, port: Option<u8>| {
        named.is_empty()
            || named.iter().any(|(name, number)| {
                name == device && port.zip(*number).is_none_or(|(one, other)| one == other)
            })
    };
    let all = Device::open_all(library, |name| is_named(name, None));
    if let Some((unknown, _)) = named.iter().find(|(name, _)| all.iter().all(|(own, _)| own != name)) {
        let present = list(all.iter().map(|(name, _)| name));
        return Err(NoRdma::faulty(format!(
            "PS_RDMA_DEVICE names {unknown}, and the devices of this host are: {present}"
        )));
    }
    if all.is_empty() {
        return Err(NoRdma::absent("this host has no RDMA device, or this container lacks /dev/infiniband"));
    }
    let (mut devices, mut faults) = (Vec::new(), Vec::new());
    for (name, device) in all.into_iter().filter_map(|(name, device)| Some((name, device?))) {
        let usable = device.and_then(|device| match device.max_reads() {
            1.. => Ok((device.ports()?, device)),
            0 => Err(io::Error::other("it cannot do RDMA reads")),
        });
        let Ok((mut ports, device)) = usable.map_err(|cause| faults.push(format!("{name}: {cause}"))) else {
            continue;
        };
        ports.retain(|port| {
            let has_gid =
                port.gids.iter().any(|gid| config.rdma.gid_index.is_none_or(|index| gid.index == index));
            let fault = match config.rdma.gid_index {
                _ if !is_named(&name, Some(port.number)) => "is not in PS_RDMA_DEVICE".into(),
                _ if !port.is_active => "is not active".into(),
                _ if partition_keys(port, config).is_empty() => match config.rdma.partition {
                    Some(partition) => {
                        format!("is not in the partition {partition:#x}, which PS_RDMA_PKEY names")
                    }
                    None => "is in no partition".into(),
                },
                _ if has_gid => return true,
                Some(index) => format!("has no address at PS_RDMA_GID_INDEX={index}"),
                None => "has no address".to_owned(),
            };
            faults.push(format!("{name}:{} {fault}", port.number));
            false
        });
        devices.push((device, ports));
    }
    if let Some(address) = fixed.filter(|_| named.is_empty()) {
        let own = interfaces::usable().unwrap_or_default();
        let has_address = |port: &Port| serves(port, address, interfaces::name_of(address, &own));
        if devices.iter().flat_map(|(_, ports)| ports).any(has_address) {
            devices.iter_mut().for_each(|(_, ports)| ports.retain(has_address));
        }
    }
    devices.retain(|(_, ports)| !ports.is_empty());
    if devices.is_empty() {
        return Err(NoRdma::faulty(format!("no RDMA port can be used: {}. Run pslite doctor", list(faults))));
    }
    Ok(devices)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::control::GidKind::{InfiniBand, RoceV1, RoceV2};

    fn port(gids: &[(&str, GidKind)]) -> Port {
        let gid = |(index, &(address, kind)): (u8, &(&str, GidKind))| Gid {
            index,
            address: as_gid(address.parse().unwrap()),
            kind,
            interface: None,
        };
        Port { gids: (0..).zip(gids).map(gid).collect(), ..Port::default() }
    }

    #[test]
    fn the_gid_follows_the_links_address_and_prefers_roce_v2() {
        let both = |address| [(address, RoceV1), (address, RoceV2)];
        let roce = port(&["fe80::1", "10.0.0.1", "10.9.0.1", "fd00::1"].map(both).concat());
        let chosen =
            |port, index, own: &str| choose_gid(port, index, own.parse().unwrap()).map(|gid| gid.index);
        assert_eq!(
            ["10.9.0.1", "fd00::1", "192.168.0.1"].map(|own| chosen(&roce, None, own)),
            [5, 7, 3].map(Some)
        );
        assert_eq!([2, 8].map(|index| chosen(&roce, Some(index), "10.9.0.1")), [Some(2), None]);
        let (old, infiniband) =
            (port(&[("fe80::1", RoceV1), ("10.0.0.1", RoceV1)]), port(&[("fe80::2", InfiniBand)]));
        assert_eq!([&old, &infiniband].map(|port| chosen(port, None, "192.168.0.1")), [Some(1), Some(0)]);
    }
}
