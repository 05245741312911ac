//! A table's shards, and the rules by which their rows are made and dropped.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use borsh::{BorshDeserialize, BorshSerialize};

use super::budget::{Budget, Reservation};
use super::shard::{Shard, StoredRow};
use crate::Key;
use crate::table::keys::{SHARDS, mix, shard_of};
use crate::table::optimizer::Update;
use crate::table::spec::Spec;
use crate::table::support::lock;

const PREFETCHED_KEYS: usize = 64;

/// Threads that use neighbouring shards must not share a cache line.
#[repr(align(128))]
struct LockedShard(Mutex<Shard>);

/// A place among a store's rows. It holds while no row is added or dropped.
#[derive(Clone, Copy, Default, BorshSerialize, BorshDeserialize)]
pub(in crate::table) struct Cursor {
    shard: usize,
    row: usize,
}

/// Any number of threads may use it. Each method is quickest if keys of one shard follow each other.
pub(in crate::table) struct Store {
    name: String,
    spec: Spec,
    /// From the name too, so that two tables with the default seed differ.
    seed: u64,
    shards: Box<[LockedShard]>,
    /// It is read under a shard's lock, so that no row of that shard has been used at a later step.
    steps: AtomicU64,
    /// The step at which all expired rows were last dropped.
    evicted_at: AtomicU64,
    /// The sum of the shards' lengths.
    rows: AtomicU64,
    budget: Arc<Budget>,
}

impl Store {
    pub fn new(name: &str, spec: &Spec, steps: u64, budget: Arc<Budget>) -> Self {
        let shards = (0..SHARDS).map(|_| LockedShard(Mutex::new(Shard::new(spec.width())))).collect();
        let (steps, evicted_at) = (steps.into(), 0.into());
        Self {
            name: name.into(),
            spec: spec.clone(),
            seed: 0,
            shards,
            steps,
            evicted_at,
            rows: 0.into(),
            budget,
        }
        .with_spec(spec)
    }

    /// These rows under another spec of the same layout.
    pub fn with_spec(mut self, spec: &Spec) -> Self {
        self.budget.give_back(self.bytes());
        self.spec = spec.clone();
        self.seed = mix(mix(spec.seed) ^ u64::from(crc32fast::hash(self.name.as_bytes())));
        for shard in &self.shards {
            lock(&shard.0).track_use(spec.evict_after.is_some(), self.steps());
        }
        self.budget.take(self.bytes());
        self
    }

    /// Takes the rows and the step count of another store of the same layout. Nothing else uses this one meanwhile.
    pub fn replace_rows(&self, other: Self) {
        let other = other.with_spec(&self.spec);
        for (own, its) in self.shards.iter().zip(&other.shards) {
            std::mem::swap(&mut *lock(&own.0), &mut *lock(&its.0));
        }
        other.rows.store(self.rows.swap(other.len(), Relaxed), Relaxed);
        self.steps.store(other.steps(), Relaxed);
        self.evicted_at.store(0, Relaxed);
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    /// The number of rows, with those that have expired and are yet to be dropped.
    pub fn len(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    pub fn row_bytes(&self) -> u64 {
        Shard::row_bytes(self.spec.width(), self.spec.evict_after.is_some())
    }

    pub fn bytes(&self) -> u64 {
        self.len() * self.row_bytes()
    }

    fn initial_values(&self, key: Key, values: &mut [f32]) {
        self.spec.initializer.fill(mix(self.seed ^ key), values);
    }

    /// Calls `visit` with each key, its locked shard and the step.
    #[inline]
    fn for_each_locked(&self, keys: &[Key], mut visit: impl FnMut(Key, &mut Shard, u64)) {
        for run in keys.chunk_by(|&first, &second| shard_of(first) == shard_of(second)) {
            let (mut shard, step) = (lock(&self.shards[shard_of(run[0])].0), self.steps());
            let before = shard.len();
            run.iter().for_each(|&key| visit(key, &mut shard, step));
            if shard.len() > before {
                self.rows.fetch_add((shard.len() - before) as u64, Relaxed);
            }
        }
    }

    /// Calls `visit` as [`for_each_locked`](Self::for_each_locked) does, and with each key's index. It will use this many of
    /// each row's floats.
    ///
    /// In a large table, both a key's slot and its row miss the cache. So the misses of a block of keys are made to overlap.
    #[inline]
    fn for_each(&self, keys: &[Key], floats: usize, mut visit: impl FnMut(usize, Key, &mut Shard, u64)) {
        let mut index = 0;
        for block in keys.chunks(PREFETCHED_KEYS) {
            self.for_each_locked(block, |key, shard, _| shard.prefetch_slot(key));
            self.for_each_locked(block, |key, shard, _| shard.prefetch_row(key, floats));
            self.for_each_locked(block, |key, shard, step| {
                visit(index, key, shard, step);
                index += 1;
            });
        }
    }

    /// Uses a key's row. A missing one is made if `may_add` agrees, which must then charge the budget for it.
    #[inline]
    fn row<'a>(
        &self,
        shard: &'a mut Shard,
        key: Key,
        step: u64,
        may_add: impl FnOnce() -> bool,
    ) -> Option<&'a mut [f32]> {
        let (row, is_new) = match shard.find(key) {
            // An expired row counts as gone, so that no result depends on when its shard was last swept.
            Some(row) => {
                (row, self.spec.evict_after.is_some_and(|limit| shard.idle_steps(row, step) > limit))
            }
            None => (may_add().then(|| shard.insert(key, step))?, true),
        };
        shard.note_use(row, step);
        let floats = shard.floats_mut(row);
        if is_new {
            let (values, state) = floats.split_at_mut(self.spec.dim);
            self.initial_values(key, values);
            state.fill(self.spec.optimizer.initial_state());
        }
        Some(floats)
    }

