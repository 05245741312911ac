//! A customer's requests by timestamp.

#[cfg(all(test, not(feature = "loom-models")))]
mod wrapping;

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::done::{Done, Outcome};
use super::failures::Failures;
use super::in_flight::{Part, Purpose, Request};
use super::single::Single;
use super::succeeded::Succeeded;
use crate::base::branch::cold_path;
use crate::base::error::Error;
use crate::base::high_water::HighWater;
use crate::base::id::NodeId;
use crate::base::sys::prefetch_to_write;
use crate::diag::metrics::{Sampler, Stopwatch, Timer};
use crate::memory::PoolBox;

/// How many timestamps one retirement may add to those that are known to have succeeded.
const MOST_SCANNED: i32 = 1024;
/// The table grows once half of its slots are busy.
const FIRST_SLOTS: usize = 4096;

#[derive(Default)]
pub(crate) enum SlotState {
    #[default]
    Free,
    Single(Single),
    Waiting(PoolBox<Request>),
    /// A thread has taken the request out, to join its replies or run its callback.
    Finishing {
        has_callback: bool,
    },
}

#[derive(Default)]
pub(crate) struct Slot {
    timestamp: i32,
    pub responses: u32,
    /// Whether a thread sleeps until it is free, or a waker is to be woken then.
    pub is_awaited: bool,
    /// When a scan for stalls first saw it, in nanoseconds since the first scan and plus one. That spares each request a
    /// look at the clock.
    seen: Option<NonZeroU64>,
    /// Only a busy slot has one, and only if its request was chosen to be timed.
    stopwatch: Option<Stopwatch>,
    pub state: SlotState,
}

static_assertions::const_assert!(size_of::<Slot>() <= 64);

/// A request that waits for replies, or for links to let go of its memory.
#[derive(Clone, Copy)]
pub(crate) struct Pending<'a> {
    pub timestamp: i32,
    pub purpose: Purpose,
    pub has_callback: bool,
    /// `None` before the first scan that sees it.
    pub seen: Option<Instant>,
    only_server: Option<NodeId>,
    parts: &'a [Part],
}

impl Pending<'_> {
    pub fn unanswered(self) -> impl Iterator<Item = NodeId> {
        self.only_server
            .into_iter()
            .chain(self.parts.iter().filter(|part| !part.is_answered).map(|part| part.peer))
    }

    pub fn awaits(self, peer: NodeId) -> bool {
        self.unanswered().any(|owing| owing == peer)
    }
}

impl Slot {
    #[inline]
    fn is_busy(&self) -> bool {
        !matches!(self.state, SlotState::Free)
    }

    fn pending(&self, first_scan: Option<Instant>) -> Option<Pending<'_>> {
        let (purpose, has_callback, only_server, parts) = match &self.state {
            SlotState::Single(single) => {
                (single.purpose(), single.has_callback, Some(single.server), &[][..])
            }
            SlotState::Waiting(request) => (request.purpose, request.has_callback, None, &*request.parts),
            SlotState::Free | SlotState::Finishing { .. } => return None,
        };
        let seen =
            first_scan.zip(self.seen).map(|(first, seen)| first + Duration::from_nanos(seen.get() - 1));
        Some(Pending { timestamp: self.timestamp, purpose, has_callback, seen, only_server, parts })
    }

    /// Counts the reply to the request to a single server that waits here, and takes that out.
    #[inline(always)]
    pub fn take_answered(&mut self) -> Single {
        self.responses += 1;
        self.take_single().expect("the caller has seen it")
    }

    /// Takes the request out, if it is one to a single server that waits.
    #[inline(always)]
    fn take_single(&mut self) -> Option<Single> {
        let SlotState::Single(single) = &mut self.state else { return None };
        // Field by field, which the compiler keeps in registers. What is left owns nothing.
        let single = Single { task: single.task.take(), ..*single };
        let finishing = SlotState::Finishing { has_callback: single.has_callback };
        std::mem::forget(std::mem::replace(&mut self.state, finishing));
        Some(single)
    }
}

