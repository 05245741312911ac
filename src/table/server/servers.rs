//! The coordinator's way to all servers: giving them orders, and bringing them to rest after the same writes.

use serde::de::DeserializeOwned;

use crate::table::protocol::{Answer, Order, Position, Progress};
use crate::table::rpc::RpcClient;
use crate::table::support::refusal;
use crate::{Group, Result};

pub(super) struct Servers {
    rpc: RpcClient,
}

/// Whether an order counts as carried out if some servers are empty replacements.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quorum {
    All,
    Survivors,
}

impl Servers {
    pub fn new(rpc: RpcClient) -> Self {
        Self { rpc }
    }

    pub fn survey<T: DeserializeOwned>(&self, order: &Order) -> Result<Vec<Answer<T>>> {
        self.rpc.call(Group::SERVERS, order)
    }

    /// The answers of the servers that are not empty, by rank.
    pub fn order_among<T: DeserializeOwned>(&self, quorum: Quorum, order: Order) -> Result<Vec<T>> {
        let answer_of = |(rank, answer)| match answer {
            Answer::Done(answer) => Some(Ok(answer)),
            Answer::Empty { .. } if quorum == Quorum::Survivors => None,
            Answer::Empty { .. } => {
                Some(Err(refusal(format_args!("server {rank} has been replaced, and has no rows"))))
            }
        };
        self.survey(&order)?.into_iter().enumerate().filter_map(answer_of).collect()
    }

    pub fn order<T: DeserializeOwned>(&self, order: Order) -> Result<Vec<T>> {
        self.order_among(Quorum::All, order)
    }

    /// Pauses the servers, and has them all take the same writes and count the same steps. `amend` may add to what they know
    /// of the workers. The caller resumes them.
    pub fn come_to_rest(&self, quorum: Quorum, amend: impl Fn(&mut [Position])) -> Result<Vec<Position>> {
        let mut reports: Vec<Vec<Position>> = self.order_among(quorum, Order::Pause)?;
        // A server may learn of a worker's death while it waits for that worker's writes.
        let positions = loop {
            let mut furthest = join(&reports, |own, its| own.join(*its));
            amend(&mut furthest);
            reports = self.order_among(quorum, Order::CatchUp { positions: furthest.clone() })?;
            if reports.iter().all(|report| *report == furthest) {
                break furthest;
            }
        };
        // A dead worker's last pushes may have reached only some servers. Counting them everywhere may complete steps, so the
        // counts of steps come second.
        let mut progress: Vec<Vec<Progress>> = self.order_among(quorum, Order::Measure)?;
        for counts_steps in [false, true] {
            if progress.iter().any(|report| *report != progress[0]) {
                let level = Order::Level {
                    tables: join(&progress, Progress::join),
                    positions: positions.clone(),
                    counts_steps,
                };
                progress = self.order_among(quorum, level)?;
            }
        }
        Ok(positions)
    }

    pub fn resume(&self) -> Result<()> {
        self.order_among::<()>(Quorum::Survivors, Order::Resume).map(drop)
    }
}

/// Joins the servers' lists item by item.
fn join<T: Clone>(lists: &[Vec<T>], join: impl Fn(&mut T, &T)) -> Vec<T> {
    let mut joined = lists.first().cloned().unwrap_or_default();
    for list in lists {
        joined.iter_mut().zip(list).for_each(|(own, its)| join(own, its));
    }
    joined
}
