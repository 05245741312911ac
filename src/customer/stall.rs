//! What a node's apps are waiting for, and since when.

use std::time::{Duration, Instant};

use super::exchange::Exchange;
use super::lane::Lane;
use super::mailbox::{Mailbox, RequestHandlers};
use super::request::Request;
use crate::log::{list, seconds};
use crate::sync::ThreadId;
use crate::wire::control::Activity;

/// How long the oldest wait of each kind has lasted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Waits {
    pub request: Option<Duration>,
    /// A handler or callback that does not return, or a message without a handler.
    pub program: Option<Duration>,
}

fn age(seen: &mut Option<Instant>, now: Instant) -> Duration {
    now - *seen.get_or_insert(now)
}

fn running_for<T, H: Default>(lane: &Lane<T, H>, now: Instant) -> Option<Duration> {
    lane.lock().running.as_mut().map(|(_, seen)| age(seen, now))
}

impl Mailbox {
    fn parked_for(&self, now: Instant) -> Option<Duration> {
        let mut lane = self.requests.lock();
        if lane.queue.is_empty() || lane.thread.is_some() && !lane.handlers.lacks_data_handler {
            lane.handlers.parked_seen = None;
            return None;
        }
        Some(age(&mut lane.handlers.parked_seen, now))
    }

    fn name(&self) -> String {
        self.stream.to_string()
    }
}

impl Exchange {
    /// Looks at everything that waits, without allocating. Ages count from the first look that saw a wait.
    pub fn scan(&self, now: Instant) -> (Activity, Waits) {
        let mut activity =
            Activity { movement: self.van().map_or(0, |van| van.movement()), ..Activity::default() };
        let mut waits = Waits::default();
        for mailbox in self.mailboxes() {
            let oldest = mailbox.table.lock().all_waiting().map(|request| age(&mut request.seen, now)).max();
            let running = running_for(&mailbox.requests, now).max(running_for(&mailbox.completions, now));
            activity.awaits_reply |= oldest.is_some();
            activity.runs_user_code |= running.is_some();
            waits.request = waits.request.max(oldest);
            waits.program = waits.program.max(running).max(mailbox.parked_for(now));
        }
        (activity, waits)
    }

    /// Describes the request that has waited longest.
    pub fn describe_oldest_request(&self, now: Instant) -> Option<String> {
        let wiring = self.wiring()?;
        let mut count = 0;
        let each_oldest = self.mailboxes().filter_map(|mailbox| {
            let mut table = mailbox.table.lock();
            count += table.busy();
            let order = |request: &&mut Request| (request.seen.unwrap_or(now), request.timestamp);
            let oldest = table.all_waiting().min_by_key(order)?;
            let owing: Vec<_> = oldest.unanswered().collect();
            let peers =
                if owing.is_empty() { oldest.parts.iter().map(|part| part.peer).collect() } else { owing };
            let what =
                format!("{} (timestamp {}, app {})", oldest.purpose, oldest.timestamp, mailbox.stream.app);
            Some((age(&mut oldest.seen, now), what, peers))
        });
        let (waited, what, peers) = each_oldest.max_by_key(|(waited, ..)| *waited)?;
        let first = *peers.first()?;
        let whereabouts =
            if first == wiring.me { "It went to this node".into() } else { wiring.van.whereabouts(first) };
        Some(format!(
            "{what} has waited {} for {}; requests unanswered in all: {count}. {whereabouts}. Check that its \
             handler calls Response; one that first waits for every worker needs all of them to send the same keys",
            seconds(waited),
            list(peers.iter().map(|&peer| wiring.roster.describe(peer))),
        ))
    }

    /// Describes where the program has kept the library waiting for at least `limit`.
    pub fn describe_program_stalls(&self, now: Instant, limit: Duration) -> Vec<String> {
        let mut stalls = Vec::new();
        for mailbox in self.mailboxes() {
            let overdue = |waited: Option<Duration>| waited.filter(|&waited| waited >= limit).map(seconds);
            let (name, queued) = (mailbox.name(), mailbox.requests.lock().queue.len());
            if let Some(waited) = overdue(running_for(&mailbox.requests, now)) {
                stalls.push(format!(
                    "a handler of {name} has been running for {waited}; requests behind it: {queued}"
                ));
            }
            if let Some(waited) = overdue(running_for(&mailbox.completions, now)) {
                stalls.push(format!(
                    "a callback of {name} has been running for {waited}, and later ones wait for it"
                ));
            }
            if let Some(waited) = overdue(mailbox.parked_for(now)) {
                let lane = mailbox.requests.lock();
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
        self.mailboxes().all(|mailbox| {
            let is_stuck =
                |handlers: &RequestHandlers| self.closed().is_some() || handlers.lacks_data_handler;
            is_idle(&mailbox.requests, is_stuck) && is_idle(&mailbox.completions, |_| false)
        })
    }
}
