//! Finding out which workers have sent a key that one of them waits for.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Connection, Scheduler};
use crate::diag::log::list;
use crate::wire::control::ToMember;

pub(super) struct Inquiry {
    askers: Vec<Connection>,
    since: Duration,
    /// Whether each worker that has answered waits for that key too.
    answers: BTreeMap<Connection, bool>,
    expected: usize,
}

impl Scheduler {
    pub(super) fn inquire(&mut self, asker: Connection, key: u64, now: Duration) {
        if let Some(inquiry) = self.inquiries.get_mut(&key) {
            return inquiry.askers.push(asker);
        }
        let workers: Vec<_> =
            self.present().filter(|(_, peer)| peer.is_worker()).map(|(who, _)| who).collect();
        let inquiry =
            Inquiry { askers: vec![asker], since: now, answers: BTreeMap::new(), expected: workers.len() };
        self.inquiries.insert(key, inquiry);
        workers.into_iter().for_each(|worker| self.send(worker, ToMember::AskKey { key }));
    }

    pub(super) fn note_key(&mut self, from: Connection, key: u64, is_awaited: bool) {
        let Some(inquiry) = self.inquiries.get_mut(&key) else { return };
        inquiry.answers.insert(from, is_awaited);
        if inquiry.answers.len() >= inquiry.expected {
            self.conclude_inquiry(key);
        }
    }

    pub(super) fn watch_inquiries(&mut self, now: Duration) {
        while let Some((&key, _)) =
            self.inquiries.iter().find(|(_, inquiry)| now - inquiry.since >= self.heartbeat)
        {
            self.conclude_inquiry(key);
        }
    }

    fn conclude_inquiry(&mut self, key: u64) {
        let Inquiry { askers, answers, .. } = self.inquiries.remove(&key).expect("it is under way");
        let mut workers: Vec<_> = self.peers.iter().filter(|(_, peer)| peer.is_worker()).collect();
        workers.sort_by_key(|(_, peer)| peer.id);
        let (arrived, missing): (Vec<_>, Vec<_>) =
            workers.into_iter().partition(|(who, _)| answers.get(who) == Some(&true));
        let missing = missing.into_iter().map(|(&who, peer)| match answers.get(&who) {
            None if peer.is_present() && self.silence.is_none() => {
                format!("{}, which does not answer", peer.name())
            }
            _ => self.name_with_doings(who, peer),
        });
        let arrived = list(arrived.into_iter().map(|(_, peer)| peer.id));
        let text = format!("At key {key} have arrived: {arrived}; not arrived: {}", list(missing));
        askers
            .into_iter()
            .for_each(|asker| self.send(asker, ToMember::KeyExplanation { key, text: text.clone() }));
    }
}
