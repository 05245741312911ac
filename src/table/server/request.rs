//! A worker's request for rows, as a server sees it.

use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::table::keys::Partition;
use crate::table::layout::segments;
use crate::table::protocol::Action;
use crate::table::store::Reservation;
use crate::{Key, Origin, Pairs, Received, Role};

/// A write that a server has taken and not yet applied, as it passes to another.
#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct UnappliedWrite {
    pub worker: usize,
    /// Whether it has been counted, and waits only for the rest of its step.
    pub is_pending: bool,
    action: Action,
    keys: Vec<Key>,
    vals: Vec<f32>,
}

impl UnappliedWrite {
    pub fn number(&self, partition: Partition) -> u64 {
        partition.offset(self.keys[0])
    }

    /// Adds another range of the same write.
    pub fn append(&mut self, mut other: Self) {
        self.keys.append(&mut other.keys);
        self.vals.append(&mut other.vals);
    }
}

enum Arrays {
    Received(Received<f32>),
    /// Nobody waits for its answer.
    Copied(UnappliedWrite),
}

pub(super) struct RowsRequest {
    pub action: Action,
    pub table: u32,
    pub worker: usize,
    arrays: Arrays,
    partition: Partition,
    /// A write keeps the room for its rows until it has been applied.
    pub reservation: Option<Reservation>,
    /// Whether the tables have fallen back to a checkpoint since it came. It then still counts as its worker's step.
    pub is_void: bool,
}

impl RowsRequest {
    /// `None` if it is no worker's request to a table.
    pub fn new(received: Received<f32>, partition: Partition) -> Option<Self> {
        let (origin, keys) = (received.origin(), received.pairs().keys);
        let (action, table) = Action::of(origin.options());
        let has_headers =
            action.is_read() || segments(keys, partition).all(|part| part.len() >= action.header_keys());
        if keys.is_empty() || !has_headers || origin.sender().role() != Role::Worker {
            return None;
        }
        let (worker, arrays) = (origin.sender().rank() as usize, Arrays::Received(received));
        Some(Self { action, table, worker, arrays, partition, reservation: None, is_void: false })
    }

    pub fn copied(write: UnappliedWrite, table: u32, partition: Partition) -> Self {
        let UnappliedWrite { action, worker, .. } = write;
        Self {
            action,
            table,
            worker,
            arrays: Arrays::Copied(write),
            partition,
            reservation: None,
            is_void: false,
        }
    }

    /// This write with the rows of one range, or without any.
    pub fn copy(&self, range: Option<usize>, is_pending: bool) -> UnappliedWrite {
        let (Pairs { keys, vals, .. }, dim) = (self.pairs(), self.dim());
        let mut segments = segments(keys, self.partition);
        let part =
            segments.find(|part| Some(self.partition.owner(keys[part.start])) == range && !self.is_void);
        let (keys, vals) = match part {
            Some(part) => (keys[part.clone()].into(), vals[part.start * dim..part.end * dim].into()),
            None => {
                let (header, first) =
                    (self.action.header_keys(), self.partition.first_key(range.unwrap_or(0)));
                (
                    keys[..header].iter().map(|&key| first + self.partition.offset(key)).collect(),
                    vals[..header * dim].into(),
                )
            }
        };
        UnappliedWrite { worker: self.worker, is_pending, action: self.action, keys, vals }
    }

    pub fn origin(&self) -> Option<Origin> {
        match &self.arrays {
            Arrays::Received(received) => Some(received.origin()),
            Arrays::Copied(_) => None,
        }
    }

    fn pairs(&self) -> Pairs<'_, f32> {
        match &self.arrays {
            Arrays::Received(received) => received.pairs(),
            Arrays::Copied(write) => Pairs::new(&write.keys, &write.vals),
        }
    }

    fn dim(&self) -> usize {
        self.pairs().vals.len() / self.pairs().keys.len()
    }

    /// Rises with each write of a worker's process. It is 0 for any other request.
    pub fn number(&self) -> u64 {
        if self.action.is_write() { self.partition.offset(self.pairs().keys[0]) } else { 0 }
    }

    /// Whether it has a whole row for each key if it needs those.
    pub fn fits(&self, dim: usize) -> bool {
        let Pairs { keys, vals, .. } = self.pairs();
        vals.len() == if self.action.has_rows() { keys.len() * dim } else { 0 }
    }

    /// The keys of a read.
    pub fn keys(&self) -> &[Key] {
        self.pairs().keys
    }

    /// For each range of any other request, its keys and its rows without the header.
    pub fn ranges(&self) -> impl Iterator<Item = Pairs<'_, f32>> + Clone {
        let (Pairs { keys, vals, .. }, dim) = (self.pairs(), self.dim());
        let keys = if self.is_void { &[] } else { keys };
        let header = self.action.header_keys();
        segments(keys, self.partition).map(move |Range { start, end }| {
            Pairs::new(&keys[start + header..end], &vals[(start + header) * dim..end * dim])
        })
    }

    /// How many pushes to its table a push's worker had made before.
    pub fn clock(&self) -> u64 {
        self.partition.offset(self.pairs().keys[1])
    }

    /// The learning rate of a push.
    pub fn lr(&self) -> f32 {
        self.pairs().vals[0]
    }
}
