//! The fewest workers with which an elastic job goes on.

use std::time::Duration;

use super::entries::Entries;
use super::members::Members;
use crate::base::config::{Config, Role};
use crate::base::id::Group;
use crate::postoffice::state::vacancy::Vacancy;

#[derive(Default)]
pub(super) struct Quorum {
    /// Set while the job has too few workers.
    pub shortage: Option<Vacancy>,
}

impl Quorum {
    /// Whether the job lacks workers. One that is in `Finalize` shows that the work is done, and that none is needed.
    fn is_short(config: &Config, members: &Members, entries: &Entries) -> bool {
        let is_done = |(who, _)| entries.of(Group::ALL, who).any(|entry| entry.kind.is_final());
        members.census().staying(Group::WORKERS) < config.min_workers.unwrap_or(1) as usize
            && !members.of_role(Role::Worker).any(is_done)
    }

    /// A worker has gone for this cause. Returns a sentence about the shortage, if that begins with it.
    pub fn note_loss(
        &mut self,
        config: &Config,
        members: &Members,
        entries: &Entries,
        cause: &str,
        now: Duration,
    ) -> Option<&str> {
        if self.shortage.is_some() || !Self::is_short(config, members, entries) {
            return None;
        }
        let rest = match config.min_workers {
            Some(fewest) => format!("fewer workers than PS_MIN_WORKERS={fewest}"),
            None => "no worker".into(),
        };
        Some(&self.shortage.insert(Vacancy::new(format!("{cause}. That leaves the job {rest}"), now)).cause)
    }

    /// Ends the shortage if it is over.
    pub fn review(&mut self, config: &Config, members: &Members, entries: &Entries) {
        self.shortage.take_if(|_| !Self::is_short(config, members, entries));
    }
}