/// A timestamp whose slot is free.
#[derive(Clone, Copy)]
pub(crate) struct Drawn {
    pub timestamp: i32,
    index: usize,
    /// Whether the table had to grow for it.
    pub has_grown: bool,
}

/// A timestamp's slot is the low bits of its distance from the first. One whose slot is busy is skipped, so a request
/// that is never answered blocks nothing.
#[derive(Default)]
pub(crate) struct Table {
    /// The first round of timestamps adds them one by one, so an app that makes few requests touches little memory.
    slots: Vec<Slot>,
    /// How many slots there are after that round. A power of two, or 0.
    size: usize,
    first: i32,
    next: i32,
    has_wrapped: bool,
    busy: usize,
    high_water: HighWater,
    failures: Failures,
    succeeded: Arc<Succeeded>,
    first_scan: Option<Instant>,
    sampler: Sampler,
    /// The node's, which an app object puts here before it makes a request.
    pub timer: Option<Arc<Timer>>,
    /// The peer whose unanswered messages are being sent to its replacement.
    pub renewing: Option<NodeId>,
    pub messages_kept: u64,
    /// Those of the futures that wait, by timestamp.
    pub wakers: HashMap<i32, Waker>,
}

impl Table {
    pub fn starting_at(first: i32) -> Self {
        let table = Self { first, next: first, ..Self::default() };
        table.succeeded.set(first..first);
        table
    }

    /// What may be read of it without its lock.
    pub fn succeeded(&self) -> Arc<Succeeded> {
        self.succeeded.clone()
    }

    pub fn next_timestamp(&self) -> i32 {
        self.next
    }

    #[inline]
    fn index(&self, timestamp: i32) -> usize {
        timestamp.wrapping_sub(self.first) as usize & self.size.wrapping_sub(1)
    }

    /// No two busy slots may meet in the new size. Of finished requests, the latest keep their counts.
    #[cold]
    fn resize(&mut self, size: usize) {
        self.size = size;
        let (old, next) = (std::mem::replace(&mut self.slots, Vec::with_capacity(size)), self.next);
        let is_recent = |slot: &Slot| (next.wrapping_sub(slot.timestamp) & i32::MAX) as usize <= size;
        for slot in old.into_iter().filter(|slot| slot.is_busy() || slot.responses > 0 && is_recent(slot)) {
            let place = self.slot_for(slot.timestamp);
            if !place.is_busy() {
                *place = slot;
            }
        }
    }

    /// Gives back the memory of a burst that is over, and times every request again. Call it about once a second.
    pub fn trim(&mut self) {
        self.sampler.restart();
        let Some(size) = self.high_water.review::<Slot>(self.busy, self.size) else { return };
        let busy = self.slots.iter().enumerate().filter(|(_, slot)| slot.is_busy());
        let mut indices: Vec<_> = busy.take(self.busy).map(|(index, _)| index % size).collect();
        indices.sort_unstable();
        if indices.windows(2).all(|pair| pair[0] != pair[1]) {
            self.resize(size);
        }
    }

