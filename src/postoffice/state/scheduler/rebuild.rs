//! A restarted scheduler's wait for the members of a running job, and what it learns from them.
//!
//! The old scheduler may have died in the middle of a broadcast, so any member may know something that the others lack.
//! Nothing is decided until all have reported, are known to be gone, or have had their time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::members::Members;
use crate::base::config::Config;
use crate::base::id::{ConnectionId, NodeId};
use crate::base::text::list;
use crate::wire::control::{
    Answer, ControlMessage, Holder, Policy, Record, Roster, Slot, Snapshot, ToMember, ToScheduler,
};

/// A member's snapshot without its roster and record, which are merged as they come.
#[derive(Clone, Copy)]
pub(super) struct Returnee {
    pub me: Holder,
    pub key: u64,
    pub slots: u32,
    pub has_late_customer: bool,
    pub is_cxx: bool,
    pub skips_start_barrier: bool,
    pub has_sent: bool,
}

impl Returnee {
    pub fn new(key: u64, snapshot: &Snapshot) -> Self {
        let Snapshot { me, slots, has_late_customer, is_cxx, skips_start_barrier, has_sent, .. } = *snapshot;
        Self { me, key, slots, has_late_customer, is_cxx, skips_start_barrier, has_sent }
    }

    /// The scheduler's own node, whose program starts afresh.
    pub fn own(config: &Config) -> Self {
        let (me, is_cxx) = (Holder { id: NodeId::SCHEDULER, incarnation: 0 }, config.is_cxx);
        Self {
            me,
            key: 0,
            slots: 1,
            has_late_customer: false,
            is_cxx,
            skips_start_barrier: false,
            has_sent: false,
        }
    }
}

pub(super) struct Report {
    pub returnee: Returnee,
    /// What it has sent since, in its new session.
    pub messages: Vec<ControlMessage<ToScheduler>>,
}

pub(super) struct Rebuild {
    pub roster: Roster,
    pub record: Record,
    pub reports: BTreeMap<ConnectionId, Report>,
    /// The processes that have reported, or that a member has seen end or leave.
    accounted: BTreeSet<Holder>,
    /// Whether a member has failed the job. Nothing is then worth waiting for.
    has_failed: bool,
    pub since: Duration,
}

/// Why a scheduler with these settings cannot take over the job of this snapshot.
pub(super) fn misfit(config: &Config, Snapshot { me, roster, .. }: &Snapshot) -> Option<String> {
    let most_workers = config.max_workers.unwrap_or(config.num_workers) as usize;
    let (own, its) = (Policy::of(config), roster.policy);
    let fits =
        roster.fits(config) && roster.workers.len() == most_workers && own.is_elastic == its.is_elastic;
    (!fits || me.id == NodeId::SCHEDULER || roster.slot(me.id).is_none()).then(|| {
        format!(
            "it belongs to job {:016x}, whose scheduler had another DMLC_NUM_WORKER, DMLC_NUM_SERVER or PS_MAX_WORKERS. \
             Restart the scheduler with the settings that it had, or stop what is left of the older job",
            roster.job
        )
    })
}

impl Rebuild {
    pub fn new(first: &Snapshot, now: Duration) -> Self {
        let (roster, record) = (first.roster.clone(), first.record.clone());
        Self {
            roster,
            record,
            reports: BTreeMap::new(),
            accounted: BTreeSet::new(),
            has_failed: false,
            since: now,
        }
    }

    pub fn add(&mut self, from: ConnectionId, key: u64, snapshot: &Snapshot) {
        for (own, its) in self.roster.all_slots_mut().zip(snapshot.roster.all_slots()) {
            if its.is_newer_than(own) {
                own.clone_from(its);
            }
        }
        self.record.merge(&snapshot.record);
        self.accounted.insert(snapshot.me);
        self.reports.insert(from, Report { returnee: Returnee::new(key, snapshot), messages: Vec::new() });
    }

    /// Keeps a member's message for the rebuilt job. The answer confirms nothing, and only shows that this end lives.
    pub fn keep(&mut self, members: &mut Members, from: ConnectionId, message: ControlMessage<ToScheduler>) {
        let Some(report) = self.reports.get_mut(&from) else { return };
        if let ToScheduler::Ended { peer } | ToScheduler::Departed { peer } = message.message {
            self.accounted.insert(peer);
        }
        self.has_failed |= matches!(message.message, ToScheduler::Failed { .. });
        if message.number > 0 {
            report.messages.push(message);
        }
        let ack = ControlMessage { number: 0, heard: 0, message: ToMember::Ack };
        members.answer(from, Answer::ControlMessage(ack));
    }

    /// Drops the reports whose connections are of no more use. Their members are asked again if they dial again.
    pub fn forget(&mut self, members: &mut Members, is_stale: impl Fn(ConnectionId, &Returnee) -> bool) {
        self.reports.retain(|&from, Report { returnee, .. }| {
            let is_stale = is_stale(from, returnee);
            if is_stale {
                self.accounted.remove(&returnee.me);
                members.hang_up(from);
            }
            !is_stale
        });
    }

    fn missing(&self) -> impl Iterator<Item = &Slot> {
        let members = self.roster.workers.iter().chain(&self.roster.servers);
        members.filter(|slot| slot.is_held() && !self.accounted.contains(&slot.holder()))
    }

    /// When the missing members have had as long as any member has to dial again.
    pub fn deadline(&self, config: &Config) -> Option<Duration> {
        config.reconnect_timeout.into_iter().chain(config.peer_timeout).min().map(|limit| self.since + limit)
    }

    pub fn is_complete(&self, config: &Config, now: Duration) -> bool {
        self.has_failed
            || self.missing().next().is_none()
            || self.deadline(config).is_some_and(|deadline| now >= deadline)
    }

    pub fn describe(&self) -> String {
        let missing = list(self.missing().map(|slot| self.roster.describe(slot.owner)));
        format!(
            "the scheduler has been restarted, and rebuilds job {:016x}. It has yet to hear from {missing}",
            self.roster.job
        )
    }
}
