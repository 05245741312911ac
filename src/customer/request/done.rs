//! A request for which nothing more is to come. Its slot is busy until it has been joined and called back.

use super::in_flight::{Part, Request};
use super::single::Single;
use crate::base::error::{Error, Result};
use crate::memory::PoolBox;
use crate::message::NodeMemory;

/// How a request to one server has ended.
pub(crate) enum Outcome {
    Succeeded,
    Failed(Error),
    /// Its reply is yet to be joined.
    Answered(PoolBox<Part>),
}

/// Dropping it may run the program's code, and so may each method that changes it.
pub(crate) enum Done {
    Request(PoolBox<Request>),
    Single { timestamp: i32, single: Single, outcome: Outcome },
}

impl Done {
    #[inline]
    pub fn timestamp(&self) -> i32 {
        match self {
            Self::Request(request) => request.timestamp,
            Self::Single { timestamp, .. } => *timestamp,
        }
    }

    #[inline]
    pub fn has_callback(&self) -> bool {
        match self {
            Self::Request(request) => request.has_callback,
            Self::Single { single, .. } => single.has_callback,
        }
    }

    /// Its result, unless that takes a join.
    #[inline]
    pub fn result(&self) -> Option<Result<()>> {
        match self {
            Self::Request(request) if request.needs_join() => None,
            Self::Request(request) => Some(request.error.clone().map_or(Ok(()), Err)),
            Self::Single { outcome: Outcome::Succeeded, .. } => Some(Ok(())),
            Self::Single { outcome: Outcome::Failed(error), .. } => Some(Err(error.clone())),
            Self::Single { outcome: Outcome::Answered(_), .. } => None,
        }
    }

    /// Builds the output from the replies, and returns the request's result. Call it once.
    #[inline]
    pub fn join(&mut self, memory: &NodeMemory) -> Result<()> {
        match self {
            Self::Request(request) if request.needs_join() => request.join(memory),
            Self::Single { single, outcome: Outcome::Answered(part), .. } => single.join(memory, part),
            _ => self.result().expect("it needs no join"),
        }
    }

    #[inline]
    pub fn call_back(&mut self, result: Result<()>) {
        match self {
            Self::Request(request) => request.task.call_back(result),
            Self::Single { single, .. } => single.call_back(result),
        }
    }
}
