//! The state machine that every node has. It passes each event to the part that it concerns.

mod effect;
mod joining;
mod membership;
mod outages;
mod scheduler_wait;
mod start_barrier;
mod uplink;
mod waits;

use std::time::Duration;

use self::membership::Membership;
use self::outages::{Outage, Outages};
use self::start_barrier::StartBarrier;
use self::waits::{StalledRequest, Waits};
use crate::base::config::{Config, Role};
use crate::base::disconnection::Disconnection;
use crate::base::id::{Group, NodeId};
use crate::base::text::seconds;
use crate::wire::control::{
    Activity, Answer, BarrierKind, Holder, Record, Roster, Slot, SlotState, ToMember, ToScheduler,
};

pub(crate) use effect::Effect;

const OUT_OF_PLACE: &str = "it sent a control message out of place";

pub(crate) struct Member {
    membership: Membership,
    outages: Outages,
    start_barrier: StartBarrier,
    waits: Waits,
    wants_usage: bool,
}

impl Member {
    pub fn new(config: Config, now: Duration) -> Self {
        let start_barrier = StartBarrier::new(&config);
        let membership = Membership::new(config, now);
        Self {
            membership,
            outages: Outages::default(),
            start_barrier,
            waits: Waits::default(),
            wants_usage: false,
        }
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.membership.next_effect()
    }

    pub fn is_joining(&self) -> bool {
        self.membership.is_joining()
    }

    /// Whether the scheduler has left, and the job goes on without it.
    pub fn is_orphaned(&self) -> bool {
        self.membership.is_orphaned()
    }

    /// Whether this node's part is over, confirmed or not.
    pub fn has_ended(&self) -> bool {
        self.membership.has_ended()
    }

    /// Whether the scheduler has yet to confirm that this node is gone.
    pub fn is_parting(&self) -> bool {
        self.membership.is_parting()
    }

    pub fn has_passed_finalize(&self) -> bool {
        self.waits.has_passed_finalize()
    }

    /// Whether the job has ended for all, and not only for this node.
    pub fn is_job_over(&self) -> bool {
        self.has_passed_finalize() || self.membership.has_job_failed
    }

    /// Whether the scheduler has been lost, and is expected to be started again.
    pub fn awaits_scheduler(&self) -> bool {
        self.membership.awaits_scheduler()
    }

    pub fn record(&self) -> &Record {
        &self.membership.record
    }

    /// The job to greet the scheduler with, once this node has a place in one.
    pub fn job(&self) -> Option<u64> {
        self.membership.roster().map(|roster| roster.job)
    }

    /// Whether the scheduler wants the node's usage with its next heartbeat.
    pub fn wants_usage(&self) -> bool {
        self.wants_usage && self.membership.is_running()
    }

    /// Whether the scheduler has missed its heartbeats for `limit`.
    pub fn is_scheduler_silent(&self, limit: Duration, now: Duration) -> bool {
        self.membership.scheduler_silence(now) > limit + self.membership.clock.heartbeat
    }

    /// Sets what messages call this node until it has a rank.
    pub fn set_own_name(&mut self, name: String) {
        self.membership.set_own_name(name);
    }

    pub fn send(&mut self, message: ToScheduler) {
        self.membership.send(message);
    }

    /// Returns how many customers have asked for a slot, with this one.
    pub fn add_slot(&mut self) -> usize {
        self.membership.add_slot()
    }

    /// A further customer takes part in no more barriers.
    pub fn leave_slot(&mut self) {
        self.membership.leave_slot();
    }

    /// Sends a message that has this ticket, and that the scheduler answers by releasing it.
    pub fn ask(&mut self, ticket: u64, question: ToScheduler) {
        self.waits.ask(&mut self.membership, ticket, question);
    }

    /// Has every node log a warning, or without a scheduler this one.
    pub fn warn_all(&mut self, text: String) {
        if self.membership.is_running() {
            self.send(ToScheduler::Warning { text })
        } else {
            self.membership.warn(text)
        }
    }

    /// This node has sent a request to a peer.
    pub fn note_request(&mut self) {
        self.start_barrier.go_on(&mut self.membership);
    }

    pub fn enter_barrier(&mut self, ticket: u64, group: Group, kind: BarrierKind, now: Duration) {
        let kind = self.start_barrier.classify(&mut self.membership, group, kind);
        self.waits.enter_barrier(&mut self.membership, ticket, group, kind, now);
    }

