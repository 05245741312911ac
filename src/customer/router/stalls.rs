//! What a node's apps are waiting for, and since when.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::deferred::{Deferred, Header};
use crate::base::id::NodeId;
use crate::base::text::{list, seconds};
use crate::customer::endpoints::Endpoints;
use crate::customer::job::JobState;
use crate::customer::request::Pending;
use crate::gpu::GpuMemory;
use crate::wire::control::Activity;
use crate::wire::status::{PendingRequest, Statistics};

/// How long the oldest wait of each kind has lasted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Waits {
    pub request: Option<Duration>,
    /// A handler or callback that does not return, a message without a handler, or a GPU.
    pub program: Option<Duration>,
}

const EVENT_ADVICE: &str =
    "Check what runs before that event on its stream, which for an array without an event is the default one";
const COPY_ADVICE: &str = "Read nvidia-smi, and look in dmesg for Xid errors";

fn describe_copy(now: Instant, limit: Duration) -> Option<String> {
    let (waited, what, gpu) = GpuMemory::longest_wait(now).filter(|&(waited, ..)| waited >= limit)?;
    Some(format!(
        "a CUDA {what} on GPU {gpu} has been running for {}, and links wait for it",
        seconds(waited)
    ))
}

/// Reports on what a node waits for. It changes nothing but the times at which it first saw each wait.
pub(crate) struct Stalls<'a, S> {
    job: &'a JobState<S>,
    endpoints: &'a Endpoints,
    deferred: &'a Deferred,
}

impl<'a, S> Stalls<'a, S> {
    pub(super) fn new(job: &'a JobState<S>, endpoints: &'a Endpoints, deferred: &'a Deferred) -> Self {
        Self { job, endpoints, deferred }
    }

    /// The receivers of the deferred sends, or of the deferred requests alone.
    pub fn deferred_peers(&self, with_replies: bool) -> Vec<NodeId> {
        let headers =
            self.deferred.headers().into_iter().filter(|header| with_replies || header.meta.request);
        let mut peers: Vec<_> = headers.map(|header| header.peer).collect();
        peers.sort_unstable();
        peers.dedup();
        peers
    }

    fn oldest_deferred_reply(&self, now: Instant) -> Option<(Duration, Header)> {
        self.deferred.oldest(now, |header| !header.meta.request)
    }

