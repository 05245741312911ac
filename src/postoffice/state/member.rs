//! One node's view of the job.

mod outages;
mod uplink;
mod waits;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::outages::Outage;
use self::uplink::Uplink;
use self::waits::{Barrier, StalledRequest};
use super::{Pacing, PauseDetector, has_passed, heartbeat_of};
use crate::base::config::{Config, Role};
use crate::base::id::NodeId;
use crate::diag::log::seconds;
use crate::wire::control::{Activity, Answer, ControlMessage, Holder, Roster, Slot, ToMember, ToScheduler};

const STOCK_RDMA: &str =
    ". Stock ps-lite nodes that use RDMA or UCX cannot be mixed with these, and never show here";
const FIRST_START_REPORT: Duration = Duration::from_secs(10);

/// What the node must do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Send(ControlMessage<ToScheduler>),
    /// The connection to the scheduler is of no more use. Before the job has started, make another.
    HangUp,
    /// Dial the scheduler for as long as [`Member::wants_connection`].
    Redial,
    Started {
        me: NodeId,
        roster: Arc<Roster>,
    },
    /// The barrier has ended, or has failed for this reason.
    Released {
        ticket: u64,
        failure: Option<String>,
    },
    /// Dial this peer: for the first time, or because it has found this connection broken.
    Dial {
        peer: NodeId,
        broken: Option<u64>,
    },
    Left(NodeId),
    /// This peer has died or been replaced, as the new roster says.
    Changed {
        peer: NodeId,
        roster: Arc<Roster>,
    },
    /// Say whether a request waits for a reply about this key.
    AskKey(u64),
    AskReport,
    Warn(String),
    /// The job has failed for this cause.
    Fail(String),
    /// This node's part has ended for this cause, and the job may go on without it.
    Quit(String),
}

enum Phase {
    /// `status` says how far it has come.
    Joining {
        status: String,
        pacing: Pacing,
    },
    Running,
    /// The scheduler has left, and the job goes on without barriers.
    Orphaned,
    /// This node's part is over, and the scheduler has yet to confirm its last word.
    Parting,
    Over,
}

pub(crate) struct Member {
    config: Config,
    /// For messages, until it has a place.
    own_name: String,
    heartbeat: Duration,
    born: Duration,
    phase: Phase,
    /// From the start on.
    place: Option<(NodeId, Arc<Roster>)>,
    /// How many customers have asked for a slot.
    slots: u32,
    uplink: Uplink,
    barriers: BTreeMap<u64, Barrier>,
    has_passed_finalize: bool,
    stalled_request: Option<StalledRequest>,
    outages: BTreeMap<NodeId, Outage>,
    /// The peers to which there is no link, with the causes, until the scheduler has judged them.
    accused: BTreeMap<NodeId, String>,
    wants_usage: bool,
    /// The scheduler's latest word on silent nodes.
    silence: Option<String>,
    pauses: PauseDetector,
    effects: VecDeque<Effect>,
}

impl Member {
    pub fn new(config: Config, now: Duration) -> Self {
        let mut member = Self {
            own_name: format!("a {}", config.role),
            heartbeat: heartbeat_of(&config),
            uplink: Uplink::new(config.role == Role::Scheduler, now),
            config,
            born: now,
            phase: Phase::Joining { status: String::new(), pacing: Pacing::default() },
            place: None,
            slots: 1,
            barriers: BTreeMap::new(),
            has_passed_finalize: false,
            stalled_request: None,
            outages: BTreeMap::new(),
            accused: BTreeMap::new(),
            wants_usage: false,
            silence: None,
            pauses: PauseDetector { last_tick: now },
            effects: VecDeque::with_capacity(16),
        };
        member.cannot_connect("no answer yet");
        member
    }

    pub fn set_own_name(&mut self, name: String) {
        self.own_name = name;
        self.cannot_connect("no answer yet");
    }

