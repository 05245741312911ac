//! What a node's apps are waiting for, and since when.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::endpoint::{Endpoint, RequestHandlers};
use super::lane::Lane;
use super::request::Request;
use super::router::Router;
use crate::base::sync::ThreadId;
use crate::diag::log::{list, seconds};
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

const EVENT_ADVICE: &str = "Check what runs before that event on its stream";
const COPY_ADVICE: &str = "Read nvidia-smi, and look in dmesg for Xid errors";

fn describe_copy(now: Instant, limit: Duration) -> Option<String> {
    let (waited, what, gpu) = GpuMemory::longest_wait(now).filter(|&(waited, ..)| waited >= limit)?;
    Some(format!(
        "a CUDA {what} on GPU {gpu} has been running for {}, and links wait for it",
        seconds(waited)
    ))
}

fn age(seen: &mut Option<Instant>, now: Instant) -> Duration {
    now - *seen.get_or_insert(now)
}

fn running_for<T, H: Default>(lane: &Lane<T, H>, now: Instant) -> Option<Duration> {
    lane.lock().running.as_mut().map(|(_, seen)| age(seen, now))
}

impl Endpoint {
    fn parked_for(&self, now: Instant) -> Option<Duration> {
        let mut lane = self.requests.lock();
        if lane.queue.is_empty()
            || lane.thread.is_some()
                && !lane.handlers.lacks_data_handler
                && !lane.handlers.lacks_command_handler
        {
            lane.handlers.parked_seen = None;
            return None;
        }
        Some(age(&mut lane.handlers.parked_seen, now))
    }

    fn name(&self) -> String {
        self.stream.to_string()
    }
}

impl Router {
    /// Looks at everything that waits, without allocating. Ages count from the first look that saw a wait.
    pub fn scan(&self, now: Instant) -> (Activity, Waits) {
        let mut activity =
            Activity { movement: self.van().map_or(0, |van| van.movement()), ..Activity::default() };
        activity.has_sent = self.van().is_some_and(|van| van.messages_sent() > 0);
        let mut waits = Waits::default();
        for endpoint in self.endpoints() {
            let rank = |request: &mut Request| {
                (age(&mut request.seen, now), Reverse(request.timestamp), request.purpose.first_key())
            };
            let oldest = endpoint.table.lock().all_waiting().map(rank).max();
            if let Some((waited, _, key)) = oldest.filter(|&(waited, ..)| Some(waited) > waits.request) {
                (waits.request, activity.awaits_reply, activity.awaited_key) = (Some(waited), true, key);
            }
            activity.awaits_command |=
                endpoint.table.lock().all_waiting().any(|request| request.is_counted());
            activity.is_waiting |= endpoint.is_waited_on();
            let running = running_for(&endpoint.requests, now).max(running_for(&endpoint.completions, now));
            activity.runs_user_code |= running.is_some();
            waits.program = waits.program.max(running).max(endpoint.parked_for(now));
        }
        let for_gpus = [
            self.gate.oldest_reply(now).map(|(waited, _)| waited),
            GpuMemory::longest_wait(now).map(|(waited, ..)| waited),
        ];
        waits.program = for_gpus.into_iter().fold(waits.program, Option::max);
        // The program's kernels are its code too.
        activity.runs_user_code |= !self.gate.is_empty();
        (activity, waits)
    }

    /// Whether a message of this node may not have reached its peer yet.
    pub fn is_sending(&self) -> bool {
        !self.gate.is_empty() || self.van().is_some_and(|van| van.may_be_sending())
    }

    /// Whether a peer's message could run the program's code, or end one of its waits.
    pub fn is_listening(&self) -> bool {
        self.endpoints().any(|endpoint| {
            let has_handler = {
                let handlers = &endpoint.requests.lock().handlers;
                handlers.data.is_some() || handlers.command.is_some()
            };
            let has_response_handler = endpoint.completions.lock().handlers.is_some();
            has_handler || endpoint.is_waited_on() || has_response_handler && endpoint.table.lock().busy() > 0
        })
    }

    pub fn statistics(&self) -> Statistics {
        let mut statistics = self.van().map(|van| van.statistics()).unwrap_or_default();
        for endpoint in self.endpoints() {
            statistics.requests_pending += endpoint.table.lock().busy() as u64;
            statistics.requests_queued += endpoint.requests.lock().queue.len() as u64;
        }
        statistics
    }

