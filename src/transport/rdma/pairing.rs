//! Which of a peer's ports each of a node's ports talks to. Addresses only hint at which ones share a fabric, so pairs
//! are tried in rounds.

use std::cmp::Reverse;

use crate::wire::control::{GidKind, PortOffer};

/// A descriptor has room for the keys of so many pairs of ports.
pub(super) const MOST_PATHS: usize = 8;
pub(super) const FULL_MEMBER: u16 = 0x8000;

/// Two ports that may be able to talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pair {
    /// Their indices among the dialler's offers, and among those of the dialled end.
    pub ports: [usize; 2],
    pub partition: u16,
    pub queue_pairs: u8,
    rank: u8,
}

/// How likely two ports are to be on one network, if they can talk at all.
fn kinship(one: &PortOffer, other: &PortOffer) -> Option<u32> {
    let [is_v4, is_other_v4] = [one, other].map(|offer| offer.gid.to_ipv4_mapped().is_some());
    let network_bits = if is_v4 { 96 + 24 } else { 64 };
    let shared_bits = (one.gid.to_bits() ^ other.gid.to_bits()).leading_zeros().min(network_bits);
    // Most InfiniBand fabrics keep the default prefix.
    let shares_manager = one.kind == GidKind::InfiniBand && one.subnet_manager == other.subnet_manager;
    Some(shared_bits + u32::from(shares_manager)).filter(|_| one.kind == other.kind && is_v4 == is_other_v4)
}

/// The first partition in which both are full members, or else one of them. Two limited members cannot talk.
fn shared_partition(one: &PortOffer, other: &PortOffer) -> Option<u16> {
    let all =
        one.partition_keys.iter().flat_map(|&key| other.partition_keys.iter().map(move |&its| (key, its)));
    let shared = all.filter(|(key, its)| (key ^ its) & !FULL_MEMBER == 0 && (key | its) & FULL_MEMBER != 0);
    shared.min_by_key(|(key, its)| key & its & FULL_MEMBER == 0).map(|(key, _)| key & !FULL_MEMBER)
}

pub(crate) struct Pairing {
    /// The likeliest first.
    untried: Vec<Pair>,
    working: Vec<Pair>,
    /// The rank of each round so far.
    rounds: Vec<u8>,
}

fn shares_port(one: &Pair, other: &Pair) -> bool {
    one.ports[0] == other.ports[0] || one.ports[1] == other.ports[1]
}

impl Pairing {
    /// Among equals the same index is preferred or, where the counts differ, one that moves with `turn`, so that many
    /// peers use all ports between them.
    pub fn new(ones: &[PortOffer], others: &[PortOffer], turn: usize) -> Self {
        let (count, turn) = (ones.len().max(others.len()), if ones.len() == others.len() { 0 } else { turn });
        let all = (0..ones.len()).flat_map(|one| (0..others.len()).map(move |other| [one, other]));
        let pair = |ports: [usize; 2]| {
            let (one, other) = (&ones[ports[0]], &others[ports[1]]);
            let queue_pairs =
                one.queue_pairs.max(other.queue_pairs).min(one.most_queue_pairs).min(other.most_queue_pairs);
            let (partition, rank) = (shared_partition(one, other)?, one.rank.max(other.rank));
            Some((kinship(one, other)?, Pair { ports, partition, queue_pairs: queue_pairs.max(1), rank }))
        };
        let mut pairs: Vec<_> = all.filter_map(pair).collect();
        pairs.sort_by_key(|&(kinship, Pair { ports: [one, other], .. })| {
            (Reverse(kinship), (count + one - other + turn) % count)
        });
        Self {
            untried: pairs.into_iter().map(|(_, pair)| pair).collect(),
            working: Vec::new(),
            rounds: Vec::new(),
        }
    }

    /// The pairs to try next, all of one rank and with no port twice. The ranks take turns until a pair works. From then on
    /// only the ports that are left get other partners, at that rank.
    pub fn next_round(&mut self) -> Vec<Pair> {
        let tries = |rank: &u8| (self.rounds.iter().filter(|&earlier| earlier == rank).count(), *rank);
        let rank = self.working.first().map(|pair| pair.rank);
        let Some(rank) = rank.or_else(|| self.untried.iter().map(|pair| pair.rank).min_by_key(tries)) else {
            return Vec::new();
        };
        self.rounds.push(rank);
        let mut round = Vec::new();
        self.untried.retain(|pair| {
            let is_chosen = pair.rank == rank
                && self.working.len() + round.len() < MOST_PATHS
                && !self.working.iter().chain(&round).any(|taken| shares_port(taken, pair));
            round.extend(Some(*pair).filter(|_| is_chosen));
            !is_chosen
        });
        round.sort_by_key(|pair| pair.ports);
        round
    }

