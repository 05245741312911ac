//! Who is waiting in which barrier.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::Connection;
use crate::base::id::Group;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// `None` for the entry of a dead process. It has arrived, and its replacement need not come again.
    pub ticket: Option<u64>,
    /// The barrier of `Finalize`, at which a node that has left counts as present.
    pub is_final: bool,
    pub since: Duration,
}

/// A process with several customers or threads can be in a barrier several times over.
#[derive(Default)]
pub(super) struct Barriers(BTreeMap<Group, BTreeMap<Connection, VecDeque<Entry>>>);

impl Barriers {
    pub fn enter(&mut self, group: Group, who: Connection, entry: Entry) {
        let entries = self.0.entry(group).or_default().entry(who).or_default();
        match entries.iter_mut().find(|earlier| earlier.ticket.is_none()) {
            Some(inherited) => *inherited = entry,
            // Another thread's barrier comes before `Finalize`, which is the process's last.
            None => {
                let first_final = entries.iter().position(|earlier| earlier.is_final && !entry.is_final);
                entries.insert(first_final.unwrap_or(entries.len()), entry);
            }
        }
    }

    /// Gives a dead process's entries to its replacement, which has yet to get to `Finalize`.
    pub fn bequeath(&mut self, dead: Connection, heir: Connection) {
        for waiting in self.0.values_mut() {
            let entries = waiting.remove(&dead).into_iter().flatten().filter(|entry| !entry.is_final);
            let inherited: VecDeque<_> = entries.map(|entry| Entry { ticket: None, ..entry }).collect();
            waiting.extend((!inherited.is_empty()).then_some((heir, inherited)));
        }
    }

    /// Counts a process as having arrived for all its slots.
    pub fn excuse(&mut self, group: Group, who: Connection, slots: usize, entry: Entry) {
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

    pub fn entries(&self, group: Group, who: Connection) -> impl Iterator<Item = &Entry> {
        self.0.get(&group).and_then(|waiting| waiting.get(&who)).into_iter().flatten()
    }

    pub fn all_entries(&self, group: Group) -> impl Iterator<Item = &Entry> {
        self.0.get(&group).into_iter().flat_map(BTreeMap::values).flatten()
    }

    /// The barriers in which a thread of the process waits.
    pub fn waits_of(&self, who: Connection) -> impl Iterator<Item = (Group, &Entry)> {
        let entries =
            self.0.keys().flat_map(move |&group| self.entries(group, who).map(move |entry| (group, entry)));
        entries.filter(|(_, entry)| entry.ticket.is_some())
    }

    /// A barrier that the process is in.
    pub fn whereabouts(&self, who: Connection) -> Option<(Group, &Entry)> {
        self.0.iter().find_map(|(&group, waiting)| Some((group, waiting.get(&who)?.front()?)))
    }

    /// Removes the entries that `takes` picks, given the process and the entry's place in its line.
    pub fn take(
        &mut self,
        group: Group,
        takes: impl Fn(Connection, usize, &Entry) -> bool,
    ) -> Vec<(Connection, Entry)> {
        let mut taken = Vec::new();
        self.0.entry(group).or_default().retain(|&who, entries| {
            let mut places = 0..;
            entries.retain(|entry| {
                let goes = takes(who, places.next().expect("the range is endless"), entry);
                taken.extend(goes.then_some((who, *entry)));
                !goes
            });
            !entries.is_empty()
        });
        taken
    }
}
