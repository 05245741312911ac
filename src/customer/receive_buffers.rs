//! A server's own buffers for what workers push.
//!
//! Values arrive straight in a free buffer if their link reads in place, or the buffer is on a GPU. Otherwise they are
//! copied there just before their handler is called, so that a push never overwrites one that is being handled.

mod unanswered;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use self::unanswered::Unanswered;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::gpu::ReadyTokens;
use crate::memory::IN_PLACE_FROM;
use crate::message::{Binding, Lent, Message, NodeMemory, Payload, ReceiveBuffer, Usage, overlap};
use crate::wire::frame::value_type::ValueType;
use crate::wire::frame::{Meta, VALS};

/// Every address that has been in a receive buffer, since a program that swaps buffers is likely to register it again.
/// It holds the end of each range by its start, and no two overlap.
#[derive(Default)]
struct History(BTreeMap<usize, usize>);

impl History {
    /// Beyond this, the ranges are replaced by one that covers them all.
    const MOST_RANGES: usize = 1 << 16;

    fn last_overlapping(&self, addresses: &Range<usize>) -> Option<Range<usize>> {
        let (&start, &end) = self.0.range(..addresses.end).next_back()?;
        Some(start..end).filter(|range| overlap(range, addresses))
    }

    fn add(&mut self, mut addresses: Range<usize>) {
        let wanted = if self.0.len() < Self::MOST_RANGES { addresses.clone() } else { 0..usize::MAX };
        while let Some(range) = self.last_overlapping(&wanted) {
            self.0.remove(&range.start);
            addresses = addresses.start.min(range.start)..addresses.end.max(range.end);
        }
        self.0.insert(addresses.start, addresses.end);
    }
}

#[derive(Default)]
struct Registered {
    by_key: HashMap<(NodeId, u64), Arc<Binding>>,
    /// The buffers that are registered now.
    by_address: BTreeMap<usize, Arc<ReceiveBuffer>>,
    /// Whether the buffers of two keys have ever overlapped. `by_address` is then incomplete, and nothing arrives in
    /// place, since a push could overwrite what an earlier pull of the other key is to be answered with.
    has_overlap: bool,
    history: History,
    /// The type of the server's values, if it has stated one.
    value_type: Option<ValueType>,
}

impl Registered {
    fn touching(&self, addresses: &Range<usize>) -> Option<&Arc<ReceiveBuffer>> {
        let last =
            self.by_address.range(..addresses.end).next_back().map(|(_, receive_buffer)| receive_buffer);
        last.filter(|receive_buffer| overlap(&receive_buffer.addresses(), addresses))
    }
}

#[derive(Default)]
pub(super) struct ReceiveBuffers {
    registered: Mutex<Registered>,
    usage: Arc<Usage>,
    has_any: AtomicBool,
    unanswered: Unanswered,
}

impl ReceiveBuffers {
    /// The buffer also serves the pushes that have arrived and have not been given to the handler.
    pub fn add(&self, memory: &NodeMemory, worker: NodeId, key: u64, receive_buffer: Arc<ReceiveBuffer>) {
        let (mut registered, addresses) = (self.registered.lock(), receive_buffer.addresses());
        let binding =
            registered.by_key.entry((worker, key)).or_insert_with(|| Binding::new(self.usage.clone()));
        if receive_buffer.bytes.gpu().is_some() {
            self.unanswered.add(worker, key, binding);
        }
        let replaced = binding.replace(Some(receive_buffer.clone()));
        if let Some(old) = &replaced
            && registered.by_address.get(&old.addresses().start).is_some_and(|known| Arc::ptr_eq(known, old))
        {
            registered.by_address.remove(&old.addresses().start);
        }
        if !addresses.is_empty() {
            registered.has_overlap |= registered.touching(&addresses).is_some();
            registered.by_address.insert(addresses.start, receive_buffer.clone());
            registered.history.add(addresses.clone());
        }
        // Under the lock, or another call could unpin this buffer before it is pinned, and the pin would outlast it.
        if let Some(old) = &replaced {
            memory.registry.unpin(old.addresses());
        }
        memory.pin(receive_buffer.bytes);
        drop(registered);
        self.has_any.store(true, Release);
    }

