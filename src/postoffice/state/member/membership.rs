//! A node's membership of the job: joining, keeping in touch with the scheduler, and the ways in which that ends.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::effect::Effect;
use super::joining::{Joining, root_of};
use super::uplink::Uplink;
use crate::base::config::{Config, Role};
use crate::base::disconnection::{Disconnection, reconnect_limit};
use crate::base::id::NodeId;
use crate::base::text::seconds;
use crate::postoffice::state::clock::{Clock, heartbeat_of};
use crate::wire::control::{Activity, ControlMessage, Roster, Slot, ToMember, ToScheduler};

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
    /// How many customers have asked for a slot.
    slots: u32,
    uplink: Uplink,
    effects: VecDeque<Effect>,
}

impl Membership {
    pub fn new(config: Config, now: Duration) -> Self {
        let mut membership = Self {
            clock: Clock::new(&config, now),
            phase: Phase::Joining(Joining::new(&config, now)),
            place: None,
            slots: 1,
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

    pub fn expects_replacements(&self) -> bool {
        self.is_running() && self.roster().is_some_and(|roster| roster.recovers)
    }

    pub fn slots_held(&self) -> usize {
        self.place.as_ref().map_or(0, |(me, roster)| roster.slots_held_by(*me))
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
        let fits = roster.workers.len() == self.config.num_workers as usize
            && roster.servers.len() == self.config.num_servers as usize
            && me.role() == self.config.role
            && roster.slot(me).is_some()
            && roster.all_slots().all(|slot| roster.slot(slot.owner).is_some());
        if !fits {
            let root = root_of(&self.config);
            return self.fail(format!("the scheduler at {root} sent a roster that does not fit this node"));
        }
        self.adopt_heartbeat(heartbeat_ms);
        self.phase = Phase::Running;
        self.place = Some((me, roster.clone()));
        self.emit(Effect::Started { me, roster });
    }

    /// A peer has died or been replaced, as `text` says.
    pub fn change_slot(&mut self, slot: &Slot, text: String) {
        let Some((_, roster)) = &mut self.place else { return };
        Arc::make_mut(roster).replace_slot(slot);
        self.effects
            .extend([Effect::Warn(text), Effect::Changed { peer: slot.owner, roster: roster.clone() }]);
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
        } else if self.expects_replacements() && self.config.role != Role::Scheduler {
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
        } else if self.expects_replacements() {
            // The scheduler may live, and replace this node.
            self.give_up(Self::quit, self.describe_loss(why));
        } else {
            self.give_up(Self::fail, self.describe_loss(why));
        }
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
    pub fn see_scheduler(&mut self, is_running: bool) {
        if let Some(why) = self.uplink.contact.see_process(is_running) {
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
        match self.uplink.due(&self.config, self.clock.last_tick()) {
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
        if let Some(why) = self.uplink.contact.overdue_verdict(&self.config, now) {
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
        if self.is_joining() || self.is_running() {
            let stall_rule_is_off = self.config.stall_rule_is_off;
            self.send(ToScheduler::Heartbeat(Activity { stall_rule_is_off, ..activity }));
        }
    }
}
