//! The job's members, roster and record, and its barriers, which depend on all three.

use std::sync::Arc;
use std::time::Duration;

use super::barriers::Barriers;
use super::entries::Entry;
use super::members::Members;
use super::peer::Peer;
use super::quorum::Quorum;
use super::ranks::make_roster;
use super::rounds;
use super::start_barrier::{LATE_FOR_START, OPENING_RULE};
use crate::base::config::{Config, Role};
use crate::base::id::{ConnectionId, Group, LOCAL, NodeId};
use crate::postoffice::state::clock::heartbeat_of;
use crate::postoffice::state::vacancy::Vacancy;
use crate::wire::control::{Activity, Answer, BarrierKind, Holder, Policy, Record, Roster, Slot, ToMember};

#[derive(PartialEq, Eq)]
pub(super) enum Phase {
    Joining,
    Running,
    /// `None` if the scheduler has left in order, or has died in a job that waits for its restart.
    Over {
        cause: Option<String>,
    },
}

pub(super) struct Job {
    pub id: u64,
    pub config: Config,
    pub members: Members,
    pub phase: Phase,
    /// Set from the start on.
    pub roster: Option<Arc<Roster>>,
    pub record: Record,
    pub barriers: Barriers,
    pub quorum: Quorum,
    has_warned_of_miscount: bool,
    /// Rises at each tick, and whenever the members that a barrier waits for may have changed.
    pub revision: u64,
    due: Duration,
}

