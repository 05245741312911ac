//! A node's membership of the job: joining, keeping in touch with the scheduler, and the ways in which that ends.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::effect::Effect;
use super::joining::{Joining, root_of};
use super::scheduler_wait::SchedulerWait;
use super::uplink::Uplink;
use crate::base::config::{Config, Role};
use crate::base::disconnection::{Disconnection, reconnect_limit};
use crate::base::id::NodeId;
use crate::base::text::seconds;
use crate::postoffice::state::clock::{Clock, heartbeat_of};
use crate::wire::control::{
    Activity, ControlMessage, Holder, Policy, Record, Roster, Slot, SlotState, Snapshot, ToMember,
    ToScheduler,
};

enum Phase {
    Joining(Joining),
    Running,
    /// The scheduler has left, and the job goes on without barriers.
    Orphaned,
    /// This node's part is over, and the scheduler has yet to confirm its last message.
    Parting,
    Over,
}

pub(super) struct Membership {
    pub config: Config,
    pub clock: Clock,
    phase: Phase,
    /// This node's id and the roster, from the start on.
    place: Option<(NodeId, Arc<Roster>)>,
    /// This node's copy. Its counts of barriers are up to date only in a job that outlives its scheduler.
    pub record: Record,
    /// How many customers have asked for a slot, and how many of those have given theirs up.
    slots: u32,
    left_slots: u32,
    has_sent: bool,
    pub has_job_failed: bool,
    uplink: Uplink,
    /// Set from the scheduler's loss until one is heard.
    scheduler_wait: Option<SchedulerWait>,
    /// Whether a restarted scheduler has this node's snapshot, and has yet to resume the job.
    is_suspended: bool,
    effects: VecDeque<Effect>,
}

impl Membership {
    pub fn new(config: Config, now: Duration) -> Self {
        let mut membership = Self {
            clock: Clock::new(&config, now),
            phase: Phase::Joining(Joining::new(&config, now)),
            place: None,
            record: Record::default(),
            slots: 1,
            left_slots: 0,
            has_sent: false,
            has_job_failed: false,
            scheduler_wait: None,
            is_suspended: false,
            uplink: Uplink::new(config.role == Role::Scheduler, now),
            effects: VecDeque::with_capacity(16),
            config,
        };
        membership.cannot_connect("no answer yet");
        membership
    }

