//! Which ports a node uses, by which of their addresses, and which of a peer's ports each one talks to.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};

use super::verbs::{Gid, Port};
use crate::wire::control::GidKind;
use crate::wire::control::RailOffer;

fn as_gid(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    }
}

/// Whether a network interface, or its address, belongs to this port.
pub(super) fn serves(port: &Port, address: IpAddr, interface: Option<&str>) -> bool {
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

/// How much of their networks two ports have in common, if they can talk at all.
fn kinship(one: &RailOffer, other: &RailOffer) -> Option<u32> {
    let [is_v4, is_other_v4] = [one, other].map(|offer| offer.gid.to_ipv4_mapped().is_some());
    let network_bits = if is_v4 { 96 + 24 } else { 64 };
    let shared_bits = (one.gid.to_bits() ^ other.gid.to_bits()).leading_zeros();
    if one.kind == other.kind && is_v4 == is_other_v4 { Some(shared_bits.min(network_bits)) } else { None }
}

/// Pairs of indices, each used once. Among equals the same index is preferred or, where the counts differ, one that
/// moves with `turn`, so that many peers use all ports between them.
pub(super) fn pair(ones: &[RailOffer], others: &[RailOffer], turn: usize) -> Vec<(usize, usize)> {
    let (count, turn) = (ones.len().max(others.len()), if ones.len() == others.len() { 0 } else { turn });
    let all = (0..ones.len()).flat_map(|one| (0..others.len()).map(move |other| (one, other)));
    let mut pairs: Vec<_> =
        all.filter_map(|(one, other)| Some((kinship(&ones[one], &others[other])?, one, other))).collect();
    pairs.sort_by_key(|&(kinship, one, other)| (Reverse(kinship), (count + one - other + turn) % count));
    let mut chosen = Vec::<(usize, usize)>::new();
    for (_, one, other) in pairs {
        if chosen.iter().all(|taken| taken.0 != one && taken.1 != other) {
            chosen.push((one, other));
        }
    }
    chosen.sort();
    chosen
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

    fn offers(gids: &[(&str, GidKind)]) -> Vec<RailOffer> {
        let offer = |gid: Gid| RailOffer {
            name: String::new(),
            kind: gid.kind,
            gid: gid.address,
            lid: 0,
            needs_header: false,
            mtu: 0,
            queue_pair: 0,
            first_packet: 0,
            reads: 0,
            buffer_bytes: 0,
            max_message_bytes: 0,
            probe: (0, 0),
        };
        port(gids).gids.into_iter().map(offer).collect()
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

    #[test]
    fn ports_pair_up_within_their_kind_and_network() {
        let ones = offers(&[
            ("10.1.0.1", RoceV2),
            ("10.2.0.1", RoceV2),
            ("fe80::7", InfiniBand),
            ("10.3.0.1", RoceV1),
        ]);
        let others = offers(&[
            ("fe80::9", InfiniBand),
            ("10.2.0.2", RoceV2),
            ("10.3.0.2", RoceV2),
            ("10.1.0.2", RoceV2),
        ]);
        assert_eq!(pair(&ones, &others, 0), [(0, 3), (1, 1), (2, 0)]);
    }

    #[test]
    fn peers_with_one_port_share_out_those_of_a_peer_with_two() {
        let (one, two) =
            (offers(&[("fe80::1", InfiniBand)]), offers(&[("fe80::2", InfiniBand), ("fe80::9", InfiniBand)]));
        assert_eq!([0, 1].map(|turn| pair(&one, &two, turn)), [[(0, 0)], [(0, 1)]]);
        assert_eq!(pair(&two, &two, 1), [(0, 0), (1, 1)]);
    }
}