    /// When `tick` must next be called: after a heartbeat, or sooner if a limit passes.
    pub fn due(&self) -> Duration {
        let limits = self.uplink_deadline().into_iter().chain(self.outage_deadline());
        limits.fold(self.pauses.last_tick + self.heartbeat, Duration::min)
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    fn root(&self) -> String {
        format!("DMLC_PS_ROOT_URI={} DMLC_PS_ROOT_PORT={}", self.config.root_host, self.config.root_port)
    }

    fn describe(&self, id: NodeId) -> String {
        self.place.as_ref().map_or_else(|| id.to_string(), |(_, roster)| roster.describe(id))
    }

    pub fn send(&mut self, message: ToScheduler) {
        self.effects.push_back(Effect::Send(self.uplink.session.write(message)));
    }

    /// Returns how many customers have asked for a slot, with this one.
    pub fn add_slot(&mut self) -> usize {
        self.slots += 1;
        self.send(ToScheduler::AddSlot);
        self.slots as usize
    }

    /// Ends this node's part with a last word to the scheduler. Returns false if it is over already.
    fn part(&mut self, last_word: ToScheduler) -> bool {
        self.phase = match self.phase {
            Phase::Parting | Phase::Over => return false,
            Phase::Running => Phase::Parting,
            Phase::Joining { .. } | Phase::Orphaned => Phase::Over,
        };
        self.barriers.clear();
        self.outages.clear();
        self.accused.clear();
        self.stalled_request = None;
        self.send(last_word);
        true
    }

    /// Fails the job, unless this node's part in it is over. A node that has no place yet only gives up its own start.
    pub fn fail(&mut self, cause: String) {
        if self.is_applicant() { self.quit(cause) } else { self.fail_job(cause) }
    }

    fn quit(&mut self, cause: String) {
        if self.part(ToScheduler::Died { cause: cause.clone() }) {
            self.effects.push_back(Effect::Quit(cause));
        }
    }

    fn fail_job(&mut self, cause: String) {
        if self.part(ToScheduler::Failed { cause: cause.clone() }) {
            self.effects.push_back(Effect::Fail(cause));
        }
    }

    /// The same, except that a job which can replace this node goes on without it.
    pub fn die(&mut self, cause: String) {
        if self.is_applicant() {
            return self.quit(cause);
        }
        let is_replaced = self.expects_replacements() && self.config.role != Role::Scheduler;
        if self.part(ToScheduler::Died { cause: cause.clone() }) {
            self.effects.push_back(if is_replaced {
                Effect::Quit(format!("{cause}. The other nodes carry on, and wait for its replacement"))
            } else {
                Effect::Fail(cause)
            });
        }
    }

    /// Returns false if it is too late, because the job has failed.
    pub fn leave(&mut self) -> bool {
        self.part(ToScheduler::Goodbye)
    }

    /// There is no link to a peer. That fails the job, unless the peer has died and can be replaced.
    pub fn blame(&mut self, peer: Holder, cause: String) {
        if self.expects_replacements() && peer.id != NodeId::SCHEDULER {
            self.accused.insert(peer.id, cause.clone());
            self.send(ToScheduler::Accuse { peer, cause });
        } else {
            self.fail(cause);
        }
    }

    fn expects_replacements(&self) -> bool {
        matches!(self.phase, Phase::Running) && self.place.as_ref().is_some_and(|(_, roster)| roster.recovers)
    }

    pub fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Joining { .. })
    }

    fn is_applicant(&self) -> bool {
        self.is_joining() && self.config.role != Role::Scheduler
    }

    /// Whether the scheduler wants the node's usage with its next heartbeat.
    pub fn wants_usage(&self) -> bool {
        self.wants_usage && matches!(self.phase, Phase::Running)
    }

    /// The nodes whose connections are down. If the kernel knows one's process, tell [`Self::see_process`].
    pub fn suspects(&self, now: Duration) -> Vec<NodeId> {
        let scheduler = self.suspects_scheduler(now).then_some(NodeId::SCHEDULER);
        let peers = self.outages.iter().filter(|(_, outage)| outage.closed.needs_check(now));
        scheduler.into_iter().chain(peers.map(|(&peer, _)| peer)).collect()
    }

    /// The kernel has said whether a suspect's process still runs.
    pub fn see_process(&mut self, peer: NodeId, is_running: bool, now: Duration) {
        if peer == NodeId::SCHEDULER {
            self.see_scheduler(is_running);
        }
        self.see_peer(peer, is_running, now);
    }

    #[cfg(feature = "zmq")]
    pub fn has_passed_finalize(&self) -> bool {
        self.has_passed_finalize
    }

    pub fn is_orphaned(&self) -> bool {
        matches!(self.phase, Phase::Orphaned)
    }

    /// Whether the scheduler has yet to confirm that this node is gone.
    pub fn is_parting(&self) -> bool {
        matches!(self.phase, Phase::Parting)
    }

    fn adopt_heartbeat(&mut self, milliseconds: u32) {
        self.heartbeat = heartbeat_of(&self.config).min(Duration::from_millis(milliseconds.max(1).into()));
    }

    pub fn receive(&mut self, answer: Answer, now: Duration) {
        let control_message = match answer {
            Answer::ControlMessage(control_message) => control_message,
            Answer::Refused { reason } => return self.refused(&reason),
            Answer::Retry { reason } => return self.lose(&reason, now),
            _ => return self.distrust("it sent a control message out of place", now),
        };
        let message = self.read(control_message, now);
        let is_last =
            matches!(message, Some(ToMember::Failed { .. } | ToMember::Left { peer: NodeId::SCHEDULER }));
        if let Some(message) = message {
            self.obey(message, now);
        }
        if self.is_parting() && (is_last || self.uplink.session.is_confirmed()) {
            self.phase = Phase::Over;
        }
    }

    fn obey(&mut self, message: ToMember, now: Duration) {
        match (&mut self.phase, message) {
            (Phase::Parting | Phase::Over | Phase::Orphaned, _) | (_, ToMember::Receipt) => {}
            (_, ToMember::Failed { cause }) => self.fail_job(cause),
            (_, ToMember::Warning { text }) => self.effects.push_back(Effect::Warn(text)),
            (_, ToMember::RollCall { call }) => self.send(ToScheduler::Present { call }),
            (Phase::Joining { status, .. }, ToMember::Waiting { heartbeat_ms, reason }) => {
                *status = reason;
                self.adopt_heartbeat(heartbeat_ms);
            }
            (Phase::Joining { .. }, ToMember::Roster { you, heartbeat_ms, roster }) => {
                self.start(you, heartbeat_ms, roster)
            }
            (Phase::Running, ToMember::Heartbeat { wants_usage, silence }) => {
                (self.wants_usage, self.silence) = (wants_usage, silence);
            }
            (Phase::Running, ToMember::Released { ticket }) => self.release(ticket, None),
            (Phase::Running, ToMember::Broken { ticket, reason }) => self.release(ticket, Some(reason)),
            (Phase::Running, ToMember::Explanation { ticket, waited_ms, text }) => {
                self.report_barrier(ticket, Duration::from_millis(waited_ms), text, now);
            }
            (Phase::Running, ToMember::AskKey { key }) => self.effects.push_back(Effect::AskKey(key)),
            (Phase::Running, ToMember::KeyExplanation { key, text }) => self.hear_of_key(key, &text, now),
            (Phase::Running, ToMember::AskReport) => self.effects.push_back(Effect::AskReport),
            (Phase::Running, ToMember::Dial { peer, broken }) => {
                self.effects.push_back(Effect::Dial { peer, broken })
            }
            (Phase::Running, ToMember::Left { peer }) => self.see_off(peer, now),
            (Phase::Running, ToMember::Changed { slot, text }) => self.reseat(&slot, text),
            _ => self.distrust("it sent a control message out of place", now),
        }
    }

    fn start(&mut self, me: NodeId, heartbeat_ms: u32, roster: Arc<Roster>) {
        let counts = [roster.workers.len(), roster.servers.len()];
        let is_owned = |slot: &Slot| roster.slot(slot.owner).is_some();
        let fits = counts == [self.config.num_workers as usize, self.config.num_servers as usize]
            && me.role() == self.config.role
            && roster.slot(me).is_some()
            && roster.all_slots().all(is_owned);
        if !fits {
            return self
                .fail(format!("the scheduler at {} sent a roster that does not fit this node", self.root()));
        }
        self.adopt_heartbeat(heartbeat_ms);
        (self.phase, self.place) = (Phase::Running, Some((me, roster.clone())));
        self.effects.push_back(Effect::Started { me, roster });
    }

    fn see_off(&mut self, peer: NodeId, now: Duration) {
        self.outages.remove(&peer);
        self.accused.remove(&peer);
        if peer == NodeId::SCHEDULER {
            self.phase = Phase::Orphaned;
            self.send(ToScheduler::Receipt);
            self.effects.push_back(Effect::HangUp);
            self.hasten_outages(now);
            self.judge_accused();
        }
        self.effects.push_back(Effect::Left(peer));
        self.release_if_orphaned();
    }

    /// The scheduler has left without a verdict on these peers, and nobody can replace them now.
    fn judge_accused(&mut self) {
        for (peer, cause) in std::mem::take(&mut self.accused) {
            if self.has_passed_finalize {
                self.effects.push_back(Effect::Left(peer));
            } else {
                self.fail(cause);
            }
        }
    }

    fn reseat(&mut self, slot: &Slot, text: String) {
        let (Some((_, roster)), peer) = (&mut self.place, slot.owner) else { return };
        Arc::make_mut(roster).reseat(slot);
        self.outages.remove(&peer);
        self.accused.remove(&peer);
        self.effects.extend([Effect::Warn(text), Effect::Changed { peer, roster: roster.clone() }]);
    }

    pub fn tick(&mut self, activity: Activity, now: Duration) {
        let pause = self.pauses.pause_before(now, self.heartbeat);
        if let Phase::Joining { status, pacing } = &mut self.phase {
            let (waited, aside) =
                (now - self.born, if self.config.may_meet_stock_rdma() { STOCK_RDMA } else { "" });
            if has_passed(self.config.start_timeout, waited) {
                let cause = format!(
                    "the job did not start within {} (PS_START_TIMEOUT): {status}{aside}",
                    seconds(waited)
                );
                return self.fail(cause);
            } else if pacing.is_due(Some(FIRST_START_REPORT), waited) {
                self.effects.push_back(Effect::Warn(format!(
                    "waiting to start for {}: {status}{aside}",
                    seconds(waited)
                )));
            }
        }
        self.watch_uplink(now, pause);
        self.watch_outages(now, pause);
        if matches!(self.phase, Phase::Joining { .. } | Phase::Running) {
            let stall_rule_is_off = self.config.stall_rule_is_off;
            self.send(ToScheduler::Heartbeat(Activity { stall_rule_is_off, ..activity }));
        }
        self.watch_waits(now);
    }
}
