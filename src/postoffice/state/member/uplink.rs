//! A member's connection to the scheduler: losing it, making it again, and giving it up.

use std::time::Duration;

use super::{Effect, Member, Phase};
use crate::base::config::Role;
use crate::base::disconnection::{Disconnection, loss_by_timeout, reconnect_limit};
use crate::base::id::NodeId;
use crate::diag::log::seconds;
use crate::postoffice::state::session::Session;
use crate::postoffice::state::{has_passed, notable_silence};
use crate::wire::control::{ControlMessage, ToMember, ToScheduler};

/// How long the first new connection has to bring an answer. Later ones get up to four times as long.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Uplink {
    pub session: Session<ToScheduler>,
    is_up: bool,
    last_heard: Duration,
    /// When a connection was last made.
    dialled: Duration,
    /// The connections that the running job has made since the scheduler was last heard.
    tries: u32,
    /// From the connection's close until the scheduler is heard again.
    closed: Option<Disconnection>,
    /// Whether it has been silent for so long that another is worth a try.
    is_suspect: bool,
    /// Whether one has been made for that reason, and the scheduler has not been heard since.
    replaces_a_silent_one: bool,
    was_answered: bool,
}

impl Uplink {
    pub fn new(is_up: bool, now: Duration) -> Self {
        Self {
            session: Session::new(),
            is_up,
            last_heard: now,
            dialled: now,
            tries: 0,
            closed: None,
            is_suspect: false,
            replaces_a_silent_one: false,
            was_answered: false,
        }
    }
}

impl Member {
    /// Records why the latest try has not reached the scheduler.
    pub fn cannot_connect(&mut self, why: &str) {
        if let Some(closed) = &mut self.uplink.closed {
            closed.setback = Some(why.into());
        }
        let root = self.root();
        self.cannot_join(&format!(
            "no scheduler answers at {root}: {why}. Check that the scheduler runs, and can be reached"
        ));
    }

    /// The same where the scheduler answers, and the network is at fault.
    pub fn cannot_use_path(&mut self, fault: &str) {
        self.cannot_join(&format!("its way to the scheduler at {} is faulty: {fault}", self.root()));
    }

    fn cannot_join(&mut self, why: &str) {
        if let Phase::Joining { status, .. } = &mut self.phase {
            *status = format!("{} has not joined, since {why}", self.own_name);
        }
    }

    /// Whether the scheduler has sent a control message since the last call.
    pub fn take_was_answered(&mut self) -> bool {
        std::mem::take(&mut self.uplink.was_answered)
    }

    /// The job to greet the scheduler with, once this node has a place in one.
    pub fn job(&self) -> Option<u64> {
        self.place.as_ref().map(|(_, roster)| roster.job)
    }

