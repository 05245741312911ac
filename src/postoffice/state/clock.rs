//! The pace of both state machines.

use std::time::Duration;

use crate::base::config::Config;

/// The gap between heartbeats: short enough that no limit is missed by much, and that one late heartbeat is not a death.
pub(super) fn heartbeat_of(config: &Config) -> Duration {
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

/// Ticks once a heartbeat. It notices when this process did not run, so that its own pause is not taken for the silence
/// of others.
pub(super) struct Clock {
    pub heartbeat: Duration,
    last_tick: Duration,
}

impl Clock {
    pub fn new(config: &Config, now: Duration) -> Self {
        Self { heartbeat: heartbeat_of(config), last_tick: now }
    }

    /// Returns for how long this process has not run since the last tick.
    pub fn tick(&mut self, now: Duration) -> Duration {
        (now - std::mem::replace(&mut self.last_tick, now)).saturating_sub(2 * self.heartbeat)
    }

    pub fn last_tick(&self) -> Duration {
        self.last_tick
    }

    /// The shortest silence that reports of stalls mention. It is longer than one late heartbeat.
    pub fn notable_silence(&self) -> Duration {
        (self.heartbeat * 5 / 2).max(Duration::from_millis(600))
    }
}
