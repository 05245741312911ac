//! Slows a sender to the pace of its link once the node's queues keep `PS_SEND_QUEUE_BYTES` alive.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::dispatch::{CALLER, Caller};
use super::{JobView, Router};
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
    pub fn admit(&self, router: &Router, job_view: &JobView, peer: NodeId, meta: &Meta) {
        if is_past(job_view, job_view.send_queue_bytes) {
            self.wait_for_room(router, job_view, peer, meta);
        }
    }

    #[cold]
    fn wait_for_room(&self, router: &Router, job_view: &JobView, peer: NodeId, meta: &Meta) {
        // A handler is held back between its calls, where it holds none of the program's locks. Only one that answers
        // many requests in a call gets this far past the bound.
        let is_handlers_reply = !meta.request && CALLER.get() == Caller::Handler;
        let bound = job_view.send_queue_bytes.saturating_mul(if is_handlers_reply { 2 } else { 1 });
        while let Some(pause) = self.pause(router, job_view, peer, meta, bound) {
            router.while_expecting(|| std::thread::sleep(pause));
        }
    }

    /// How long the handler sleeps before it asks again whether it may take this request. `None` if it may.
    #[inline]
    pub fn hold_back(&self, router: &Router, sender: NodeId, request: &Meta) -> Option<Duration> {
        let job_view = router.job_view().filter(|job_view| is_past(job_view, job_view.send_queue_bytes))?;
        self.pause(router, job_view, sender, &request.reply(), job_view.send_queue_bytes)
    }

    #[cold]
    fn pause(
        &self,
        router: &Router,
        job_view: &JobView,
        peer: NodeId,
        meta: &Meta,
        bound: u64,
    ) -> Option<Duration> {
        if !is_past(job_view, bound) || router.closed().is_some() {
            return None;
        }
        let Pressure { bytes, progress } = job_view.van.pressure(peer, meta)?;
        // A link that keeps up is not slowed for the queues of others.
        if bytes < bound / job_view.roster.workers.len().max(job_view.roster.servers.len()).max(16) as u64 {
            return None;
        }
        let standstill = self.standstill(peer, meta, progress);
        let reason = if CALLER.get() == Caller::Callback {
            "a callback sends more, and callbacks never wait"
        } else if standstill >= PATIENCE {
            "it has taken none of them for a second, and may be waiting for this node"
        } else {
            match job_view.van.queued_around(meta.priority) {
                (_, ahead) if ahead >= bound => return Some((standstill / 4).clamp(PAUSES[0], PAUSES[1])),
                (behind, ahead) if behind + ahead < bound => return None,
                _ => "the next has a higher priority, and so does not wait for them",
            }
        };
        router.full_queue_warning.call_once(|| {
            router.log.warn(format_args!(
                "unsent messages keep more than PS_SEND_QUEUE_BYTES={} alive, and the queue to {} goes on growing: \
                 {reason}. This is said once",
                job_view.send_queue_bytes,
                job_view.describe(peer)
            ))
        });
        None
    }

    /// For how long the queue of such a message has been seen not to move.
    fn standstill(&self, peer: NodeId, meta: &Meta, progress: u64) -> Duration {
        let (mut marks, now) = (self.marks.lock(), Instant::now());
        let mark = marks.entry((peer, meta.request)).or_insert((progress, now));
        if mark.0 != progress {
            *mark = (progress, now);
        }
        now - mark.1
    }
}

impl Router {
    /// Blocks until a message of a program's own protocol may be queued. It is paced with the app that it comes from.
    pub fn await_room(&self, job_view: &JobView, peer: NodeId, meta: &Meta) {
        let sender = if meta.request { meta.stream } else { self.recipient(meta.stream) };
        if is_past(job_view, job_view.send_queue_bytes)
            && let Some(endpoint) = self.apps.get(sender)
        {
            endpoint.backpressure.wait_for_room(self, job_view, peer, meta);
        }
    }
}

/// A bound of 0 is none.
#[inline]
fn is_past(job_view: &JobView, bound: u64) -> bool {
    bound > 0 && job_view.van.queued_bytes() >= bound
}
