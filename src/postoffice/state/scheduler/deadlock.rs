//! Nodes that wait for each other in barriers.
//!
//! A cycle alone proves nothing, since another thread or a handler may yet enter the barrier that would end it. So each
//! node in it must also show that nothing but the end of its own barrier can wake its program.

use std::time::Duration;

use super::explanations::SAME_CALLS;
use super::job::Job;
use super::peer::Peer;
use crate::base::id::{ConnectionId, Group};

/// For how long all nodes of a proof must have slept together.
const COMMON_SLEEP: Duration = Duration::from_secs(1);

/// The barriers that can never end, given which nodes do nothing until one of their barriers ends.
struct WaitGraph<'a> {
    job: &'a Job,
    is_inert: &'a dyn Fn(&Peer) -> bool,
    /// By the group's number.
    is_stuck: [bool; 8],
}

fn groups() -> impl Iterator<Item = Group> {
    (1..=Group::ALL.number()).filter_map(Group::from_number)
}

impl<'a> WaitGraph<'a> {
    /// Takes every barrier for stuck, and then frees those that wait for no stuck node.
    fn new(job: &'a Job, is_inert: &'a dyn Fn(&Peer) -> bool) -> Self {
        let mut graph = Self { job, is_inert, is_stuck: [false; 8] };
        for group in groups() {
            graph.is_stuck[group.number() as usize] = job.barriers().entries().attendance(group) > 0;
        }
        while let Some(group) = groups().find(|&group| graph.holds(group) && graph.blocker(group).is_none()) {
            graph.is_stuck[group.number() as usize] = false;
        }
        graph
    }

    fn holds(&self, group: Group) -> bool {
        self.is_stuck[group.number() as usize]
    }

    /// A node that the barrier lacks, and that waits in stuck barriers only.
    fn blocker(&self, group: Group) -> Option<ConnectionId> {
        let is_blocked = |who| {
            let mut waits = self.job.barriers().entries().waits_of(who).peekable();
            waits.peek().is_some() && waits.all(|(own, _)| self.holds(own))
        };
        let mut members = self.job.members.of_group(group);
        let blocker = members.find(|&(who, peer)| {
            peer.is_present()
                && (self.is_inert)(peer)
                && !self.job.barriers().has_arrived(&self.job.members, group, who)
                && is_blocked(who)
        });
        blocker.map(|(who, _)| who)
    }

    /// Nodes of which each waits for the next, and the last for the first.
    fn cycle(&self) -> Option<Vec<ConnectionId>> {
        let mut group = groups().find(|&group| self.holds(group))?;
        let mut path = Vec::new();
        loop {
            let next = self.blocker(group)?;
            if let Some(first) = path.iter().position(|&earlier| earlier == next) {
                return Some(path.split_off(first));
            }
            path.push(next);
            (group, _) = self.job.barriers().entries().waits_of(next).next()?;
        }
    }
}

/// Whether the barriers have a cycle, whatever else their nodes may be doing.
pub(super) fn is_suspected(job: &Job) -> bool {
    WaitGraph::new(job, &|_| true).is_stuck.contains(&true)
}

/// When the node's present sleep began, going by its last heartbeat.
fn asleep_since(peer: &Peer) -> Option<Duration> {
    let slept = Duration::from_millis(peer.activity.usage?.asleep_ms);
    if slept < COMMON_SLEEP { None } else { Some(peer.contact.last_heard.saturating_sub(slept)) }
}

/// Whether all nodes have slept at once, so that none can send another a message any more.
fn is_whole_job_asleep(job: &Job, now: Duration) -> bool {
    let heard_from_all = job.members.present().map(|(_, peer)| peer.contact.last_heard).min().unwrap_or(now);
    let sleeps = |peer: &Peer| {
        peer.is_present() && asleep_since(peer).is_some_and(|since| since + COMMON_SLEEP <= heard_from_all)
    };
    job.members.peers().all(|peer| peer.has_left() || sleeps(peer))
}

/// Describes a cycle that nothing can end, if there is one.
pub(super) fn prove(job: &Job, now: Duration) -> Option<String> {
    let is_all_asleep = is_whole_job_asleep(job, now);
    let is_inert = |peer: &Peer| {
        is_all_asleep
            || asleep_since(peer).is_some() && peer.activity.usage.is_some_and(|usage| !usage.is_wakeable)
    };
    let cycle = WaitGraph::new(job, &is_inert).cycle()?;
    let step = |(&who, next): (&ConnectionId, &ConnectionId)| {
        let (group, entry) = job.barriers().entries().waits_of(who).next()?;
        let place = entry.name(group);
        let awaited = if who == *next {
            "another of its own customers".into()
        } else {
            job.members[*next].id.to_string()
        };
        Some(format!("{} waits in {place} for {awaited}", job.members[who].name()))
    };
    let steps: Option<Vec<_>> = cycle.iter().zip(cycle.iter().cycle().skip(1)).map(step).collect();
    Some(format!(
        "nodes wait for each other in barriers, and all their threads sleep: {}. {SAME_CALLS}",
        steps?.join("; ")
    ))
}