    /// Up to `limit` requests, those first that have waited longest.
    pub fn oldest_requests(&self, limit: usize, now: Instant) -> Vec<PendingRequest> {
        let mut oldest = Vec::new();
        for endpoint in self.endpoints() {
            let mut table = endpoint.table.lock();
            let mut waiting: Vec<_> = table.all_waiting().collect();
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
        let has_key = |request: &mut Request| request.purpose.first_key() == Some(key);
        self.endpoints().any(|endpoint| endpoint.table.lock().all_waiting().any(has_key))
    }

    /// Describes the request that has waited longest. Also gives what to check, and its key.
    pub fn describe_oldest_request(&self, now: Instant) -> Option<(String, &'static str, Option<u64>)> {
        let (job_view, oldest) = (self.job_view()?, self.oldest_requests(1, now).pop()?);
        let PendingRequest { description, timestamp, app, customer, key, waited_ms, awaited } = oldest;
        let (roster, waited) = (job_view.latest(), seconds(Duration::from_millis(waited_ms)));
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
        let (held, stuck) =
            (self.gate.explain(app, customer, timestamp), describe_copy(now, Duration::from_secs(1)));
        let (whereabouts, advice) = match roster.holder(first) {
            _ if held.is_some() => (held.unwrap_or_default().into(), EVENT_ADVICE),
            _ if stuck.is_some() => (format!("On this node, {}", stuck.unwrap_or_default()), COPY_ADVICE),
            None => ("It was lost".into(), "The request goes to its replacement, so start that"),
            Some(_) if first == job_view.me => ("It went to this node".into(), ADVICE),
            Some(_) => (job_view.van.whereabouts(first), ADVICE),
        };
        let (names, count) =
            (list(awaited.iter().map(|&peer| roster.describe(peer))), self.statistics().requests_pending);
        Some((format!("{what} {names}; requests unanswered in all: {count}. {whereabouts}"), advice, key))
    }

    /// Describes where the program has kept the library waiting for at least `limit`.
    pub fn describe_program_stalls(&self, now: Instant, limit: Duration) -> Vec<String> {
        let mut stalls =
            Vec::from_iter(describe_copy(now, limit).map(|copy| format!("{copy}. {COPY_ADVICE}")));
        if let Some((waited, peer)) = self.gate.oldest_reply(now).filter(|&(waited, _)| waited >= limit) {
            stalls.push(format!(
                "a reply to {peer} has waited {} for its CUDA event. {EVENT_ADVICE}",
                seconds(waited)
            ));
        }
        for endpoint in self.endpoints() {
            let overdue = |waited: Option<Duration>| waited.filter(|&waited| waited >= limit).map(seconds);
            let (name, queued) = (endpoint.name(), endpoint.requests.lock().queue.len());
            if let Some(waited) = overdue(running_for(&endpoint.requests, now)) {
                stalls.push(format!(
                    "a handler of {name} has been running for {waited}; requests behind it: {queued}"
                ));
            }
            if let Some(waited) = overdue(running_for(&endpoint.completions, now)) {
                stalls.push(format!(
                    "a callback of {name} has been running for {waited}, and later ones wait for it"
                ));
            }
            if let Some(waited) = overdue(endpoint.parked_for(now)) {
                let lane = endpoint.requests.lock();
                let Some(sender) = lane.queue.peek().map(|next| next.message.sender) else { continue };
                let lack = if lane.thread.is_some() {
                    "has no request handler"
                } else {
                    "does not exist on this node"
                };
                stalls.push(format!(
                    "a request from {sender} has waited {waited} for {name}, which {lack}; requests queued: {queued}"
                ));
            }
        }
        stalls
    }

    /// Whether every handler and callback that can run has finished, those of the calling thread apart.
    pub fn is_drained(&self) -> bool {
        fn is_idle<T, H: Default>(lane: &Lane<T, H>, is_stuck: impl Fn(&H) -> bool) -> bool {
            let lane = lane.lock();
            match lane.running {
                Some((thread, _)) => thread == ThreadId::current(),
                None => lane.queue.is_empty() || lane.thread.is_none() || is_stuck(&lane.handlers),
            }
        }
        self.endpoints().all(|endpoint| {
            let is_stuck =
                |handlers: &RequestHandlers| self.closed().is_some() || handlers.lacks_data_handler;
            is_idle(&endpoint.requests, is_stuck) && is_idle(&endpoint.completions, |_| false)
        })
    }
}
