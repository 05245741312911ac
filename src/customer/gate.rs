//! Messages that wait for the program's CUDA events, and the requests that must not overtake them. The thread
//! `ps-gpu` sends them when their time has come.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use super::{Event, JobView, Router};
use crate::backend::Urgency;
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::base::sync::{Condvar, Mutex};
use crate::gpu::Events;
use crate::message::{Lent, Payload};
use crate::wire::frame::{KEYS, Meta, Stream};

/// Events are looked at after an eighth of the time since the last news, within these bounds.
const PAUSES: [Duration; 2] = [Duration::from_micros(10), Duration::from_micros(250)];
/// How often the driver is asked which GPU memory the program has freed.
const SWEEP: Duration = Duration::from_secs(1);
const FIRST_CAPACITY: usize = 1024;

struct Held {
    peer: NodeId,
    meta: Meta,
    events: Events,
    /// `None` while the thread looks at it, and once the gate is closed.
    message: Option<Lent>,
    /// When a scan for stalls first saw it.
    seen: Option<Instant>,
}

/// A request's receiver, stream and priority.
type Turn = (NodeId, Stream, i32);

fn turn_of(peer: NodeId, meta: &Meta) -> Option<Turn> {
    meta.request.then_some((peer, meta.stream, meta.priority))
}

fn is_behind(own: Turn, earlier: Turn) -> bool {
    (own.0, own.1) == (earlier.0, earlier.1) && own.2 <= earlier.2
}

#[derive(Default)]
struct State {
    /// In the order of their calls. Only the thread removes any, and only once they have been sent.
    held: VecDeque<Held>,
    has_news: bool,
    is_closed: bool,
}

#[derive(Default)]
pub(crate) struct Gate {
    state: Mutex<State>,
    changed: Condvar,
    /// The length of `held`, so that a message need not lock an empty gate.
    len: AtomicUsize,
    has_thread: AtomicBool,
}

impl Gate {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len.load(Acquire) == 0
    }

    pub(super) fn holds_back(&self, peer: NodeId, meta: &Meta) -> bool {
        turn_of(peer, meta).is_some_and(|own| {
            let state = self.state.lock();
            state
                .held
                .iter()
                .rev()
                .filter_map(|held| turn_of(held.peer, &held.meta))
                .any(|other| is_behind(own, other))
        })
    }

    /// Drops all that waits, now and in future, and ends the thread.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let dropped: Vec<_> = state.held.iter_mut().filter_map(|held| held.message.take()).collect();
        drop(state);
        self.changed.notify_all();
        drop(dropped);
    }

    /// The receivers of what waits, or of the requests alone.
    pub fn peers(&self, with_replies: bool) -> Vec<NodeId> {
        let state = self.state.lock();
        let held = state.held.iter().filter(|held| !state.is_closed && (with_replies || held.meta.request));
        let mut peers: Vec<_> = held.map(|held| held.peer).collect();
        peers.sort_unstable();
        peers.dedup();
        peers
    }

    /// Why a request has not been sent, if it is here.
    pub(super) fn explain(&self, app: i32, customer: i32, timestamp: i32) -> Option<&'static str> {
        let state = self.state.lock();
        let ids = |meta: &Meta| (meta.request, meta.stream.app, meta.stream.customer, meta.timestamp);
        let held = state.held.iter().find(|held| ids(&held.meta) == (true, app, customer, timestamp))?;
        Some(match held.events.is_empty() {
            false => "It has not been sent, since the CUDA event of one of its arrays has not completed",
            true => "It has not been sent, since an earlier request waits for a CUDA event",
        })
    }

    /// How long the oldest reply has waited, and who for it.
    pub(super) fn oldest_reply(&self, now: Instant) -> Option<(Duration, NodeId)> {
        let mut state = self.state.lock();
        let replies = state.held.iter_mut().filter(|held| !held.meta.request);
        replies.map(|held| (now.saturating_duration_since(*held.seen.get_or_insert(now)), held.peer)).max()
    }
}

impl Router {
    /// Has the control thread start `ps-gpu`, once.
    pub fn need_gpu_thread(&self) {
        if !self.gate.has_thread.load(Relaxed) && !self.gate.has_thread.swap(true, Relaxed) {
            self.notify(Event::NeedsGpuThread);
        }
    }