    /// Requests that are still queued stay in line, for the buffers of the next server with this id.
    pub fn clear(&self, memory: &NodeMemory) {
        let mut registered = self.registered.lock();
        let buffers: Vec<_> =
            registered.by_key.values().filter_map(|binding| binding.replace(None)).collect();
        let mut by_key = std::mem::take(&mut registered.by_key);
        by_key.retain(|_, binding| binding.has_requests());
        *registered = Registered { by_key, ..Registered::default() };
        drop(registered);
        for receive_buffer in &buffers {
            memory.registry.unpin(receive_buffer.addresses());
        }
    }

    /// Whether a buffer has ever been registered, which takes no lock.
    #[inline(always)]
    pub fn are_in_use(&self) -> bool {
        self.has_any.load(Acquire)
    }

    pub fn expect_values(&self, value_type: ValueType) {
        self.registered.lock().value_type = Some(value_type);
    }

    /// Puts a request in line for the buffer of its key, if there is one. A pull may be answered from it.
    #[inline(always)]
    pub fn claim(&self, memory: &NodeMemory, message: &mut Message, may_move: impl FnOnce() -> bool) {
        if self.are_in_use() && !message.meta.command && !message.is_claimed() {
            self.claim_registered(memory, message, message.meta.push && may_move());
        }
    }

    fn claim_registered(&self, memory: &NodeMemory, message: &mut Message, is_unread: bool) {
        let registered = self.registered.lock();
        // A push that is going to be rejected must not overwrite the buffer first.
        let objection =
            |expected: ValueType| expected.objection_to(&message.meta, |section| message.size(section));
        if registered.value_type.and_then(objection).is_some() {
            return;
        }
        if let Some(key) = message.first_key()
            && let Some(binding) = registered.by_key.get(&(message.sender, key))
        {
            self.unanswered.note_request(message.sender, key, &message.meta);
            message.claim(memory, binding, is_unread && !registered.has_overlap);
        }
    }

    /// Call it before any reply leaves.
    #[inline(always)]
    pub fn note_reply(&self, to: NodeId, reply: impl FnOnce() -> Meta) {
        self.unanswered.note_reply(to, reply);
    }

    /// Keeps later pushes from overwriting a reply, whatever is registered while it is being sent.
    ///
    /// Pushes are held back from its addresses. Where they are likely to come, the reply is copied instead, unless it
    /// is read in place or from a GPU. The copy waits for `ready`, and clears it.
    pub fn protect<'a>(
        &self,
        memory: &NodeMemory,
        reply: Payload<'a>,
        ready: &mut ReadyTokens,
        is_read_in_place: impl FnOnce() -> bool,
    ) -> Result<Payload<'a>> {
        let Payload::Lent(lent) = reply else { return Ok(reply) };
        let (vals, mut buffer) = (lent.content().section(VALS).addresses(), None);
        if self.are_in_use() && self.registered.lock().history.last_overlapping(&vals).is_some() {
            if lent.content().gpu.is_none() && !(vals.len() >= IN_PLACE_FROM && is_read_in_place()) {
                std::mem::take(ready).wait()?;
                return Ok(Payload::Lent(Lent::copy_of(memory, lent.content())?));
            }
            let handled = self
                .usage
                .handled_buffer()
                .filter(|receive_buffer| overlap(&receive_buffer.addresses(), &vals));
            buffer = handled.or_else(|| self.registered.lock().touching(&vals).cloned());
        }
        Ok(Payload::Lent(lent.with(&memory.pool, self.usage.lend(vals, buffer))?))
    }
}

#[cfg(test)]
mod tests;
