//! Noticing the members that have fallen silent, or have stayed without a connection for too long.

use std::cmp::Reverse;
use std::time::Duration;

use super::job::Job;
use super::members::Members;
use super::peer::Peer;
use crate::base::config::Config;
use crate::base::id::{ConnectionId, LOCAL, NodeId};
use crate::base::text::{list, seconds};
use crate::postoffice::state::clock::Clock;

/// A member that is to be given up.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Loss {
    since: Duration,
    pub who: ConnectionId,
    /// It calls the member "it".
    pub why: String,
}

pub(super) struct Liveness {
    pub clock: Clock,
    summary: Option<String>,
}

impl Liveness {
    pub fn new(config: &Config, now: Duration) -> Self {
        Self { clock: Clock::new(config, now), summary: None }
    }

    /// The members whose limits have passed. The earliest comes first, since it is the first cause.
    pub fn find_losses(job: &mut Job, now: Duration, pause: Duration) -> Vec<Loss> {
        let (mut losses, mut due) = (Vec::new(), Duration::MAX);
        for (who, peer) in job.members.iter_mut().filter(|(who, peer)| *who != LOCAL && peer.is_present()) {
            let contact = &mut peer.contact;
            contact.discount(pause, now);
            if let Some(why) = contact.overdue_verdict(&job.config, now) {
                let since = contact.closed.as_ref().map_or(contact.last_heard, |closed| closed.since);
                losses.push(Loss { since, who, why });
            } else if let Some(own) = contact.due(&job.config, now) {
                due = due.min(own);
            }
        }
        job.tick_by(due);
        losses.sort();
        losses
    }

    /// For how long a member has missed its heartbeats, if it has. What it last said of itself is then stale.
    pub fn silence_of(&self, who: ConnectionId, peer: &Peer) -> Option<Duration> {
        let silence = self.clock.last_tick().saturating_sub(peer.contact.last_heard);
        Some(silence)
            .filter(|&silence| who != LOCAL && peer.is_present() && silence >= self.clock.notable_silence())
    }

    /// A sentence about the members that had missed their heartbeats at the last tick.
    pub fn summary(&self) -> Option<&str> {
        self.summary.as_deref()
    }

    pub fn summarise(&mut self, members: &Members) {
        let mut silent: Vec<_> =
            members.iter().filter_map(|(who, peer)| Some((self.silence_of(who, peer)?, peer))).collect();
        self.summary = None;
        if !silent.is_empty() {
            silent.sort_by_key(|&(silence, _)| Reverse(silence));
            let names =
                silent.iter().map(|(silence, peer)| format!("{} for {}", peer.name(), seconds(*silence)));
            self.summary = Some(format!("Nothing has been heard from {}, so look there first", list(names)));
        }
    }

    /// The nodes that have sent no heartbeat for `limit`. As in ps-lite, those that have left send none.
    pub fn silent_nodes(&self, members: &Members, limit: Duration, now: Duration) -> Vec<NodeId> {
        let is_silent = |peer: &Peer| peer.contact.silence(now) > limit + self.clock.heartbeat;
        members
            .iter()
            .filter(|&(who, peer)| who != LOCAL && is_silent(peer))
            .map(|(_, peer)| peer.id)
            .collect()
    }
}