    pub(super) fn hold(&self, peer: NodeId, meta: Meta, payload: Payload<'_>, events: Events) -> Result<()> {
        let message = Some(payload.into_lent(&self.memory)?);
        let mut state = self.gate.state.lock();
        if !state.is_closed {
            let grows = state.held.len() == state.held.capacity();
            state.held.reserve(if grows { FIRST_CAPACITY } else { 0 });
            self.memory.pool.count_growth(grows);
            state.held.push_back(Held { peer, meta, events, message, seen: None });
            state.has_news = true;
            self.gate.len.store(state.held.len(), Release);
        }
        drop(state);
        self.gate.changed.notify_all();
        self.need_gpu_thread();
        Ok(())
    }

    /// Fills the values of a request that is sent as a permuted copy, unless an earlier message of it has done so. The
    /// caller keeps the message whose keys are at these addresses, and with it the request.
    fn gather(&self, meta: &Meta, keys: Range<usize>) -> Result<()> {
        let Some(endpoint) = self.apps.get(meta.stream).filter(|_| meta.request) else {
            return Ok(());
        };
        let mut table = endpoint.table.lock();
        // A message of `Van::Send` may have the timestamp of another request.
        let request = table.waiting(meta.timestamp).filter(|request| {
            request.gather.is_some() && request.parts.iter().any(|part| part.input[KEYS] == keys)
        });
        let Some(mut gather) = request.and_then(|request| request.gather.take()) else { return Ok(()) };
        drop(table);
        let result = gather(&self.memory);
        if result.is_err() {
            // The request's other messages must not go out unfilled either.
            endpoint.table.lock().waiting(meta.timestamp).expect("the message holds it").gather =
                Some(gather);
        }
        result
    }

    /// Sends what may go, and returns whether anything has. `waiting` is only there to be reused.
    fn let_pass(&self, job_view: &JobView, waiting: &mut Vec<Turn>) -> bool {
        let (mut index, mut has_sent) = (0, false);
        let mut state = self.gate.state.lock();
        waiting.clear();
        while let Some(held) = state.held.get_mut(index) {
            let Held { peer, meta, events, .. } = *held;
            let turn = turn_of(peer, &meta);
            if turn.is_some_and(|own| waiting.iter().any(|&earlier| is_behind(own, earlier))) {
                index += 1;
                continue;
            }
            // Its events are valid for as long as the message is kept.
            let Some(message) = held.message.take() else { break };
            drop(state);
            let pending = if self.has_left(peer) { Ok(None) } else { events.pending().map(Some) };
            let (message, result) = match pending {
                Ok(Some(pending)) if !pending.is_empty() => (Some(message), Ok(())),
                Ok(Some(_)) => {
                    let keys = message.content().section(KEYS).addresses();
                    let send =
                        |()| self.send_now(job_view, peer, meta, Payload::Lent(message), Urgency::Soon);
                    (None, self.gather(&meta, keys).and_then(send))
                }
                unwanted => (None, unwanted.map(|_| drop(message))),
            };
            result.unwrap_or_else(|error| self.notify(Event::Fail(error.to_string())));
            state = self.gate.state.lock();
            if state.is_closed {
                drop(state);
                return has_sent;
            } else if message.is_some() {
                state.held[index].message = message;
                // It is behind none of them, so it stands for those of its stream.
                waiting.retain(|&earlier| turn.is_none_or(|own| !is_behind(earlier, own)));
                waiting.extend(turn);
                index += 1;
            } else {
                state.held.remove(index);
                self.gate.len.store(state.held.len(), Release);
                has_sent = true;
            }
        }
        has_sent
    }

    /// The body of `ps-gpu`. It returns once the gate is closed.
    pub fn watch_gpus(&self, job_view: &JobView) {
        let mut waiting = Vec::with_capacity(FIRST_CAPACITY);
        let (mut last_news, mut last_sweep) = (Instant::now(), Instant::now());
        loop {
            let has_sent = self.let_pass(job_view, &mut waiting);
            if last_sweep.elapsed() >= SWEEP {
                job_view.van.forget_freed_gpu_memory(self);
                last_sweep = Instant::now();
            }
            let mut state = self.gate.state.lock();
            if state.is_closed {
                return;
            }
            if std::mem::take(&mut state.has_news) || has_sent {
                last_news = Instant::now();
            } else if state.held.is_empty() {
                drop(self.gate.changed.wait_for(state, SWEEP.saturating_sub(last_sweep.elapsed())));
            } else {
                drop(
                    self.gate.changed.wait_for(state, (last_news.elapsed() / 8).clamp(PAUSES[0], PAUSES[1])),
                );
            }
        }
    }
}