    /// Warns of a request, or `fails` the job for it, once it is known which workers have sent the same key.
    pub fn report_request(
        &mut self,
        text: String,
        advice: &'static str,
        key: Option<u64>,
        fails: bool,
        now: Duration,
    ) {
        self.waits
            .report_request(&mut self.membership, StalledRequest { text, advice, key, fails, found: now });
    }

    /// Says goodbye. Returns false if it is too late, because the job has failed.
    pub fn leave(&mut self) -> bool {
        self.start_barrier.go_on(&mut self.membership);
        self.membership.part(ToScheduler::Goodbye)
    }

    /// Fails the job, unless this node's part in it is over. A node that has no place yet only gives up its own start.
    pub fn fail(&mut self, cause: String) {
        self.membership.fail(cause);
    }

    /// This node is made to end. Returns whether it should now die, since the job would replace it. Otherwise it leaves.
    pub fn step_down(&mut self) -> bool {
        if self.membership.is_dispensable() {
            self.send(ToScheduler::SteppingDown);
            return false;
        }
        self.membership.outlives(self.membership.config.role) && !self.has_passed_finalize()
    }

    /// This node is of no more use. That fails the job, unless the job can replace it.
    pub fn die(&mut self, cause: String) {
        self.membership.die(cause);
    }

    /// Whether a member of the running job needs a new connection to the scheduler.
    pub fn wants_connection(&self) -> bool {
        self.membership.wants_connection()
    }

    /// A new connection to the scheduler has carried the greeting.
    pub fn connected(&mut self, now: Duration) {
        self.membership.connected(now);
    }

    /// Whether the scheduler has sent a control message since the last call.
    pub fn take_was_answered(&mut self) -> bool {
        self.membership.take_was_answered()
    }

    /// Records why the latest try has not reached the scheduler.
    pub fn cannot_connect(&mut self, why: &str) {
        self.membership.cannot_connect(why);
    }

    /// Records that the scheduler answers, over a path that has this fault.
    pub fn cannot_use_path(&mut self, fault: &str) {
        self.membership.cannot_use_path(fault);
    }

    /// The connection to the scheduler has ended. `why` calls the scheduler "it".
    pub fn lose(&mut self, why: &str, now: Duration) {
        self.membership.lose(why, now);
    }

    /// The connection to the scheduler is of no use, and another would not help a running job. `why` calls the
    /// scheduler "it".
    pub fn distrust(&mut self, why: &str, now: Duration) {
        self.membership.distrust(why, now);
    }

    /// This node will never join what answers at the scheduler's address. `reason` calls that "it".
    pub fn refuse(&mut self, reason: &str) {
        self.membership.refuse(reason);
    }

    /// What answers at the scheduler's address will never have this node. `reason` calls this node "it".
    pub fn refused(&mut self, reason: &str) {
        self.membership.refused(reason);
    }

    /// A link has ended without a goodbye. `symptom` calls the peer "it".
    pub fn link_vanished(&mut self, peer: Holder, symptom: String, now: Duration) {
        self.begin_outage(Outage::vanished(peer, Disconnection::new(symptom, now)), now);
    }

    /// A link's connection has broken after this much silence. If the peer was killed, the scheduler will say so.
    pub fn link_broke(
        &mut self,
        peer: Holder,
        connection: u64,
        symptom: String,
        silence: Duration,
        now: Duration,
    ) {
        let closed = Disconnection::new(symptom.clone(), now);
        self.outages.note_symptom(peer, connection, symptom);
        self.begin_outage(Outage::broken(peer, connection, closed, silence, &self.membership.config), now);
    }

    /// In place of `link_broke`, for a link that has got a new connection meanwhile.
    pub fn link_had_broken(&mut self, peer: Holder, connection: u64, symptom: String) {
        self.outages.note_symptom(peer, connection, symptom);
    }

    fn begin_outage(&mut self, outage: Outage, now: Duration) {
        if self.membership.is_running() || self.is_orphaned() {
            self.outages.begin(outage);
            self.hasten_outages(now);
        }
    }

    fn hasten_outages(&mut self, now: Duration) {
        if self.is_orphaned() {
            self.outages.hasten(&self.membership.config, self.waits.has_passed_finalize(), now);
        }
    }

    /// Follows `link_broke` where it is the peer that dials.
    pub fn await_redial(&mut self, peer: Holder, now: Duration) {
        self.outages.await_redial(peer.id, now);
    }

    /// Records how the latest try at a new connection to this peer has failed.
    pub fn cannot_mend(&mut self, peer: Holder, setback: String) {
        self.outages.note_setback(peer, setback);
    }

