//! The requests that wait for an app's handlers, in the order in which those get them.

use std::collections::VecDeque;

use super::queue::Items;
use super::senders::Ordered;
use crate::base::high_water::HighWater;
use crate::base::id::NodeId;
use crate::base::queue::PriorityQueue;
use crate::message::{Message, SmallMessage};
use crate::wire::frame::Meta;

/// A request from a peer.
pub(crate) struct Incoming {
    pub message: Message,
    /// Whether its credit has been given back already, because nothing was there to handle it.
    pub is_credited: bool,
    /// Whether it counts against `PS_UNCLAIMED_BYTES`.
    pub is_charged: bool,
}

impl From<Message> for Incoming {
    fn from(message: Message) -> Self {
        Self { message, is_credited: false, is_charged: false }
    }
}

impl Ordered for Incoming {
    fn sender(&self) -> NodeId {
        self.message.sender
    }

    fn meta(&self) -> &Meta {
        &self.message.meta
    }
}

#[derive(Default)]
pub(crate) struct RequestList {
    /// Small pushes and pulls of priority 0. They are older than all the others.
    small: VecDeque<SmallMessage>,
    pub(super) others: PriorityQueue<Incoming>,
    /// Either part has room for so many, since chance decides which of them a burst fills.
    capacity: usize,
    high_water: HighWater,
}

impl Items for RequestList {
    #[inline(always)]
    fn len(&self) -> usize {
        self.small.len() + self.others.len()
    }

    fn reserve(&mut self, more: usize) {
        self.capacity = self.capacity.max(self.len() + more);
        self.small.reserve(self.capacity - self.small.len());
        self.others.reserve(self.capacity - self.others.len());
    }
}

impl RequestList {
    /// Whether `push_small` may be given a message with this meta.
    #[inline(always)]
    pub fn takes_as_small(&self, meta: &Meta) -> bool {
        !meta.command && !meta.fence && meta.priority == 0 && self.others.is_empty()
    }

    /// Makes room for one more, and returns whether the list had to grow for that.
    #[inline(always)]
    fn make_room(&mut self) -> bool {
        let len = self.len();
        self.high_water.note(len + 1);
        let grows = len >= self.capacity;
        if grows {
            self.reserve(len.max(1));
        }
        grows
    }

    /// Returns whether the list had to grow.
    #[inline(always)]
    pub fn push_small(&mut self, request: SmallMessage) -> bool {
        let grew = self.make_room();
        if self.small.is_empty() {
            // This goes back to the first slots, which are cached.
            self.small.clear();
        }
        self.small.push_back(request);
        grew
    }

    /// Returns whether the list had to grow.
    pub fn push(&mut self, incoming: Incoming) -> bool {
        self.make_room() | self.others.push(incoming.message.meta.priority, incoming)
    }

    /// The next request, if it is a small one.
    #[inline(always)]
    pub fn next_small(&self) -> Option<&SmallMessage> {
        let is_overtaken = || self.others.peek().is_some_and(|other| other.message.meta.priority > 0);
        self.small.front().filter(|_| self.others.is_empty() || !is_overtaken())
    }

    /// Takes what `next_small` shows.
    #[inline(always)]
    pub fn pop_small(&mut self) -> Option<SmallMessage> {
        self.next_small()?;
        self.small.pop_front()
    }

    pub fn next_sender(&self) -> Option<NodeId> {
        self.next_small().map(|small| small.sender.id).or_else(|| Some(self.others.peek()?.message.sender))
    }

    pub fn pop(&mut self) -> Option<Incoming> {
        self.pop_small().map(|small| Message::from(small).into()).or_else(|| self.others.pop())
    }

    /// Removes every request, in order.
    pub fn take_all(&mut self) -> Vec<Incoming> {
        std::iter::from_fn(|| self.pop()).collect()
    }

    /// Gives back the memory of a burst that is over. Call it about once a second.
    pub fn trim(&mut self) {
        if let Some(enough) = self.high_water.review::<Incoming>(self.len(), self.capacity) {
            self.capacity = enough;
            self.small.shrink_to(enough);
            self.others.shrink_to(enough);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use proptest::prelude::*;

    use super::*;
    use crate::message::NodeMemory;
    use crate::wire::control::Holder;
    use crate::wire::frame::{ReadFrame, SmallFrame};

    fn small(memory: &NodeMemory, meta: &Meta) -> SmallMessage {
        let (sender, mut bytes) = (Holder { id: NodeId::SCHEDULER, incarnation: 1 }, Vec::new());
        SmallFrame::new(meta, Default::default()).encode(|part| bytes.extend(part));
        SmallMessage::copy_of(memory, sender, ReadFrame::decode(&bytes).unwrap()).unwrap()
    }

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        /// A step is a pop, or a push with a priority that is small if it may be.
        #[test]
        fn small_requests_keep_their_place(steps: Vec<Option<(i8, bool)>>) {
            let (memory, mut list, mut expected) = (NodeMemory::new(), RequestList::default(), Vec::new());
            for (step, timestamp) in steps.into_iter().zip(0..) {
                let Some((priority, is_small)) = step else {
                    expected.sort_by_key(|&(priority, timestamp)| (priority, Reverse(timestamp)));
                    let popped = list.pop().map(|next| (next.message.meta.priority, next.message.meta.timestamp));
                    prop_assert_eq!(popped, expected.pop());
                    continue;
                };
                let meta = Meta { timestamp, priority: i32::from(priority) / 100, ..Meta::default() };
                if is_small && list.takes_as_small(&meta) {
                    list.push_small(small(&memory, &meta));
                } else {
                    list.push(Message::from(small(&memory, &meta)).into());
                }
                expected.push((meta.priority, timestamp));
            }
        }
    }
}
