//! One node's view of the job.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::scheduler::silent_for;
use super::{PauseDetector, has_passed, heartbeat_of};
use crate::config::{Config, Role};
use crate::id::{Group, NodeId};
use crate::log::seconds;
use crate::wire::control::{Activity, Roster, Seat, ToMember, ToScheduler};

const FIRST_START_REPORT: Duration = Duration::from_secs(10);
const LONGEST_REPORT_GAP: Duration = Duration::from_secs(600);

/// What the node must do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Send(ToScheduler),
    /// The connection to the scheduler is of no more use. Before the job has started, make another.
    HangUp,
    Started {
        me: NodeId,
        roster: Arc<Roster>,
    },
    /// The barrier has ended, or has failed for this reason.
    Released {
        ticket: u64,
        failure: Option<String>,
    },
    Dial(NodeId),
    Left(NodeId),
    Warn(String),
    /// The job has failed for this cause.
    Fail(String),
}

/// Spaces out the reports about one wait: each comes after twice as long, up to a limit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pacing {
    reported: Duration,
}

impl Pacing {
    fn next(self, first: Duration) -> Duration {
        first.max(self.reported + self.reported.min(LONGEST_REPORT_GAP.max(first)))
    }

    /// Whether a wait of this length is to be reported now. A shorter one than the last is another wait.
    pub fn is_due(&mut self, first: Option<Duration>, waited: Duration) -> bool {
        if waited < self.reported {
            *self = Self::default();
        }
        let is_due = first.is_some_and(|first| waited >= self.next(first));
        if is_due {
            self.reported = waited;
        }
        is_due
    }
}

struct Waiting {
    group: Group,
    is_final: bool,
    /// When the wait began, as far as is known. The scheduler may say that it was later.
    since: Duration,
    pacing: Pacing,
}

enum Phase {
    /// `status` says how far it has come.
    Joining {
        status: String,
        pacing: Pacing,
    },
    Running {
        roster: Arc<Roster>,
    },
    /// The scheduler has left, and the job goes on without barriers.
    Orphaned {
        roster: Arc<Roster>,
    },
    Over,
}

pub(crate) struct Member {
    config: Config,
    heartbeat: Duration,
    born: Duration,
    phase: Phase,
    /// `None` without a connection.
    last_heard: Option<Duration>,
    barriers: BTreeMap<u64, Waiting>,
    pauses: PauseDetector,
    pub effects: VecDeque<Effect>,
}

impl Member {
    pub fn new(config: Config, now: Duration) -> Self {
        let mut member = Self {
            heartbeat: heartbeat_of(&config),
            config,
            born: now,
            phase: Phase::Joining { status: String::new(), pacing: Pacing::default() },
            last_heard: None,
            barriers: BTreeMap::new(),
            pauses: PauseDetector { last_tick: now },
            effects: VecDeque::with_capacity(16),
        };
        member.cannot_connect("no answer yet");
        member
    }

    /// How often `tick` must be called.
    pub fn heartbeat(&self) -> Duration {
        self.heartbeat
    }

    fn root(&self) -> String {
        format!("DMLC_PS_ROOT_URI={} DMLC_PS_ROOT_PORT={}", self.config.root_host, self.config.root_port)
    }

    pub fn cannot_connect(&mut self, why: &str) {
        let text = format!(
            "no scheduler answers at {} ({why}). Check that it runs, and can be reached",
            self.root()
        );
        if let Phase::Joining { status, .. } = &mut self.phase {
            *status = text;
        }
    }

    pub fn connected(&mut self, now: Duration) {
        self.last_heard = Some(now);
        self.cannot_connect("something there has accepted the connection, and says nothing");
    }

