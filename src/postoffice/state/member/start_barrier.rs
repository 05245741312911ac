//! A C or Rust node's part in the barrier of C++'s `Start`. Its own start has none, and it cannot know whether the job does.
//!
//! Its program may begin with a barrier of all nodes, which then is that one. Otherwise the node tells the scheduler not to
//! wait, as soon as the program does anything else.

use std::time::Duration;

use super::membership::Membership;
use crate::base::config::{Config, Role};
use crate::base::id::Group;
use crate::wire::control::{BarrierKind, ToScheduler};

/// For how long `Start` waits for a program that shows nothing. It may only wait for the C++ nodes' requests.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct StartBarrier {
    /// Whether a barrier of all nodes would be the program's opening one.
    may_open: bool,
    /// Whether the scheduler has yet to hear of an opening barrier, or that there is none to wait for.
    is_awaited: bool,
    running_since: Option<Duration>,
}

impl StartBarrier {
    pub fn new(config: &Config) -> Self {
        Self { may_open: !config.is_cxx, is_awaited: !config.is_cxx, running_since: None }
    }

    /// The kind that the scheduler is told, of a barrier that the program enters.
    pub fn classify(&mut self, own: &mut Membership, group: Group, kind: BarrierKind) -> BarrierKind {
        if std::mem::take(&mut self.may_open) && group == Group::ALL && kind == BarrierKind::Plain {
            self.is_awaited = false;
            return BarrierKind::Opening;
        }
        self.skip(own);
        kind
    }

    pub fn note_sent(&mut self, own: &mut Membership) {
        // What another role sends depends on when requests reach it, and must not change which barriers pair up.
        if own.config.role == Role::Worker {
            self.may_open = false;
            self.skip(own);
        }
    }

    pub fn watch(&mut self, own: &mut Membership, has_sent: bool, now: Duration) {
        if has_sent {
            self.note_sent(own);
        }
        if own.is_running() && now - *self.running_since.get_or_insert(now) >= PATIENCE {
            self.skip(own);
        }
    }

    pub fn skip(&mut self, own: &mut Membership) {
        if own.is_running() && std::mem::take(&mut self.is_awaited) {
            own.send(ToScheduler::SkipStartBarrier);
        }
    }
}