impl Job {
    pub fn new(config: Config, id: u64, now: Duration) -> Self {
        Self {
            id,
            config,
            members: Members::new(),
            phase: Phase::Joining,
            roster: None,
            record: Record::default(),
            barriers: Barriers::default(),
            quorum: Quorum::default(),
            has_warned_of_miscount: false,
            revision: 0,
            due: now,
        }
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn is_joining(&self) -> bool {
        self.phase == Phase::Joining
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn has_passed_finalize(&self) -> bool {
        self.record.has_passed_finalize()
    }

    pub fn policy(&self) -> Policy {
        Policy::of(&self.config)
    }

    pub fn roster(&self) -> Option<&Roster> {
        self.roster.as_deref()
    }

    pub fn barriers(&self) -> &Barriers {
        &self.barriers
    }

    pub fn heartbeat_ms(&self) -> u32 {
        heartbeat_of(&self.config).as_millis() as u32
    }

    /// How many slots of this role the job starts with.
    pub fn wanted(&self, role: Role) -> u32 {
        match role {
            Role::Scheduler => 1,
            Role::Server => self.config.num_servers,
            Role::Worker => self.config.num_workers,
        }
    }

    /// How many slots of this role the job may come to have.
    pub fn capacity(&self, role: Role) -> u32 {
        self.config.max_workers.filter(|_| role == Role::Worker).unwrap_or(self.wanted(role))
    }

    /// How many slots of this role nobody has taken yet.
    pub fn free_slots(&self, role: Role) -> u32 {
        self.wanted(role).saturating_sub(self.members.census().slots(role))
    }

    /// When the next tick is due.
    pub fn due(&self) -> Duration {
        self.due
    }

    /// Begins a tick. The next is due at `next`, unless something asks for an earlier one.
    pub fn begin_tick(&mut self, next: Duration) {
        self.due = next;
        self.revision += 1;
    }

    /// Asks for a tick at this time or before.
    pub fn tick_by(&mut self, deadline: Duration) {
        self.due = self.due.min(deadline);
    }

    pub fn slot(&self, id: NodeId) -> &Slot {
        self.roster().and_then(|roster| roster.slot(id)).expect("a member of a running job has a slot")
    }

    /// The member that is this very process, if it is present.
    pub fn find_holder(&self, holder: Holder) -> Option<ConnectionId> {
        self.members.find(holder.id).filter(|_| self.slot(holder.id).incarnation == holder.incarnation)
    }

    /// Gives out the ranks, and sends every member the roster.
    pub fn start(&mut self) {
        let applicants: Vec<_> = self.members.peers().map(|peer| &peer.applicant).collect();
        let (roster, ids) = make_roster(&self.config, self.id, &applicants);
        let (roster, heartbeat_ms) = (Arc::new(roster), self.heartbeat_ms());
        let connections: Vec<_> = self.members.iter().map(|(who, _)| who).collect();
        for (who, you) in connections.into_iter().zip(ids) {
            self.members.amend(who, |peer| peer.id = you);
            self.members.send(who, ToMember::Roster { you, heartbeat_ms, roster: roster.clone() });
        }
        self.phase = Phase::Running;
        self.roster = Some(roster);
    }

    /// Ends this scheduler's part. It may be started again, and the others dial until then. `reason` calls it "it".
    pub fn abandon(&mut self, reason: &str) {
        for who in self.members.iter().map(|(who, _)| who).collect::<Vec<_>>() {
            self.members.remove(who);
            if who != LOCAL {
                self.members.dismiss(who, Answer::Retry { reason: reason.into() });
            }
        }
        self.phase = Phase::Over { cause: None };
    }

    pub fn fail(&mut self, cause: String) {
        self.members.broadcast(&ToMember::Failed { cause: cause.clone() });
        self.phase = Phase::Over { cause: Some(cause) };
    }

    /// Takes what a member's heartbeat says that it is doing.
    pub fn note_activity(&mut self, who: ConnectionId, activity: Activity) {
        let peer = self.members.get_mut(who).expect("it has just spoken");
        // A control message that is still on its way may end a barrier, and so wake the node.
        let usage = activity.usage.filter(|_| peer.session.is_confirmed());
        peer.activity = Activity { usage, ..activity };
        if activity.has_sent && peer.is_worker() && !peer.is_replacement {
            self.barriers.note_work();
        }
    }

    /// The barrier of `Start` need not wait for this member.
    pub fn skip_start_barrier(&mut self, who: ConnectionId) {
        self.barriers.skip_start(who);
        self.release_if_complete(Group::ALL);
    }

    pub fn enter_barrier(&mut self, group: Group, who: ConnectionId, entry: Entry) {
        if self.barriers.start().is_late(who, &entry) {
            self.members.send(who, ToMember::Warning { text: LATE_FOR_START.into() });
            return self.wake(vec![(who, entry)], |ticket| ToMember::Released { ticket });
        }
        self.barriers.enter(group, who, entry);
        if entry.kind.is_final() { self.release_if_complete(group) } else { self.settle(group) }
    }

    /// Tells a member how often a barrier has ended. The next round then waits for it, so the count stays true.
    pub fn count_rounds(&mut self, group: Group, who: ConnectionId, ticket: u64) {
        self.barriers.expect(group, who);
        self.revision += 1;
        let rounds = self.record.rounds(group).clone();
        self.members.send(who, ToMember::Rounds { group, rounds, tickets: vec![ticket] });
    }

    pub fn store(&mut self, who: ConnectionId, ticket: u64, name: String, bytes: Vec<u8>) {
        // Where every worker stores the same, only the first costs a broadcast.
        if self.record.values.get(&name).is_none_or(|value| value.bytes != bytes) {
            match self.record.store(&name, bytes) {
                Ok(value) => self.members.broadcast(&ToMember::Stored { name, value: value.clone() }),
                Err(reason) => return self.members.send(who, ToMember::Broken { ticket, reason }),
            }
        }
        self.members.send(who, ToMember::Released { ticket });
    }

    /// One of a member's further customers takes part in no more barriers.
    pub fn leave_slot(&mut self, who: ConnectionId) {
        self.members.amend(who, |peer| peer.applicant.slots = peer.applicant.slots.saturating_sub(1).max(1));
        self.settle_all();
    }

    /// Settles every barrier, after the members have changed.
    pub fn settle_all(&mut self) {
        for group in self.barriers.entries().groups() {
            if self.is_running() {
                self.settle(group);
            }
        }
    }

    /// Releases a barrier that is complete, and breaks one that never can be.
    pub fn settle(&mut self, group: Group) {
        self.break_if_hopeless(group);
        self.release_if_complete(group);
    }

    fn break_if_hopeless(&mut self, group: Group) {
        if let Some(leaver) = self.members.census().leaver(group) {
            let name = self.members[leaver].name();
            let reason = format!("the barrier of {group} needs {name}, which has left the job");
            let broken = self.barriers.take_broken(&self.members, group);
            self.wake(broken, |ticket| ToMember::Broken { ticket, reason: reason.clone() });
        }
    }

    fn release_if_complete(&mut self, group: Group) {
        self.revision += 1;
        self.quorum.review(&self.config, &self.members, self.barriers.entries());
        if self.quorum.shortage.is_some() && group.contains(Role::Worker) {
            return;
        }
        // The entries that stay may complete the next round.
        loop {
            let released = self.barriers.take_released(&self.members, group);
            if released.is_empty() {
                return;
            }
            let has = |kind| released.iter().any(|(_, entry)| entry.kind == kind);
            let (is_start, is_final) = (has(BarrierKind::Start), has(BarrierKind::Final));
            if !is_start && !is_final {
                self.warn_of_miscount(group);
            }
            rounds::count(self.record.rounds_mut(group), &released);
            if self.policy().outlives(Role::Scheduler) {
                rounds::announce(&mut self.members, group, self.record.rounds_mut(group), &released);
            } else {
                self.wake(released, |ticket| ToMember::Released { ticket });
            }
            if is_start {
                // It has outlasted any leaver, which the next barrier cannot.
                self.break_if_hopeless(group);
            }
        }
    }

    /// A round has just ended. In a job of several languages, warns once if a node's `Finalize` has stood in there.
    fn warn_of_miscount(&mut self, group: Group) {
        if !self.barriers.start().is_job_mixed() || self.has_warned_of_miscount {
            return;
        }
        let stood_in = |&(who, peer): &(_, &Peer)| {
            !peer.is_replacement && self.barriers.entries().of(group, who).any(|entry| entry.kind.is_final())
        };
        let Some(name) = self.members.iter().find(stood_in).map(|(_, peer)| peer.name()) else { return };
        self.has_warned_of_miscount = true;
        let text = format!(
            "{name} is in Finalize, while others have entered one more barrier of all nodes. {OPENING_RULE}"
        );
        self.members.send(LOCAL, ToMember::Warning { text });
    }

    /// Answers the threads that wait in these entries. What their nodes have said of their sleep no longer holds.
    fn wake(&mut self, entries: Vec<(ConnectionId, Entry)>, answer: impl Fn(u64) -> ToMember) {
        for (who, entry) in entries {
            if let (Some(ticket), Some(peer)) = (entry.ticket, self.members.get_mut(who)) {
                peer.activity.usage = None;
                self.members.send(who, answer(ticket));
            }
        }
    }

    pub fn roster_mut(&mut self) -> &mut Roster {
        Arc::make_mut(self.roster.as_mut().expect("the job has started"))
    }

    pub fn change_slot(&mut self, slot: Slot, text: String) {
        self.roster_mut().replace_slot(&slot);
        self.members.broadcast(&ToMember::Changed { slot: Box::new(slot), text });
    }

    pub fn vacancies(&self) -> impl Iterator<Item = &Vacancy> {
        self.members.peers().filter_map(Peer::vacancy).chain(&self.quorum.shortage)
    }

    /// A sentence for each replacement that is awaited.
    pub fn describe_vacancies(&self, now: Duration) -> impl Iterator<Item = String> {
        self.vacancies().map(move |vacancy| vacancy.describe(now))
    }

    /// Warns of the replacements that are still awaited. Returns why the job fails, if one is overdue.
    pub fn watch_vacancies(&mut self, now: Duration, pause: Duration) -> Option<String> {
        if !self.is_running() {
            return None;
        }
        let (limit, mut warnings) = (self.config.recovery_timeout, Vec::new());
        let vacancies = self.members.iter_mut().filter_map(|(_, peer)| peer.vacancy_mut());
        for vacancy in vacancies.chain(&mut self.quorum.shortage) {
            match vacancy.watch(limit, &self.config, now, pause) {
                Ok(is_due) => warnings.extend(is_due.then(|| vacancy.describe(now))),
                Err(cause) => return Some(cause),
            }
            self.due = vacancy.deadline(limit).map_or(self.due, |deadline| deadline.min(self.due));
        }
        for text in warnings {
            self.members.broadcast(&ToMember::Warning { text });
        }
        None
    }
}
