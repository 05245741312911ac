//! When a barrier is complete, and whom it releases.

use std::collections::BTreeSet;
use std::time::Duration;

use super::entries::{Entries, Entry};
use super::members::Members;
use super::peer::Peer;
use super::rebuild::Returnee;
use super::start_barrier::StartBarrier;
use crate::base::id::{ConnectionId, Group};
use crate::wire::control::{BarrierKind, Record};

#[derive(Default)]
pub(super) struct Barriers {
    entries: Entries,
    start: StartBarrier,
    /// The replacements that have come before the others were past the barrier of `Start`, which they skip.
    excused: BTreeSet<ConnectionId>,
    /// Those of them that have asked for the count of barriers, and so skip nothing but the very barrier of `Start`.
    counting: BTreeSet<ConnectionId>,
    has_passed_one: bool,
    /// Whether one of the first workers has sent a message. It is then past its start, with or without a barrier.
    has_begun_work: bool,
}

impl Barriers {
    pub fn entries(&self) -> &Entries {
        &self.entries
    }

    pub fn start(&self) -> &StartBarrier {
        &self.start
    }

    pub fn skip_start(&mut self, who: ConnectionId) {
        self.start.skip(who);
    }

    pub fn enter(&mut self, group: Group, who: ConnectionId, entry: Entry) {
        self.start.note_entry(&entry);
        self.entries.enter(group, who, entry);
    }

    /// Removes the entries of a member that has left.
    pub fn withdraw(&mut self, group: Group, leaver: ConnectionId) {
        self.entries.take(group, |who, _, _| who == leaver);
    }

    /// Has a barrier wait for this member, even if its predecessor had entered it.
    pub fn expect(&mut self, group: Group, who: ConnectionId) {
        self.entries.disinherit(group, who);
        if group == Group::ALL && self.excused.contains(&who) {
            self.counting.insert(who);
        }
    }

    /// On a restarted scheduler, takes from a member what the earlier one knew of it.
    pub fn recall(&mut self, record: &Record, who: ConnectionId, peer: &Peer, returnee: &Returnee) {
        self.has_passed_one |= record.has_passed_a_barrier();
        if returnee.has_sent && peer.is_worker() && !peer.is_replacement {
            self.note_work();
        }
        if peer.is_replacement && !self.has_passed_one && !self.has_begun_work {
            self.excused.insert(who);
        }
        let all = record.rounds(Group::ALL);
        self.start.recall(who, returnee, all.all > all.plain);
    }

    /// One of the first workers has sent a message.
    pub fn note_work(&mut self) {
        self.has_begun_work = true;
        self.excused.clear();
    }

    /// Gives a replacement the entries of the process that it replaces. A replacement skips the barrier of `Start`, so
    /// those who wait there must not wait for it. Returns whether that may have completed the barrier of all nodes.
    pub fn replace(&mut self, gone: ConnectionId, new: ConnectionId, slots: usize, now: Duration) -> bool {
        self.excused.remove(&gone);
        self.entries.transfer(gone, new);
        if self.has_passed_one {
            return false;
        }
        if self.start.transfer(gone, new) && self.start.excuses(&self.entries, new) {
            return true;
        }
        if !self.has_begun_work {
            self.excused.insert(new);
        } else if self.entries.of_group(Group::ALL).any(|entry| !entry.kind.is_final()) {
            // The program may have no barrier at its start. If the replacement comes to this one, it takes part.
            self.entries.fill(
                Group::ALL,
                new,
                slots,
                Entry { ticket: None, kind: BarrierKind::Plain, since: now },
            );
        }
        true
    }

    /// Whether others are in the barrier of `Start`, which this member skips. Its own entries are for later barriers.
    pub fn is_excused(&self, members: &Members, group: Group, who: ConnectionId) -> bool {
        let is_before_start =
            |(other, peer): (_, &Peer)| !peer.is_replacement && self.is_before_finalize(group, other);
        group == Group::ALL
            && (self.start.excuses(&self.entries, who)
                || self.excused.contains(&who)
                    && (self.start.is_open() || !self.counting.contains(&who))
                    && members.iter().any(is_before_start))
    }

    fn is_before_finalize(&self, group: Group, who: ConnectionId) -> bool {
        self.entries.of(group, who).any(|entry| !entry.kind.is_final())
    }

    /// Whether a barrier no longer waits for this member.
    pub fn has_arrived(&self, members: &Members, group: Group, who: ConnectionId) -> bool {
        self.entries.of(group, who).count() >= members[who].slots() || self.is_excused(members, group, who)
    }

    fn is_complete(&self, members: &Members, group: Group) -> bool {
        // The count comes first, so that only the last entries cost a look at every member.
        self.entries.attendance(group) + self.excused.len() + self.start.excused_count()
            >= members.census().staying(group).max(1)
            && members.of_group(group).all(|(who, _)| self.has_arrived(members, group, who))
    }

    /// Removes the entries that a leaver has made hopeless. Those of `Finalize` stay, since it counts as present there.
    pub fn take_broken(&mut self, members: &Members, group: Group) -> Vec<(ConnectionId, Entry)> {
        if group == Group::ALL && self.start.outlasts_leavers(members) {
            return Vec::new();
        }
        let broken = self.entries.take(group, |_, _, entry| !entry.kind.is_final());
        if group == Group::ALL {
            self.start.note_broken(&broken);
        }
        broken
    }

    /// Removes the entries that one round of the barrier releases: none, unless it is complete.
    pub fn take_released(&mut self, members: &Members, group: Group) -> Vec<(ConnectionId, Entry)> {
        if !self.is_complete(members, group) {
            return Vec::new();
        }
        let is_earlier = self.entries.of_group(group).any(|entry| !entry.kind.is_final());
        // A late customer has barriers that servers know nothing of, and must not end their `Finalize` by one.
        let is_for_late_customer =
            members.iter().any(|(who, peer)| peer.has_late_customer && self.is_before_finalize(group, who));
        let excused: BTreeSet<_> =
            members.iter().map(|(who, _)| who).filter(|&who| self.is_excused(members, group, who)).collect();
        let skipping: BTreeSet<_> =
            excused.iter().copied().filter(|&who| self.start.excuses(&self.entries, who)).collect();
        let released = self.entries.take(group, |who, position, entry| {
            let peer = &members[who];
            // A replacement skips barriers, and nodes in different languages may count them differently. So their `Finalize`
            // is no partner of an earlier one. It counts there, and stays.
            let may_miscount = peer.is_replacement || self.start.is_job_mixed();
            let stays = entry.kind.is_final() && (is_for_late_customer || is_earlier && may_miscount);
            // An inherited entry is for this round, even if the process has given up that slot since.
            let is_inherited = entry.ticket.is_none() && !skipping.contains(&who);
            is_inherited || position < peer.slots() && !stays && !excused.contains(&who)
        });
        if group == Group::ALL {
            self.start.note_end(&released);
        }
        if released.iter().any(|&(who, _)| !members[who].is_replacement) {
            self.has_passed_one = true;
            self.excused.clear();
        }
        released
    }

    /// Since when a node that entered `Finalize` at `entered` has been waiting. Servers and the scheduler spend the whole
    /// job there, which is a wait only once a worker is done.
    pub fn final_wait_since(&self, members: &Members, group: Group, entered: Duration) -> Option<Duration> {
        let mut workers = members.of_group(group).filter(|(_, peer)| peer.is_worker()).peekable();
        if workers.peek().is_none() {
            return Some(entered);
        }
        let first =
            workers.flat_map(|(who, _)| self.entries.of(group, who)).map(|entry| entry.since).min()?;
        Some(first.max(entered))
    }
}
