//! When a queue or table that a burst has grown gives its memory back.

/// It keeps this much for good, so that no ordinary load allocates again after a pause.
const KEPT_BYTES: usize = 2 << 20;
/// It shrinks once it has been mostly empty between so many reviews.
const QUIET_REVIEWS: u8 = 3;

#[derive(Default)]
pub(crate) struct HighWater {
    /// The most items since the last review.
    peak: usize,
    quiet_reviews: u8,
}

impl HighWater {
    #[inline]
    pub fn note(&mut self, len: usize) {
        self.peak = self.peak.max(len);
    }

    /// Returns the capacity to shrink to, which is a power of two, if it is time. Call it about once a second.
    pub fn review<T>(&mut self, len: usize, capacity: usize) -> Option<usize> {
        let kept = 1 << (KEPT_BYTES / size_of::<T>().max(1)).ilog2();
        let enough = (4 * std::mem::replace(&mut self.peak, len).max(len)).next_power_of_two().max(kept);
        self.quiet_reviews = if enough < capacity { self.quiet_reviews.saturating_add(1) } else { 0 };
        if self.quiet_reviews >= QUIET_REVIEWS { Some(enough) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_capacity_that_lies_unused_shrinks() {
        let reviews = |peak, capacity| {
            let mut high_water = HighWater::default();
            [(); 3].map(|()| {
                high_water.note(peak);
                high_water.review::<[u8; 1024]>(0, capacity)
            })
        };
        assert_eq!(reviews(10, 1 << 20), [None, None, Some(2048)]);
        assert_eq!(reviews(5000, 1 << 20), [None, None, Some(32_768)]);
        assert_eq!([reviews(200_000, 1 << 20), reviews(0, 2048)], [[None; 3]; 2]);
    }
}
