//! Membership, ranks, barriers and liveness, as two state machines without sockets or a clock.
//!
//! Every node has a [`Member`]. The scheduler's node also has the [`Scheduler`] that all members talk to.
//! Times are durations since any fixed moment.

mod clock;
mod contact;
#[cfg(test)]
mod large_jobs;
mod member;
mod scheduler;
mod session;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod vacancy;

pub(crate) use member::{Effect, Member};
pub(crate) use scheduler::Scheduler;