    /// Copies the keys' values. A missing row gives its initial values, and is kept if `makes_rows` and the memory limit allow it.
    pub fn read(&self, keys: &[Key], makes_rows: bool, into: &mut [f32]) {
        let dim = self.spec.dim;
        self.for_each(keys, dim, |index, key, shard, step| {
            let into = &mut into[index * dim..][..dim];
            match self.row(shard, key, step, || makes_rows && self.budget.try_take(self.row_bytes())) {
                Some(row) => into.copy_from_slice(&row[..dim]),
                None => self.initial_values(key, into),
            }
        });
    }

    /// Applies one row of gradients for each key. It does not look at the memory limit: [`reserve`](Self::reserve) does.
    pub fn write(&self, keys: &[Key], gradients: &[f32], update: Update) {
        let dim = self.spec.dim;
        self.for_each(keys, self.spec.width(), |index, key, shard, step| {
            let charge = || {
                self.budget.take(self.row_bytes());
                true
            };
            let row = self.row(shard, key, step, charge).expect("it may be added");
            update.apply(row, &gradients[index * dim..][..dim]);
        });
    }

    /// Uses the keys' rows as [`read`](Self::read) does.
    pub fn touch(&self, keys: &[Key]) {
        self.for_each(keys, 0, |_, key, shard, step| {
            _ = self.row(shard, key, step, || self.budget.try_take(self.row_bytes()))
        });
    }

