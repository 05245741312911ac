//! The latest request for each receive buffer on a GPU, until it is answered. Whoever answers may have queued work that reads
//! the buffer, and the reply lets the worker push again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::message::{Binding, Occasion};
use crate::wire::frame::{Meta, Stream};

struct Latest {
    key: u64,
    binding: Arc<Binding>,
    request: Option<(Stream, i32)>,
}

#[derive(Default)]
pub(super) struct Unanswered {
    /// By worker, and in the order of their keys.
    by_worker: Mutex<BTreeMap<NodeId, Vec<Latest>>>,
    has_any: AtomicBool,
}

impl Unanswered {
    /// Says that this worker and key have a buffer on a GPU.
    pub fn add(&self, worker: NodeId, key: u64, binding: &Arc<Binding>) {
        let mut by_worker = self.by_worker.lock();
        let all = by_worker.entry(worker).or_default();
        match all.binary_search_by_key(&key, |latest| latest.key) {
            Ok(index) => all[index].binding = binding.clone(),
            Err(index) => all.insert(index, Latest { key, binding: binding.clone(), request: None }),
        }
        self.has_any.store(true, Release);
    }

    pub fn note_request(&self, worker: NodeId, key: u64, request: &Meta) {
        if self.has_any.load(Acquire)
            && let Some(all) = self.by_worker.lock().get_mut(&worker)
            && let Ok(index) = all.binary_search_by_key(&key, |latest| latest.key)
        {
            all[index].request = Some((request.stream, request.timestamp));
        }
    }

    #[inline(always)]
    pub fn note_reply(&self, worker: NodeId, reply: impl FnOnce() -> Meta) {
        if self.has_any.load(Acquire) {
            self.take(worker, &reply()).inspect(|binding| binding.follow_default_streams(Occasion::Reply));
        }
    }

    fn take(&self, worker: NodeId, reply: &Meta) -> Option<Arc<Binding>> {
        let mut by_worker = self.by_worker.lock();
        let mut all = by_worker.get_mut(&worker)?.iter_mut();
        let latest = all.find(|latest| latest.request == Some((reply.stream, reply.timestamp)))?;
        latest.request = None;
        Some(latest.binding.clone())
    }
}
