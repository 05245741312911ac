//! The times that a node measures, and the numbers that its program publishes.

use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

const BOUNDS: usize = 17;

/// How many things have taken how long.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Histogram {
    /// Not cumulative. The last is for what has passed every bound.
    counts: [u64; BOUNDS + 1],
    /// 64 bits would overflow within days on a node that has 100,000 requests in flight.
    nanoseconds: u128,
}

impl Histogram {
    const BOUNDS: [Duration; BOUNDS] = {
        let (mut bounds, mut index) = ([Duration::ZERO; BOUNDS], 0);
        while index < BOUNDS {
            bounds[index] = Duration::from_micros([1, 3][index % 2] * 10u64.pow(index as u32 / 2));
            index += 1;
        }
        bounds
    };

    /// Counts `weight` things that have each taken this long.
    pub(crate) fn add(&mut self, time: Duration, weight: u32) {
        self.counts[Self::BOUNDS.partition_point(|&bound| bound < time)] += u64::from(weight);
        self.nanoseconds += time.as_nanos() * u128::from(weight);
    }

    /// The bounds 1 µs, 3 µs, 10 µs and so on up to 100 s, each with the count of what has taken no longer.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        let sums = self.counts.iter().scan(0, |sum: &mut u64, &count| {
            *sum = sum.saturating_add(count);
            Some(*sum)
        });
        Self::BOUNDS.into_iter().zip(sums)
    }

    /// How many there have been in all.
    pub fn count(&self) -> u64 {
        self.counts.into_iter().fold(0, u64::saturating_add)
    }

    /// The sum of their times, in seconds.
    pub fn seconds(&self) -> f64 {
        self.nanoseconds as f64 / 1e9
    }
}

/// The value of one of a program's [gauges](crate::metrics::Gauge).
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub struct GaugeReading {
    /// The metric's name.
    pub name: String,
    /// What it counts, in words.
    pub help: String,
    /// Its labels and their values, sorted.
    pub labels: Vec<(String, String)>,
    /// Its value.
    pub value: u64,
}

/// What a node has measured since its start. Where requests are frequent, the times are estimates from a random sample.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub struct NodeMetrics {
    /// The node's own requests and commands, each from its call until it has finished, its callback included.
    pub request_time: Histogram,
    /// The calls of the node's handlers of requests and commands that have returned.
    pub handler_time: Histogram,
    /// The program's gauges, sorted by name and labels.
    pub gauges: Vec<GaugeReading>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_all_earlier_buckets() {
        let mut histogram = Histogram::default();
        histogram.add(Duration::from_micros(3), 2);
        histogram.add(Duration::from_nanos(3001), 1);
        histogram.add(Duration::from_secs(101), 4);
        let buckets: Vec<_> = histogram.buckets().map(|(bound, count)| (bound.as_micros(), count)).collect();
        assert_eq!(buckets[..3], [(1, 0), (3, 2), (10, 3)]);
        assert_eq!(buckets.last(), Some(&(100_000_000, 3)));
        assert_eq!((histogram.count(), histogram.seconds()), (7, 404.000_009_001));
    }
}
