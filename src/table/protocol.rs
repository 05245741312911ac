//! What workers and servers say to each other about tables.
//!
//! Rows travel as pushes and pulls, whose `cmd` names a table and an [`Action`]. Every action but a read goes to all
//! servers, so that they count the same steps. To that end each range's share begins with a header: one key of that range,
//! whose row starts with the learning rate. The header of a write is as far from the range's first key as the write's number
//! says. A push, a set and a reservation have a second header key. In a push it gives in the same way the count of its worker's earlier pushes to the table.
//! A server that keeps copies gets the shares of all its ranges in one message.
//!
//! All else is a command in JSON. Workers send a [`Call`] to server 0, the coordinator, which carries one out at a time by
//! giving [`Order`]s to all servers.

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::checkpoint::Manifest;
use super::layout::Layout;
use super::spec::Spec;
use crate::Options;

/// The app ids, far from those that programs choose.
pub(super) const ROWS_APP: i32 = 2_000_000_000;
pub(super) const CALLS_APP: i32 = ROWS_APP + 1;
pub(super) const ORDERS_APP: i32 = ROWS_APP + 2;
pub(super) const COPIES_APP: i32 = ROWS_APP + 3;

/// The name of the checkpoint that [`Server::retire`](super::Server::retire) writes.
pub const LAST_CHECKPOINT: &str = "sigterm";

#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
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
    /// Tells the copies of rows that can expire that those have been pulled.
    Touch,
}

impl Action {
    const ALL: [Self; 1 << Self::BITS] =
        [Self::Pull, Self::Peek, Self::Push, Self::Set, Self::Reserve, Self::Flush, Self::Close, Self::Touch];
    const BITS: u32 = 3;

    /// Whether it can change values, and so must be in a checkpoint on all servers or on none.
    pub fn is_write(self) -> bool {
        matches!(self, Self::Push | Self::Set | Self::Close)
    }

    /// Whether it goes only to the servers of its keys, without headers.
    pub fn is_read(self) -> bool {
        matches!(self, Self::Pull | Self::Peek)
    }

    /// How many keys each range's share begins with.
    pub fn header_keys(self) -> usize {
        usize::from(!self.is_read()) + usize::from(matches!(self, Self::Push | Self::Set | Self::Reserve))
    }

    pub fn has_rows(self) -> bool {
        matches!(self, Self::Push | Self::Set)
    }

    pub fn on(self, table: u32) -> Options {
        Options::default().cmd((table << Self::BITS | self as u32) as i32)
    }

    /// The action and the table of a request.
    pub fn of(options: Options) -> (Self, u32) {
        let cmd = options.cmd as u32;
        (Self::ALL[cmd as usize % Self::ALL.len()], cmd >> Self::BITS)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    /// Gives [`Opened`], the [`Layout`], and the caller's clock.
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
    /// From a worker that has come to the running job, before it opens a table.
    Admit,
    /// Gives the checkpoints that the tables have fallen back to.
    Fallbacks,
    /// From a replacement. It is answered once that has its rows.
    Restore,
    /// From a server that is about to end. Gives whether there was anything to save.
    Retire,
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

/// How far a server has come with the requests of one rank of workers.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    pub incarnation: u32,
    /// The number of that process's last write.
    pub writes: u64,
    /// Whether it is dead, so that its further writes are neither awaited nor taken.
    pub is_lost: bool,
    /// Whether the job goes on without it.
    pub has_gone: bool,
}

impl Position {
    pub fn first(incarnation: u32) -> Self {
        Self { incarnation, writes: 0, is_lost: false, has_gone: false }
    }

    pub fn place(self) -> (u32, u64) {
        (self.incarnation, self.writes)
    }

    /// Takes from another position whatever is further there.
    pub fn join(&mut self, other: Self) {
        if other.incarnation > self.incarnation {
            *self = other;
        } else if other.incarnation == self.incarnation {
            self.writes = self.writes.max(other.writes);
            self.is_lost |= other.is_lost;
            self.has_gone |= other.has_gone;
        }
    }
}

/// What a server has counted of an open table.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub steps: u64,
    /// By worker, as far as they are known. Empty without a bound on staleness.
    pub pushes: Vec<Option<u64>>,
}

