//! Which servers keep a copy of which range of keys.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::keys::Partition;
use crate::{Batch, Key, Member};

/// For each server's range, the servers that keep it, with that server first. It stays the same for the whole job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Layout(Vec<Vec<usize>>);

/// How much of their fate two servers share.
fn closeness(one: &Member, other: &Member) -> (bool, bool, bool) {
    (one.machine == other.machine, one.host == other.host, one.address == other.address)
}

impl Layout {
    /// Puts each further copy as far from the others as it can, and then on the server with the fewest. `replicas` is at most
    /// the number of servers.
    pub fn new(servers: &[Member], replicas: usize) -> Self {
        let count = servers.len();
        let (mut keepers, mut loads) =
            ((0..count).map(|rank| vec![rank]).collect::<Vec<_>>(), vec![0; count]);
        for range in (1..replicas).flat_map(|_| 0..count) {
            let own = &mut keepers[range];
            let candidates =
                (range..range + count).map(|rank| rank % count).filter(|rank| !own.contains(rank));
            let nearest =
                |rank: usize| own.iter().map(|&keeper| closeness(&servers[rank], &servers[keeper])).max();
            let chosen = candidates
                .min_by_key(|&rank| (nearest(rank), loads[rank]))
                .expect("there are enough servers");
            loads[chosen] += 1;
            own.push(chosen);
        }
        Self(keepers)
    }

    pub fn has_copies(&self) -> bool {
        self.0[0].len() > 1
    }

    pub fn keepers(&self, range: usize) -> &[usize] {
        &self.0[range]
    }

    /// The ranges that a server keeps, in order.
    pub fn ranges_of(&self, server: usize) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&range| self.0[range].contains(&server))
    }
}

/// Where each range is among keys that have a header for each of theirs.
pub(super) fn segments(keys: &[Key], partition: Partition) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (start, range) = (end, partition.keys(partition.owner(*keys.get(end)?)));
        end += keys[start..].partition_point(|key| range.contains(key));
        Some(start..end)
    })
}

/// Gives each server one message with all the ranges that it keeps, so that a copy costs no further message.
pub(super) struct Slicer {
    partition: Partition,
    /// By server.
    ranges: Vec<Vec<usize>>,
    segments: Vec<Range<usize>>,
    slices: Vec<(u32, Range<usize>)>,
}

impl Slicer {
    pub fn new(layout: &Layout, partition: Partition) -> Self {
        let ranges = (0..partition.servers).map(|server| layout.ranges_of(server).collect()).collect();
        Self { partition, ranges, segments: Vec::new(), slices: Vec::new() }
    }

    /// Each server's part of a batch that has all ranges. Those that are not side by side are repeated at its end.
    pub fn slice(&mut self, Batch { keys, vals, .. }: &mut Batch<f32>) -> &[(u32, Range<usize>)] {
        let dim = vals.len() / keys.len();
        self.segments.clear();
        self.segments.extend(segments(keys, self.partition));
        self.slices.clear();
        for (ranges, server) in self.ranges.iter().zip(0..) {
            let (first, last) = (ranges[0], ranges[ranges.len() - 1]);
            if last - first < ranges.len() {
                self.slices.push((server, self.segments[first].start..self.segments[last].end));
                continue;
            }
            let start = keys.len();
            for Range { start, end } in ranges.iter().map(|&range| self.segments[range].clone()) {
                keys.extend_from_within(start..end);
                vals.extend_from_within(start * dim..end * dim);
            }
            self.slices.push((server, start..keys.len()));
        }
        &self.slices
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MemberState, NodeId, Role};

    fn layout(hosts: &str, replicas: usize) -> Layout {
        let server = |(host, rank): (char, u32)| Member {
            id: NodeId::new(Role::Server, rank),
            incarnation: 1,
            state: MemberState::Present,
            host: host.into(),
            address: None,
            machine: None,
        };
        Layout::new(&hosts.chars().zip(0..).map(server).collect::<Vec<_>>(), replicas)
    }

    #[test]
    fn a_copy_is_on_another_host_where_there_is_one() {
        for hosts in ["ab", "aab", "aabb", "abab", "aaab", "aabbcc", "abcde", "aaaabbbc"] {
            let layout = layout(hosts, 2);
            for (range, own) in hosts.bytes().enumerate() {
                assert!(
                    matches!(layout.keepers(range), &[first, copy] if first == range && hosts.as_bytes()[copy] != own)
                );
            }
        }
    }

    #[test]
    fn servers_keep_equally_many_ranges_where_the_hosts_allow_it() {
        for (hosts, replicas) in
            [("aaaaa", 2), ("aaaaa", 3), ("aabb", 2), ("abcdef", 2), ("aaa", 3), ("aaa", 1)]
        {
            let layout = layout(hosts, replicas);
            assert!(
                (0..hosts.len()).all(|server| layout.ranges_of(server).count() == replicas),
                "{hosts}: {layout:?}"
            );
        }
    }

    #[test]
    fn each_server_gets_exactly_the_rows_of_its_ranges() {
        let (partition, layout) = (Partition::new(4), layout("aaab", 2));
        let keys: Vec<_> = (0..4)
            .flat_map(|rank| (0..=rank as u64).map(move |key| partition.first_key(rank) + key))
            .collect();
        let rows_of =
            |keys: &[Key]| keys.iter().flat_map(|&key| [(key % 1000) as f32; 2]).collect::<Vec<_>>();
        let mut batch = Batch { keys: keys.clone(), vals: rows_of(&keys), lens: Vec::new() };
        for (server, slice) in Slicer::new(&layout, partition).slice(&mut batch).to_vec() {
            let is_kept = |key: &Key| layout.keepers(partition.owner(*key)).contains(&(server as usize));
            let expected: Vec<_> = keys.iter().copied().filter(is_kept).collect();
            assert_eq!(batch.keys[slice.clone()], expected);
            assert_eq!(batch.vals[2 * slice.start..2 * slice.end], rows_of(&expected));
        }
    }
}
