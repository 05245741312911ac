//! Keeps each sender's requests in order while several threads handle requests.
//!
//! A thread that takes a request has its sender until it has no more of that sender's to do. Those that come to the
//! front of the queue meanwhile are set aside for it, so that they hold up no other sender.

use crate::base::id::NodeId;
use crate::base::queue::PriorityQueue;
use crate::base::sync::ThreadId;
use crate::wire::frame::Meta;

/// A request, as far as its order is concerned.
pub(crate) trait Ordered {
    fn sender(&self) -> NodeId;

    fn meta(&self) -> &Meta;
}

#[derive(Clone, Copy, PartialEq)]
enum Owns {
    Nothing,
    Sender(NodeId),
    /// No other call may overlap that of a command.
    Everything,
}

struct Owner<T> {
    thread: ThreadId,
    owns: Owns,
    aside: PriorityQueue<T>,
}

/// It is empty while one thread handles all requests.
pub(crate) struct SenderOwners<T>(Vec<Owner<T>>);

impl<T> Default for SenderOwners<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Ordered> SenderOwners<T> {
    /// Includes a thread, unless it is known. One that `is_running` may be handling anything.
    pub fn add(&mut self, thread: ThreadId, is_running: bool) {
        if self.0.iter().all(|owner| owner.thread != thread) {
            let owns = if is_running { Owns::Everything } else { Owns::Nothing };
            self.0.push(Owner { thread, owns, aside: PriorityQueue::default() });
        }
    }

    #[inline]
    pub fn is_in_use(&self) -> bool {
        !self.0.is_empty()
    }

    fn index_of(&self, thread: ThreadId) -> usize {
        self.0.iter().position(|owner| owner.thread == thread).expect("every thread has been added")
    }

    /// Prepares the choice of a thread that has finished its last request. Returns whether a list had to grow.
    pub fn sort_out(&mut self, me: ThreadId, queue: &mut PriorityQueue<T>) -> bool {
        let (index, mut grew) = (self.index_of(me), false);
        if self.0[index].aside.is_empty() {
            self.0[index].owns = Owns::Nothing;
        }
        while let Some(next) = queue.peek().filter(|next| !next.meta().command)
            && let Some(owner) = self.0.iter_mut().find(|owner| owner.owns == Owns::Sender(next.sender()))
        {
            grew |= owner.aside.push(next.meta().priority, queue.pop().expect("it was just seen"));
        }
        grew
    }

    /// The request that this thread may handle next, after `sort_out`.
    pub fn next<'a>(&'a self, me: ThreadId, queue: &'a PriorityQueue<T>) -> Option<&'a T> {
        self.0[self.index_of(me)].aside.peek().or_else(|| {
            let next = queue.peek()?;
            let is_in_the_way =
                |owns| owns == Owns::Everything || next.meta().command && owns != Owns::Nothing;
            if self.0.iter().any(|owner| is_in_the_way(owner.owns)) { None } else { Some(next) }
        })
    }

    /// Takes what `next` has shown.
    pub fn take(&mut self, me: ThreadId, queue: &mut PriorityQueue<T>) -> Option<T> {
        let index = self.index_of(me);
        let Owner { owns, aside, .. } = &mut self.0[index];
        aside.pop().or_else(|| {
            let next = queue.pop()?;
            *owns = if next.meta().command { Owns::Everything } else { Owns::Sender(next.sender()) };
            Some(next)
        })
    }

    /// How many requests have been set aside.
    pub fn len(&self) -> usize {
        self.0.iter().map(|owner| owner.aside.len()).sum()
    }

    /// Takes back what has been set aside. It is older than what its sender still has in the queue.
    pub fn take_all(&mut self) -> Vec<T> {
        self.0.iter_mut().flat_map(|owner| owner.aside.take_all()).collect()
    }

    /// Gives back the memory of a burst that is over.
    pub fn trim(&mut self) {
        self.0.iter_mut().for_each(|owner| owner.aside.trim());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Role;

    impl Ordered for (u32, Meta) {
        fn sender(&self) -> NodeId {
            NodeId::new(Role::Worker, self.0)
        }

        fn meta(&self) -> &Meta {
            &self.1
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn no_sender_overlaps_or_overtakes_itself_and_no_command_overlaps_anything(
            requests in prop::collection::vec((0..4u32, prop::bool::weighted(0.1)), 1..60),
            steps in prop::collection::vec(0..3usize, 0..200),
        ) {
            let (mut owners, mut queue) = (SenderOwners::default(), PriorityQueue::default());
            let threads = [1, 2, 3].map(ThreadId::made_up);
            threads.into_iter().for_each(|thread| owners.add(thread, false));
            for (timestamp, &(sender, command)) in (0..).zip(&requests) {
                queue.push(0, (sender, Meta { timestamp, command, ..Meta::default() }));
            }
            let (mut running, mut latest, mut begun) = ([None::<(u32, Meta)>; 3], [-1; 4], 0);
            for index in steps.into_iter().chain((0..3).cycle().take(6 * requests.len())) {
                running[index] = None;
                owners.sort_out(threads[index], &mut queue);
                let Some(&(sender, meta)) = owners.next(threads[index], &queue) else {
                    prop_assert!(queue.is_empty() || running.iter().any(Option::is_some), "nobody would be left to go on");
                    continue;
                };
                prop_assert_eq!(owners.take(threads[index], &mut queue), Some((sender, meta)));
                prop_assert!(running.iter().flatten().all(|(other, its)| *other != sender && !its.command && !meta.command));
                prop_assert!(std::mem::replace(&mut latest[sender as usize], meta.timestamp) < meta.timestamp);
                (running[index], begun) = (Some((sender, meta)), begun + 1);
            }
            prop_assert_eq!(begun, requests.len());
        }
    }
}