    /// The slot that a timestamp would get, whichever request has it.
    fn slot_for(&mut self, timestamp: i32) -> &mut Slot {
        let index = self.index(timestamp);
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, Slot::default);
        }
        &mut self.slots[index]
    }

    /// The next timestamp whose slot is free.
    #[inline(always)]
    pub fn draw(&mut self) -> Drawn {
        let has_grown = self.busy >= self.size / 2;
        if has_grown {
            self.resize((2 * self.size).max(FIRST_SLOTS));
        }
        let (timestamp, index) = (self.next, self.index(self.next));
        let is_free = self.slots.get(index).is_some_and(|slot| !slot.is_busy());
        if !is_free || timestamp == i32::MAX || self.has_wrapped {
            return Drawn { has_grown, ..self.search() };
        }
        self.next += 1;
        Drawn { timestamp, index, has_grown }
    }

    /// Draws where the next slot is busy or new, or the timestamps come round.
    #[cold]
    fn search(&mut self) -> Drawn {
        let timestamp = loop {
            let timestamp = self.next;
            self.next = timestamp.checked_add(1).unwrap_or_else(|| {
                self.has_wrapped = true;
                self.succeeded.set(0..0);
                0
            });
            if !self.slot_for(timestamp).is_busy() {
                break timestamp;
            }
        };
        if self.has_wrapped {
            self.failures.forget(timestamp);
        }
        Drawn { timestamp, index: self.index(timestamp), has_grown: false }
    }

    /// Gives a request the slot that has just been drawn. Its state is made in place, since copying what has just been
    /// written stalls the processor.
    #[inline(always)]
    pub fn fill(&mut self, Drawn { timestamp, index, .. }: Drawn, state: impl FnOnce() -> SlotState) {
        // The slots come round too seldom to stay in the nearest cache.
        prefetch_to_write(self.slots.as_ptr().wrapping_add(index + 4).cast());
        let slot = &mut self.slots[index];
        (slot.timestamp, slot.responses, slot.is_awaited, slot.seen) = (timestamp, 0, false, None);
        if let Some(weight) = self.sampler.choose() {
            slot.stopwatch = self.timer.as_ref().map(|timer| timer.start(weight));
        }
        // A free slot owns nothing.
        std::mem::forget(std::mem::replace(&mut slot.state, state()));
        self.busy += 1;
        self.high_water.note(self.busy);
    }

    /// Gives the request its timestamp. Also returns whether the table had to grow.
    pub fn insert(&mut self, mut request: PoolBox<Request>) -> (i32, bool) {
        let drawn = self.draw();
        request.timestamp = drawn.timestamp;
        self.fill(drawn, || SlotState::Waiting(request));
        (drawn.timestamp, drawn.has_grown)
    }

    pub fn was_issued(&self, timestamp: i32) -> bool {
        timestamp >= 0 && (timestamp < self.next || self.has_wrapped)
    }

    /// A request's slot, also after it has finished, until the slot is used again.
    #[inline]
    pub fn slot(&mut self, timestamp: i32) -> Option<&mut Slot> {
        let index = self.index(timestamp);
        self.slots.get_mut(index).filter(|slot| slot.timestamp == timestamp)
    }

    #[inline]
    pub fn busy_slot(&mut self, timestamp: i32) -> Option<&mut Slot> {
        self.slot(timestamp).filter(|slot| slot.is_busy())
    }

    pub fn waiting(&mut self, timestamp: i32) -> Option<&mut Request> {
        match &mut self.slot(timestamp)?.state {
            SlotState::Waiting(request) => Some(request),
            _ => None,
        }
    }

    /// A request on which the caller has a hold.
    pub fn held(&mut self, timestamp: i32) -> &mut Request {
        self.waiting(timestamp).expect("a request with holds is waiting")
    }

    pub fn all_waiting(&mut self) -> impl Iterator<Item = &mut Request> {
        let requests = self.slots.iter_mut().filter(|slot| slot.is_busy()).take(self.busy);
        requests.filter_map(|slot| {
            if let SlotState::Waiting(request) = &mut slot.state { Some(&mut **request) } else { None }
        })
    }

    pub fn pending(&self) -> impl Iterator<Item = Pending<'_>> {
        let busy = self.slots.iter().filter(|slot| slot.is_busy()).take(self.busy);
        busy.filter_map(|slot| slot.pending(self.first_scan))
    }

    pub fn pending_at(&mut self, timestamp: i32) -> Option<Pending<'_>> {
        let first_scan = self.first_scan;
        self.slot(timestamp)?.pending(first_scan)
    }

    /// Notes the time for the requests that no earlier scan has seen.
    pub fn scan(&mut self, now: Instant) {
        let seen =
            NonZeroU64::MIN.saturating_add((now - *self.first_scan.get_or_insert(now)).as_nanos() as u64);
        for slot in self.slots.iter_mut().filter(|slot| slot.is_busy()).take(self.busy) {
            slot.seen.get_or_insert(seen);
        }
    }

    /// Fails a request that still waits for a reply, and takes it out unless a link uses its memory. `None` if it has
    /// its replies or an error already.
    pub fn fail(&mut self, timestamp: i32, error: Error) -> Option<Option<Done>> {
        if let Some(single) = self.slot(timestamp)?.take_single() {
            return Some(Some(Done::Single { timestamp, single, outcome: Outcome::Failed(error) }));
        }
        self.waiting(timestamp).filter(|request| request.error.is_none() && request.missing > 0)?.error =
            Some(error);
        Some(self.take_if_done(timestamp).map(Done::Request))
    }

    /// Takes a request out if nothing more is to come for it and no link uses its memory.
    pub fn take_if_done(&mut self, timestamp: i32) -> Option<PoolBox<Request>> {
        let request = self.waiting(timestamp).filter(|request| request.holds == 0)?;
        if request.missing > 0 && request.error.is_none() {
            return None;
        }
        let finishing = SlotState::Finishing { has_callback: request.has_callback };
        match std::mem::replace(&mut self.slot(timestamp)?.state, finishing) {
            SlotState::Waiting(request) => Some(request),
            _ => unreachable!("it was waiting a moment ago"),
        }
    }

    /// Frees a request's slot, and returns whether a thread sleeps until then. Its request has been taken out.
    #[inline(always)]
    pub fn retire(&mut self, timestamp: i32, error: Option<Error>) -> bool {
        let mut succeeded = self.succeeded.get();
        if let Some(error) = error {
            self.failures.add(timestamp, error);
            succeeded.start = succeeded.start.max(timestamp.saturating_add(1));
        }
        let is_awaited = self.free(timestamp, &mut succeeded);
        self.show_succeeded(succeeded);
        is_awaited
    }

    /// Does what `retire` does for a request that has succeeded, and whose task at least has been taken out. The caller
    /// passes `succeeded` on to `show_succeeded`, once for many.
    #[inline(always)]
    pub fn free(&mut self, timestamp: i32, succeeded: &mut Range<i32>) -> bool {
        let index = self.index(timestamp);
        let slot = self.slots.get_mut(index).filter(|slot| slot.timestamp == timestamp);
        let slot = slot.expect("a request keeps its slot until it is retired");
        // What is left of it owns nothing.
        std::mem::forget(std::mem::take(&mut slot.state));
        if let Some(stopwatch) = slot.stopwatch.take()
            && let Some(timer) = &self.timer
        {
            cold_path();
            timer.stop(stopwatch);
        }
        self.busy -= 1;
        succeeded.end += i32::from(succeeded.end == timestamp && timestamp < self.next);
        slot.is_awaited
    }

    /// Extends the range over the requests that have been freed behind it, and lets `Wait` see it.
    #[inline(always)]
    pub fn show_succeeded(&mut self, mut succeeded: Range<i32>) {
        if self.busy == 0 {
            succeeded.end = self.next;
        }
        // An end that lags only sends `Wait` to the table, so a very old request has no long scan follow it.
        let limit = self.next.min(succeeded.end.saturating_add(MOST_SCANNED));
        while succeeded.end < limit && self.busy_slot(succeeded.end).is_none() {
            succeeded.end += 1;
        }
        self.succeeded.set(succeeded);
    }

    pub fn failure(&self, timestamp: i32) -> Option<Error> {
        self.failures.get(timestamp)
    }

    pub fn busy(&self) -> usize {
        self.busy
    }

    /// Goes on as if all earlier timestamps had been drawn.
    #[cfg(test)]
    fn skip_to(&mut self, next: i32) {
        self.next = next;
        self.succeeded.set(next..next);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::customer::request::Purpose;
    use crate::memory::Few;
    use crate::message::NodeMemory;

    fn insert(table: &mut Table) -> i32 {
        let request = Request::new(&NodeMemory::new(), Purpose::Other, Few::One(None), None, false, ());
        table.insert(request.unwrap()).0
    }

    #[test]
    fn timestamps_wrap_around_a_request_that_is_still_waiting() {
        let mut table = Table::default();
        let stuck = insert(&mut table);
        assert!(!table.was_issued(5));
        table.skip_to(i32::MAX);
        assert_eq!([stuck, insert(&mut table), insert(&mut table)], [0, i32::MAX, 1]);
        assert!(table.waiting(stuck).is_some() && table.was_issued(5) && !table.was_issued(-1));
    }

    #[test]
    fn a_reused_timestamp_forgets_its_failure() {
        let mut table = Table::default();
        let timestamp = insert(&mut table);
        table.retire(timestamp, Some(Error::misuse("old")));
        assert!(table.failure(timestamp).is_some());
        (table.next, table.has_wrapped) = (timestamp, true);
        assert_eq!((insert(&mut table), table.failure(timestamp)), (timestamp, None));
    }

    #[test]
    fn only_requests_that_have_succeeded_are_shown_as_such() {
        let mut table = Table::starting_at(5);
        let (succeeded, timestamps) = (table.succeeded(), [(); 5].map(|()| insert(&mut table)));
        let mut retire = |index: usize, error| {
            table.retire(timestamps[index], error);
            Vec::from_iter(succeeded.get())
        };
        assert_eq!(retire(1, None), [0; 0]);
        assert_eq!(retire(0, None), [5, 6]);
        assert_eq!(retire(3, Some(Error::misuse("failed"))), [0; 0]);
        assert_eq!(retire(2, None), [0; 0]);
        assert_eq!(retire(4, None), [9]);
    }

    #[test]
    fn a_batch_that_is_out_of_order_is_shown_up_to_its_first_gap() {
        let mut table = Table::default();
        let (shown, _) = (table.succeeded(), [(); 6].map(|()| insert(&mut table)));
        let mut succeeded = shown.get();
        for timestamp in [2, 0, 4, 1] {
            table.free(timestamp, &mut succeeded);
        }
        table.show_succeeded(succeeded);
        assert_eq!((shown.get(), table.busy()), (0..3, 2));
    }

    #[test]
    fn a_timestamp_that_comes_round_again_has_not_succeeded_yet() {
        let mut table = Table::default();
        let first = insert(&mut table);
        table.retire(first, None);
        table.next = i32::MAX;
        assert_eq!([insert(&mut table), insert(&mut table)], [i32::MAX, first]);
        assert!(!table.succeeded().get().contains(&first));
    }

    #[test]
    fn a_table_shrinks_after_a_burst_unless_two_requests_would_meet() {
        let mut table = Table::default();
        let mut draw = || {
            let drawn = table.draw();
            table.fill(drawn, || SlotState::Finishing { has_callback: false });
            drawn.timestamp
        };
        let (timestamps, stuck) = (Vec::from_iter((0..100_000).map(|_| draw())), [7, 7 + (1 << 16)]);
        for timestamp in timestamps.into_iter().filter(|timestamp| !stuck.contains(timestamp)) {
            table.retire(timestamp, None);
        }
        (0..5).for_each(|_| table.trim());
        assert_eq!(table.size, 1 << 18);
        table.retire(stuck[0], None);
        table.trim();
        assert!(table.size == 1 << 15 && table.busy_slot(stuck[1]).is_some());
    }

    #[test]
    fn growing_keeps_every_request() {
        let mut table = Table::default();
        let timestamps: Vec<_> = (0..FIRST_SLOTS + 10).map(|_| insert(&mut table)).collect();
        assert!(
            timestamps
                .iter()
                .all(|&timestamp| table.waiting(timestamp).is_some_and(|found| found.timestamp == timestamp))
        );
        assert_eq!(table.all_waiting().count(), timestamps.len());
    }
}
