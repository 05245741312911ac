//! Whether one server gets far more than its share of the keys.

use std::fmt;

use crate::base::id::NodeId;

/// Fewer keys are no evidence, and no load worth a warning.
const LEAST_KEYS: u64 = 100_000;
/// How many times the average of the other servers is far more. Against the average of all, one of two servers could
/// never have more than twice its share.
const LEAST_FACTOR: u128 = 3;

/// The busiest server. It prints as a sentence with advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Skew {
    pub server: NodeId,
    pub keys: u64,
    /// Those of all the servers that were compared, this one included.
    pub all_keys: u64,
    pub servers: u32,
}

impl Skew {
    /// Compares the keys that servers have been sent. It does not allocate.
    pub fn among(counts: impl IntoIterator<Item = (NodeId, u64)>) -> Option<Self> {
        let each = counts.into_iter().map(|(server, keys)| Self { server, keys, all_keys: keys, servers: 1 });
        let skew = each.reduce(|so_far, next| Self {
            all_keys: so_far.all_keys.saturating_add(next.keys),
            servers: so_far.servers + 1,
            ..if next.keys > so_far.keys { next } else { so_far }
        })?;
        let (others, their_keys) = (u128::from(skew.servers - 1), u128::from(skew.all_keys - skew.keys));
        let is_far_more = others > 0 && u128::from(skew.keys) * others >= LEAST_FACTOR * their_keys;
        (is_far_more && skew.keys >= LEAST_KEYS).then_some(skew)
    }
}

impl fmt::Display for Skew {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, keys, all_keys, servers } = *self;
        let (percent, even) = (100.0 * keys as f64 / all_keys as f64, 100.0 / f64::from(servers));
        write!(
            f,
            "{server} gets far more than its share of the keys: {percent:.1}% of {all_keys}, where each of {servers} \
             servers would get {even:.1}%. Each server owns an equal range of all 64-bit keys, so check whether the \
             keys are small numbers, or a few are used much more than the rest"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::config::Role;

    fn busiest(counts: &[u64]) -> Option<u32> {
        let servers = (0..).map(|rank| NodeId::new(Role::Server, rank));
        Skew::among(servers.zip(counts.iter().copied())).map(|skew| skew.server.rank())
    }

    #[test]
    fn a_server_is_named_from_three_times_the_average_of_the_others() {
        assert_eq!(busiest(&[100_000, 0]), Some(0));
        assert_eq!(busiest(&[200_000, 300_000, 0]), Some(1));
        assert_eq!(busiest(&[200_001, 300_000, 0]), None);
        assert_eq!(busiest(&[1, 1, u64::MAX]), Some(2));
    }

    #[test]
    fn a_job_that_is_balanced_or_tiny_or_has_one_server_has_no_skew() {
        for counts in [&[1 << 40; 100][..], &[99_999, 0], &[1 << 40], &[0, 0], &[]] {
            assert_eq!(busiest(counts), None, "{counts:?}");
        }
    }
}
