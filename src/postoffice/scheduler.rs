//! The scheduler's view of the job.

mod joining;
mod stalls;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::stalls::Standstill;
use super::barriers::{Barriers, Entry};
use super::ranks::Applicant;
use super::{PauseDetector, has_passed, heartbeat_of};
use crate::config::{Config, Role};
use crate::id::{Group, NodeId};
use crate::log::seconds;
use crate::wire::control::{Activity, Join, Process, ToMember, ToScheduler};

/// Names a member's connection. Later ones have larger numbers.
pub(crate) type Connection = u64;
/// The member on the scheduler's own node.
pub(crate) const LOCAL: Connection = 0;

struct Peer {
    applicant: Applicant,
    /// Meaningless until the job has started.
    id: NodeId,
    last_heard: Duration,
    activity: Activity,
    has_left: bool,
}

impl Peer {
    fn name(&self) -> String {
        format!("{} ({})", self.id, self.applicant.join.process)
    }

    fn is_worker(&self) -> bool {
        self.applicant.role() == Role::Worker
    }
}

#[derive(PartialEq, Eq)]
enum Phase {
    Joining,
    Running,
    Over,
}

pub(crate) struct Scheduler {
    config: Config,
    job: u64,
    heartbeat: Duration,
    phase: Phase,
    peers: BTreeMap<Connection, Peer>,
    barriers: Barriers,
    standstill: Standstill,
    pauses: PauseDetector,
    /// What to send, in order. `Refused` or `Retry` is the last message of its connection.
    pub outbox: VecDeque<(Connection, ToMember)>,
}

impl Scheduler {
    pub fn new(config: Config, job: u64, process: Process, now: Duration) -> Self {
        let Config { num_workers: workers, num_servers: servers, group_size, .. } = config;
        let mut scheduler = Self {
            heartbeat: heartbeat_of(&config),
            config,
            job,
            phase: Phase::Joining,
            peers: BTreeMap::new(),
            barriers: Barriers::default(),
            standstill: Standstill::default(),
            pauses: PauseDetector { last_tick: now },
            outbox: VecDeque::with_capacity(64),
        };
        scheduler.join(
            LOCAL,
            Join { role: NodeId::SCHEDULER, rank: None, workers, servers, group_size, process },
            None,
            now,
        );
        scheduler
    }

    fn present(&self) -> impl Iterator<Item = (Connection, &Peer)> {
        self.peers.iter().filter(|(_, peer)| !peer.has_left).map(|(&connection, peer)| (connection, peer))
    }

    fn broadcast(&mut self, message: &ToMember) {
        let present = self.peers.iter().filter(|(_, peer)| !peer.has_left);
        self.outbox.extend(present.map(|(&connection, _)| (connection, message.clone())));
    }

    fn fail(&mut self, cause: String) {
        self.broadcast(&ToMember::Failed { cause });
        self.phase = Phase::Over;
    }

    pub fn receive(&mut self, from: Connection, message: ToScheduler, now: Duration) {
        let Some(peer) = self.peers.get_mut(&from).filter(|peer| !peer.has_left) else { return };
        peer.last_heard = now;
        match (&self.phase, message) {
            (Phase::Over, _) => {}
            (Phase::Joining, ToScheduler::Heartbeat(_)) => self.say_what_lacks(from),
            (Phase::Joining, ToScheduler::AddSeat) => self.add_seat(from),
            (Phase::Joining, ToScheduler::Failed { cause }) if from == LOCAL => self.fail(cause),
            (Phase::Joining, ToScheduler::Goodbye) if from == LOCAL => {
                self.fail("the scheduler left before the job was complete".into());
            }
            (Phase::Joining, _) => self.lose(from, "it gave up"),
            (Phase::Running, ToScheduler::Heartbeat(activity)) => {
                peer.activity = activity;
                self.outbox.push_back((from, ToMember::Heartbeat));
            }
            // The roster has crossed it, and tells that customer that it has no seat.
            (Phase::Running, ToScheduler::AddSeat) => {}
            (Phase::Running, ToScheduler::LeaveSeat) => {
                peer.applicant.seats = peer.applicant.seats.saturating_sub(1).max(1);
                self.barriers.groups().into_iter().for_each(|group| self.settle(group));
            }
            (Phase::Running, ToScheduler::Barrier { ticket, group, is_final }) => {
                self.barriers.enter(group, from, Entry { ticket, is_final, since: now });
                self.settle(group);
            }
            (Phase::Running, ToScheduler::Explain { ticket, group }) => {
                self.explain(from, ticket, group, now)
            }
            (Phase::Running, ToScheduler::Introduce { peer: wanted }) => {
                let asker = peer.id;
                let found =
                    self.present().find(|(_, peer)| peer.id == wanted).map(|(connection, _)| connection);
                self.outbox.extend(found.map(|connection| (connection, ToMember::Dial { peer: asker })));
            }
            (Phase::Running, ToScheduler::Goodbye) => self.see_off(from),
            (Phase::Running, ToScheduler::Failed { cause }) => self.fail(cause),
        }
    }

