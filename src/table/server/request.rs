//! A worker's request for rows, as a server sees it.

use crate::table::protocol::Action;
use crate::table::store::Reservation;
use crate::{Key, Pairs, Received};

pub(super) struct RowsRequest {
    pub action: Action,
    pub table: u32,
    pub received: Received<f32>,
    /// A write keeps the room for its rows until it has been applied.
    pub reservation: Option<Reservation>,
}

impl RowsRequest {
    pub fn worker(&self) -> usize {
        self.received.origin().sender().rank() as usize
    }

    /// Whether it has a header if it needs one, and a whole row for each key if it needs those.
    pub fn fits(&self, dim: usize) -> bool {
        let Pairs { keys, vals, .. } = self.received.pairs();
        !keys.is_empty() && vals.len() == if self.action.has_rows() { keys.len() * dim } else { 0 }
    }

    /// The keys, without the header.
    pub fn keys(&self) -> &[Key] {
        &self.received.pairs().keys[usize::from(!self.action.is_read())..]
    }

    /// The rows of a push or set, without the header.
    pub fn rows(&self) -> &[f32] {
        let Pairs { keys, vals, .. } = self.received.pairs();
        &vals[vals.len() / keys.len()..]
    }

    /// The learning rate of a push.
    pub fn lr(&self) -> f32 {
        self.received.pairs().vals[0]
    }
}