    /// The connection has ended, or must. `why` calls the scheduler "it".
    pub fn lose(&mut self, why: &str) {
        self.last_heard = None;
        self.effects.push_back(Effect::HangUp);
        match &self.phase {
            Phase::Joining { .. } => self.cannot_connect(why),
            Phase::Running { roster } => {
                self.fail(format!("{} was lost: {why}", roster.describe(NodeId::SCHEDULER)))
            }
            Phase::Orphaned { .. } | Phase::Over => {}
        }
    }

    /// Fails the job, unless this node's part in it is over.
    pub fn fail(&mut self, cause: String) {
        if !matches!(std::mem::replace(&mut self.phase, Phase::Over), Phase::Over) {
            self.barriers.clear();
            self.effects
                .extend([Effect::Send(ToScheduler::Failed { cause: cause.clone() }), Effect::Fail(cause)]);
        }
    }

    /// Returns false if it is too late, because the job has failed.
    pub fn leave(&mut self) -> bool {
        let is_in_time = !matches!(std::mem::replace(&mut self.phase, Phase::Over), Phase::Over);
        if is_in_time {
            self.barriers.clear();
            self.effects.push_back(Effect::Send(ToScheduler::Goodbye));
        }
        is_in_time
    }

    pub fn is_orphaned(&self) -> bool {
        matches!(self.phase, Phase::Orphaned { .. })
    }

    pub fn enter_barrier(&mut self, ticket: u64, group: Group, is_final: bool, now: Duration) {
        self.barriers.insert(ticket, Waiting { group, is_final, since: now, pacing: Pacing::default() });
        self.effects.push_back(Effect::Send(ToScheduler::Barrier { ticket, group, is_final }));
        self.release_if_orphaned();
    }

    fn release_if_orphaned(&mut self) {
        let Phase::Orphaned { roster } = &self.phase else { return };
        for (ticket, Waiting { group, is_final, .. }) in std::mem::take(&mut self.barriers) {
            let scheduler = roster.describe(NodeId::SCHEDULER);
            let failure = (!is_final)
                .then(|| format!("the barrier of {group} needs {scheduler}, which has left the job"));
            self.effects.push_back(Effect::Released { ticket, failure });
        }
    }

    fn release(&mut self, ticket: u64, failure: Option<String>) {
        self.effects.extend(self.barriers.remove(&ticket).map(|_| Effect::Released { ticket, failure }));
    }

    fn adopt_heartbeat(&mut self, milliseconds: u32) {
        self.heartbeat = heartbeat_of(&self.config).min(Duration::from_millis(milliseconds.max(1).into()));
    }

    pub fn receive(&mut self, message: ToMember, now: Duration) {
        self.last_heard = Some(now);
        match (&mut self.phase, message) {
            (Phase::Over | Phase::Orphaned { .. }, _) => {}
            (_, ToMember::Failed { cause }) => self.fail(cause),
            (_, ToMember::Warning { text }) => self.effects.push_back(Effect::Warn(text)),
            (Phase::Joining { .. }, ToMember::Refused { reason }) => {
                self.fail(format!("the scheduler at {} has refused this node: {reason}", self.root()));
            }
            (Phase::Joining { .. }, ToMember::Retry { reason }) => self.lose(&reason),
            (Phase::Joining { status, .. }, ToMember::Waiting { heartbeat_ms, lacking }) => {
                *status = format!(
                    "{lacking}. Check that the others were started, with the same DMLC_PS_ROOT_URI and port"
                );
                self.adopt_heartbeat(heartbeat_ms);
            }
            (Phase::Joining { .. }, ToMember::Roster { you, heartbeat_ms, roster }) => {
                self.start(you, heartbeat_ms, roster)
            }
            (Phase::Running { .. }, ToMember::Heartbeat) => {}
            (Phase::Running { .. }, ToMember::Released { ticket }) => self.release(ticket, None),
            (Phase::Running { .. }, ToMember::Broken { ticket, reason }) => {
                self.release(ticket, Some(reason))
            }
            (Phase::Running { .. }, ToMember::Explanation { ticket, waited_ms, text }) => {
                self.report_barrier(ticket, Duration::from_millis(waited_ms), text, now);
            }
            (Phase::Running { .. }, ToMember::Dial { peer }) => self.effects.push_back(Effect::Dial(peer)),
            (Phase::Running { roster }, ToMember::Left { peer }) => {
                if peer == NodeId::SCHEDULER {
                    self.phase = Phase::Orphaned { roster: roster.clone() };
                    self.effects.push_back(Effect::HangUp);
                }
                self.effects.push_back(Effect::Left(peer));
                self.release_if_orphaned();
            }
            _ => self.lose("it sent a control message out of place"),
        }
    }

