//! The barrier of C++'s `Start` in a job that also has C or Rust nodes, which need not enter it.

use std::collections::BTreeSet;

use super::entries::{Entries, Entry};
use super::members::Members;
use super::rebuild::Returnee;
use crate::base::id::{ConnectionId, Group};
use crate::wire::control::BarrierKind;

pub(super) const LATE_FOR_START: &str = "this node's first barrier is that of ps::Start, and the C++ nodes have gone on without it. \
     To have them wait for as long as it takes, call StartAsync and then Barrier there";
pub(super) const OPENING_RULE: &str = "If a C or Rust node begins with such a barrier, that is the one of ps::Start. To pair every barrier with \
     one in the program's text, call StartAsync in C++";

#[derive(Default)]
pub(super) struct StartBarrier {
    /// Whether a node is in it.
    is_open: bool,
    /// The members that it does not wait for.
    skipping: BTreeSet<ConnectionId>,
    /// The members without which it has ended. One may yet come with an opening barrier.
    absent: BTreeSet<ConnectionId>,
    is_job_mixed: bool,
}

impl StartBarrier {
    pub fn note_entry(&mut self, entry: &Entry) {
        self.is_open |= entry.kind == BarrierKind::Start;
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn skip(&mut self, who: ConnectionId) {
        self.skipping.insert(who);
    }

    /// On a restarted scheduler, takes a member's part in it. `has_ended` says whether the job has had this barrier.
    pub fn recall(&mut self, who: ConnectionId, returnee: &Returnee, has_ended: bool) {
        self.is_job_mixed |= has_ended && !returnee.is_cxx;
        if returnee.skips_start_barrier {
            self.skip(who);
            self.absent.extend(has_ended.then_some(who));
        }
    }

    /// Lets a replacement skip it if the process that it replaces did. Returns whether it does.
    pub fn transfer(&mut self, gone: ConnectionId, new: ConnectionId) -> bool {
        self.skipping.remove(&gone) && self.skipping.insert(new)
    }

    /// Whether the job has had this barrier, and has C or Rust nodes.
    pub fn is_job_mixed(&self) -> bool {
        self.is_job_mixed
    }

    /// An upper bound on the members for which `excuses` holds.
    pub fn excused_count(&self) -> usize {
        if self.is_open { self.skipping.len() } else { 0 }
    }

    /// Whether nodes are in this barrier, and it ends without this member, whose own entries are for later ones.
    pub fn excuses(&self, entries: &Entries, who: ConnectionId) -> bool {
        self.is_open
            && self.skipping.contains(&who)
            && entries.of(Group::ALL, who).all(|entry| entry.kind != BarrierKind::Opening)
    }

    /// Whether nodes are in this barrier, and it needs none of the members that have left.
    pub fn outlasts_leavers(&self, members: &Members) -> bool {
        self.is_open && members.iter().all(|(who, peer)| !peer.has_left() || self.skipping.contains(&who))
    }

    /// A leaver has broken these entries of the barrier of all nodes.
    pub fn note_broken(&mut self, broken: &[(ConnectionId, Entry)]) {
        // They will not come again, and their next barrier is not this one.
        self.skipping.extend(
            broken.iter().filter(|(_, entry)| entry.kind == BarrierKind::Opening).map(|&(who, _)| who),
        );
        self.note_end(broken);
    }

    /// A round of the barrier of all nodes has ended for these entries.
    pub fn note_end(&mut self, ended: &[(ConnectionId, Entry)]) {
        if !std::mem::take(&mut self.is_open) {
            return;
        }
        self.absent = self.skipping.clone();
        self.is_job_mixed |= !self.skipping.is_empty();
        for (who, entry) in ended {
            self.absent.remove(who);
            self.is_job_mixed |= entry.kind == BarrierKind::Opening;
        }
    }

    /// Whether an entry is for this barrier, which has ended without it.
    pub fn is_late(&self, who: ConnectionId, entry: &Entry) -> bool {
        entry.kind == BarrierKind::Opening && self.absent.contains(&who)
    }
}
