//! The scheduler's view of the job.

mod census;
mod deadlock;
mod inquiries;
mod joining;
mod liveness;
mod recovery;
mod stalls;
mod standstill;
mod status;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::census::Census;
use self::inquiries::Inquiry;
use self::joining::Spare;
use self::recovery::Accusation;
use self::stalls::Findings;
use self::standstill::Standstill;
use self::status::Survey;
use super::barriers::{Barriers, Entry};
use super::ranks::Applicant;
use super::session::Session;
use super::{Connection, LOCAL, Output, Pacing, PauseDetector, heartbeat_of};
use crate::base::config::{Config, Role};
use crate::base::disconnection::Disconnection;
use crate::base::id::{Group, NodeId};
use crate::wire::control::{Activity, Answer, ControlMessage, Join, Process, Roster, ToMember, ToScheduler};

enum Standing {
    Present,
    Left,
    Dead { since: Duration, cause: String, pacing: Pacing },
}

struct Peer {
    applicant: Applicant,
    /// Meaningless until the job has started.
    id: NodeId,
    standing: Standing,
    is_replacement: bool,
    session: Session<ToMember>,
    last_heard: Duration,
    /// From its connection's close until it has dialled again.
    closed: Option<Disconnection>,
    /// Whether a customer has started there after the job had formed.
    has_late_customer: bool,
    /// The latest roll call that it has answered.
    answered: u64,
    activity: Activity,
}

impl Peer {
    fn name(&self) -> String {
        format!("{} ({})", self.id, self.applicant.join.process)
    }

    fn is_worker(&self) -> bool {
        self.applicant.role() == Role::Worker
    }

    fn is_present(&self) -> bool {
        matches!(self.standing, Standing::Present)
    }

    fn has_left(&self) -> bool {
        matches!(self.standing, Standing::Left)
    }

    fn is_dead(&self) -> bool {
        matches!(self.standing, Standing::Dead { .. })
    }
}

#[derive(PartialEq, Eq)]
enum Phase {
    /// Once the job is complete, it starts when all have answered this roll call.
    Joining {
        call: Option<u64>,
    },
    Running,
    /// `None` if the scheduler has left in order.
    Over {
        cause: Option<String>,
    },
}

pub(crate) struct Scheduler {
    config: Config,
    job: u64,
    heartbeat: Duration,
    phase: Phase,
    /// From the start on.
    roster: Option<Arc<Roster>>,
    peers: BTreeMap<Connection, Peer>,
    census: Census,
    spares: BTreeMap<Connection, Spare>,
    calls: u64,
    /// The members before this one have answered the roll call of the start.
    first_mute: Connection,
    /// What an incomplete job lacks, kept so that a heartbeat costs no look at every node.
    lacking: Option<String>,
    barriers: Barriers,
    /// The same for each group's barrier. It is forgotten at each tick, and when a barrier changes.
    findings: [Findings; 8],
    has_passed_a_barrier: bool,
    /// The replacements that have come before the others were past the barrier of `Start`, which they skip.
    excused: BTreeSet<Connection>,
    /// Whether one of the first workers has sent a message. It is then past its start, with or without a barrier.
    has_begun_work: bool,
    has_passed_finalize: bool,
    accusations: Vec<Accusation>,
    standstill: Standstill,
    /// Whether a standstill or a deadlock is suspected, which only the nodes' usage can confirm.
    wants_usage: bool,
    /// A sentence about the members that had missed their heartbeats at the last tick.
    silence: Option<String>,
    inquiries: BTreeMap<u64, Inquiry>,
    survey: Option<Survey>,
    pauses: PauseDetector,
    due: Duration,
    outbox: VecDeque<Output>,
}

impl Scheduler {
    pub fn new(config: Config, job: u64, process: Process, now: Duration) -> Self {
        let Config { num_workers: workers, num_servers: servers, group_size, .. } = config;
        let mut scheduler = Self {
            heartbeat: heartbeat_of(&config),
            config,
            job,
            phase: Phase::Joining { call: None },
            roster: None,
            peers: BTreeMap::new(),
            census: Census::default(),
            spares: BTreeMap::new(),
            calls: 0,
            first_mute: LOCAL,
            lacking: None,
            barriers: Barriers::default(),
            findings: Default::default(),
            has_passed_a_barrier: false,
            excused: BTreeSet::new(),
            has_begun_work: false,
            has_passed_finalize: false,
            accusations: Vec::new(),
            standstill: Standstill::default(),
            wants_usage: false,
            silence: None,
            inquiries: BTreeMap::new(),
            survey: None,
            pauses: PauseDetector { last_tick: now },
            due: now,
            outbox: VecDeque::with_capacity(64),
        };
        let join = Join { key: 0, role: Role::Scheduler, rank: None, workers, servers, group_size, process };
        scheduler.join(LOCAL, join, None, now);
        scheduler
    }

    /// When `tick` must next be called.
    pub fn due(&self) -> Duration {
        self.due
    }

    pub fn next_output(&mut self) -> Option<Output> {
        self.outbox.pop_front()
    }

    fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Joining { .. })
    }

    fn present(&self) -> impl Iterator<Item = (Connection, &Peer)> {
        self.peers.iter().filter(|(_, peer)| peer.is_present()).map(|(&connection, peer)| (connection, peer))
    }

    /// The process that goes by this id, if it is in the job.
    fn find(&self, id: NodeId) -> Option<Connection> {
        self.present().find(|(_, peer)| peer.id == id).map(|(connection, _)| connection)
    }

    fn send(&mut self, to: Connection, message: ToMember) {
        if let Some(peer) = self.peers.get_mut(&to).filter(|peer| !peer.is_dead()) {
            self.outbox.push_back(Output::Send(to, Answer::ControlMessage(peer.session.write(message))));
        }
    }

    fn broadcast(&mut self, message: &ToMember) {
        for (&to, peer) in self.peers.iter_mut().filter(|(_, peer)| peer.is_present()) {
            self.outbox
                .push_back(Output::Send(to, Answer::ControlMessage(peer.session.write(message.clone()))));
        }
    }

    /// Gives a connection its last answer.
    fn dismiss(&mut self, connection: Connection, answer: Answer) {
        self.outbox.extend([Output::Send(connection, answer), Output::HangUp(connection)]);
    }

    fn warn(&mut self, text: String) {
        self.send(LOCAL, ToMember::Warning { text });
    }

    fn fail(&mut self, cause: String) {
        self.broadcast(&ToMember::Failed { cause: cause.clone() });
        self.end(Some(cause));
    }

    fn end(&mut self, cause: Option<String>) {
        self.phase = Phase::Over { cause };
        for spare in std::mem::take(&mut self.spares).into_keys() {
            self.put_off(spare);
        }
    }

    /// The members that have yet to confirm something, and so may dial again for it.
    pub fn unconfirmed(&self) -> impl Iterator<Item = NodeId> {
        let others = self.present().filter(|&(connection, _)| connection != LOCAL);
        others.filter(|(_, peer)| !peer.session.is_confirmed()).map(|(_, peer)| peer.id)
    }

    pub fn receive(&mut self, from: Connection, control_message: ControlMessage<ToScheduler>, now: Duration) {
        let Some(peer) = self.peers.get_mut(&from).filter(|peer| peer.is_present()) else {
            return self.hear_spare(from, control_message.message, now);
        };
        peer.last_heard = now;
        let Some(message) = peer.session.read(control_message) else {
            return self.send(from, ToMember::Receipt);
        };
        match (&self.phase, message) {
            (_, ToScheduler::Receipt) => {}
            (_, ToScheduler::Report(report)) => self.note_report(from, *report, now),
            (_, ToScheduler::Present { call }) => {
                peer.answered = call;
                self.judge_accusations(from);
                self.review_spares(now);
                self.start_if_complete();
            }
            (
                Phase::Over { .. },
                ToScheduler::Goodbye | ToScheduler::Died { .. } | ToScheduler::Failed { .. },
            ) => self.confirm_leave(from),
            (Phase::Over { .. }, _) => {}
            (Phase::Joining { .. }, message) => self.hear_applicant(from, message, now),
            (Phase::Running, message) => self.hear_member(from, message, now),
        }
    }

    fn hear_member(&mut self, from: Connection, message: ToScheduler, now: Duration) {
        let peer = self.peers.get_mut(&from).expect("it has just spoken");
        match message {
            ToScheduler::Heartbeat(activity) => {
                // A control message that is still on its way may end a barrier, and so wake the node.
                let usage = activity.usage.filter(|_| peer.session.is_confirmed());
                peer.activity = Activity { usage, ..activity };
                if activity.has_sent && peer.is_worker() && !peer.is_replacement {
                    self.has_begun_work = true;
                    self.excused.clear();
                }
                let (wants_usage, silence) = (self.wants_usage, self.silence.clone());
                self.send(from, ToMember::Heartbeat { wants_usage, silence });
            }
            ToScheduler::AddSlot => peer.has_late_customer = true,
            ToScheduler::LeaveSlot => {
                self.amend_peer(from, |peer| {
                    peer.applicant.slots = peer.applicant.slots.saturating_sub(1).max(1)
                });
                self.barriers.groups().into_iter().for_each(|group| self.settle(group));
            }
            ToScheduler::Barrier { ticket, group, is_final } => {
                self.barriers.enter(group, from, Entry { ticket: Some(ticket), is_final, since: now });
                if is_final { self.release_if_complete(group) } else { self.settle(group) }
            }
            ToScheduler::Explain { ticket, group } => self.explain(from, ticket, group, now),
            ToScheduler::ExplainKey { key } => self.inquire(from, key, now),
            ToScheduler::AwaitsKey { key, is_awaited } => self.note_key(from, key, is_awaited),
            ToScheduler::Introduce { peer: wanted, broken } => {
                let asker = peer.id;
                self.find(wanted)
                    .into_iter()
                    .for_each(|to| self.send(to, ToMember::Dial { peer: asker, broken }));
            }
            ToScheduler::Accuse { peer, cause } => self.accuse(from, peer, cause),
            ToScheduler::Ended { peer } => self.hear_of_end(from, peer, now),
            ToScheduler::Goodbye => self.see_off(from, now),
            ToScheduler::Died { cause } => {
                self.send(from, ToMember::Receipt);
                self.bury(from, cause, now);
            }
            ToScheduler::Failed { cause } => {
                self.fail(cause);
                self.confirm_leave(from);
            }
            ToScheduler::Receipt | ToScheduler::Report(_) | ToScheduler::Present { .. } => {}
        }
    }

    fn confirm_leave(&mut self, leaver: Connection) {
        self.amend_peer(leaver, |peer| peer.standing = Standing::Left);
        self.send(leaver, ToMember::Receipt);
        self.outbox.push_back(Output::HangUp(leaver));
    }

    fn see_off(&mut self, leaver: Connection, now: Duration) {
        if leaver == LOCAL
            && let Some(name) = self.peers.values().find(|peer| peer.is_dead()).map(Peer::name)
        {
            return self
                .fail(format!("{name} was lost, and the scheduler has left before a replacement came"));
        }
        self.confirm_leave(leaver);
        self.announce_leave(leaver);
        if leaver == LOCAL {
            self.end(None);
        }
        self.review_spares(now);
    }

    fn announce_leave(&mut self, leaver: Connection) {
        for group in self.barriers.groups() {
            self.barriers.take(group, |who, _, _| who == leaver);
            self.settle(group);
        }
        self.broadcast(&ToMember::Left { peer: self.peers[&leaver].id });
    }

    fn is_in(&self, group: Group, who: Connection) -> bool {
        self.barriers.entries(group, who).count() >= self.peers[&who].applicant.slots as usize
            || self.is_excused(group, who)
    }

    /// Releases a barrier that is complete, and breaks one that never can be.
    fn settle(&mut self, group: Group) {
        if let Some(leaver) = self.census.leaver(group).map(|leaver| &self.peers[&leaver]) {
            let reason = format!("the barrier of {group} needs {}, which has left the job", leaver.name());
            let broken = self.barriers.take(group, |_, _, entry| !entry.is_final);
            self.answer_entries(broken, |ticket| ToMember::Broken { ticket, reason: reason.clone() });
        }
        self.release_if_complete(group);
    }

    fn is_complete(&self, group: Group) -> bool {
        self.barriers.attendance(group) + self.excused.len() >= self.census.staying(group).max(1)
            && self.barrier_members(group).all(|(who, _)| self.is_in(group, who))
    }

    fn release_if_complete(&mut self, group: Group) {
        self.findings = Default::default();
        // The entries that stay may complete the next round.
        while self.is_complete(group) {
            let released = self.take_round(group);
            if released.is_empty() {
                return;
            }
            if released.iter().any(|(who, _)| !self.peers[who].is_replacement) {
                self.has_passed_a_barrier = true;
                self.excused.clear();
            }
            let is_final = released.iter().any(|(_, entry)| entry.is_final);
            self.answer_entries(released, |ticket| ToMember::Released { ticket });
            if is_final {
                self.has_passed_finalize = true;
                self.write_off_the_dead();
            }
        }
    }

    /// Removes the entries that a complete barrier releases.
    fn take_round(&mut self, group: Group) -> Vec<(Connection, Entry)> {
        let is_in_earlier = |who| self.barriers.entries(group, who).any(|entry| !entry.is_final);
        let is_earlier = self.barriers.all_entries(group).any(|entry| !entry.is_final);
        // A late customer has barriers that servers know nothing of, and must not end their `Finalize` by one.
        let is_for_late_customer =
            self.peers.iter().any(|(&who, peer)| peer.has_late_customer && is_in_earlier(who));
        let excused: Vec<_> =
            self.excused.iter().copied().filter(|&who| self.is_excused(group, who)).collect();
        self.barriers.take(group, |who, place, entry| {
            let peer = &self.peers[&who];
            // A replacement skips barriers, so its `Finalize` is no partner of an earlier one. It counts there, and stays.
            let stays = entry.is_final && (is_for_late_customer || is_earlier && peer.is_replacement);
            // An inherited entry is for this round, even if the process has given up that slot since.
            entry.ticket.is_none()
                || place < peer.applicant.slots as usize && !stays && !excused.contains(&who)
        })
    }

    fn answer_entries(&mut self, entries: Vec<(Connection, Entry)>, answer: impl Fn(u64) -> ToMember) {
        for (who, entry) in entries {
            if let (Some(ticket), Some(peer)) = (entry.ticket, self.peers.get_mut(&who)) {
                peer.activity.usage = None;
                self.send(who, answer(ticket));
            }
        }
    }

    pub fn tick(&mut self, now: Duration) {
        let pause = self.pauses.pause_before(now, self.heartbeat);
        (self.due, self.lacking) = (now + self.heartbeat, None);
        self.findings = Default::default();
        self.watch_peers(now, pause);
        self.silence = self.describe_silence(now);
        self.watch_vacancies(now, pause);
        self.watch_spares(now, pause);
        self.watch_inquiries(now);
        self.watch_survey(now);
        if self.phase == Phase::Running {
            self.look_for_dead_ends(now, pause);
        }
    }
}
