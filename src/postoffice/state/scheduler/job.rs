//! The job's members, roster and barriers, and what a leave, a death or a replacement does to all three.

use std::sync::Arc;
use std::time::Duration;

use super::barriers::Barriers;
use super::entries::Entry;
use super::members::Members;
use super::peer::{Peer, Standing};
use super::quorum::Quorum;
use super::ranks::{Applicant, make_roster};
use super::rebuild::Returnee;
use super::rounds;
use super::start_barrier::{LATE_FOR_START, OPENING_RULE};
use super::vacancy::Vacancy;
use crate::base::config::{Config, Role, TransportChoice};
use crate::base::id::{ConnectionId, Group, LOCAL, NodeId};
use crate::postoffice::state::clock::heartbeat_of;
use crate::wire::control::{
    Activity, Answer, BarrierKind, Holder, Policy, Record, Roster, Slot, SlotState, Snapshot, ToMember,
};

/// From here on, the ids stand for members that a restarted scheduler has no connection to.
const FIRST_UNHEARD: ConnectionId = 1 << 60;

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
    phase: Phase,
    /// Set from the start on.
    roster: Option<Arc<Roster>>,
    record: Record,
    barriers: Barriers,
    quorum: Quorum,
    has_warned_of_miscount: bool,
    revision: u64,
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

    /// Rises at each tick, and whenever the members that a barrier waits for may have changed.
    pub fn revision(&self) -> u64 {
        self.revision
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

    fn slot(&self, id: NodeId) -> &Slot {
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

    /// Runs the job of an earlier scheduler. The members that have not returned have had no connection `since`.
    pub fn resume(
        &mut self,
        mut roster: Roster,
        record: Record,
        returnees: impl Iterator<Item = (ConnectionId, Returnee)>,
        since: Duration,
        now: Duration,
    ) {
        let own = self.members.get_mut(LOCAL).expect("its own node is a member");
        own.is_replacement = true;
        let incarnation = roster.scheduler.incarnation + 1;
        roster.scheduler = Slot { incarnation, ..Slot::first(NodeId::SCHEDULER, own.process().clone()) };
        roster.policy = self.policy();
        for slot in roster.all_slots_mut().filter(|slot| slot.is_held()) {
            slot.state = SlotState::Held;
        }
        for slot in roster.workers.iter().chain(&roster.servers) {
            let (who, role) = (FIRST_UNHEARD + slot.owner.index() as u64, slot.owner.role());
            if self.members.get(who).is_none() && (slot.is_held() || !roster.policy.writes_off(role)) {
                self.members.insert(who, Peer::unheard(&self.config, &roster, slot, since));
            }
        }
        (self.id, self.phase, self.record, self.roster) =
            (roster.job, Phase::Running, record, Some(roster.into()));
        self.send_roster(LOCAL);
        self.barriers.recall(&self.record, LOCAL, &self.members[LOCAL], &Returnee::own(&self.config));
        for (who, returnee) in returnees {
            if let Err(reason) = self.welcome(who, returnee, now) {
                self.members.refuse_return(who, reason);
            }
        }
        let lost = self.roster.iter().flat_map(|roster| &roster.workers).find(|slot| slot.is_written_off());
        if lost.is_some() || self.config.min_workers.is_some() {
            self.check_quorum("workers had gone before the scheduler was restarted", now);
        }
        self.tick_by(now);
    }

    /// A member of the earlier scheduler comes after the job has been rebuilt without it.
    pub fn take_back(
        &mut self,
        who: ConnectionId,
        returnee: Returnee,
        snapshot: &Snapshot,
        now: Duration,
    ) -> Result<(), String> {
        let own = self.roster().filter(|_| self.is_running()).ok_or("the job is over")?;
        let knows_more =
            snapshot.roster.all_slots().zip(own.all_slots()).any(|(its, own)| its.is_newer_than(own));
        if knows_more || snapshot.record.is_ahead_of(&self.record) {
            return Err(
                "the scheduler was restarted, and the job has gone another way than it had last heard".into(),
            );
        }
        self.welcome(who, returnee, now)
    }

    /// Gives a member of the earlier scheduler its place.
    fn welcome(&mut self, who: ConnectionId, returnee: Returnee, now: Duration) -> Result<(), String> {
        let stand_in = self.find_holder(returnee.me).filter(|&member| self.members[member].is_unheard);
        let stand_in = stand_in.ok_or("it was given up while the scheduler was away")?;
        let Peer { mut applicant, id, overdue, is_replacement, .. } = self.members.remove(stand_in);
        (applicant.join.key, applicant.slots) = (returnee.key, returnee.slots.max(1));
        let has_late_customer = returnee.has_late_customer;
        self.members.insert(
            who,
            Peer { overdue, is_replacement, has_late_customer, ..Peer::new(applicant, id, now) },
        );
        self.barriers.recall(&self.record, who, &self.members[who], &returnee);
        let (roster, record) =
            (self.roster.clone().expect("the job has started"), self.record.clone().into());
        self.members.send(who, ToMember::Resumed { roster, record });
        self.note_return(who);
        Ok(())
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
        for group in self.barriers.entries().groups() {
            self.settle(group);
        }
    }

    /// Releases a barrier that is complete, and breaks one that never can be.
    fn settle(&mut self, group: Group) {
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
        if self.quorum.holds_up(&self.config, &self.members, self.barriers.entries(), group) {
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
            if is_final {
                self.mark_dead_as_left();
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

    /// A member of the running job has said goodbye.
    pub fn leave(&mut self, leaver: ConnectionId, now: Duration) {
        if leaver == LOCAL {
            let lost = self.members.peers().find(|peer| peer.vacancy().is_some()).map(Peer::name);
            if let Some(name) = lost {
                return self
                    .fail(format!("{name} was lost, and the scheduler has left before a replacement came"));
            }
        }
        let (id, name) = (self.members[leaver].id, self.members[leaver].name());
        self.members.mark_left(leaver);
        // The others hear first. If this scheduler dies in between, the leaver tells the next one.
        self.announce_leave(id);
        self.members.confirm_leave(leaver);
        if self.policy().writes_off(id.role()) {
            self.members.remove(leaver);
            // Without a stated bound, the last worker's leave ends the job.
            if self.config.min_workers.is_some() {
                self.check_quorum(&format!("{name} has left"), now);
            }
        }
        self.withdraw(leaver);
        if leaver == LOCAL {
            self.phase = Phase::Over { cause: None };
        }
    }

    fn announce_leave(&mut self, peer: NodeId) {
        self.roster_mut().note_left(peer);
        self.members.broadcast(&ToMember::Left { peer });
    }

    /// Has the barriers go on without a member.
    fn withdraw(&mut self, gone: ConnectionId) {
        let groups = self.barriers.entries().groups();
        groups.iter().for_each(|&group| self.barriers.withdraw(group, gone));
        if self.is_running() {
            groups.into_iter().for_each(|group| self.settle(group));
        }
    }

    /// An elastic job has lost a worker for this cause. If too few are left, it waits for more or fails.
    fn check_quorum(&mut self, cause: &str, now: Duration) {
        if self.has_passed_finalize() {
            return;
        }
        match self.quorum.note_loss(&self.config, &self.members, self.barriers.entries(), cause, now) {
            Some(shortage) if self.config.recovers => {
                let text = format!("{shortage}. {}", Vacancy::announce(&self.config, "another"));
                self.members.broadcast(&ToMember::Warning { text });
                self.tick_by(now);
            }
            Some(shortage) => {
                let cause = format!("{shortage}. With PS_RECOVERY_TIMEOUT, it would wait for another");
                self.fail(cause);
            }
            None => {}
        }
    }

    /// Gives up a member of the running job. `why` calls the member "it".
    pub fn give_up(&mut self, lost: ConnectionId, why: &str, now: Duration) {
        let cause = format!("{} was lost: {why}", self.members[lost].name());
        self.mark_dead(lost, cause, now);
    }

    /// Whether a member that is silent for too long keeps its place until another process asks for it.
    pub fn waits_out_silence(&self, who: ConnectionId) -> bool {
        let policy = self.policy();
        self.is_running()
            && policy.recovers
            && !policy.writes_off(self.members[who].role())
            && !self.has_passed_finalize()
            && self.config.transport != TransportChoice::Zmq
    }

    /// Opens a silent member's place to a replacement. `why` calls the member "it".
    pub fn mark_overdue(&mut self, who: ConnectionId, why: &str, now: Duration) {
        let peer = self.members.get_mut(who).expect("it is a member");
        let (id, cause) = (peer.id, format!("{} was lost: {why}", peer.name()));
        let text = format!("{cause}. {}", Vacancy::announce(&self.config, "its replacement or its return"));
        peer.overdue = Some(Vacancy::new(cause, now));
        self.change_slot(Slot { state: SlotState::Silent, ..self.slot(id).clone() }, text);
    }

    /// A member has been heard. Returns whether it was overdue, and so takes its place again.
    pub fn note_return(&mut self, who: ConnectionId) -> bool {
        let is_running = self.is_running();
        let Some(peer) = self.members.get_mut(who).filter(|peer| peer.is_present()) else { return false };
        if peer.overdue.take().is_none() || !is_running {
            return false;
        }
        let (id, text) = (peer.id, format!("{} is back, and keeps its place and its values", peer.name()));
        self.change_slot(Slot { state: SlotState::Held, ..self.slot(id).clone() }, text);
        true
    }

    /// A member of the running job is dead. That fails the job, unless the job can replace it or do without it.
    pub fn mark_dead(&mut self, dead: ConnectionId, cause: String, now: Duration) {
        let (policy, id) = (self.policy(), self.members[dead].id);
        if !policy.outlives(id.role()) || dead == LOCAL && self.has_passed_finalize() {
            self.fail(cause.clone());
            self.members.hang_up(dead);
        } else if dead == LOCAL {
            return self.abandon(&format!("it has ended, saying: {cause}"));
        } else {
            // If it is only frozen, it reads this when it wakes.
            self.members.dismiss(dead, Answer::Refused { reason: format!("it was given up: {cause}") });
        }
        self.revision += 1;
        self.members.amend(dead, |peer| peer.standing = Standing::Dead(Vacancy::new(cause.clone(), now)));
        if !self.is_running() {
            return;
        }
        if policy.writes_off(id.role()) {
            self.members.remove(dead);
            let text = format!("{cause}. It is written off, and {}", self.describe_workers());
            self.change_slot(Slot { state: SlotState::Vacant, ..self.slot(id).clone() }, text);
            self.check_quorum(&cause, now);
            return self.withdraw(dead);
        }
        let sequel = match self.has_passed_finalize() {
            true => "The job was ending, and needs no replacement".into(),
            false => Vacancy::announce(&self.config, "its replacement"),
        };
        self.change_slot(
            Slot { state: SlotState::Dead, ..self.slot(id).clone() },
            format!("{cause}. {sequel}"),
        );
        if let Some(limit) = self.config.recovery_timeout {
            self.tick_by(now + limit);
        }
        if self.has_passed_finalize() {
            self.mark_dead_as_left();
        }
    }

    fn describe_workers(&self) -> String {
        format!("the number of workers is now {}", self.members.census().staying(Group::WORKERS))
    }

    /// Once the final barrier has passed, the dead and the overdue need no replacement.
    fn mark_dead_as_left(&mut self) {
        let first_lost = |members: &Members| {
            members.iter().find_map(|(who, peer)| Some((who, peer.is_dead(), peer.vacancy()?.cause.clone())))
        };
        while let Some((lost, is_dead, cause)) = first_lost(&self.members) {
            if is_dead {
                self.members.mark_left(lost);
                self.announce_leave(self.members[lost].id);
                self.withdraw(lost);
            } else {
                self.mark_dead(lost, cause, self.members[lost].contact.last_heard);
            }
        }
    }

    fn roster_mut(&mut self) -> &mut Roster {
        Arc::make_mut(self.roster.as_mut().expect("the job has started"))
    }

    fn change_slot(&mut self, slot: Slot, text: String) {
        self.roster_mut().replace_slot(&slot);
        self.members.broadcast(&ToMember::Changed { slot: Box::new(slot), text });
    }

    /// Gives the slots of a member that has died or left to a new process.
    pub fn replace(&mut self, vacancy: ConnectionId, new: ConnectionId, applicant: Applicant, now: Duration) {
        let gone = self.members.remove(vacancy);
        let values = if gone.role() == Role::Server {
            ". It starts empty: only tables get their values back"
        } else {
            ""
        };
        let text = format!(
            "{} ({}) has taken the place of {}{values}",
            gone.id,
            applicant.join.process,
            gone.name()
        );
        self.seat(gone.id, vacancy, new, applicant, text, now);
    }

    /// Gives a free rank of an elastic job to a new worker.
    pub fn add_worker(&mut self, you: NodeId, new: ConnectionId, applicant: Applicant, now: Duration) {
        let workers = self.members.census().staying(Group::WORKERS) + 1;
        let text = format!(
            "{you} ({}) has joined, and the number of workers is now {workers}",
            applicant.join.process
        );
        self.seat(you, new, new, applicant, text, now);
        for group in self.barriers.entries().groups() {
            self.settle(group);
        }
        self.quorum.holds_up(&self.config, &self.members, self.barriers.entries(), Group::WORKERS);
    }

    /// Makes a new process the member with this id, and the heir of the entries of `gone`.
    fn seat(
        &mut self,
        you: NodeId,
        gone: ConnectionId,
        new: ConnectionId,
        mut applicant: Applicant,
        text: String,
        now: Duration,
    ) {
        let incarnation = self.slot(you).incarnation + 1;
        self.change_slot(Slot { incarnation, ..Slot::first(you, applicant.join.process.clone()) }, text);
        let slots = self.roster().map_or(1, |roster| roster.slots_held_by(you));
        applicant.slots = slots as u32;
        self.members.insert(new, Peer { is_replacement: true, ..Peer::new(applicant, you, now) });
        self.send_roster(new);
        self.revision += 1;
        if self.barriers.replace(gone, new, slots, now) {
            self.settle(Group::ALL);
        }
    }

    /// Tells a member that has come to the running job what it has missed.
    fn send_roster(&mut self, to: ConnectionId) {
        let (you, roster) = (self.members[to].id, self.roster.clone().expect("the job has started"));
        self.members.send(to, ToMember::Record(self.record.clone().into()));
        self.members.send(to, ToMember::Roster { you, heartbeat_ms: self.heartbeat_ms(), roster });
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
        let mut warnings = Vec::new();
        let vacancies = self.members.iter_mut().filter_map(|(_, peer)| peer.vacancy_mut());
        for vacancy in vacancies.chain(&mut self.quorum.shortage) {
            match vacancy.watch(&self.config, now, pause) {
                Ok(warning) => warnings.extend(warning),
                Err(cause) => return Some(cause),
            }
            self.due = vacancy.deadline(&self.config).map_or(self.due, |deadline| deadline.min(self.due));
        }
        for text in warnings {
            self.members.broadcast(&ToMember::Warning { text });
        }
        None
    }
}