    /// Sets room aside for the missing rows of these distinct keys. The error is their number.
    pub fn reserve<'a>(&self, parts: impl Iterator<Item = &'a [Key]>) -> Result<Reservation, u64> {
        let mut missing = 0;
        for keys in parts {
            self.for_each(keys, 0, |_, key, shard, _| missing += u64::from(shard.find(key).is_none()));
        }
        self.budget.reserve(missing * self.row_bytes()).ok_or(missing)
    }

    /// Counts a step, and returns its number. It also sweeps as many shards as it takes to cover all in `evict_after` steps.
    pub fn begin_step(&self) -> u64 {
        let step = self.steps.fetch_add(1, Relaxed) + 1;
        if let Some(limit) = self.spec.evict_after {
            let [first, end] = [step - 1, step].map(|step| step * SHARDS as u64 / u64::from(limit));
            (first..end).for_each(|shard| self.evict_from(shard as usize % SHARDS, limit));
        }
        step
    }

    /// Counts the steps that other servers have taken and this one has not.
    pub fn raise_steps(&self, steps: u64) {
        self.steps.fetch_max(steps, Relaxed);
    }

    fn evict_from(&self, shard: usize, limit: u32) {
        let mut shard = lock(&self.shards[shard].0);
        let dropped = shard.evict(limit, self.steps()) as u64;
        self.rows.fetch_sub(dropped, Relaxed);
        self.budget.give_back(dropped * self.row_bytes());
    }

    /// Drops every row that has expired.
    pub fn evict(&self) {
        let step = self.steps();
        if let Some(limit) = self.spec.evict_after.filter(|_| self.evicted_at.load(Relaxed) != step) {
            (0..SHARDS).for_each(|shard| self.evict_from(shard, limit));
            self.evicted_at.store(step, Relaxed);
        }
    }

    /// Visits rows from a place on, until `goes_on` says no. Returns the place of the next, unless all have been visited.
    pub fn visit_from(&self, from: Cursor, mut goes_on: impl FnMut(StoredRow<'_>) -> bool) -> Option<Cursor> {
        self.shards.iter().enumerate().skip(from.shard).find_map(|(shard, locked)| {
            let first = if shard == from.shard { from.row } else { 0 };
            let last = lock(&locked.0).rows(first, self.steps()).position(|row| !goes_on(row))?;
            Some(Cursor { shard, row: first + last + 1 })
        })
    }

    /// Visits the rows with these keys. The order stays the same while no row is added or dropped.
    pub fn try_for_each_row<E>(
        &self,
        keys: &RangeInclusive<Key>,
        mut visit: impl FnMut(StoredRow<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.shards.iter().try_for_each(|shard| {
            lock(&shard.0)
                .rows(0, self.steps())
                .filter(|row| keys.contains(&row.key))
                .try_for_each(&mut visit)
        })
    }

    pub fn count_among(&self, keys: RangeInclusive<Key>) -> u64 {
        let count = |shard: &LockedShard| {
            lock(&shard.0).rows(0, 0).filter(|row| keys.contains(&row.key)).count() as u64
        };
        self.shards.iter().map(count).sum()
    }

    /// Adds a row of a checkpoint or of another server, even beyond the memory limit.
    pub fn restore(&self, StoredRow { key, floats, idle_steps }: StoredRow<'_>) {
        let (mut shard, last_used) =
            (lock(&self.shards[shard_of(key)].0), self.steps().wrapping_sub(idle_steps.into()));
        let row = shard.find(key).unwrap_or_else(|| {
            self.budget.take(self.row_bytes());
            self.rows.fetch_add(1, Relaxed);
            shard.insert(key, last_used)
        });
        shard.floats_mut(row).copy_from_slice(floats);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.budget.give_back(self.bytes());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::table::Optimizer;
    use crate::table::keys::key_of;

    /// The count of steps passes 2^32 on the way.
    #[test]
    fn rows_and_their_budget_follow_a_plain_map_through_growth_and_eviction() {
        const LIMIT: u64 = 5;
        let (budget, dim) = (Arc::new(Budget::new(Some(u64::MAX))), 150);
        let spec = Spec::new(dim, Optimizer::Sum).evict_after(LIMIT as u32);
        let (store, mut model) =
            (Store::new("sums", &spec, u64::from(u32::MAX) - 50, budget.clone()), HashMap::new());
        for round in 0..100 {
            let step = store.begin_step();
            model.retain(|_, (_, used)| step - *used <= LIMIT);
            for key in (0..400).map(|index| key_of((mix(round * 400 + index) % 3000) as i64)) {
                store.write(&[key], &vec![1.0; dim], Update::Add { factor: 1.0 });
                let (sum, used) = model.entry(key).or_insert((0.0, step));
                (*sum, *used) = (*sum + 1.0, step);
                let mut row = vec![0.0; dim];
                store.read(&[key], true, &mut row);
                assert_eq!([row[0], row[dim - 1]], [*sum; 2]);
            }
            assert!(store.len() <= 400 * (2 * LIMIT + 1) && budget.used() == store.bytes());
        }
        store.evict();
        assert_eq!(store.len(), model.len() as u64);
        drop(store);
        assert_eq!(budget.used(), 0);
    }
}
