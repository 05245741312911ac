//! `PS_DROP_MSG` and `PS_RESEND`. No link loses a message, so a loss is injected where it arrives: the message is
//! dropped, or is held back for as long as sending it again would take. Later ones wait behind it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::base::config::Config;
use crate::base::sync::Mutex;
use crate::base::sys::random;
use crate::message::Message;

/// A message that is sent again can be dropped again, this often in all.
const MOST_DROPS: u32 = 10;

pub(crate) struct Losses {
    percent: u8,
    resend_after: Option<Duration>,
    held: Mutex<VecDeque<(Instant, Message)>>,
}

impl Losses {
    pub fn of(config: &Config) -> Option<Self> {
        let Config { drop_percent: percent, resend_after, .. } = *config;
        if percent == 0 {
            return None;
        }
        Some(Self { percent, resend_after, held: Mutex::default() })
    }

    pub fn are_resent(&self) -> bool {
        self.resend_after.is_some()
    }

    /// Draws how often a message is lost.
    pub fn count_drops(&self, message: &Message) -> u32 {
        let strikes = || random().is_ok_and(|number| number % 100 < self.percent.into());
        (0..MOST_DROPS).take_while(|_| !message.meta.fence && strikes()).count() as u32
    }

    /// Returns the message, unless it has to wait for its own resending or an earlier one's. `on_first` is called when
    /// it is the only one that waits. Both functions run under the lock that `release` takes.
    pub fn hold_back(
        &self,
        message: Message,
        drops: u32,
        is_closed: impl FnOnce() -> bool,
        on_first: impl FnOnce(),
    ) -> Option<Message> {
        let Some(resend_after) = self.resend_after else { return Some(message) };
        let mut held = self.held.lock();
        if drops == 0 && held.is_empty() || is_closed() {
            return Some(message);
        }
        if held.is_empty() {
            on_first();
        }
        held.push_back((Instant::now() + resend_after * drops, message));
        None
    }

    /// Delivers what is due by `now`, or everything, and returns when more is due. What `deliver` returns is dropped
    /// outside the lock.
    pub fn release<T>(
        &self,
        now: Option<Instant>,
        deliver: impl Fn(Message) -> Option<T>,
    ) -> Option<Instant> {
        let mut spent = Vec::new();
        let mut held = self.held.lock();
        while held.front().is_some_and(|&(due, _)| now.is_none_or(|now| due <= now)) {
            spent.extend(held.pop_front().and_then(|(_, message)| deliver(message)));
        }
        held.front().map(|&(due, _)| due)
    }
}