    /// The link goes on over this connection.
    pub fn link_mended(&mut self, peer: Holder, connection: u64, now: Duration) {
        let lasted = seconds(now - self.outages.mend(peer, connection).unwrap_or(now));
        let symptom = self.outages.take_symptom(peer, connection);
        let symptom = symptom.map(|symptom| format!(" ({symptom})")).unwrap_or_default();
        let name = self.membership.describe(peer.id);
        self.membership.warn(format!(
            "the link with {name} broke, and has been made again after {lasted}; nothing was lost{symptom}"
        ));
    }

    /// A link that has ended needs no new connection.
    pub fn forget_outage(&mut self, peer: Holder) {
        self.outages.forget(peer);
    }

    /// There is no link to a peer. That fails the job, unless the peer has died and can be replaced.
    pub fn blame(&mut self, peer: Holder, cause: String) {
        self.outages.blame(&mut self.membership, peer, cause);
    }

    /// [`blame`](Self::blame) for a peer that cannot be dialled.
    pub fn blame_for_dial(&mut self, peer: Holder, cause: String) {
        self.outages.blame_for_dial(&mut self.membership, peer, cause);
    }

    /// The nodes whose connections are down. If the kernel knows one's process, tell [`Self::see_process`].
    pub fn suspects(&self, now: Duration) -> Vec<NodeId> {
        let mut suspects = Vec::new();
        if self.membership.suspects_scheduler(now) {
            suspects.push(NodeId::SCHEDULER);
        }
        if !self.membership.has_ended() {
            suspects.extend(self.outages.suspects(now));
        }
        suspects
    }

    /// The kernel has said whether a suspect's process still runs.
    pub fn see_process(&mut self, id: NodeId, is_running: bool, now: Duration) {
        if id == NodeId::SCHEDULER {
            self.membership.see_scheduler(is_running, now);
        }
        // A peer whose process has ended may have left in order, which only the scheduler knows.
        if let Some(ended) = self.outages.see_process(id, is_running) {
            self.report_end(ended);
            self.hasten_outages(now);
        }
    }

    /// Tells the scheduler that this host's kernel shows a peer's end, which its own may not.
    pub fn report_end(&mut self, peer: Holder) {
        if self.membership.is_running() && peer.id != NodeId::SCHEDULER {
            self.outages.witness(peer.id, ToScheduler::Ended { peer });
            self.send(ToScheduler::Ended { peer });
        }
    }

    /// A peer has said goodbye on its link. If the scheduler is away, the peer cannot tell it.
    pub fn note_goodbye(&mut self, peer: Holder) {
        let own = &mut self.membership;
        let is_held = own
            .roster()
            .and_then(|roster| roster.slot(peer.id))
            .is_some_and(|slot| slot.is_held() && slot.holder() == peer);
        if is_held && own.outlives(Role::Scheduler) {
            self.outages.witness(peer.id, ToScheduler::Departed { peer });
            if own.has_new_scheduler() && !self.waits.has_passed_finalize() {
                own.send(ToScheduler::Departed { peer });
            }
        }
    }

    /// A peer has said on its link that it cannot go on.
    pub fn note_last_words(&mut self, peer: Holder, cause: String) {
        self.outages.witness(peer.id, ToScheduler::Ended { peer });
        self.blame(peer, cause);
    }

    /// Whether this node has seen that a peer's process has ended, and no scheduler has said so yet.
    pub fn has_seen_end(&self, peer: NodeId) -> bool {
        self.outages.has_seen_end(peer)
    }

    pub fn receive(&mut self, answer: Answer, now: Duration) {
        let message = match answer {
            Answer::ControlMessage(message) => self.membership.read(message, now),
            Answer::Refused { reason } => return self.refused(&reason),
            Answer::Retry { reason } => return self.lose(&reason, now),
            Answer::Restarted if self.membership.report_to_successor(self.start_barrier.has_skipped, now) => {
                return self.outages.repeat(&mut self.membership);
            }
            Answer::Restarted => return self.refused("it belongs to an older job, whose scheduler is gone"),
            _ => return self.distrust(OUT_OF_PLACE, now),
        };
        let is_last =
            matches!(message, Some(ToMember::Failed { .. } | ToMember::Left { peer: NodeId::SCHEDULER }));
        if let Some(message) = message
            && (self.is_joining() || self.membership.is_running())
        {
            self.hear(message, now);
        }
        self.membership.finish_parting(is_last);
    }