impl Progress {
    pub fn join(&mut self, other: &Self) {
        self.steps = self.steps.max(other.steps);
        self.pushes.iter_mut().zip(&other.pushes).for_each(|(own, &its)| *own = its.max(*own));
    }
}

/// The latest worker that has come to the running job.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Admission {
    pub count: u64,
    pub worker: usize,
    pub incarnation: u32,
}

/// Which orders a server has carried out.
#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub layout: Option<Layout>,
    /// The open ones, by number.
    pub tables: Vec<(String, Spec)>,
    pub installs: usize,
    pub admission: Admission,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Standing {
    Active,
    /// It has said that it pushes no more.
    Closed,
    /// It has gone, or has yet to come.
    Absent,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TableImage {
    pub name: String,
    pub spec: Spec,
    pub progress: Progress,
}

/// All that servers at rest have in common.
#[derive(Serialize, Deserialize)]
pub(super) struct Image {
    pub open: Vec<TableImage>,
    pub loaded: Vec<TableImage>,
    /// By worker. Empty if no server is left that knows.
    pub workers: Vec<Standing>,
    pub installed: Vec<String>,
    pub admission: Admission,
    pub has_trained: bool,
}

impl Image {
    /// That of a job of which only the open tables are known.
    pub fn of_tables(tables: Vec<(String, Spec)>) -> Self {
        let has_trained = !tables.is_empty();
        let open = tables
            .into_iter()
            .map(|(name, spec)| TableImage { name, spec, progress: Progress::default() })
            .collect();
        Self {
            open,
            loaded: Vec::new(),
            workers: Vec::new(),
            installed: Vec::new(),
            admission: Admission::default(),
            has_trained,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum RowSource {
    Copies,
    Checkpoint { name: String, manifest: Manifest },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Restoration {
    /// The servers that it is for, each as its rank and its incarnation.
    pub replacements: Vec<(usize, u32)>,
    pub survivors: Vec<usize>,
    pub image: Image,
    pub layout: Option<Layout>,
    pub positions: Vec<Position>,
    pub rows: RowSource,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Gives the [`Summary`].
    Describe,
    /// Sets the layout, unless there is one.
    Arrange { layout: Layout },
    /// Gives [`Opened`].
    Open { name: String, spec: Spec },
    /// Gives this server's [`Counts`].
    Count { table: u32 },
    /// Holds further requests back. Gives each worker's [`Position`].
    Pause,
    /// Takes each worker's writes up to this position. Gives the positions.
    CatchUp { positions: Vec<Position> },
    /// Gives each open table's [`Progress`].
    Measure,
    /// Counts the pushes of the workers that are lost or gone up to this progress, and perhaps the steps too. Gives the progress.
    Level { tables: Vec<Progress>, positions: Vec<Position>, counts_steps: bool },
    /// Has the tables count a worker from now on.
    Admit(Admission),
    /// Gives the [`Image`].
    Image,
    /// A replacement that it is for takes its rows, and gives their number. It is then paused like the others.
    Restore(Box<Restoration>),
    /// Writes this server's files, and resumes unless it is to stay paused. Gives [`Written`].
    Write { name: String, generation: u32, stay_paused: bool },
    /// Reads this server's rows of a checkpoint, and keeps them aside.
    Read { name: String, manifest: Manifest, is_fallback: bool },
    /// Puts the rows that were kept aside in place. A fall-back also empties the other tables.
    Install,
    /// Ends a pause, and drops what was kept aside.
    Resume,
}

/// A server's answer to an order.
#[derive(Serialize, Deserialize)]
pub(super) enum Answer<T> {
    Done(T),
    /// From a replacement that has yet to get its rows, and has done nothing.
    Empty {
        incarnation: u32,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Written {
    /// With this server's files alone.
    pub manifest: Manifest,
    /// The catalogue's count of changes at that moment.
    pub changes: u64,
}
