//! The job's members, roster and barriers, and what a leave, a death or a replacement does to all three.

use std::sync::Arc;
use std::time::Duration;

use super::barriers::Barriers;
use super::entries::Entry;
use super::members::Members;
use super::peer::{Peer, Standing};
use super::ranks::{Applicant, make_roster};
use super::start_barrier::{LATE_FOR_START, OPENING_RULE};
use crate::base::config::{Config, Role};
use crate::base::id::{ConnectionId, Group, LOCAL, NodeId};
use crate::base::pacing::{Pacing, has_passed};
use crate::base::text::seconds;
use crate::postoffice::state::clock::heartbeat_of;
use crate::wire::control::{Activity, Answer, BarrierKind, Holder, Roster, Slot, ToMember};

#[derive(PartialEq, Eq)]
pub(super) enum Phase {
    Joining,
    Running,
    /// `None` if the scheduler has left in order.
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
    barriers: Barriers,
    has_passed_finalize: bool,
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
            barriers: Barriers::default(),
            has_passed_finalize: false,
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
        self.has_passed_finalize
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

    /// How many slots of this role the job has.
    pub fn wanted(&self, role: Role) -> u32 {
        match role {
            Role::Scheduler => 1,
            Role::Server => self.config.num_servers,
            Role::Worker => self.config.num_workers,
        }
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

    /// Ends a job that has not started. The scheduler may be started again, and the others dial until then.
    pub fn abandon(&mut self) {
        for who in self.members.iter().map(|(who, _)| who).collect::<Vec<_>>() {
            self.members.remove(who);
            if who != LOCAL {
                let reason = "it left before the job was complete".into();
                self.members.dismiss(who, Answer::Retry { reason });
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
            self.wake(released, |ticket| ToMember::Released { ticket });
            if is_start {
                // It has outlasted any leaver, which the next barrier cannot.
                self.break_if_hopeless(group);
            }
            if is_final {
                self.has_passed_finalize = true;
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
    pub fn leave(&mut self, leaver: ConnectionId) {
        if leaver == LOCAL {
            let dead = self.members.peers().find(|peer| peer.is_dead()).map(Peer::name);
            if let Some(name) = dead {
                return self
                    .fail(format!("{name} was lost, and the scheduler has left before a replacement came"));
            }
        }
        self.members.confirm_leave(leaver);
        self.announce_leave(leaver);
        if leaver == LOCAL {
            self.phase = Phase::Over { cause: None };
        }
    }

    fn announce_leave(&mut self, leaver: ConnectionId) {
        for group in self.barriers.entries().groups() {
            self.barriers.withdraw(group, leaver);
            self.settle(group);
        }
        let peer = self.members[leaver].id;
        self.members.broadcast(&ToMember::Left { peer });
    }

    /// Gives up a member of the running job. `why` calls the member "it".
    pub fn give_up(&mut self, lost: ConnectionId, why: &str, now: Duration) {
        let cause = format!("{} was lost: {why}", self.members[lost].name());
        self.mark_dead(lost, cause, now);
    }

    /// A member of the running job is dead. That fails the job, unless it can be replaced.
    pub fn mark_dead(&mut self, dead: ConnectionId, cause: String, now: Duration) {
        if dead == LOCAL || !self.config.recovers {
            self.fail(cause.clone());
            self.members.hang_up(dead);
        } else {
            // If it is only frozen, it reads this when it wakes.
            self.members.dismiss(dead, Answer::Refused { reason: format!("it was given up: {cause}") });
        }
        self.revision += 1;
        let standing = Standing::Dead { since: now, cause: cause.clone(), pacing: Pacing::default() };
        self.members.amend(dead, |peer| peer.standing = standing);
        if !self.is_running() {
            return;
        }
        let limit = self.config.recovery_timeout;
        if let Some(limit) = limit {
            self.tick_by(now + limit);
        }
        let sequel = match limit {
            _ if self.has_passed_finalize => "The job was ending, and needs no replacement".into(),
            Some(limit) => format!("Waiting {} for its replacement (PS_RECOVERY_TIMEOUT)", seconds(limit)),
            None => "Waiting for its replacement, without a limit".into(),
        };
        let slot = Slot { is_dead: true, ..self.slot(self.members[dead].id).clone() };
        self.change_slot(slot, format!("{cause}. {sequel}"));
        if self.has_passed_finalize {
            self.mark_dead_as_left();
        }
    }

    /// Once the final barrier has passed, the dead need no replacement.
    fn mark_dead_as_left(&mut self) {
        let first_dead =
            |members: &Members| members.iter().find(|(_, peer)| peer.is_dead()).map(|(who, _)| who);
        while let Some(dead) = first_dead(&self.members) {
            self.members.mark_left(dead);
            self.announce_leave(dead);
        }
    }

    fn change_slot(&mut self, slot: Slot, text: String) {
        Arc::make_mut(self.roster.as_mut().expect("the job has started")).replace_slot(&slot);
        self.members.broadcast(&ToMember::Changed { slot: Box::new(slot), text });
    }

    /// Gives the slots of a member that has died or left to a new process.
    pub fn replace(
        &mut self,
        vacancy: ConnectionId,
        new: ConnectionId,
        mut applicant: Applicant,
        now: Duration,
    ) {
        let gone = self.members.remove(vacancy);
        let (you, process) = (gone.id, applicant.join.process.clone());
        let text = format!("{you} ({process}) has taken the place of {}", gone.name());
        let incarnation = self.slot(you).incarnation + 1;
        self.change_slot(Slot { owner: you, incarnation, is_dead: false, process }, text);

        let roster = self.roster.clone().expect("the job has started");
        let slots = roster.slots_held_by(you);
        applicant.slots = slots as u32;
        self.members.insert(new, Peer { is_replacement: true, ..Peer::new(applicant, you, now) });
        self.members.send(new, ToMember::Roster { you, heartbeat_ms: self.heartbeat_ms(), roster });
        let leavers: Vec<_> =
            self.members.peers().filter(|peer| peer.has_left()).map(|peer| peer.id).collect();
        for peer in leavers {
            self.members.send(new, ToMember::Left { peer });
        }
        self.revision += 1;
        if self.barriers.replace(vacancy, new, slots, now) {
            self.settle(Group::ALL);
        }
    }

    /// A sentence for each replacement that is awaited.
    pub fn describe_vacancies(&self, now: Duration) -> impl Iterator<Item = String> {
        self.members.peers().filter_map(move |peer| match &peer.standing {
            Standing::Dead { since, cause, .. } => Some(describe_vacancy(now - *since, cause)),
            Standing::Present | Standing::Left => None,
        })
    }

    /// Warns of the replacements that are still awaited. Returns why the job fails, if one is overdue.
    pub fn watch_vacancies(&mut self, now: Duration, pause: Duration) -> Option<String> {
        if !self.is_running() {
            return None;
        }
        let (limit, mut warnings) = (self.config.recovery_timeout, Vec::new());
        for (_, peer) in self.members.iter_mut() {
            let Standing::Dead { since, cause, pacing } = &mut peer.standing else { continue };
            *since = (*since + pause).min(now);
            let waited = now - *since;
            if has_passed(limit, waited) {
                let waited = seconds(waited);
                return Some(format!("{cause}. No replacement came within {waited} (PS_RECOVERY_TIMEOUT)"));
            }
            if let Some(limit) = limit {
                self.due = self.due.min(*since + limit);
            }
            if pacing.is_due(self.config.stall_warning, waited) {
                warnings.push(describe_vacancy(waited, cause));
            }
        }
        for text in warnings {
            self.members.broadcast(&ToMember::Warning { text });
        }
        None
    }
}

fn describe_vacancy(waited: Duration, cause: &str) -> String {
    format!(
        "waiting for a replacement for {}, since {cause}. Start that node again, with the same settings",
        seconds(waited)
    )
}