    fn start(&mut self, me: NodeId, heartbeat_ms: u32, roster: Arc<Roster>) {
        let counts = [roster.workers.len(), roster.servers.len()];
        let is_owned = |seat: &Seat| roster.seat(seat.owner).is_some();
        let fits = counts == [self.config.num_workers as usize, self.config.num_servers as usize]
            && me.role() == self.config.role
            && roster.seat(me).is_some()
            && roster.workers.iter().chain(&roster.servers).chain([&roster.scheduler]).all(is_owned);
        if !fits {
            return self
                .fail(format!("the scheduler at {} sent a roster that does not fit this node", self.root()));
        }
        self.adopt_heartbeat(heartbeat_ms);
        self.phase = Phase::Running { roster: roster.clone() };
        self.effects.push_back(Effect::Started { me, roster });
    }

    fn report_barrier(&mut self, ticket: u64, waited: Duration, text: String, now: Duration) {
        let Some(barrier) = self.barriers.get_mut(&ticket) else { return };
        barrier.since = now.saturating_sub(waited);
        if has_passed(self.config.stall_timeout, waited) {
            self.fail(format!("PS_STALL_TIMEOUT has passed: {text}"));
        } else if barrier.pacing.is_due(self.config.stall_warning, waited) {
            self.effects.push_back(Effect::Warn(text));
        }
    }

    pub fn tick(&mut self, activity: Activity, now: Duration) {
        let pause = self.pauses.pause_before(now, self.heartbeat);
        self.last_heard = self.last_heard.map(|last_heard| (last_heard + pause).min(now));
        if let Phase::Joining { status, pacing } = &mut self.phase {
            let waited = now - self.born;
            if has_passed(self.config.start_timeout, waited) {
                let cause =
                    format!("the job did not start within {} (PS_START_TIMEOUT): {status}", seconds(waited));
                return self.fail(cause);
            } else if pacing.is_due(Some(FIRST_START_REPORT), waited) {
                self.effects
                    .push_back(Effect::Warn(format!("waiting to start for {}: {status}", seconds(waited))));
            }
        }
        let is_connected = matches!(self.phase, Phase::Joining { .. } | Phase::Running { .. });
        let Some(silence) = self.last_heard.filter(|_| is_connected).map(|last_heard| now - last_heard)
        else {
            return;
        };
        if self.config.role != Role::Scheduler && has_passed(self.config.peer_timeout, silence) {
            return self.lose(&silent_for(silence));
        }
        self.effects.push_back(Effect::Send(ToScheduler::Heartbeat(activity)));
        for (&ticket, barrier) in &self.barriers {
            let next_report = self.config.stall_warning.map(|first| barrier.pacing.next(first));
            if [next_report, self.config.stall_timeout]
                .into_iter()
                .any(|limit| has_passed(limit, now - barrier.since))
            {
                self.effects.push_back(Effect::Send(ToScheduler::Explain { ticket, group: barrier.group }));
            }
        }
    }

    /// Whether the scheduler has missed its heartbeats for `limit`.
    pub fn is_scheduler_silent(&self, limit: Duration, now: Duration) -> bool {
        !self.is_orphaned()
            && self.last_heard.is_none_or(|last_heard| now - last_heard > limit + self.heartbeat)
    }
}
