//! A connection that has closed, and what is known of the process at its other end.
//!
//! A close, a reset or a refusal proves nothing, since a firewall or a proxy gives the same. Only the kernel of that
//! process's own host can say that it has ended.

use std::time::Duration;

use super::config::Config;
use super::pacing::has_passed;
use super::text::seconds;

/// How often the kernel is asked. The first time is late enough for the peer's last words to have been read, and leaves
/// most of a second for the news to spread.
const CHECK_INTERVAL: Duration = Duration::from_millis(300);

pub(crate) struct Disconnection {
    pub since: Duration,
    /// What was seen, with the other end as "it".
    pub symptom: String,
    /// How the latest try at a new connection went, if this end is the one that dials.
    pub setback: Option<String>,
    /// Whether the other end's process still runs. `None` unless this host's kernel knows it.
    pub is_running: Option<bool>,
}

impl Disconnection {
    pub fn new(symptom: impl Into<String>, now: Duration) -> Self {
        Self { since: now, symptom: symptom.into(), setback: None, is_running: None }
    }

    /// Leaves out the time for which this process has not run.
    pub fn discount(&mut self, pause: Duration, now: Duration) {
        self.since = (self.since + pause).min(now);
    }

    /// Whether it is time to ask the kernel about the other end.
    pub fn needs_check(&self, now: Duration) -> bool {
        !self.has_ended() && now >= self.since + CHECK_INTERVAL
    }

    /// When the wait for a new connection next needs a look: to ask the kernel, or to give the other end up.
    pub fn due(&self, config: &Config, last_tick: Duration) -> Duration {
        let check = self.next_check(last_tick);
        config.reconnect_timeout.map_or(check, |limit| check.min(self.since + limit))
    }

    /// When the kernel is next to be asked about the other end.
    pub fn next_check(&self, last_tick: Duration) -> Duration {
        let first = self.since + CHECK_INTERVAL;
        if last_tick < first { first } else { last_tick + CHECK_INTERVAL }
    }

    pub fn has_ended(&self) -> bool {
        self.is_running == Some(false)
    }

    /// Why the other end is given up, if no new connection could have helped.
    pub fn verdict(&self) -> String {
        self.conclude("")
    }

    /// Why the other end is given up, if that is due. It has been silent for `silence`.
    pub fn overdue_verdict(&self, config: &Config, silence: Duration, now: Duration) -> Option<String> {
        let setting = if has_passed(config.reconnect_timeout, now - self.since) {
            "PS_RECONNECT_TIMEOUT"
        } else if has_passed(config.peer_timeout, silence) {
            "PS_PEER_TIMEOUT"
        } else {
            return None;
        };
        let setback =
            self.setback.as_ref().map_or(String::new(), |setback| format!("; the last try gave: {setback}"));
        let waited = seconds(now - self.since);
        Some(self.conclude(&format!(" {waited} ago, and has not been made again ({setting}){setback}")))
    }

    fn conclude(&self, wait: &str) -> String {
        let symptom = &self.symptom;
        match self.is_running {
            Some(false) => format!(
                "{symptom}, and its process has ended. It may have crashed or been killed: read its log, and dmesg on \
                 its host"
            ),
            Some(true) => {
                format!(
                    "{symptom}{wait}. Its process still runs: check whether it is stopped, and the path to it"
                )
            }
            None => format!(
                "{symptom}{wait}. Its process may have ended, or the path to it may be cut: check both"
            ),
        }
    }
}

/// Ends a sentence that says that a new connection is awaited.
pub(crate) fn reconnect_limit(config: &Config) -> String {
    let limits =
        [(config.reconnect_timeout, "PS_RECONNECT_TIMEOUT"), (config.peer_timeout, "PS_PEER_TIMEOUT")];
    let shortest = limits.into_iter().filter_map(|(limit, setting)| Some((limit?, setting))).min();
    shortest.map_or(String::new(), |(limit, setting)| format!(" for up to {} ({setting})", seconds(limit)))
}
