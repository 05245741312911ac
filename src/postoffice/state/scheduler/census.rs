//! Counts and indices of the scheduler's peers, so that a message costs no look at every node.

use std::collections::{BTreeMap, BTreeSet};

use super::{Connection, LOCAL, Peer, Scheduler};
use crate::base::config::Role;
use crate::base::id::Group;

const ROLES: [Role; 3] = [Role::Scheduler, Role::Server, Role::Worker];

#[derive(Default)]
struct OfRole {
    slots: u32,
    /// The processes that have not left, dead ones included.
    staying: usize,
    left: BTreeSet<Connection>,
    /// Exact until the job starts. Replacements may then ask for a rank that another once asked for.
    asked_ranks: BTreeSet<u32>,
}

#[derive(Default)]
pub(super) struct Census {
    roles: [OfRole; 3],
    by_key: BTreeMap<u64, Connection>,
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

    pub fn staying(&self, group: Group) -> usize {
        self.within(group).map(|role| role.staying).sum()
    }

    /// Of those that have left, the one that joined first.
    pub fn leaver(&self, group: Group) -> Option<Connection> {
        self.within(group).filter_map(|role| role.left.first().copied()).min()
    }

    /// The member that has joined with this key.
    pub fn known_by(&self, key: u64) -> Option<Connection> {
        self.by_key.get(&key).copied()
    }

    fn enrol(&mut self, connection: Connection, peer: &Peer) {
        let (join, role) = (&peer.applicant.join, &mut self.roles[peer.applicant.role() as usize]);
        role.slots += peer.applicant.slots;
        role.staying += usize::from(!peer.has_left());
        role.left.extend(peer.has_left().then_some(connection));
        role.asked_ranks.extend(join.rank);
        self.by_key.extend((connection != LOCAL).then_some((join.key, connection)));
    }

    fn strike(&mut self, connection: Connection, peer: &Peer) {
        let (join, role) = (&peer.applicant.join, &mut self.roles[peer.applicant.role() as usize]);
        role.slots -= peer.applicant.slots;
        role.staying -= usize::from(!peer.has_left());
        role.left.remove(&connection);
        join.rank.inspect(|rank| _ = role.asked_ranks.remove(rank));
        if self.known_by(join.key) == Some(connection) {
            self.by_key.remove(&join.key);
        }
    }
}

/// Only these add or remove a peer, or change its slots or whether it has left.
impl Scheduler {
    pub(super) fn insert_peer(&mut self, connection: Connection, peer: Peer) {
        self.census.enrol(connection, &peer);
        self.peers.insert(connection, peer);
    }

    pub(super) fn remove_peer(&mut self, connection: Connection) -> Peer {
        let peer = self.peers.remove(&connection).expect("it is a member");
        self.census.strike(connection, &peer);
        peer
    }

    pub(super) fn amend_peer(&mut self, connection: Connection, change: impl FnOnce(&mut Peer)) {
        let peer = self.peers.get_mut(&connection).expect("it is a member");
        self.census.strike(connection, peer);
        change(peer);
        self.census.enrol(connection, peer);
    }
}
