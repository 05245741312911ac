//! Counts and indices of the scheduler's members, so that a message costs no look at every node.

use std::collections::{BTreeMap, BTreeSet};

use super::peer::Peer;
use crate::base::config::Role;
use crate::base::id::{ConnectionId, Group, LOCAL};

const ROLES: [Role; 3] = [Role::Scheduler, Role::Server, Role::Worker];

#[derive(Default)]
struct OfRole {
    slots: u32,
    /// The processes that have not left, dead ones included.
    staying: usize,
    left: BTreeSet<ConnectionId>,
    /// Exact until the job starts. Replacements may then ask for a rank that another once asked for.
    asked_ranks: BTreeSet<u32>,
}

#[derive(Default)]
pub(super) struct Census {
    roles: [OfRole; 3],
    by_key: BTreeMap<u64, ConnectionId>,
}

impl Census {
    fn of(&self, role: Role) -> &OfRole {
        &self.roles[role as usize]
    }

    fn within(&self, group: Group) -> impl Iterator<Item = &OfRole> {
        ROLES.into_iter().filter(move |&role| group.contains(role)).map(|role| self.of(role))
    }

    pub fn slots(&self, role: Role) -> u32 {
        self.of(role).slots
    }

    pub fn is_asked_for(&self, role: Role, rank: u32) -> bool {
        self.of(role).asked_ranks.contains(&rank)
    }

    /// How many processes of the group have not left, dead ones included.
    pub fn staying(&self, group: Group) -> usize {
        self.within(group).map(|role| role.staying).sum()
    }

    /// Of the group's members that have left, the one that joined first.
    pub fn leaver(&self, group: Group) -> Option<ConnectionId> {
        self.within(group).filter_map(|role| role.left.first().copied()).min()
    }

    /// The member that has joined with this key.
    pub fn known_by(&self, key: u64) -> Option<ConnectionId> {
        self.by_key.get(&key).copied()
    }

    pub fn add(&mut self, connection: ConnectionId, peer: &Peer) {
        let (join, role) = (&peer.applicant.join, &mut self.roles[peer.applicant.role() as usize]);
        role.slots += peer.applicant.slots;
        if peer.has_left() {
            role.left.insert(connection);
        } else {
            role.staying += 1;
        }
        role.asked_ranks.extend(join.rank);
        if connection != LOCAL && !peer.is_unheard {
            self.by_key.insert(join.key, connection);
        }
    }

    pub fn remove(&mut self, connection: ConnectionId, peer: &Peer) {
        let (join, role) = (&peer.applicant.join, &mut self.roles[peer.applicant.role() as usize]);
        role.slots -= peer.applicant.slots;
        if peer.has_left() {
            role.left.remove(&connection);
        } else {
            role.staying -= 1;
        }
        if let Some(rank) = join.rank {
            role.asked_ranks.remove(&rank);
        }
        if self.known_by(join.key) == Some(connection) {
            self.by_key.remove(&join.key);
        }
    }
}
