//! A member's connection to the scheduler, and when another is worth a try.

use std::time::Duration;

use crate::base::config::Config;
use crate::base::pacing::has_passed;
use crate::postoffice::state::contact::Contact;
use crate::postoffice::state::session::Session;
use crate::wire::control::ToScheduler;

/// How long the first new connection has to bring an answer. Later ones get up to four times as long.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Uplink {
    pub session: Session<ToScheduler>,
    /// A closed connection counts as such until the scheduler is heard again.
    pub contact: Contact,
    is_up: bool,
    /// When a connection was last made.
    dialled: Duration,
    /// The connections that the running job has made since the scheduler was last heard.
    tries: u32,
    /// Whether the connection has been silent for so long that another is worth a try.
    is_suspect: bool,
    /// Whether the connection has replaced a suspect one, and the scheduler has not been heard since.
    replaces_a_silent_one: bool,
    was_answered: bool,
}

impl Uplink {
    pub fn new(is_up: bool, now: Duration) -> Self {
        Self {
            session: Session::new(),
            contact: Contact::new(now),
            is_up,
            dialled: now,
            tries: 0,
            is_suspect: false,
            replaces_a_silent_one: false,
            was_answered: false,
        }
    }

    pub fn is_up(&self) -> bool {
        self.is_up
    }

    pub fn needs_connection(&self) -> bool {
        !self.is_up || self.is_suspect
    }

    pub fn take_was_answered(&mut self) -> bool {
        std::mem::take(&mut self.was_answered)
    }

    pub fn hang_up(&mut self) {
        self.is_up = false;
    }

    /// Asks for a new connection beside the silent one. Returns false if one is asked for already.
    pub fn suspect(&mut self) -> bool {
        !std::mem::replace(&mut self.is_suspect, true)
    }

    fn connect(&mut self, now: Duration) {
        self.replaces_a_silent_one |= std::mem::take(&mut self.is_suspect);
        self.is_up = true;
        self.dialled = now;
    }

    /// Takes a new connection before the job has started. The scheduler may not remember the earlier ones.
    pub fn restart(&mut self, now: Duration) {
        self.connect(now);
        self.contact.last_heard = now;
        self.session.forget();
    }

    /// Takes a new connection on which the session goes on.
    pub fn resume(&mut self, now: Duration) {
        self.connect(now);
        self.tries += 1;
    }

    /// The scheduler has been heard. If that ends a fault, returns what the old connection did.
    pub fn hear(&mut self, now: Duration) -> Option<&'static str> {
        let has_broken = std::mem::replace(&mut self.contact, Contact::new(now)).closed.is_some();
        let was_silent = std::mem::take(&mut self.replaces_a_silent_one);
        self.is_suspect = false;
        self.was_answered = true;
        self.tries = 0;
        if has_broken {
            Some("broke")
        } else if was_silent {
            Some("fell silent")
        } else {
            None
        }
    }

    /// Leaves out the time for which this process has not run.
    pub fn discount(&mut self, pause: Duration, now: Duration) {
        self.contact.discount(pause, now);
        self.dialled = (self.dialled + pause).min(now);
    }

    /// When a new connection in the running job is given up for another, unless it has brought an answer.
    pub fn end_of_try(&self, config: &Config) -> Option<Duration> {
        if self.tries == 0 || self.needs_connection() {
            return None;
        }
        let wait = FIRST_ANSWER_WAIT * self.tries.min(4);
        Some(self.dialled + config.peer_timeout.map_or(wait, |timeout| wait.min(timeout / 4)))
    }

    /// Whether the connection has been silent for so long that another is worth a try. A firewall or NAT that has
    /// forgotten a connection says nothing, and may well pass a new one.
    pub fn is_mute(&self, config: &Config, now: Duration) -> bool {
        let half = config.peer_timeout.map(|timeout| timeout / 2);
        has_passed(half, self.contact.silence(now).min(now - self.dialled))
            || self.end_of_try(config).is_some_and(|end| now >= end)
    }

    /// When the connection next needs a look.
    pub fn due(&self, config: &Config, last_tick: Duration) -> Option<Duration> {
        self.contact.due(config, last_tick).into_iter().chain(self.end_of_try(config)).min()
    }
}
