//! Members whose connections close or fall silent, and those that dial again.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Connection, LOCAL, Output, Peer, Phase, Scheduler, Standing};
use crate::base::disconnection::{Disconnection, loss_by_timeout, reconnect_limit};
use crate::base::id::NodeId;
use crate::diag::log::{list, seconds};
use crate::postoffice::state::notable_silence;
use crate::wire::control::{Answer, Holder, ToMember};

impl Scheduler {
    /// A member's connection has ended. `why` calls the member "it".
    pub fn lose(&mut self, connection: Connection, why: &str, now: Duration) {
        self.spares.remove(&connection);
        let Some(peer) = self.peers.get_mut(&connection).filter(|peer| peer.is_present()) else { return };
        if matches!(self.phase, Phase::Joining { .. }) {
            return self.expel(connection, why, now);
        }
        if peer.closed.is_some() {
            return;
        }
        self.due = self.due.min(peer.closed.insert(Disconnection::new(why, now)).next_check(now));
        if self.phase == Phase::Running {
            let (name, limit) = (peer.name(), reconnect_limit(&self.config));
            self.warn(format!("no connection to {name}: {why}. Waiting for a new one{limit}"));
        }
    }

    /// The members whose connections are down, the earliest first. If the kernel knows one's process, tell
    /// [`Self::see_process`].
    pub fn suspects(&self, now: Duration) -> Vec<NodeId> {
        let closed = self.present().filter_map(|(_, peer)| Some((peer.closed.as_ref()?, peer.id)));
        let mut suspects: Vec<_> = closed.filter(|(closed, _)| closed.needs_check(now)).collect();
        suspects.sort_by_key(|(closed, _)| closed.since);
        suspects.into_iter().map(|(_, id)| id).collect()
    }

    /// The kernel has said whether a suspect's process still runs.
    pub fn see_process(&mut self, id: NodeId, is_running: bool, now: Duration) {
        let Some(member) = self.find(id) else { return };
        let Some(closed) = self.peers.get_mut(&member).and_then(|peer| peer.closed.as_mut()) else { return };
        closed.is_running = Some(is_running);
        if !is_running {
            let why = closed.verdict();
            self.expel(member, &why, now);
        }
    }

    /// A member's kernel shows that a process on its host has ended.
    pub(super) fn hear_of_end(&mut self, witness: Connection, ended: Holder, now: Duration) {
        let Some(member) = self.find_holder(ended).filter(|&member| member != LOCAL) else { return };
        let symptom = format!("its connection to {} closed without a goodbye", self.peers[&witness].id);
        let peer = self.peers.get_mut(&member).expect("it was just found");
        peer.closed.get_or_insert_with(|| Disconnection::new(symptom, now));
        self.see_process(ended.id, false, now);
    }

    /// The same where another connection would not help.
    pub fn expel(&mut self, connection: Connection, why: &str, now: Duration) {
        if self.spares.remove(&connection).is_some() {
            return self.outbox.push_back(Output::HangUp(connection));
        }
        let Some(peer) = self.peers.get(&connection).filter(|peer| peer.is_present()) else { return };
        match self.phase {
            Phase::Joining { .. } => self.free_place(connection, why, now),
            Phase::Running => {
                let cause = format!("{} was lost: {why}", peer.name());
                self.bury(connection, cause, now);
            }
            Phase::Over { .. } => self.amend_peer(connection, |peer| peer.standing = Standing::Left),
        }
    }

    /// A member of a running job has dialled again.
    pub fn rejoin(&mut self, new: Connection, job: u64, key: u64, now: Duration) {
        let member = self.census.known_by(key).filter(|_| job == self.job);
        let reason = match member.and_then(|member| Some((member, self.peers.get_mut(&member)?))) {
            Some((_, Peer { standing: Standing::Dead { cause, .. }, .. })) => {
                format!("it was given up: {cause}")
            }
            Some((member, peer)) => {
                (peer.closed, peer.last_heard) = (None, now);
                self.outbox.push_back(Output::Rebind { new, member });
                let control_messages = peer.session.unconfirmed().map(Answer::ControlMessage);
                self.outbox
                    .extend(control_messages.map(|control_message| Output::Send(member, control_message)));
                let has_left = peer.has_left();
                self.send(member, ToMember::Receipt);
                return self.outbox.extend(has_left.then_some(Output::HangUp(member)));
            }
            None if job == self.job => "it was given up, and another process has taken its place".into(),
            None => format!(
                "it belongs to job {job:016x}, and this is the scheduler of job {:016x}. Its own scheduler may be \
                 gone: stop what is left of the older job",
                self.job
            ),
        };
        self.warn(format!("refused a node that dialled again: {reason}"));
        self.dismiss(new, Answer::Refused { reason });
    }

    pub(super) fn watch_peers(&mut self, now: Duration, pause: Duration) {
        let (config, mut lost) = (&self.config, Vec::new());
        let watched =
            self.peers.iter_mut().filter(|(connection, peer)| **connection != LOCAL && peer.is_present());
        for (&connection, peer) in watched {
            peer.last_heard = (peer.last_heard + pause).min(now);
            if let Some(closed) = &mut peer.closed {
                closed.discount(pause, now);
            }
            let closed = peer.closed.as_ref();
            if let Some(why) = loss_by_timeout(config, closed, now - peer.last_heard, now) {
                lost.push((closed.map_or(peer.last_heard, |closed| closed.since), connection, why));
                continue;
            }
            let deadlines = [
                config.peer_timeout.map(|timeout| peer.last_heard + timeout),
                closed.map(|closed| closed.due(config, now)),
            ];
            self.due = deadlines.into_iter().flatten().fold(self.due, Duration::min);
        }
        // The earliest is the first cause.
        lost.sort();
        lost.into_iter().for_each(|(_, connection, why)| self.expel(connection, &why, now));
    }

    /// For how long a member has missed its heartbeats, if it has. What it last said of itself is then stale.
    pub(super) fn silence_of(&self, who: Connection, now: Duration) -> Option<Duration> {
        let peer = self.peers.get(&who).filter(|peer| who != LOCAL && peer.is_present())?;
        Some(now - peer.last_heard).filter(|&silence| silence >= notable_silence(self.heartbeat))
    }

    pub(super) fn describe_silence(&self, now: Duration) -> Option<String> {
        let mut silent: Vec<_> =
            self.present().filter_map(|(who, peer)| Some((self.silence_of(who, now)?, peer))).collect();
        if silent.is_empty() {
            return None;
        }
        silent.sort_by_key(|&(silence, _)| Reverse(silence));
        let names = silent.iter().map(|(silence, peer)| format!("{} for {}", peer.name(), seconds(*silence)));
        Some(format!("Nothing has been heard from {}, so look there first", list(names)))
    }

    /// The nodes that have sent no heartbeat for `limit`. As in ps-lite, those that have left send none.
    pub fn silent_nodes(&self, limit: Duration, now: Duration) -> Vec<NodeId> {
        let is_silent = |peer: &Peer| self.roster.is_some() && now - peer.last_heard > limit + self.heartbeat;
        let silent = self.peers.iter().filter(|&(&connection, peer)| connection != LOCAL && is_silent(peer));
        silent.map(|(_, peer)| peer.id).collect()
    }
}
