//! One server's rows of one table.

mod budget;
mod extent;
mod index;
mod prefetch;
mod records;
mod shard;
mod sharded;

pub(super) use budget::{Budget, Reservation};
pub(super) use shard::StoredRow;
pub(super) use sharded::{Cursor, Store};
