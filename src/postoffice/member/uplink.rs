//! A member's connection to the scheduler: losing it, making it again, and giving it up.

use std::time::Duration;

use super::{Effect, Member, Phase};
use crate::config::Role;
use crate::id::NodeId;
use crate::log::seconds;
use crate::postoffice::session::Session;
use crate::postoffice::{REDIAL_GRACE, has_passed, silent_for};
use crate::wire::control::{Letter, ToMember, ToScheduler};

pub(super) struct Uplink {
    pub session: Session<ToScheduler>,
    is_up: bool,
    last_heard: Duration,
    /// When a connection was last made.
    dialled: Duration,
    /// When and why the connection closed, until the scheduler is heard again.
    closed: Option<(Duration, String)>,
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
            closed: None,
            is_suspect: false,
            replaces_a_silent_one: false,
            was_answered: false,
        }
    }
}

impl Member {
    /// Records why a node that is joining has no scheduler yet.
    pub fn cannot_connect(&mut self, why: &str) {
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

    /// Whether the scheduler has sent a letter since the last call.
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
            return self.effects.extend(uplink.session.unconfirmed().map(Effect::Send));
        }
        uplink.last_heard = now;
        uplink.session.forget();
        (1..self.seats).for_each(|_| self.send(ToScheduler::AddSeat));
        self.cannot_connect("something there has accepted the connection, and says nothing");
    }

    pub(super) fn read(&mut self, letter: Letter<ToMember>, now: Duration) -> Option<ToMember> {
        let uplink = &mut self.uplink;
        (uplink.last_heard, uplink.is_suspect, uplink.was_answered) = (now, false, true);
        let silence = std::mem::take(&mut uplink.replaces_a_silent_one).then_some("fell silent");
        if let (Some(fate), Phase::Running) = (uplink.closed.take().map(|_| "broke").or(silence), &self.phase)
        {
            let text =
                format!("the connection to the scheduler {fate}, and has been made again; nothing was lost");
            self.effects.push_back(Effect::Warn(text));
        }
        self.uplink.session.read(letter)
    }

    fn hang_up(&mut self) {
        self.uplink.is_up = false;
        self.effects.push_back(Effect::HangUp);
    }

    /// The connection has ended. `why` calls the scheduler "it".
    pub fn lose(&mut self, why: &str, now: Duration) {
        self.hang_up();
        self.cannot_connect(why);
        if self.wants_connection() {
            self.uplink.closed.get_or_insert_with(|| (now, why.into()));
            self.effects.push_back(Effect::Redial);
        }
    }

    /// The same where another connection would not help a running job.
    pub fn distrust(&mut self, why: &str, now: Duration) {
        if self.place.is_none() {
            return self.lose(why, now);
        }
        self.give_up(format!("{} was lost: {why}", self.describe(NodeId::SCHEDULER)));
    }

    /// What answers at the scheduler's address will never have this node. `reason` calls this node "it".
    pub fn refused(&mut self, reason: &str) {
        self.give_up(format!("the scheduler at {} has refused this node: {reason}", self.root()));
    }

    /// The same where this node has the objection. `reason` calls the scheduler "it".
    pub fn refuse(&mut self, reason: &str) {
        self.give_up(format!("this node cannot join the scheduler at {}: {reason}", self.root()));
    }

    fn give_up(&mut self, cause: String) {
        self.hang_up();
        self.fail(cause);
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

    /// When a closed connection that has not been made again counts as the scheduler's death.
    fn end_of_grace(&self) -> Option<Duration> {
        self.uplink.closed.as_ref().filter(|_| !self.uplink.is_up).map(|(since, _)| *since + REDIAL_GRACE)
    }

    pub(super) fn uplink_deadline(&self) -> Option<Duration> {
        let end_of_silence = self.config.peer_timeout.map(|timeout| self.uplink.last_heard + timeout);
        end_of_silence.into_iter().chain(self.end_of_grace()).min().filter(|_| self.watches_scheduler())
    }

    pub(super) fn watch_uplink(&mut self, now: Duration, pause: Duration) {
        let uplink = &mut self.uplink;
        let closed = uplink.closed.as_mut().map(|(since, _)| since);
        for moment in [&mut uplink.last_heard, &mut uplink.dialled].into_iter().chain(closed) {
            *moment = (*moment + pause).min(now);
        }
        if !self.watches_scheduler() {
            return;
        }
        let (timeout, silence) = (self.config.peer_timeout, now - self.uplink.last_heard);
        if self.end_of_grace().is_some_and(|end| now >= end) {
            let (_, why) = self.uplink.closed.take().expect("only a closed connection has a grace");
            self.distrust(&why, now);
        } else if has_passed(timeout, silence) {
            self.distrust(&silent_for(silence), now);
        } else if has_passed(timeout.map(|timeout| timeout / 2), silence.min(now - self.uplink.dialled)) {
            // A firewall or NAT that has forgotten a connection says nothing, and may well pass a new one.
            if self.place.is_none() {
                self.lose(
                    &format!(
                        "something there has accepted the connection, and says nothing for {}",
                        seconds(silence)
                    ),
                    now,
                );
            } else if !std::mem::replace(&mut self.uplink.is_suspect, true) {
                self.effects.push_back(Effect::Redial);
            }
        }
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
