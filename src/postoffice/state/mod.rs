//! Membership, ranks, barriers and liveness, as two state machines without sockets or a clock.
//!
//! Every node has a [`Member`]. The scheduler's node also has the [`Scheduler`] that all members talk to.
//! Times are durations since any fixed moment.

mod barriers;
#[cfg(test)]
mod large_jobs;
mod member;
mod ranks;
mod scheduler;
mod session;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::base::config::Config;

pub(crate) use crate::backend::Output;
#[cfg(feature = "zmq")]
pub(crate) use crate::base::disconnection::{Disconnection, reconnect_limit};
pub(crate) use crate::base::id::{ConnectionId as Connection, LOCAL};
pub(crate) use crate::base::pacing::{Pacing, has_passed};
pub(crate) use member::{Effect, Member};
pub(crate) use scheduler::Scheduler;

/// Often enough that no limit is missed by much, and that one late heartbeat is not a death.
fn heartbeat_of(config: &Config) -> Duration {
    let limits = [
        config.peer_timeout,
        config.start_timeout,
        config.stall_warning,
        config.stall_timeout,
        config.heartbeat_timeout,
    ];
    let shortest = limits.into_iter().flatten().min().map_or(Duration::MAX, |limit| limit / 4);
    shortest.clamp(Duration::from_millis(1), Duration::from_secs(1))
}

/// Notices when this process did not run, so that its own pause is not taken for the silence of others.
struct PauseDetector {
    last_tick: Duration,
}

impl PauseDetector {
    fn pause_before(&mut self, now: Duration, heartbeat: Duration) -> Duration {
        (now - std::mem::replace(&mut self.last_tick, now)).saturating_sub(2 * heartbeat)
    }
}

/// The silence that reports of stalls mention. One late heartbeat is less.
fn notable_silence(heartbeat: Duration) -> Duration {
    (heartbeat * 5 / 2).max(Duration::from_millis(600))
}