    fn hear(&mut self, message: ToMember, now: Duration) {
        let own = &mut self.membership;
        match message {
            ToMember::Ack => {}
            ToMember::Failed { cause } => own.fail_job(cause),
            ToMember::Warning { text } => own.warn(text),
            ToMember::RollCall { call } => own.send(ToScheduler::Present { call }),
            ToMember::Waiting { heartbeat_ms, reason } if own.is_joining() => {
                own.keep_waiting(heartbeat_ms, reason)
            }
            ToMember::Roster { you, heartbeat_ms, roster } if own.is_joining() => {
                own.start(you, heartbeat_ms, roster)
            }
            ToMember::Record(record) if own.is_joining() => own.record = *record,
            ToMember::Waiting { .. } | ToMember::Roster { .. } | ToMember::Record(_) => {
                own.distrust(OUT_OF_PLACE, now)
            }
            _ if own.is_joining() => own.distrust(OUT_OF_PLACE, now),
            ToMember::Heartbeat { wants_usage, silence } => {
                self.wants_usage = wants_usage;
                self.waits.silent_nodes = silence;
            }
            ToMember::Released { ticket } => self.waits.release(own, ticket, None),
            ToMember::Broken { ticket, reason } => self.waits.release(own, ticket, Some(reason)),
            ToMember::Explanation { ticket, waited_ms, text } => {
                self.waits.report_barrier(own, ticket, Duration::from_millis(waited_ms), text, now);
            }
            ToMember::AskKey { key } => own.emit(Effect::AskKey(key)),
            ToMember::KeyExplanation { key, text } => self.waits.hear_of_key(own, key, &text, now),
            ToMember::AskReport => own.emit(Effect::AskReport),
            ToMember::Dial { peer, broken } => own.emit(Effect::Dial { peer, broken }),
            ToMember::Left { peer } => self.hear_of_leave(peer, now),
            ToMember::Changed { slot, text } => {
                own.warn(text);
                self.change_slot(&slot, now);
            }
            ToMember::Rounds { group, rounds, tickets } => {
                *own.record.rounds_mut(group) = rounds;
                tickets.into_iter().for_each(|ticket| self.waits.release(own, ticket, None));
            }
            ToMember::Stored { name, value } => drop(own.record.values.insert(name, value)),
            ToMember::Resumed { roster, record } => self.resume(&roster, *record, now),
        }
    }

    fn change_slot(&mut self, slot: &Slot, now: Duration) {
        match self.membership.change_slot(slot) {
            Some(old) if slot.is_newer_than(&old) => self.outages.settle(slot.owner),
            Some(old) if old.state > slot.state => {
                self.outages.note_return(&mut self.membership, slot.owner, now)
            }
            _ => {}
        }
    }

    /// Catches up with a restarted scheduler.
    fn resume(&mut self, roster: &Roster, record: Record, now: Duration) {
        let Some(known) = self.membership.roster().cloned() else { return };
        self.membership.resume(roster.policy);
        let scheduler = roster.describe(NodeId::SCHEDULER);
        self.membership
            .warn(format!("{scheduler} has been restarted, and has rebuilt the job from its members"));
        for (old, new) in known.all_slots().zip(roster.all_slots()).filter(|(old, new)| old != new) {
            if new.state != SlotState::Left {
                self.change_slot(new, now);
                continue;
            }
            if old.incarnation < new.incarnation {
                self.change_slot(&Slot { state: SlotState::Held, ..new.clone() }, now);
            }
            self.hear_of_leave(new.owner, now);
        }
        self.waits.resume(&mut self.membership, record);
    }

    fn hear_of_leave(&mut self, peer: NodeId, now: Duration) {
        self.outages.settle(peer);
        if peer == NodeId::SCHEDULER {
            self.membership.become_orphan();
            self.hasten_outages(now);
            // The scheduler has given no verdict on these peers, and nobody can replace them now.
            for (accused, cause) in self.outages.take_accused() {
                if self.has_passed_finalize() {
                    self.membership.emit(Effect::Left(accused));
                } else {
                    self.membership.fail(cause);
                }
            }
        }
        self.membership.note_left(peer);
        self.waits.release_if_orphaned(&mut self.membership);
    }

    /// When `tick` must next be called: after a heartbeat, or sooner if a limit passes.
    pub fn due(&self) -> Duration {
        let own = &self.membership;
        match self.outages.due(own.clock.last_tick()) {
            Some(due) if !own.has_ended() => due.min(own.due()),
            _ => own.due(),
        }
    }

    pub fn tick(&mut self, activity: Activity, now: Duration) {
        let own = &mut self.membership;
        let pause = own.clock.tick(now);
        own.watch(now, pause);
        self.outages.watch(own, self.waits.has_passed_finalize(), now, pause);
        self.start_barrier.watch(own, now);
        own.send_heartbeat(activity);
        self.waits.watch(own, now);
    }
}