    pub fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Joining(_))
    }

    /// Whether the job runs, and still has its scheduler.
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    pub fn is_orphaned(&self) -> bool {
        matches!(self.phase, Phase::Orphaned)
    }

    pub fn is_parting(&self) -> bool {
        matches!(self.phase, Phase::Parting)
    }

    /// Whether this node's part is over, confirmed or not.
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Parting | Phase::Over)
    }

    /// Whether this node has no place in a job yet, so that its end concerns nobody else.
    fn is_applicant(&self) -> bool {
        self.is_joining() && self.config.role != Role::Scheduler
    }

    fn policy(&self) -> Policy {
        self.roster().map(|roster| roster.policy).unwrap_or_default()
    }

    /// Whether the job would go on after the death of a node of this role.
    pub fn outlives(&self, role: Role) -> bool {
        self.is_running() && self.policy().outlives(role)
    }

    /// Whether this is a worker of a running elastic job.
    pub fn is_dispensable(&self) -> bool {
        self.is_running() && self.policy().writes_off(self.config.role)
    }

    /// Whether the scheduler is a restarted one, which may not have heard from every member.
    pub fn has_new_scheduler(&self) -> bool {
        self.is_suspended || self.roster().is_some_and(|roster| roster.scheduler.incarnation > 1)
    }

    pub fn awaits_scheduler(&self) -> bool {
        self.scheduler_wait.is_some()
    }

    /// Whether the scheduler takes barriers and questions now. A restarted one asks for them again.
    pub fn is_served(&self) -> bool {
        self.is_running() && !self.is_suspended
    }

    /// Whether the scheduler waits to see if this peer was only paused.
    pub fn is_silent(&self, peer: NodeId) -> bool {
        self.roster().and_then(|roster| roster.slot(peer)).is_some_and(|slot| slot.state == SlotState::Silent)
    }

    pub fn id(&self) -> Option<NodeId> {
        self.place.as_ref().map(|&(me, _)| me)
    }

    pub fn slots_held(&self) -> usize {
        self.place.as_ref().map_or(0, |(me, roster)| roster.slots_held_by(*me))
    }

    /// How many of its customers take part in barriers.
    pub fn active_slots(&self) -> usize {
        self.slots_held().saturating_sub(self.left_slots as usize).max(1)
    }

    pub fn roster(&self) -> Option<&Roster> {
        self.place.as_ref().map(|(_, roster)| &**roster)
    }

    /// A node as messages name it.
    pub fn describe(&self, id: NodeId) -> String {
        self.roster().map_or_else(|| id.to_string(), |roster| roster.describe(id))
    }

    pub fn describe_self(&self) -> String {
        self.place.as_ref().map(|(me, roster)| roster.describe(*me)).unwrap_or_default()
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub fn warn(&mut self, text: String) {
        self.emit(Effect::Warn(text));
    }

    pub fn send(&mut self, message: ToScheduler) {
        let message = self.uplink.session.write(message);
        self.emit(Effect::Send(message));
    }

    pub fn add_slot(&mut self) -> usize {
        self.slots += 1;
        self.send(ToScheduler::AddSlot);
        self.slots as usize
    }

    pub fn leave_slot(&mut self) {
        self.left_slots += 1;
        self.send(ToScheduler::LeaveSlot);
    }

    pub fn set_own_name(&mut self, name: String) {
        if let Phase::Joining(joining) = &mut self.phase {
            joining.own_name = name;
        }
        self.cannot_connect("no answer yet");
    }

    pub fn cannot_connect(&mut self, why: &str) {
        if let Some(closed) = &mut self.uplink.contact.closed {
            closed.setback = Some(why.into());
        }
        if let Phase::Joining(joining) = &mut self.phase {
            joining.cannot_connect(&self.config, why);
        }
    }

    pub fn cannot_use_path(&mut self, fault: &str) {
        if let Phase::Joining(joining) = &mut self.phase {
            joining.cannot_use_path(&self.config, fault);
        }
    }

    /// The scheduler has said why the job has not started.
    pub fn keep_waiting(&mut self, heartbeat_ms: u32, reason: String) {
        if let Phase::Joining(joining) = &mut self.phase {
            joining.status = reason;
        }
        self.adopt_heartbeat(heartbeat_ms);
    }

    fn adopt_heartbeat(&mut self, milliseconds: u32) {
        self.clock.heartbeat =
            heartbeat_of(&self.config).min(Duration::from_millis(milliseconds.max(1).into()));
    }

    pub fn start(&mut self, me: NodeId, heartbeat_ms: u32, roster: Arc<Roster>) {
        if !roster.fits(&self.config) || me.role() != self.config.role || roster.holder(me).is_none() {
            let root = root_of(&self.config);
            return self.fail(format!("the scheduler at {root} sent a roster that does not fit this node"));
        }
        self.adopt_heartbeat(heartbeat_ms);
        self.phase = Phase::Running;
        self.place = Some((me, roster.clone()));
        self.emit(Effect::Started { me, roster: roster.clone() });
        for setting in roster.policy.ignored_settings(&self.config) {
            self.warn(format!("{setting} has no effect, since the scheduler lacks it. Set it there"));
        }
        let leavers = roster.all_slots().filter(|slot| slot.state == SlotState::Left);
        self.effects.extend(leavers.map(|slot| Effect::Left(slot.owner)));
    }

    /// Takes the scheduler's news of a slot, and returns the slot as it was.
    pub fn change_slot(&mut self, slot: &Slot) -> Option<Slot> {
        let (_, roster) = self.place.as_mut()?;
        let old = roster.slot(slot.owner)?.clone();
        Arc::make_mut(roster).replace_slot(slot);
        if slot.is_newer_than(&old) {
            self.effects.push_back(Effect::Changed { peer: slot.owner, roster: roster.clone() });
        }
        Some(old)
    }

    pub fn note_left(&mut self, peer: NodeId) {
        if let Some((_, roster)) = &mut self.place {
            Arc::make_mut(roster).note_left(peer);
        }
        self.emit(Effect::Left(peer));
    }

    /// Begins a session with a restarted scheduler. Returns false if this node's job has no use for one.
    pub fn report_to_successor(&mut self, skips_start_barrier: bool, now: Duration) -> bool {
        let Some((id, roster)) = self.place.clone().filter(|_| self.policy().outlives(Role::Scheduler))
        else {
            return false;
        };
        self.uplink.hear(now);
        (self.scheduler_wait, self.is_suspended) = (None, true);
        let (unconfirmed, held) = (self.uplink.session.restart(), self.slots_held() as u32);
        self.send(ToScheduler::Snapshot(Box::new(Snapshot {
            me: Holder { id, incarnation: roster.slot(id).map_or(0, |slot| slot.incarnation) },
            roster: Roster::clone(&roster),
            record: self.record.clone(),
            slots: self.active_slots() as u32,
            has_late_customer: self.slots > held,
            is_cxx: self.config.is_cxx,
            skips_start_barrier,
            has_sent: self.has_sent,
        })));
        // The rest is in the snapshot, or is sent again by the part that waits for its answer.
        use ToScheduler::{Died, Failed, Goodbye, Introduce, SteppingDown, Warning};
        let is_news = |message: &_| {
            matches!(
                message,
                Goodbye | SteppingDown | Died { .. } | Failed { .. } | Warning { .. } | Introduce { .. }
            )
        };
        unconfirmed.filter(is_news).for_each(|message| self.send(message));
        true
    }

    /// A restarted scheduler has rebuilt the job under this policy.
    pub fn resume(&mut self, policy: Policy) {
        self.is_suspended = false;
        if let Some((_, roster)) = &mut self.place {
            Arc::make_mut(roster).policy = policy;
        }
    }

    /// The scheduler has left in order.
    pub fn become_orphan(&mut self) {
        self.phase = Phase::Orphaned;
        self.send(ToScheduler::Ack);
        self.emit(Effect::HangUp);
    }

    /// Ends this node's part with a last message to the scheduler. Returns false if it is over already.
    pub fn part(&mut self, last_message: ToScheduler) -> bool {
        self.phase = match self.phase {
            Phase::Parting | Phase::Over => return false,
            Phase::Running => Phase::Parting,
            Phase::Joining(_) | Phase::Orphaned => Phase::Over,
        };
        self.send(last_message);
        true
    }

    /// Ends the parting if the scheduler has confirmed it, or has said its own last word.
    pub fn finish_parting(&mut self, is_scheduler_done: bool) {
        if self.is_parting() && (is_scheduler_done || self.uplink.session.is_confirmed()) {
            self.phase = Phase::Over;
        }
    }

    pub fn fail(&mut self, cause: String) {
        if self.is_applicant() { self.quit(cause) } else { self.fail_job(cause) }
    }

    pub fn fail_job(&mut self, cause: String) {
        if self.part(ToScheduler::Failed { cause: cause.clone() }) {
            self.has_job_failed = true;
            self.emit(Effect::Fail(cause));
        }
    }

    fn quit(&mut self, cause: String) {
        if self.part(ToScheduler::Died { cause: cause.clone() }) {
            self.emit(Effect::Quit(cause));
        }
    }

    pub fn die(&mut self, cause: String) {
        let effect = if self.is_applicant() {
            Effect::Quit(cause.clone())
        } else if self.is_dispensable() {
            Effect::Quit(format!("{cause}. The other nodes carry on without it"))
        } else if self.outlives(self.config.role) {
            Effect::Quit(format!("{cause}. The other nodes carry on, and wait for its replacement"))
        } else {
            Effect::Fail(cause.clone())
        };
        if self.part(ToScheduler::Died { cause }) {
            self.emit(effect);
        }
    }

    pub fn take_was_answered(&mut self) -> bool {
        self.uplink.take_was_answered()
    }

    pub fn wants_connection(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Parting) && self.uplink.needs_connection()
    }

    pub fn connected(&mut self, now: Duration) {
        if self.place.is_some() {
            self.uplink.resume(now);
            return self.effects.extend(self.uplink.session.unconfirmed().map(Effect::Send));
        }
        self.uplink.restart(now);
        for _ in 1..self.slots {
            self.send(ToScheduler::AddSlot);
        }
        self.cannot_connect("something there has accepted the connection, and says nothing");
    }

    /// Unwraps a message from the scheduler, unless it has come before.
    pub fn read(&mut self, message: ControlMessage<ToMember>, now: Duration) -> Option<ToMember> {
        self.scheduler_wait = None;
        if let Some(fault) = self.uplink.hear(now)
            && self.is_running()
        {
            self.warn(format!(
                "the connection to the scheduler {fault}, and has been made again; nothing was lost"
            ));
        }
        self.uplink.session.read(message)
    }

    fn hang_up(&mut self) {
        self.uplink.hang_up();
        self.emit(Effect::HangUp);
    }

    pub fn lose(&mut self, why: &str, now: Duration) {
        self.hang_up();
        self.cannot_connect(why);
        if !self.wants_connection() {
            return;
        }
        if self.uplink.contact.closed.is_none() {
            self.uplink.contact.closed = Some(Disconnection::new(why, now));
            if self.is_running() {
                let (scheduler, limit) = (self.describe(NodeId::SCHEDULER), reconnect_limit(&self.config));
                self.warn(format!("no connection to {scheduler}: {why}. Dialling again{limit}"));
            }
        }
        self.emit(Effect::Redial);
    }

    pub fn distrust(&mut self, why: &str, now: Duration) {
        if self.place.is_none() {
            self.lose(why, now);
        } else if self.outlives(self.config.role) {
            // The scheduler may live, and replace this node.
            self.give_up(Self::quit, self.describe_loss(why));
        } else {
            self.give_up(Self::fail, self.describe_loss(why));
        }
    }

    /// The scheduler has ended, or is overdue. Returns whether this node now waits for its restart. `why` calls it "it".
    fn await_restart(&mut self, why: &str, now: Duration) -> bool {
        if !self.outlives(Role::Scheduler) || self.record.has_passed_finalize() {
            return false;
        }
        if self.scheduler_wait.is_none() {
            let wait = SchedulerWait::new(self.describe_loss(why), self.policy().scheduler_wait(), now);
            self.warn(wait.announce());
            self.scheduler_wait = Some(wait);
        }
        true
    }

    fn describe_loss(&self, why: &str) -> String {
        format!("{} was lost: {why}", self.describe(NodeId::SCHEDULER))
    }

    pub fn refused(&mut self, reason: &str) {
        let root = root_of(&self.config);
        self.give_up(Self::quit, format!("the scheduler at {root} has refused this node: {reason}"));
    }

    pub fn refuse(&mut self, reason: &str) {
        let root = root_of(&self.config);
        self.give_up(Self::quit, format!("it cannot join the scheduler at {root}: {reason}"));
    }

    /// Ends this node's part without waiting for the scheduler to confirm it.
    fn give_up(&mut self, end: fn(&mut Self, String), cause: String) {
        self.hang_up();
        end(self, cause);
        self.phase = Phase::Over;
    }

    /// Whether the scheduler is another process, from which this one expects to hear.
    fn watches_scheduler(&self) -> bool {
        match self.phase {
            _ if self.config.role == Role::Scheduler => false,
            Phase::Joining(_) => self.uplink.is_up(),
            Phase::Running | Phase::Parting => true,
            Phase::Orphaned | Phase::Over => false,
        }
    }

    pub fn suspects_scheduler(&self, now: Duration) -> bool {
        self.watches_scheduler() && self.uplink.contact.needs_check(now)
    }

    /// The kernel has said whether the scheduler's process still runs.
    pub fn see_scheduler(&mut self, is_running: bool, now: Duration) {
        if let Some(why) = self.uplink.contact.see_process(is_running)
            && !self.await_restart(&why, now)
        {
            self.give_up(Self::fail, self.describe_loss(&why));
        }
    }

    pub fn scheduler_silence(&self, now: Duration) -> Duration {
        self.uplink.contact.silence(now)
    }

    /// Whether a scheduler that should be heard has not been for `limit`.
    pub fn misses_scheduler(&self, limit: Duration, now: Duration) -> bool {
        self.watches_scheduler() && self.scheduler_silence(now) >= limit
    }

    /// When the next heartbeat is due, or sooner if the connection needs a look.
    pub fn due(&self) -> Duration {
        let heartbeat = self.clock.last_tick() + self.clock.heartbeat;
        let due = match &self.scheduler_wait {
            Some(wait) => wait.deadline().into_iter().chain(self.uplink.end_of_try(&self.config)).min(),
            None => self.uplink.due(&self.config, self.clock.last_tick()),
        };
        match due {
            Some(due) if self.watches_scheduler() => due.min(heartbeat),
            _ => heartbeat,
        }
    }

    /// Reports a slow start, and acts on a scheduler that is not heard.
    pub fn watch(&mut self, now: Duration, pause: Duration) {
        if let Phase::Joining(joining) = &mut self.phase {
            match joining.watch(&self.config, now) {
                Ok(None) => {}
                Ok(Some(warning)) => self.warn(warning),
                Err(cause) => return self.fail(cause),
            }
        }
        self.uplink.discount(pause, now);
        if !self.watches_scheduler() {
            return;
        }
        if self.is_parting() && self.awaits_scheduler() {
            // Its peers tell the next scheduler that it has gone.
            self.phase = Phase::Over;
            return self.hang_up();
        }
        match self.scheduler_wait.as_mut().map(|wait| wait.watch(&self.config, now, pause)) {
            None | Some(Ok(None)) => {}
            Some(Ok(Some(warning))) => self.warn(warning),
            Some(Err(cause)) => return self.give_up(Self::fail, cause),
        }
        if let Some(why) = self.uplink.contact.overdue_verdict(&self.config, now)
            && !self.await_restart(&why, now)
        {
            self.distrust(&why, now);
        } else if self.uplink.is_mute(&self.config, now) {
            if self.place.is_none() {
                let silence = seconds(self.scheduler_silence(now));
                self.lose(
                    &format!("something there has accepted the connection, and says nothing for {silence}"),
                    now,
                );
            } else if self.uplink.suspect() {
                self.emit(Effect::Redial);
            }
        }
    }

    pub fn send_heartbeat(&mut self, activity: Activity) {
        self.has_sent |= activity.has_sent;
        if self.is_joining() || self.is_running() {
            let stall_rule_is_off = self.config.stall_rule_is_off;
            self.send(ToScheduler::Heartbeat(Activity { stall_rule_is_off, ..activity }));
        }
    }
}
