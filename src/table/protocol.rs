//! What workers and servers say to each other about tables.
//!
//! Rows travel as pushes and pulls, whose `cmd` names a table and an [`Action`]. Every action but a read goes to all
//! servers, so that they count the same steps. To that end each server's share begins with a header: one key of that
//! server's, whose row starts with the learning rate.
//!
//! All else is a command in JSON. Workers send a [`Call`] to server 0, the coordinator, which carries one out at a time by
//! giving [`Order`]s to all servers.

use serde::{Deserialize, Serialize};

use super::checkpoint::Manifest;
use super::spec::Spec;
use crate::Options;

/// The app ids, far from those that programs choose.
pub(super) const ROWS_APP: i32 = 2_000_000_000;
pub(super) const CALLS_APP: i32 = ROWS_APP + 1;
pub(super) const ORDERS_APP: i32 = ROWS_APP + 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Pull,
    /// A pull that makes no rows.
    Peek,
    /// One step of the optimiser.
    Push,
    /// Overwrites values, and is no step.
    Set,
    /// Sets room aside for the rows of the push or set that follows, in place of any earlier reservation.
    Reserve,
    /// Is answered once the worker's earlier requests to the table have been applied.
    Flush,
    /// The worker takes no more steps, on any table.
    Close,
}

impl Action {
    const ALL: [Self; 7] =
        [Self::Pull, Self::Peek, Self::Push, Self::Set, Self::Reserve, Self::Flush, Self::Close];
    const BITS: u32 = 3;

    /// Whether it can change values, and so must be in a checkpoint on all servers or on none.
    pub fn is_write(self) -> bool {
        matches!(self, Self::Push | Self::Set | Self::Close)
    }

    /// Whether it goes only to the servers of its keys, without headers.
    pub fn is_read(self) -> bool {
        matches!(self, Self::Pull | Self::Peek)
    }

    pub fn has_rows(self) -> bool {
        matches!(self, Self::Push | Self::Set)
    }

    pub fn on(self, table: u32) -> Options {
        Options::default().cmd((table << Self::BITS | self as u32) as i32)
    }

    /// The action and the table of a request.
    pub fn of(options: Options) -> Option<(Self, u32)> {
        let cmd = options.cmd as u32;
        Some((*Self::ALL.get(cmd as usize % (1 << Self::BITS))?, cmd >> Self::BITS))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// Gives [`Opened`].
    Open {
        name: String,
        spec: Spec,
    },
    /// Gives [`Counts`].
    Count {
        table: u32,
    },
    Save {
        name: String,
    },
    /// Gives whether the checkpoint exists. A worker is starting until its first pull or write.
    Load {
        name: String,
        is_starting: bool,
        must_exist: bool,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Opened {
    pub table: u32,
    pub has_memory_limit: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Counts {
    pub rows: u64,
    pub steps: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Gives [`Opened`].
    Open { name: String, spec: Spec },
    /// Gives this server's [`Counts`].
    Count { table: u32 },
    /// Holds further requests back. Gives the number of each worker's writes so far.
    Pause,
    /// Takes each worker's writes up to this number.
    CatchUp { writes: Vec<u64> },
    /// Writes this server's files, and resumes. Gives [`Written`].
    Write { name: String, generation: u32 },
    /// Reads this server's rows of a checkpoint, and keeps them aside.
    Read { name: String, manifest: Manifest },
    /// Puts the rows that were kept aside in place.
    Install,
    /// Ends a pause, and drops what was kept aside.
    Resume,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Written {
    /// With this server's files alone.
    pub manifest: Manifest,
    /// The catalogue's count of changes at that moment.
    pub changes: u64,
}