    /// Why a request has not been sent, if it is deferred.
    fn explain_deferral(&self, request: &PendingRequest) -> Option<&'static str> {
        let is_its_own = |Header { meta, .. }: &Header| {
            meta.request
                && meta.stream.app == request.app
                && meta.stream.customer == request.customer
                && meta.timestamp == request.timestamp
        };
        Some(if self.deferred.has_own_tokens(is_its_own)? {
            "It has not been sent, since the CUDA event of one of its arrays has not completed"
        } else {
            "It has not been sent, since an earlier request waits for a CUDA event"
        })
    }

    pub fn has_sent_request(&self) -> bool {
        self.job.view().is_some_and(|view| view.peers.has_sent_request())
    }

    /// Looks at everything that waits, without allocating. Ages count from the first look that saw a wait.
    pub fn scan(&self, now: Instant) -> (Activity, Waits) {
        let mut activity = Activity {
            movement: self.job.backend().map_or(0, |backend| backend.movement()),
            ..Activity::default()
        };
        activity.has_sent = self.job.view().is_some_and(|view| view.peers.messages_sent() > 0);
        let mut waits = Waits::default();
        for endpoint in self.endpoints.iter() {
            let rank = |request: Pending<'_>| {
                (now - request.seen.unwrap_or(now), Reverse(request.timestamp), request.purpose.first_key())
            };
            let mut table = endpoint.table.lock();
            table.scan(now);
            let oldest = table.pending().map(rank).max();
            activity.awaits_command |= table.pending().any(|request| request.purpose.is_counted());
            drop(table);
            if let Some((waited, _, key)) = oldest.filter(|&(waited, ..)| Some(waited) > waits.request) {
                (waits.request, activity.awaits_reply, activity.awaited_key) = (Some(waited), true, key);
            }
            activity.is_waiting |= endpoint.is_waited_on();
            let running =
                endpoint.requests.queue.running_for(now).max(endpoint.completions.queue.running_for(now));
            activity.runs_user_code |= running.is_some();
            waits.program = waits.program.max(running).max(endpoint.requests.parked_for(now));
        }
        let for_gpus = [
            self.oldest_deferred_reply(now).map(|(waited, _)| waited),
            GpuMemory::longest_wait(now).map(|(waited, ..)| waited),
        ];
        waits.program = for_gpus.into_iter().fold(waits.program, Option::max);
        // The program's kernels are its code too.
        activity.runs_user_code |= !self.deferred.is_empty();
        (activity, waits)
    }

    /// Whether a message of this node may not have reached its peer yet.
    pub fn is_sending(&self) -> bool {
        !self.deferred.is_empty()
            || self
                .job
                .backend()
                .is_some_and(|backend| backend.link_statuses().iter().any(|link| link.may_be_sending))
    }

    /// Whether a peer's message could run the program's code, or end one of its waits.
    pub fn is_listening(&self) -> bool {
        self.endpoints.iter().any(|endpoint| {
            let has_handler = endpoint.requests.has_handler();
            let has_response_handler = endpoint.completions.queue.lock().handlers.is_some();
            has_handler || endpoint.is_waited_on() || has_response_handler && endpoint.table.lock().busy() > 0
        })
    }

    pub fn statistics(&self) -> Statistics {
        let mut statistics = self.job.backend().map(|backend| backend.statistics()).unwrap_or_default();
        for endpoint in self.endpoints.iter() {
            statistics.requests_pending += endpoint.table.lock().busy() as u64;
            statistics.requests_queued += endpoint.requests.len() as u64;
        }
        statistics
    }

    /// Up to `limit` requests, those first that have waited longest.
    pub fn oldest_requests(&self, limit: usize, now: Instant) -> Vec<PendingRequest> {
        let mut oldest = Vec::new();
        for endpoint in self.endpoints.iter() {
            let table = endpoint.table.lock();
            let mut waiting: Vec<_> = table.pending().collect();
            waiting.sort_unstable_by_key(|request| (request.seen.unwrap_or(now), request.timestamp));
            oldest.extend(waiting.into_iter().take(limit).map(|request| PendingRequest {
                app: endpoint.stream.app,
                customer: endpoint.stream.customer,
                timestamp: request.timestamp,
                description: request.purpose.to_string(),
                key: request.purpose.first_key(),
                waited_ms: (now - request.seen.unwrap_or(now)).as_millis() as u64,
                awaited: request.unanswered().collect(),
            }));
        }
        oldest.sort_by_key(|request| Reverse(request.waited_ms));
        oldest.truncate(limit);
        oldest
    }

    /// Whether a request that starts with this key is unanswered.
    pub fn awaits_key(&self, key: u64) -> bool {
        let has_key = |request: Pending<'_>| request.purpose.first_key() == Some(key);
        self.endpoints.iter().any(|endpoint| endpoint.table.lock().pending().any(has_key))
    }

    /// Describes the request that has waited longest. Also gives what to check, and its key.
    pub fn describe_oldest_request(&self, now: Instant) -> Option<(String, &'static str, Option<u64>)> {
        let (job_view, oldest) = (self.job.view()?, self.oldest_requests(1, now).pop()?);
        let deferral = self.explain_deferral(&oldest);
        let PendingRequest { description, timestamp, app, key, waited_ms, awaited, .. } = oldest;
        let (roster, waited) = (job_view.placement.latest(), seconds(Duration::from_millis(waited_ms)));
        let what = format!("{description} (timestamp {timestamp}, app {app}) has waited {waited} for");
        let Some(&first) = awaited.first() else {
            return Some((
                format!("{what} this node's own response handler, or for its arrays to be let go of"),
                "Look at the thread ps-callback, and at the links",
                None,
            ));
        };
        const ADVICE: &str = "Check that its handler calls Response; one that first waits for every worker needs all of \
                              them to send the same keys";
        let (whereabouts, advice) = if let Some(deferral) = deferral {
            (deferral.into(), EVENT_ADVICE)
        } else if let Some(copy) = describe_copy(now, Duration::from_secs(1)) {
            (format!("On this node, {copy}"), COPY_ADVICE)
        } else if roster.holder(first).is_none() {
            ("It was lost".into(), "The request goes to its replacement, so start that")
        } else if first == job_view.me {
            ("It went to this node".into(), ADVICE)
        } else {
            (job_view.backend.whereabouts(first), ADVICE)
        };
        let (names, count) =
            (list(awaited.iter().map(|&peer| roster.describe(peer))), self.statistics().requests_pending);
        Some((format!("{what} {names}; requests unanswered in all: {count}. {whereabouts}"), advice, key))
    }

    /// Describes where the program has kept the library waiting for at least `limit`.
    pub fn describe_program_stalls(&self, now: Instant, limit: Duration) -> Vec<String> {
        let mut stalls =
            Vec::from_iter(describe_copy(now, limit).map(|copy| format!("{copy}. {COPY_ADVICE}")));
        if let Some((waited, Header { peer, .. })) =
            self.oldest_deferred_reply(now).filter(|&(waited, _)| waited >= limit)
        {
            stalls.push(format!(
                "a reply to {peer} has waited {} for its CUDA event. {EVENT_ADVICE}",
                seconds(waited)
            ));
        }
        for endpoint in self.endpoints.iter() {
            let overdue = |waited: Option<Duration>| waited.filter(|&waited| waited >= limit).map(seconds);
            let (name, queued) = (endpoint.stream, endpoint.requests.len());
            if let Some(waited) = overdue(endpoint.requests.queue.running_for(now)) {
                stalls.push(format!(
                    "a handler of {name} has been running for {waited}; requests behind it: {queued}"
                ));
            }
            if let Some(waited) = overdue(endpoint.completions.queue.running_for(now)) {
                stalls.push(format!(
                    "a callback of {name} has been running for {waited}, and later ones wait for it"
                ));
            }
            if let Some(waited) = overdue(endpoint.requests.parked_for(now)) {
                let state = endpoint.requests.queue.lock();
                let Some(sender) = state.items.next_sender() else { continue };
                let lack =
                    if state.is_served() { "has no request handler" } else { "does not exist on this node" };
                stalls.push(format!(
                    "a request from {sender} has waited {waited} for {name}, which {lack}; requests queued: {queued}"
                ));
            }
        }
        stalls
    }

    /// Whether every handler and callback that can run has finished, those of the calling thread apart.
    pub fn is_drained(&self) -> bool {
        let is_closed = || self.job.closed().is_some();
        self.endpoints
            .iter()
            .all(|endpoint| endpoint.requests.is_drained(is_closed()) && endpoint.completions.is_drained())
    }
}
