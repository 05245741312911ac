//! The budget of requests that wait for an app or a handler, `PS_UNCLAIMED_BYTES`.
//!
//! Within it, such a request gives its credit back at once, because its sender may have to get past a barrier before
//! the program sets the handler.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::message::Message;

/// What becomes of a request that no handler is going to get to.
#[derive(PartialEq, Eq)]
pub(super) enum Parking {
    /// It is queued and keeps its credit, so the next ones wait at the sender.
    KeepCredit,
    /// It is queued, and now counts against the budget.
    Charged,
    /// It is a fence, which needs no handler.
    Acknowledge,
    /// The budget is spent, and a node in `Finalize` cannot let its peers wait.
    Refuse,
}

/// The cost of the requests that are charged.
#[derive(Default)]
pub(super) struct UnclaimedBudget(AtomicU64);

impl UnclaimedBudget {
    /// A `limit` of 0 is none.
    pub fn park(&self, request: &Message, limit: u64, is_finalizing: bool) -> Parking {
        if request.meta.fence {
            return Parking::Acknowledge;
        }
        if limit > 0 && self.0.load(Relaxed) >= limit {
            return if is_finalizing { Parking::Refuse } else { Parking::KeepCredit };
        }
        self.0.fetch_add(request.cost(), Relaxed);
        Parking::Charged
    }

    /// Takes a request off the budget, and returns whether that has freed half of it.
    pub fn discharge(&self, request: &Message, limit: u64) -> bool {
        let before = self.0.fetch_sub(request.cost(), Relaxed);
        (before - request.cost()..before).contains(&(limit / 2))
    }
}
