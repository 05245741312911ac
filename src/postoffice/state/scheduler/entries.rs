//! Who is waiting in which barrier.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::base::id::{ConnectionId, Group};
use crate::wire::control::BarrierKind;

/// One arrival at a barrier.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// `None` for the entry of a dead process. It has arrived, and its replacement need not come again.
    pub ticket: Option<u64>,
    pub kind: BarrierKind,
    pub since: Duration,
}

impl Entry {
    /// Its barrier, as messages name it.
    pub fn name(&self, group: Group) -> String {
        if self.kind.is_final() { "Finalize".into() } else { format!("the barrier of {group}") }
    }
}

/// A process with several customers or threads can be in a barrier several times over.
#[derive(Default)]
pub(super) struct Entries(BTreeMap<Group, BTreeMap<ConnectionId, VecDeque<Entry>>>);

impl Entries {
    pub fn enter(&mut self, group: Group, who: ConnectionId, entry: Entry) {
        let entries = self.0.entry(group).or_default().entry(who).or_default();
        match entries.iter_mut().find(|earlier| earlier.ticket.is_none()) {
            Some(inherited) => *inherited = entry,
            // Another thread's barrier comes before `Finalize`, which is the process's last.
            None => {
                let first_final =
                    entries.iter().position(|earlier| earlier.kind.is_final() && !entry.kind.is_final());
                entries.insert(first_final.unwrap_or(entries.len()), entry);
            }
        }
    }

    /// Gives a dead process's entries to its replacement, which has yet to get to `Finalize`.
    pub fn transfer(&mut self, dead: ConnectionId, replacement: ConnectionId) {
        for waiting in self.0.values_mut() {
            let entries = waiting.remove(&dead).into_iter().flatten().filter(|entry| !entry.kind.is_final());
            let inherited: VecDeque<_> = entries.map(|entry| Entry { ticket: None, ..entry }).collect();
            if !inherited.is_empty() {
                waiting.insert(replacement, inherited);
            }
        }
    }

    /// Takes back the arrivals that a process has inherited at one barrier.
    pub fn disinherit(&mut self, group: Group, heir: ConnectionId) {
        self.take(group, |who, _, entry| who == heir && entry.ticket.is_none());
    }

    /// Counts a process as having arrived for all its slots.
    pub fn fill(&mut self, group: Group, who: ConnectionId, slots: usize, entry: Entry) {
        let entries = self.0.entry(group).or_default().entry(who).or_default();
        entries.resize(slots.max(entries.len()), entry);
    }

    pub fn groups(&self) -> Vec<Group> {
        self.0.keys().copied().collect()
    }

    /// How many processes are in a barrier.
    pub fn attendance(&self, group: Group) -> usize {
        self.0.get(&group).map_or(0, BTreeMap::len)
    }

    pub fn of(&self, group: Group, who: ConnectionId) -> impl Iterator<Item = &Entry> {
        self.0.get(&group).and_then(|waiting| waiting.get(&who)).into_iter().flatten()
    }

    pub fn of_group(&self, group: Group) -> impl Iterator<Item = &Entry> {
        self.0.get(&group).into_iter().flat_map(BTreeMap::values).flatten()
    }

    /// The barriers in which a thread of the process waits.
    pub fn waits_of(&self, who: ConnectionId) -> impl Iterator<Item = (Group, &Entry)> {
        let entries =
            self.0.keys().flat_map(move |&group| self.of(group, who).map(move |entry| (group, entry)));
        entries.filter(|(_, entry)| entry.ticket.is_some())
    }

    /// The process's first entry in any barrier.
    pub fn first_of(&self, who: ConnectionId) -> Option<(Group, &Entry)> {
        self.0.iter().find_map(|(&group, waiting)| Some((group, waiting.get(&who)?.front()?)))
    }

    /// Removes the entries that `takes` picks, given the process and the entry's position among that process's.
    pub fn take(
        &mut self,
        group: Group,
        takes: impl Fn(ConnectionId, usize, &Entry) -> bool,
    ) -> Vec<(ConnectionId, Entry)> {
        let mut taken = Vec::new();
        self.0.entry(group).or_default().retain(|&who, entries| {
            for (position, entry) in std::mem::take(entries).into_iter().enumerate() {
                if takes(who, position, &entry) {
                    taken.push((who, entry));
                } else {
                    entries.push_back(entry);
                }
            }
            !entries.is_empty()
        });
        taken
    }
}