    /// Whether a member of the running job needs a new connection.
    pub fn wants_connection(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Parting)
            && (!self.uplink.is_up || self.uplink.is_suspect)
    }

    /// A new connection has carried the greeting.
    pub fn connected(&mut self, now: Duration) {
        let uplink = &mut self.uplink;
        uplink.replaces_a_silent_one |= uplink.is_suspect;
        (uplink.is_up, uplink.is_suspect, uplink.dialled) = (true, false, now);
        if self.place.is_some() {
            uplink.tries += 1;
            return self.effects.extend(uplink.session.unconfirmed().map(Effect::Send));
        }
        uplink.last_heard = now;
        uplink.session.forget();
        (1..self.slots).for_each(|_| self.send(ToScheduler::AddSlot));
        self.cannot_connect("something there has accepted the connection, and says nothing");
    }

    pub(super) fn read(
        &mut self,
        control_message: ControlMessage<ToMember>,
        now: Duration,
    ) -> Option<ToMember> {
        let uplink = &mut self.uplink;
        (uplink.last_heard, uplink.is_suspect, uplink.was_answered, uplink.tries) = (now, false, true, 0);
        let silence = std::mem::take(&mut uplink.replaces_a_silent_one).then_some("fell silent");
        if let (Some(fate), Phase::Running) = (uplink.closed.take().map(|_| "broke").or(silence), &self.phase)
        {
            let text =
                format!("the connection to the scheduler {fate}, and has been made again; nothing was lost");
            self.effects.push_back(Effect::Warn(text));
        }
        self.uplink.session.read(control_message)
    }

    fn hang_up(&mut self) {
        self.uplink.is_up = false;
        self.effects.push_back(Effect::HangUp);
    }

    /// The connection has ended. `why` calls the scheduler "it".
    pub fn lose(&mut self, why: &str, now: Duration) {
        self.hang_up();
        self.cannot_connect(why);
        if !self.wants_connection() {
            return;
        }
        if self.uplink.closed.is_none() {
            self.uplink.closed = Some(Disconnection::new(why, now));
            if matches!(self.phase, Phase::Running) {
                let (scheduler, limit) = (self.describe(NodeId::SCHEDULER), reconnect_limit(&self.config));
                self.effects.push_back(Effect::Warn(format!(
                    "no connection to {scheduler}: {why}. Dialling again{limit}"
                )));
            }
        }
        self.effects.push_back(Effect::Redial);
    }

    /// The same where another connection would not help a running job.
    pub fn distrust(&mut self, why: &str, now: Duration) {
        if self.place.is_none() {
            return self.lose(why, now);
        }
        // The scheduler may live, and replace this node.
        let end = if self.expects_replacements() { Self::quit } else { Self::fail };
        self.give_up(end, self.scheduler_lost(why));
    }

    fn scheduler_lost(&self, why: &str) -> String {
        format!("{} was lost: {why}", self.describe(NodeId::SCHEDULER))
    }

    pub(super) fn suspects_scheduler(&self, now: Duration) -> bool {
        self.watches_scheduler() && self.uplink.closed.as_ref().is_some_and(|closed| closed.needs_check(now))
    }

    pub(super) fn see_scheduler(&mut self, is_running: bool) {
        let Some(closed) = &mut self.uplink.closed else { return };
        closed.is_running = Some(is_running);
        if !is_running {
            let why = closed.verdict();
            self.give_up(Self::fail, self.scheduler_lost(&why));
        }
    }

    /// What answers at the scheduler's address will never have this node. `reason` calls this node "it".
    pub fn refused(&mut self, reason: &str) {
        self.give_up(Self::quit, format!("the scheduler at {} has refused this node: {reason}", self.root()));
    }

    /// The same where this node has the objection. `reason` calls the scheduler "it".
    pub fn refuse(&mut self, reason: &str) {
        self.give_up(Self::quit, format!("it cannot join the scheduler at {}: {reason}", self.root()));
    }

    fn give_up(&mut self, end: fn(&mut Self, String), cause: String) {
        self.hang_up();
        end(self, cause);
        self.phase = Phase::Over;
    }

    /// Whether the scheduler is another process, from which this one expects to hear.
    fn watches_scheduler(&self) -> bool {
        match self.phase {
            Phase::Joining { .. } => self.uplink.is_up && self.config.role != Role::Scheduler,
            Phase::Running | Phase::Parting => self.config.role != Role::Scheduler,
            Phase::Orphaned | Phase::Over => false,
        }
    }

    /// When a new connection in the running job is given up for another, unless it has brought an answer.
    fn end_of_try(&self) -> Option<Duration> {
        let uplink = &self.uplink;
        if uplink.tries == 0 || !uplink.is_up || uplink.is_suspect {
            return None;
        }
        let wait = FIRST_ANSWER_WAIT * uplink.tries.min(4);
        Some(uplink.dialled + self.config.peer_timeout.map_or(wait, |timeout| wait.min(timeout / 4)))
    }

    pub(super) fn uplink_deadline(&self) -> Option<Duration> {
        let closed = self.uplink.closed.as_ref();
        let deadlines = [
            self.config.peer_timeout.map(|timeout| self.uplink.last_heard + timeout),
            closed.map(|closed| closed.due(&self.config, self.pauses.last_tick)),
            self.end_of_try(),
        ];
        deadlines.into_iter().flatten().min().filter(|_| self.watches_scheduler())
    }

    pub(super) fn watch_uplink(&mut self, now: Duration, pause: Duration) {
        let uplink = &mut self.uplink;
        for moment in [&mut uplink.last_heard, &mut uplink.dialled] {
            *moment = (*moment + pause).min(now);
        }
        if let Some(closed) = &mut uplink.closed {
            closed.discount(pause, now);
        }
        if !self.watches_scheduler() {
            return;
        }
        let silence = now - self.uplink.last_heard;
        if let Some(why) = loss_by_timeout(&self.config, self.uplink.closed.as_ref(), silence, now) {
            return self.distrust(&why, now);
        }
        // A firewall or NAT that has forgotten a connection says nothing, and may well pass a new one.
        let half = self.config.peer_timeout.map(|timeout| timeout / 2);
        let is_mute = has_passed(half, silence.min(now - self.uplink.dialled))
            || self.end_of_try().is_some_and(|end| now >= end);
        if is_mute && self.place.is_none() {
            let why = format!(
                "something there has accepted the connection, and says nothing for {}",
                seconds(silence)
            );
            self.lose(&why, now);
        } else if is_mute && !std::mem::replace(&mut self.uplink.is_suspect, true) {
            self.effects.push_back(Effect::Redial);
        }
    }

    /// A sentence about the nodes that have missed their heartbeats, the scheduler included.
    pub(super) fn silence(&self, now: Duration) -> Option<String> {
        if !self.misses_scheduler(notable_silence(self.heartbeat), now) {
            return self.silence.clone().filter(|_| matches!(self.phase, Phase::Running));
        }
        let (scheduler, silence) = (self.describe(NodeId::SCHEDULER), seconds(now - self.uplink.last_heard));
        Some(format!(
            "Nothing has been heard from {scheduler} for {silence}, so look there and at the network first"
        ))
    }

    /// Whether a scheduler that should be heard has not been for `limit`.
    pub(super) fn misses_scheduler(&self, limit: Duration, now: Duration) -> bool {
        self.watches_scheduler() && now - self.uplink.last_heard >= limit
    }

    /// Whether the scheduler has missed its heartbeats for `limit`.
    pub fn is_scheduler_silent(&self, limit: Duration, now: Duration) -> bool {
        now - self.uplink.last_heard > limit + self.heartbeat
    }
}
