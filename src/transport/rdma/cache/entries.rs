//! Ranges of addresses that do not overlap, each with its registration.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

/// Why a range is registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The library has mapped it, and says when it goes.
    Library,
    /// The program has pinned it, and promises to keep it mapped.
    Promise,
    /// Values keep passing through it, and the program may free it at any time. Only these entries count towards the bounds of the cache.
    Use,
}

#[derive(Clone)]
pub(super) struct Entry<R> {
    pub addresses: Range<usize>,
    pub origin: Origin,
    /// Whether it ends when the monitor says that its pages have gone.
    pub is_watched: bool,
    pub used_at: Duration,
    pub uses: u8,
    /// `None` before there are devices, and if they have refused it.
    pub registration: Option<R>,
}

pub(super) struct Entries<R> {
    by_start: BTreeMap<usize, Entry<R>>,
    cached: usize,
    cached_bytes: usize,
}

impl<R> Default for Entries<R> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new(), cached: 0, cached_bytes: 0 }
    }
}

impl<R: Clone> Entries<R> {
    /// How many entries come from use, and their bytes.
    pub fn cached(&self) -> (usize, usize) {
        (self.cached, self.cached_bytes)
    }

    /// The entry that holds all these addresses.
    pub fn holding(&mut self, addresses: &Range<usize>) -> Option<&mut Entry<R>> {
        let (_, entry) = self.by_start.range_mut(..=addresses.start).next_back()?;
        Some(entry).filter(|entry| entry.addresses.end >= addresses.end)
    }

    pub fn overlapping(&self, addresses: &Range<usize>) -> impl Iterator<Item = &Entry<R>> {
        let earlier = self.by_start.range(..addresses.end).rev().map(|(_, entry)| entry);
        earlier.take_while(|entry| entry.addresses.end > addresses.start)
    }

    /// Adds an entry in place of what was known of its addresses.
    pub fn insert(&mut self, entry: Entry<R>) {
        self.cut_out(&entry.addresses, |_| true);
        self.add(entry);
    }

    fn add(&mut self, entry: Entry<R>) {
        if entry.origin == Origin::Use {
            (self.cached, self.cached_bytes) = (self.cached + 1, self.cached_bytes + entry.addresses.len());
        }
        self.by_start.insert(entry.addresses.start, entry);
    }

    /// Removes the entries that overlap these addresses and that `is_meant` picks, and hands each to `removed`.
    fn take_each(
        &mut self,
        addresses: &Range<usize>,
        is_meant: impl Fn(&Entry<R>) -> bool,
        mut removed: impl FnMut(&mut Self, Entry<R>),
    ) {
        let mut rest = addresses.clone();
        while !rest.is_empty()
            && let Some(start) =
                { self.overlapping(&rest).find(|entry| is_meant(entry)).map(|entry| entry.addresses.start) }
        {
            let entry = self.by_start.remove(&start).expect("it was just seen");
            if entry.origin == Origin::Use {
                (self.cached, self.cached_bytes) =
                    (self.cached - 1, self.cached_bytes - entry.addresses.len());
            }
            rest.end = start;
            removed(self, entry);
        }
    }

    /// Removes whole entries that overlap these addresses.
    pub fn remove(&mut self, addresses: &Range<usize>, is_meant: impl Fn(&Entry<R>) -> bool) {
        self.take_each(addresses, is_meant, |_, _| {});
    }

    /// Removes these addresses from entries, and keeps what lies beside them.
    pub fn cut_out(&mut self, addresses: &Range<usize>, is_meant: impl Fn(&Entry<R>) -> bool) {
        self.take_each(addresses, is_meant, |entries, entry| {
            let beside = [entry.addresses.start..addresses.start, addresses.end..entry.addresses.end];
            for addresses in beside.into_iter().filter(|part| !part.is_empty()) {
                entries.add(Entry { addresses, ..entry.clone() });
            }
        });
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Entry<R>> + use<R> {
        std::mem::take(self).by_start.into_values()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn each_address_has_the_registration_that_last_covered_it(
            steps in prop::collection::vec((0..3u8, 0..40usize, 1..20usize), 1..30),
        ) {
            let (mut entries, mut model) = (Entries::default(), [None; 60]);
            for (number, (step, start, len)) in steps.into_iter().enumerate() {
                let addresses = start..start + len;
                model[addresses.clone()].fill(Some(number).filter(|_| step > 0));
                let origin = if step == 1 { Origin::Use } else { Origin::Promise };
                match step {
                    0 => entries.cut_out(&addresses, |_| true),
                    _ => entries.insert(Entry { addresses, origin, is_watched: true, used_at: Duration::ZERO, uses: 0, registration: Some(number) }),
                }
            }
            let found: Vec<_> = (0..60).map(|at| entries.holding(&(at..at + 1)).map(|entry| (entry.registration, entry.origin))).collect();
            prop_assert!(found.iter().map(|found| found.and_then(|found| found.0)).eq(model));
            prop_assert_eq!(entries.cached().1, found.iter().flatten().filter(|found| found.1 == Origin::Use).count());
            entries.remove(&(0..60), |entry| entry.origin == Origin::Use);
            prop_assert_eq!(entries.cached(), (0, 0));
        }
    }
}
