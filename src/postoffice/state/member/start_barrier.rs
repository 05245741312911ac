//! A C or Rust node's part in the barrier of C++'s `Start`. Its own start has none, and it cannot know whether the job does.
//!
//! Its program may begin with a barrier of all nodes, which then is that one. Otherwise the node tells the scheduler not to
//! wait, as soon as the program does anything else.

use std::time::Duration;

use super::membership::Membership;
use crate::base::config::Config;
use crate::base::id::Group;
use crate::wire::control::{BarrierKind, ToScheduler};

/// For how long `Start` waits for a program that shows nothing. It may only wait for the C++ nodes' requests.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct StartBarrier {
    /// Whether the program has done nothing yet but enter opening barriers.
    may_open: bool,
    /// Each of the node's customers has one.
    openings: usize,
    /// Whether the scheduler has yet to hear of an opening barrier, or that there is none to wait for.
    is_awaited: bool,
    /// Whether the scheduler has been told that there is none.
    pub has_skipped: bool,
    running_since: Option<Duration>,
}

impl StartBarrier {
    pub fn new(config: &Config) -> Self {
        Self {
            may_open: !config.is_cxx,
            openings: 0,
            is_awaited: !config.is_cxx,
            has_skipped: false,
            running_since: None,
        }
    }

    /// The kind that the scheduler is told, of a barrier that the program enters.
    pub fn classify(&mut self, own: &mut Membership, group: Group, kind: BarrierKind) -> BarrierKind {
        if self.may_open
            && group == Group::ALL
            && kind == BarrierKind::Plain
            && self.openings < own.slots_held()
        {
            self.openings += 1;
            self.is_awaited = false;
            return BarrierKind::Opening;
        }
        self.go_on(own);
        kind
    }

    /// The program has done something else than an opening barrier. A reply does not count: when it is sent depends on the
    /// other nodes, and that must not change which barriers pair up.
    pub fn go_on(&mut self, own: &mut Membership) {
        self.may_open = false;
        self.skip(own);
    }

    pub fn watch(&mut self, own: &mut Membership, now: Duration) {
        if own.is_running() && now - *self.running_since.get_or_insert(now) >= PATIENCE {
            self.skip(own);
        }
    }

    fn skip(&mut self, own: &mut Membership) {
        if own.is_running() && std::mem::take(&mut self.is_awaited) {
            self.has_skipped = true;
            own.send(ToScheduler::SkipStartBarrier);
        }
    }
}
