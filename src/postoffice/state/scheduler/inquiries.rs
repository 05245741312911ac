//! Finding out which workers have sent a key that one of them waits for.

use std::collections::BTreeMap;
use std::time::Duration;

use super::explanations::describe_member;
use super::job::Job;
use super::liveness::Liveness;
use super::members::Members;
use crate::base::config::Role;
use crate::base::id::ConnectionId;
use crate::base::text::list;
use crate::wire::control::ToMember;

/// One question to all workers, which those who ask about the same key meanwhile share.
pub(super) struct Inquiry {
    key: u64,
    pub askers: Vec<ConnectionId>,
    since: Duration,
    /// Whether each worker that has answered waits for that key too.
    answers: BTreeMap<ConnectionId, bool>,
    expected: usize,
}

impl Inquiry {
    /// What its askers are told.
    pub fn result(&self, job: &Job, liveness: &Liveness) -> ToMember {
        let mut workers: Vec<_> = job.members.of_role(Role::Worker).collect();
        workers.sort_by_key(|(_, peer)| peer.id);
        let (arrived, missing): (Vec<_>, Vec<_>) =
            workers.into_iter().partition(|(who, _)| self.answers.get(who) == Some(&true));
        let missing = list(missing.into_iter().map(|(who, peer)| {
            if !self.answers.contains_key(&who) && peer.is_present() && liveness.summary().is_none() {
                format!("{}, which does not answer", peer.name())
            } else {
                describe_member(job, liveness, who)
            }
        }));
        let (key, arrived) = (self.key, list(arrived.into_iter().map(|(_, peer)| peer.id)));
        let text = format!("At key {key} have arrived: {arrived}; not arrived: {missing}");
        ToMember::KeyExplanation { key, text }
    }
}

/// The inquiries under way, by key.
#[derive(Default)]
pub(super) struct Inquiries(BTreeMap<u64, Inquiry>);

impl Inquiries {
    pub fn ask(&mut self, members: &mut Members, asker: ConnectionId, key: u64, now: Duration) {
        if let Some(inquiry) = self.0.get_mut(&key) {
            return inquiry.askers.push(asker);
        }
        let workers: Vec<_> =
            members.present().filter(|(_, peer)| peer.is_worker()).map(|(who, _)| who).collect();
        let (askers, answers) = (vec![asker], BTreeMap::new());
        self.0.insert(key, Inquiry { key, askers, since: now, answers, expected: workers.len() });
        for worker in workers {
            members.send(worker, ToMember::AskKey { key });
        }
    }

    /// Takes a worker's answer. Returns the inquiry if that was its last.
    pub fn note(&mut self, from: ConnectionId, key: u64, is_awaited: bool) -> Option<Inquiry> {
        let inquiry = self.0.get_mut(&key)?;
        inquiry.answers.insert(from, is_awaited);
        if inquiry.answers.len() >= inquiry.expected { self.0.remove(&key) } else { None }
    }

    /// Removes an inquiry that has waited for its answers for `limit`.
    pub fn take_overdue(&mut self, limit: Duration, now: Duration) -> Option<Inquiry> {
        let key = self.0.values().find(|inquiry| now - inquiry.since >= limit)?.key;
        self.0.remove(&key)
    }
}