    pub fn note_success(&mut self, pair: Pair) {
        if !self.working.contains(&pair) {
            self.working.push(pair);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;
    use crate::wire::control::GidKind::{InfiniBand, RoceV1, RoceV2};

    fn offer(address: &str, kind: GidKind) -> PortOffer {
        PortOffer {
            name: String::new(),
            kind,
            gid: match address.parse().unwrap() {
                IpAddr::V4(v4) => v4.to_ipv6_mapped(),
                IpAddr::V6(v6) => v6,
            },
            lid: 0,
            subnet_manager: 1,
            partition_keys: vec![0xffff],
            needs_header: false,
            mtu: 0,
            reads: 0,
            max_message_bytes: 0,
            mbps: 0,
            rank: 0,
            queue_pairs: 1,
            most_queue_pairs: 4,
        }
    }

    fn infiniband(ranks: &[u8]) -> Vec<PortOffer> {
        ranks.iter().map(|&rank| PortOffer { rank, ..offer("fe80::1", InfiniBand) }).collect()
    }

    fn first_round(ones: &[PortOffer], others: &[PortOffer], turn: usize) -> Vec<[usize; 2]> {
        Pairing::new(ones, others, turn).next_round().iter().map(|pair| pair.ports).collect()
    }

    /// The pairs that a link ends up with, if each port is on the fabric of this letter. Also counts the rounds.
    fn outcome(ranks: [&[u8]; 2], fabrics: [&str; 2]) -> (Vec<[usize; 2]>, usize) {
        let mut pairing = Pairing::new(&infiniband(ranks[0]), &infiniband(ranks[1]), 0);
        let works =
            |pair: &Pair| fabrics[0].as_bytes()[pair.ports[0]] == fabrics[1].as_bytes()[pair.ports[1]];
        let mut rounds = 0;
        while let Some(round) = Some(pairing.next_round()).filter(|round| !round.is_empty()) {
            round.into_iter().filter(works).for_each(|pair| pairing.note_success(pair));
            rounds += 1;
        }
        (pairing.working.iter().map(|pair| pair.ports).collect(), rounds)
    }

    #[test]
    fn ports_pair_up_within_their_kind_and_network() {
        let ones =
            [("10.1.0.1", RoceV2), ("10.2.0.1", RoceV2), ("fe80::7", InfiniBand), ("10.3.0.1", RoceV1)];
        let others =
            [("fe80::9", InfiniBand), ("10.2.0.2", RoceV2), ("10.3.0.2", RoceV2), ("10.1.0.2", RoceV2)];
        let [ones, others] = [ones, others].map(|ports| ports.map(|(address, kind)| offer(address, kind)));
        assert_eq!(first_round(&ones, &others, 0), [[0, 3], [1, 1], [2, 0]]);
        let managed = |managers: [u16; 2]| {
            managers.map(|subnet_manager| PortOffer { subnet_manager, ..offer("fe80::1", InfiniBand) })
        };
        assert_eq!(first_round(&managed([1, 7]), &managed([7, 1]), 0), [[0, 1], [1, 0]]);
    }

    #[test]
    fn peers_with_one_port_share_out_those_of_a_peer_with_two() {
        let (one, two) = (infiniband(&[0]), infiniband(&[0, 0]));
        assert_eq!([0, 1].map(|turn| first_round(&one, &two, turn)), [[[0, 0]], [[0, 1]]]);
        assert_eq!(first_round(&two, &two, 1), [[0, 0], [1, 1]]);
    }

    #[test]
    fn ports_that_fail_get_other_partners() {
        assert_eq!(outcome([&[0, 0, 0]; 2], ["abc", "acb"]), (vec![[0, 0], [1, 2], [2, 1]], 2));
        assert_eq!(outcome([&[0, 0]; 2], ["ax", "ay"]), (vec![[0, 0]], 1));
        assert_eq!(outcome([&[0], &[0, 0]], ["b", "ab"]), (vec![[0, 1]], 2));
    }

    #[test]
    fn the_storage_fabric_is_used_only_where_nothing_else_connects() {
        let host = [2, 0, 0, 0, 0, 2, 0, 0, 0, 0];
        let (pairs, rounds) = outcome([&host; 2], ["sccccscccc"; 2]);
        assert_eq!((pairs, rounds), ([1, 2, 3, 4, 6, 7, 8, 9].map(|port| [port; 2]).into(), 1));
        assert_eq!(outcome([&host, &[0]], ["sccccscccc", "c"]), (vec![[1, 0]], 1));
        assert_eq!(outcome([&host, &[0]], ["sccccscccc", "s"]), (vec![[0, 0]], 2));
        assert_eq!(first_round(&infiniband(&[0; 10]), &infiniband(&[0; 10]), 0).len(), MOST_PATHS);
    }

    #[test]
    fn a_partition_has_a_full_member() {
        let member = |keys: &[u16]| PortOffer { partition_keys: keys.into(), ..offer("fe80::1", InfiniBand) };
        let chosen = |one: &[u16], other: &[u16]| shared_partition(&member(one), &member(other));
        assert_eq!(chosen(&[0x7fff, 0x8003], &[0x7fff, 0x8002, 0x8003]), Some(3));
        assert_eq!(chosen(&[0xffff, 0x8003], &[0x7fff, 0x8003]), Some(3));
        assert_eq!(chosen(&[0xffff, 0x8003], &[0xffff, 0x8003]), Some(0x7fff));
        assert_eq!(chosen(&[0x0005], &[0x8005]), Some(5));
        assert_eq!(chosen(&[0x7fff, 0x8001], &[0x7fff, 0x8002]), None);
    }

    #[test]
    fn a_pair_gets_the_queue_pairs_that_either_port_needs_and_both_allow() {
        let port = |queue_pairs, most_queue_pairs| {
            [PortOffer { queue_pairs, most_queue_pairs, ..offer("fe80::1", InfiniBand) }]
        };
        let count = |other: [PortOffer; 1]| Pairing::new(&port(2, 4), &other, 0).next_round()[0].queue_pairs;
        assert_eq!([port(1, 4), port(8, 4), port(1, 1)].map(count), [2, 4, 1]);
    }
}
