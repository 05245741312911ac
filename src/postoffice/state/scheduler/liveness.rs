//! Naming the members that have missed their heartbeats.

use std::cmp::Reverse;
use std::time::Duration;

use super::members::Members;
use super::peer::Peer;
use crate::base::config::Config;
use crate::base::id::{ConnectionId, LOCAL, NodeId};
use crate::base::text::{list, seconds};
use crate::postoffice::state::clock::Clock;

pub(super) struct Liveness {
    pub clock: Clock,
    summary: Option<String>,
}

impl Liveness {
    pub fn new(config: &Config, now: Duration) -> Self {
        Self { clock: Clock::new(config, now), summary: None }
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
