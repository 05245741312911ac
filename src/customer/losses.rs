//! `PS_DROP_MSG` and `PS_RESEND`. No link loses a message, so a loss is staged where it arrives: the message is
//! dropped, or is held back for as long as sending it again would take. Later ones wait behind it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Event, Router};
use crate::backend::Urgency;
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
        (percent > 0).then(|| Self { percent, resend_after, held: Mutex::default() })
    }

    fn strikes(&self) -> bool {
        random().is_ok_and(|number| number % 100 < self.percent.into())
    }
}

impl Router {
    /// The message, unless it is dropped or held back.
    pub(super) fn expose_to(&self, losses: &Losses, message: Message) -> Option<Message> {
        let drops = (0..MOST_DROPS).take_while(|_| !message.meta.fence && losses.strikes()).count() as u32;
        if drops > 0 {
            self.log.verbose(1, format_args!("dropped a message from {} (PS_DROP_MSG)", message.sender));
        }
        let Some(resend_after) = losses.resend_after else {
            if drops > 0 && message.meta.request {
                self.give_credit(&message, Urgency::Locked);
            }
            return Some(message).filter(|_| drops == 0);
        };
        let mut held = losses.held.lock();
        if drops == 0 && held.is_empty() || self.closed().is_some() {
            return Some(message);
        }
        if held.is_empty() {
            self.notify(Event::HeldBack);
        }
        held.push_back((Instant::now() + resend_after * drops, message));
        None
    }

    /// Delivers what is held back and due by `now`, or all of it. Returns when more is due.
    pub fn deliver_held(&self, now: Option<Instant>) -> Option<Instant> {
        let mut spent = Vec::new();
        let mut held = self.job_view()?.losses.as_ref()?.held.lock();
        while held.front().is_some_and(|&(due, _)| now.is_none_or(|now| due <= now)) {
            spent.extend(held.pop_front().and_then(|(_, message)| self.hand_over(message)));
        }
        held.front().map(|&(due, _)| due)
    }
}
