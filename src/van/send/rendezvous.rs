//! The sender's side of the rendezvous: which large messages the peer fetches, and keeping them until it has.

use std::collections::VecDeque;

use crate::base::error::Result;
use crate::gpu::Path;
use crate::memory::{IN_PLACE_FROM, PoolBox};
use crate::message::{Lent, NodeMemory};
use crate::transport::{Exposure, Transport};
use crate::wire::frame::{Envelope, Notice};

/// Why GPU values of this size are staged on a link, wherever its other end has them.
pub(crate) fn staging_reason(transport: Option<&dyn Transport>, bytes: usize) -> Option<Path> {
    match transport {
        Some(transport) if transport.rendezvous().is_none() => Some(Path::Streamed),
        _ if bytes < IN_PLACE_FROM => Some(Path::Small),
        Some(_) => None,
        None => Some(Path::NoPlace),
    }
}

/// A message that is sent from where it lies. Dropping it may run a program's deleter.
pub(crate) struct Large {
    pub envelope: Envelope,
    pub lent: Lent,
}

/// A message that the peer fetches. Dropping it may run a program's deleter.
pub(crate) struct Exposed {
    pub envelope: Envelope,
    /// Before `remote`, so that a registration ends before the program may free its memory.
    pub exposure: Exposure,
    /// What the descriptor describes, until the peer refuses it.
    pub remote: Option<PoolBox<Large>>,
    /// A copy of the other sections, if there are any, until they have been framed.
    pub inline: Option<Lent>,
    /// What it adds to the backlog of replies. Credit bounds the requests.
    pub weight: u64,
}

impl Exposed {
    /// The one place that chooses between frames and the rendezvous. `None` is for frames.
    pub fn choose(
        memory: &NodeMemory,
        transport: Option<&dyn Transport>,
        lent: &Lent,
        notify: &dyn Fn(Notice),
    ) -> Option<Exposure> {
        let content = lent.content();
        if let Some(vals) = content.gpu
            && let Some(why) = staging_reason(transport, vals.len)
        {
            memory.gpu.tally.count(why, vals.len);
            return None;
        }
        transport?.rendezvous()?.expose(content, notify)
    }

    pub fn new(
        memory: &NodeMemory,
        envelope: Envelope,
        lent: Lent,
        exposure: Exposure,
        weight: u64,
    ) -> Result<PoolBox<Self>> {
        let (remote, inline) = if exposure.descriptor.is_whole() {
            (lent, None)
        } else {
            let (vals, rest) = lent.split(memory)?;
            (vals, Some(rest))
        };
        let remote = Some(PoolBox::new(&memory.pool, Large { envelope, lent: remote })?);
        PoolBox::new(&memory.pool, Self { envelope, remote, inline, exposure, weight })
    }

    /// How much the peer is to fetch.
    pub fn bytes(&self) -> usize {
        self.exposure.descriptor.range(self.envelope.sizes.map(|size| size as usize)).len()
    }
}

/// The rendezvous that the peer has yet to complete or refuse, by number.
pub(super) struct OpenRendezvous {
    /// Those from `first` on. One that has ended out of turn is `None`.
    slots: VecDeque<Option<PoolBox<Exposed>>>,
    first: u64,
}

impl OpenRendezvous {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { slots: VecDeque::with_capacity(capacity), first: 0 }
    }

    /// Gives it the next number. Returns whether that took an allocation.
    pub fn add(&mut self, exposed: PoolBox<Exposed>) -> bool {
        if self.slots.is_empty() {
            // Clearing an empty queue rewinds it to its first slots, which are in the processor's cache.
            self.slots.clear();
        }
        let grows = self.slots.len() == self.slots.capacity();
        self.slots.push_back(Some(exposed));
        grows
    }

    pub fn take(&mut self, number: u64) -> Option<PoolBox<Exposed>> {
        let exposed = self.slots.get_mut(number.checked_sub(self.first)? as usize)?.take();
        while self.slots.front().is_some_and(Option::is_none) {
            self.slots.pop_front();
            self.first += 1;
        }
        exposed
    }

    pub fn iter(&self) -> impl Iterator<Item = &Exposed> {
        self.slots.iter().flatten().map(|exposed| &**exposed)
    }
}
