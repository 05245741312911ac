//! Slows a sender to the pace of its link once the node's queues keep `PS_SEND_QUEUE_BYTES` alive.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::dispatch::ThreadKind;
use super::job::{JobState, JobView};
use crate::backend::Pressure;
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::wire::frame::Meta;

/// A peer that takes nothing for this long has stopped, and may be waiting for the very thread that sends.
const PATIENCE: Duration = Duration::from_secs(1);
/// A sender sleeps for a quarter of the time since the queue last moved, within these bounds.
const PAUSES: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(10)];

/// Paces the messages of one app.
#[derive(Default)]
pub(super) struct Backpressure {
    /// For the requests and for the replies to each peer: how far their queue had got, and since when.
    marks: Mutex<BTreeMap<(NodeId, bool), (u64, Instant)>>,
}

impl Backpressure {
    /// Blocks until a message may be queued.
    #[inline]
    pub fn admit<S>(&self, job: &JobState<S>, view: &JobView<S>, peer: NodeId, meta: &Meta) {
        if view.has_full_queues() {
            self.await_space(job, view, peer, meta);
        }
    }

    #[cold]
    fn await_space<S>(&self, job: &JobState<S>, view: &JobView<S>, peer: NodeId, meta: &Meta) {
        // A handler is held back between its calls, where it holds none of the program's locks. Only one that answers
        // many requests in a call gets this far past the bound.
        let is_handlers_reply = !meta.request && ThreadKind::current() == ThreadKind::Handler;
        let bound = view.send_queue_bytes.saturating_mul(if is_handlers_reply { 2 } else { 1 });
        while let Some(pause) = self.pause(job, view, peer, meta, bound) {
            job.while_expecting(|| std::thread::sleep(pause));
        }
    }

    /// How long the handler sleeps before it asks again whether it may take this request. `None` if it may.
    #[inline(always)]
    pub fn hold_back<S>(
        &self,
        job: &JobState<S>,
        sender: NodeId,
        request: impl FnOnce() -> Meta,
    ) -> Option<Duration> {
        let view = job.view().filter(|view| view.has_full_queues())?;
        self.pause(job, view, sender, &request().reply(), view.send_queue_bytes)
    }

    /// How long to sleep before asking again whether a message may be queued. `None` if it may.
    #[cold]
    fn pause<S>(
        &self,
        job: &JobState<S>,
        view: &JobView<S>,
        peer: NodeId,
        meta: &Meta,
        bound: u64,
    ) -> Option<Duration> {
        if view.queued_bytes() < bound || job.closed().is_some() {
            return None;
        }
        let Pressure { bytes, progress } = view.backend.pressure(peer, meta)?;
        // A link that keeps up is not slowed for the queues of others.
        if bytes < bound / view.roster.workers.len().max(view.roster.servers.len()).max(16) as u64 {
            return None;
        }
        let standstill = self.standstill(peer, meta, progress);
        let reason = if ThreadKind::current() == ThreadKind::Callback {
            "a callback sends more, and callbacks never wait"
        } else if standstill >= PATIENCE {
            "it has taken none of them for a second, and may be waiting for this node"
        } else {
            let (behind, ahead) = view.backend.queued_around(meta.priority);
            if ahead >= bound {
                return Some((standstill / 4).clamp(PAUSES[0], PAUSES[1]));
            }
            if behind + ahead < bound {
                return None;
            }
            "the next has a higher priority, and so does not wait for them"
        };
        job.warnings.full_queues(|| {
            let (limit, name) = (view.send_queue_bytes, view.describe(peer));
            format!(
                "unsent messages keep more than PS_SEND_QUEUE_BYTES={limit} alive, and the queue to {name} goes on \
                 growing: {reason}. This is said once"
            )
        });
        None
    }

    /// For how long the queue that a message would join has been seen not to move.
    fn standstill(&self, peer: NodeId, meta: &Meta, progress: u64) -> Duration {
        let (mut marks, now) = (self.marks.lock(), Instant::now());
        let mark = marks.entry((peer, meta.request)).or_insert((progress, now));
        if mark.0 != progress {
            *mark = (progress, now);
        }
        now - mark.1
    }
}
