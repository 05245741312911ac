//! The order of messages: higher priority first, and first in, first out within a priority.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};

use super::high_water::HighWater;

struct Ranked<T> {
    order: (i32, Reverse<u64>),
    item: T,
}

impl<T> Ord for Ranked<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.order.cmp(&other.order)
    }
}

impl<T> PartialOrd for Ranked<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Ranked<T> {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl<T> Eq for Ranked<T> {}

/// A queue for what has no priorities.
pub(crate) struct Fifo<T> {
    items: VecDeque<T>,
    high_water: HighWater,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), high_water: HighWater::default() }
    }
}

impl<T> Fifo<T> {
    pub fn reserve(&mut self, more: usize) {
        self.items.reserve(more);
    }

    /// Adds what `make` returns, and returns whether the queue had to grow for it.
    #[inline(always)]
    pub fn push_with(&mut self, make: impl FnOnce() -> T) -> bool {
        self.high_water.note(self.len() + 1);
        if self.items.is_empty() {
            // This goes back to the first slots, which are cached.
            self.items.clear();
        }
        // Apart, so that the usual push cannot grow the queue, and the compiler builds the item in its slot.
        if self.items.len() == self.items.capacity() {
            self.items.push_back(make());
            return true;
        }
        self.items.push_back(make());
        false
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        self.items.pop_front()
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.items.get(index)
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Gives back the memory of a burst that is over. Call it about once a second.
    pub fn trim(&mut self) {
        if let Some(enough) = self.high_water.review::<T>(self.len(), self.items.capacity()) {
            self.items.shrink_to(enough);
        }
    }
}

/// A stable priority queue. Priority 0, which most programs never leave, skips the heap.
pub(crate) struct PriorityQueue<T> {
    plain: VecDeque<T>,
    ranked: BinaryHeap<Ranked<T>>,
    pushed: u64,
    high_water: HighWater,
}

impl<T> Default for PriorityQueue<T> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<T> PriorityQueue<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            plain: VecDeque::with_capacity(capacity),
            ranked: BinaryHeap::with_capacity(capacity),
            pushed: 0,
            high_water: HighWater::default(),
        }
    }

    pub fn reserve(&mut self, more: usize) {
        self.plain.reserve(more);
        self.ranked.reserve(more);
    }

    /// Adds an item, and returns whether the queue had to grow for it.
    #[inline(always)]
    pub fn push(&mut self, priority: i32, item: T) -> bool {
        self.high_water.note(self.len() + 1);
        if priority == 0 {
            let grows = self.plain.len() == self.plain.capacity();
            if self.plain.is_empty() {
                // This goes back to the first slots, which are cached.
                self.plain.clear();
            }
            self.plain.push_back(item);
            return grows;
        }
        let grows = self.ranked.len() == self.ranked.capacity();
        self.pushed += 1;
        self.ranked.push(Ranked { order: (priority, Reverse(self.pushed)), item });
        grows
    }

    fn ranked_is_next(&self) -> bool {
        self.ranked.peek().is_some_and(|top| top.order.0 > 0 || self.plain.is_empty())
    }

    pub fn peek(&self) -> Option<&T> {
        if self.ranked_is_next() { self.ranked.peek().map(|top| &top.item) } else { self.plain.front() }
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        if self.ranked_is_next() { self.ranked.pop().map(|top| top.item) } else { self.plain.pop_front() }
    }

    pub fn len(&self) -> usize {
        self.plain.len() + self.ranked.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Gives back the memory of a burst that is over. Call it about once a second.
    pub fn trim(&mut self) {
        let capacity = self.plain.capacity().max(self.ranked.capacity());
        if let Some(enough) = self.high_water.review::<T>(self.len(), capacity) {
            self.shrink_to(enough);
        }
    }

    pub fn shrink_to(&mut self, capacity: usize) {
        self.plain.shrink_to(capacity);
        self.ranked.shrink_to(capacity);
    }

    /// Removes every item, in order.
    pub fn take_all(&mut self) -> Vec<T> {
        std::iter::from_fn(|| self.pop()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn pops_like_a_stable_sort(priorities in prop::collection::vec(-2..3i32, 0..200)) {
            let mut queue = PriorityQueue::with_capacity(4);
            let mut expected: Vec<_> = priorities.into_iter().enumerate().collect();
            for &entry in &expected {
                queue.push(entry.1, entry);
            }
            expected.sort_by_key(|&(_, priority)| Reverse(priority));
            prop_assert_eq!(queue.peek(), expected.first());
            prop_assert_eq!(queue.take_all(), expected);
        }
    }
}
