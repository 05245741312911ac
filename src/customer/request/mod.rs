//! One request: which server gets which of its keys, its slot while it is in flight, and the joining of its replies.

mod done;
mod failures;
mod in_flight;
pub(crate) mod join;
mod kept;
pub(crate) mod owners;
pub(super) mod permutation;
pub(super) mod replies;
mod single;
pub(crate) mod slice;
mod succeeded;
mod table;

pub(super) use done::{Done, Outcome};
pub(crate) use in_flight::{OutputRegion, Part, Purpose, Request, Task};
pub(super) use kept::{KeptMessage, Replay};
pub(super) use single::Single;
pub(super) use succeeded::Succeeded;
pub(super) use table::{Pending, SlotState, Table};