    fn see_off(&mut self, leaver: Connection) {
        let peer = self.peers.get_mut(&leaver).expect("it has just spoken");
        peer.has_left = true;
        let left = ToMember::Left { peer: peer.id };
        for group in self.barriers.groups() {
            self.barriers.take(group, |who, _, _| who == leaver);
            self.settle(group);
        }
        self.broadcast(&left);
        if leaver == LOCAL {
            self.phase = Phase::Over;
        }
    }

    /// A member's connection has ended, or must. `why` calls the member "it".
    pub fn lose(&mut self, connection: Connection, why: &str) {
        let Some(peer) = self.peers.get(&connection).filter(|peer| !peer.has_left) else { return };
        match self.phase {
            Phase::Joining => {
                let (role, process) = (peer.applicant.role(), &peer.applicant.join.process);
                let text = format!("the place of a {role} ({process}) is free again: {why}");
                self.outbox.push_back((LOCAL, ToMember::Warning { text }));
                self.outbox
                    .push_back((connection, ToMember::Retry { reason: format!("it lost its place: {why}") }));
                self.peers.remove(&connection);
            }
            Phase::Running => self.fail(format!("{} was lost: {why}", peer.name())),
            Phase::Over => {}
        }
    }

    /// Releases a barrier that is complete, and breaks one that never can be.
    fn settle(&mut self, group: Group) {
        let members = || self.peers.iter().filter(|(_, peer)| group.contains(peer.applicant.role()));
        if let Some((_, leaver)) = members().find(|(_, peer)| peer.has_left) {
            let reason = format!("the barrier of {group} needs {}, which has left the job", leaver.name());
            let broken = self.barriers.take(group, |_, _, entry| !entry.is_final).into_iter();
            self.outbox.extend(
                broken.map(|(who, ticket)| (who, ToMember::Broken { ticket, reason: reason.clone() })),
            );
        }
        let is_in =
            |who, peer: &Peer| self.barriers.entries(group, who).count() >= peer.applicant.seats as usize;
        if self.barriers.attendance(group) > 0
            && members().all(|(&who, peer)| peer.has_left || is_in(who, peer))
        {
            let released =
                self.barriers.take(group, |who, place, _| place < self.peers[&who].applicant.seats as usize);
            self.outbox
                .extend(released.into_iter().map(|(who, ticket)| (who, ToMember::Released { ticket })));
        }
    }

    /// Call it once a heartbeat.
    pub fn tick(&mut self, now: Duration) {
        let pause = self.pauses.pause_before(now, self.heartbeat);
        self.peers.values_mut().for_each(|peer| peer.last_heard = (peer.last_heard + pause).min(now));
        let is_silent = |peer: &Peer| has_passed(self.config.peer_timeout, now - peer.last_heard);
        let silent = self.present().find(|&(connection, peer)| connection != LOCAL && is_silent(peer));
        if let Some((connection, silence)) =
            silent.map(|(connection, peer)| (connection, now - peer.last_heard))
        {
            self.lose(connection, &silent_for(silence));
        }
        if self.phase == Phase::Running {
            self.look_for_standstill(now, pause);
        }
    }

    /// The nodes that have missed their heartbeats for `limit`.
    pub fn silent_nodes(&self, limit: Duration, now: Duration) -> Vec<NodeId> {
        let is_silent =
            |peer: &Peer| self.phase != Phase::Joining && now - peer.last_heard > limit + self.heartbeat;
        let silent = self.present().filter(|&(connection, peer)| connection != LOCAL && is_silent(peer));
        silent.map(|(_, peer)| peer.id).collect()
    }
}

pub(super) fn silent_for(silence: Duration) -> String {
    format!(
        "it has been silent for {} (PS_PEER_TIMEOUT), so it is frozen, its host is down or the network is cut",
        seconds(silence)
    )
}
