//! Whether the other end of a control connection is still there.

use std::time::Duration;

use crate::base::config::Config;
use crate::base::disconnection::Disconnection;
use crate::base::pacing::has_passed;
use crate::base::text::seconds;

pub(super) struct Contact {
    pub last_heard: Duration,
    /// Set from the connection's close until a new one has taken its place.
    pub closed: Option<Disconnection>,
}

impl Contact {
    pub fn new(now: Duration) -> Self {
        Self { last_heard: now, closed: None }
    }

    pub fn silence(&self, now: Duration) -> Duration {
        now - self.last_heard
    }

    /// Leaves out the time for which this process has not run.
    pub fn discount(&mut self, pause: Duration, now: Duration) {
        self.last_heard = (self.last_heard + pause).min(now);
        if let Some(closed) = &mut self.closed {
            closed.discount(pause, now);
        }
    }

    /// Whether it is time to ask the kernel if the other end's process still runs.
    pub fn needs_check(&self, now: Duration) -> bool {
        self.closed.as_ref().is_some_and(|closed| closed.needs_check(now))
    }

    /// Takes the kernel's answer. If the other end's process has ended, returns that as the reason to give it up.
    pub fn see_process(&mut self, is_running: bool) -> Option<String> {
        let closed = self.closed.as_mut()?;
        closed.is_running = Some(is_running);
        if is_running { None } else { Some(closed.verdict()) }
    }

    /// When the next limit passes, or the kernel is to be asked.
    pub fn due(&self, config: &Config, last_tick: Duration) -> Option<Duration> {
        let timeout = config.peer_timeout.map(|timeout| self.last_heard + timeout);
        timeout.into_iter().chain(self.closed.as_ref().map(|closed| closed.due(config, last_tick))).min()
    }

    /// Why the other end is given up, if a limit has passed.
    pub fn overdue_verdict(&self, config: &Config, now: Duration) -> Option<String> {
        let silence = self.silence(now);
        match &self.closed {
            Some(closed) => closed.overdue_verdict(config, silence, now),
            None if has_passed(config.peer_timeout, silence) => Some(format!(
                "it has been silent for {} (PS_PEER_TIMEOUT). It may be frozen, its host may be down, or the network may be \
                 cut. Check its host, and raise PS_PEER_TIMEOUT if such pauses are normal",
                seconds(silence)
            )),
            None => None,
        }
    }
}
