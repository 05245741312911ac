//! What the scheduler keeps of a job besides its roster. Every member has a copy, from which a restarted scheduler
//! rebuilds its own.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};

use super::roster::{Holder, Roster};
use crate::base::id::{Group, NodeId};

/// The most that a job's stored values may take, with their names.
pub(crate) const STORED_BYTES: usize = 64 << 10;

/// How often the barrier of one group has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Rounds {
    pub all: u64,
    /// Without those of `Start` and `Finalize`.
    pub plain: u64,
    pub has_passed_finalize: bool,
    /// The members of the group that the last round has not released.
    pub passed_over: Vec<NodeId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct StoredValue {
    /// Rises with each change.
    pub version: u64,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Record {
    /// By the group's number.
    rounds: [Rounds; 8],
    pub values: BTreeMap<String, StoredValue>,
}

impl Record {
    pub fn rounds(&self, group: Group) -> &Rounds {
        &self.rounds[group.number() as usize % self.rounds.len()]
    }

    pub fn rounds_mut(&mut self, group: Group) -> &mut Rounds {
        &mut self.rounds[group.number() as usize % self.rounds.len()]
    }

    pub fn has_passed_finalize(&self) -> bool {
        self.rounds(Group::ALL).has_passed_finalize
    }

    pub fn has_passed_a_barrier(&self) -> bool {
        self.rounds.iter().any(|rounds| rounds.all > 0)
    }

    /// Whether this copy knows of a barrier that the other lacks.
    pub fn is_ahead_of(&self, other: &Self) -> bool {
        self.rounds.iter().zip(&other.rounds).any(|(own, its)| own.all > its.all)
    }

    /// Takes from another copy whatever is newer there.
    pub fn merge(&mut self, other: &Self) {
        for (own, its) in self.rounds.iter_mut().zip(&other.rounds).filter(|(own, its)| own.all < its.all) {
            own.clone_from(its);
        }
        for (name, its) in &other.values {
            if self.values.get(name).is_none_or(|own| own.version < its.version) {
                self.values.insert(name.clone(), its.clone());
            }
        }
    }

    /// Says why a value cannot be stored, if it cannot.
    pub fn check_room(&self, name: &str, bytes: &[u8]) -> Result<(), String> {
        let others = self.values.iter().filter(|(other, _)| *other != name);
        let total = others.map(|(name, value)| name.len() + value.bytes.len()).sum::<usize>()
            + name.len()
            + bytes.len();
        if total > STORED_BYTES {
            return Err(format!(
                "the job's stored values would take {total} bytes, and the limit is {STORED_BYTES}"
            ));
        }
        Ok(())
    }

    pub fn store(&mut self, name: &str, bytes: Vec<u8>) -> Result<&StoredValue, String> {
        self.check_room(name, &bytes)?;
        let value = self.values.entry(name.into()).or_default();
        *value = StoredValue { version: value.version + 1, bytes };
        Ok(value)
    }
}

/// What a member tells a restarted scheduler.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Snapshot {
    pub me: Holder,
    pub roster: Roster,
    pub record: Record,
    /// How many of its customers take part in barriers.
    pub slots: u32,
    pub has_late_customer: bool,
    pub is_cxx: bool,
    pub skips_start_barrier: bool,
    pub has_sent: bool,
}
