//! Slows a sender to the pace of its link once the node's queues keep `PS_SEND_QUEUE_BYTES` alive.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::dispatch::ThreadKind;
use super::job::JobView;
use crate::backend::Pressure;
use crate::base::id::NodeId;
use crate::base::sync::Mutex;
use crate::wire::frame::Meta;

/// A peer that takes nothing for this long has stopped, and may be waiting for the very thread that sends.
const PATIENCE: Duration = Duration::from_secs(1);
/// A sender sleeps for a quarter of the time since the queue last moved, within these bounds.
const PAUSES: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(10)];

pub(super) enum Pace {
    Go,
    /// The sender sleeps for this long, and asks again.
    Pause(Duration),
    /// The message is queued although the queues are full.
    Overflow(Overflow),
}

/// Why a sender does not wait for full queues.
pub(super) struct Overflow(&'static str);

impl Overflow {
    pub fn describe<S>(self, job_view: &JobView<S>, peer: NodeId) -> String {
        let (bound, name, reason) = (job_view.send_queue_bytes, job_view.describe(peer), self.0);
        format!(
            "unsent messages keep more than PS_SEND_QUEUE_BYTES={bound} alive, and the queue to {name} goes on growing: \
             {reason}. This is said once"
        )
    }
}

/// The queued bytes from which the calling thread waits before it sends this message.
#[cold]
pub(super) fn sender_bound<S>(job_view: &JobView<S>, meta: &Meta) -> u64 {
    // A handler is held back between its calls. Only one that answers many requests in a call gets to twice the bound.
    let is_handlers_reply = !meta.request && ThreadKind::current() == ThreadKind::Handler;
    job_view.send_queue_bytes.saturating_mul(if is_handlers_reply { 2 } else { 1 })
}

/// Paces the messages of one app.
#[derive(Default)]
pub(super) struct Backpressure {
    /// For the requests and for the replies to each peer: how far their queue had got, and since when.
    marks: Mutex<BTreeMap<(NodeId, bool), (u64, Instant)>>,
}

impl Backpressure {
    /// Whether a message may be queued, under a `bound` on the bytes of all the node's queues.
    pub fn pace<S>(&self, job_view: &JobView<S>, peer: NodeId, meta: &Meta, bound: u64) -> Pace {
        if job_view.van.queued_bytes() < bound {
            return Pace::Go;
        }
        let Some(Pressure { bytes, progress }) = job_view.van.pressure(peer, meta) else { return Pace::Go };
        // A link that keeps up is not slowed for the queues of others.
        if bytes < bound / job_view.roster.workers.len().max(job_view.roster.servers.len()).max(16) as u64 {
            return Pace::Go;
        }
        let standstill = self.standstill(peer, meta, progress);
        if ThreadKind::current() == ThreadKind::Callback {
            return Pace::Overflow(Overflow("a callback sends more, and callbacks never wait"));
        }
        if standstill >= PATIENCE {
            return Pace::Overflow(Overflow(
                "it has taken none of them for a second, and may be waiting for this node",
            ));
        }
        let (behind, ahead) = job_view.van.queued_around(meta.priority);
        if ahead >= bound {
            Pace::Pause((standstill / 4).clamp(PAUSES[0], PAUSES[1]))
        } else if behind + ahead < bound {
            Pace::Go
        } else {
            Pace::Overflow(Overflow("the next has a higher priority, and so does not wait for them"))
        }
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
