//! A customer's requests by timestamp.

#[cfg(all(test, not(feature = "loom-models")))]
mod wrapping;

use super::failures::Failures;
use super::in_flight::Request;
use crate::base::error::Error;
use crate::base::id::NodeId;
use crate::memory::PoolBox;

/// The table grows once half of its slots are busy.
const FIRST_SLOTS: usize = 4096;

#[derive(Default)]
pub(crate) enum SlotState {
    #[default]
    Free,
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
    /// Whether a thread sleeps until it is free.
    pub is_awaited: bool,
    pub state: SlotState,
}

impl Slot {
    fn is_busy(&self) -> bool {
        !matches!(self.state, SlotState::Free)
    }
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
    failures: Failures,
    /// The peer whose unanswered messages are being sent to its replacement.
    pub renewing: Option<NodeId>,
    pub messages_kept: u64,
}

impl Table {
    pub fn starting_at(first: i32) -> Self {
        Self { first, next: first, ..Self::default() }
    }

    pub fn next_timestamp(&self) -> i32 {
        self.next
    }

    fn index(&self, timestamp: i32) -> usize {
        timestamp.wrapping_sub(self.first) as usize & self.size.wrapping_sub(1)
    }

    fn grow(&mut self) {
        self.size = (2 * self.size).max(FIRST_SLOTS);
        let old = std::mem::replace(&mut self.slots, Vec::with_capacity(self.size));
        for slot in old.into_iter().filter(|slot| slot.is_busy() || slot.responses > 0) {
            let timestamp = slot.timestamp;
            *self.slot_for(timestamp) = slot;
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

    /// Gives the request its timestamp. Also returns whether the table had to grow.
    pub fn insert(&mut self, mut request: PoolBox<Request>) -> (i32, bool) {
        let grows = self.busy >= self.size / 2;
        if grows {
            self.grow();
        }
        let timestamp = loop {
            let timestamp = self.next;
            self.next = timestamp.checked_add(1).unwrap_or(0);
            self.has_wrapped |= self.next == 0;
            if !self.slot_for(timestamp).is_busy() {
                break timestamp;
            }
        };
        if self.has_wrapped {
            self.failures.forget(timestamp);
        }
        request.timestamp = timestamp;
        *self.slot_for(timestamp) =
            Slot { timestamp, responses: 0, is_awaited: false, state: SlotState::Waiting(request) };
        self.busy += 1;
        (timestamp, grows)
    }

    pub fn was_issued(&self, timestamp: i32) -> bool {
        timestamp >= 0 && (timestamp < self.next || self.has_wrapped)
    }

    /// A request's slot, also after it has finished, until the slot is used again.
    pub fn slot(&mut self, timestamp: i32) -> Option<&mut Slot> {
        let index = self.index(timestamp);
        self.slots.get_mut(index).filter(|slot| slot.timestamp == timestamp)
    }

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

    /// Frees a request's slot, and returns whether a thread sleeps until then.
    pub fn retire(&mut self, timestamp: i32, error: Option<Error>) -> bool {
        if let Some(error) = error {
            self.failures.add(timestamp, error);
        }
        self.busy -= 1;
        let slot = self.slot(timestamp).expect("a request keeps its slot until it is retired");
        slot.state = SlotState::Free;
        slot.is_awaited
    }

    pub fn failure(&self, timestamp: i32) -> Option<Error> {
        self.failures.get(timestamp)
    }

    pub fn busy(&self) -> usize {
        self.busy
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
        table.next = i32::MAX;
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
