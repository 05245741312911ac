//! Data links that are down, and how long each may stay so.

use std::collections::BTreeMap;
use std::time::Duration;

use super::effect::Effect;
use super::membership::Membership;
use crate::base::config::{Config, Role};
use crate::base::disconnection::Disconnection;
use crate::base::id::NodeId;
use crate::base::pacing::{Pacing, has_passed};
use crate::base::text::seconds;
use crate::wire::control::{Holder, ToScheduler};

/// A peer that vanishes may have died or left. If so, the scheduler's news of it is the better cause.
const NEWS_GRACE: Duration = Duration::from_millis(750);
/// The dialler may not know of a break. Mostly it does, and has dialled again by then.
const ASK_DELAY: Duration = Duration::from_millis(100);
/// Later than a killed peer takes to be known as such.
const FIRST_REPORT: Duration = Duration::from_secs(2);

pub(super) struct Outage {
    peer: Holder,
    /// The connection that broke. `None` for a link that cannot be made again.
    connection: Option<u64>,
    closed: Disconnection,
    deadline: Option<Duration>,
    /// When to ask the peer, through the scheduler, to dial again.
    asks_at: Option<Duration>,
    reports: Pacing,
}

impl Outage {
    /// A link that has ended without a goodbye, and cannot be made again.
    pub fn vanished(peer: Holder, closed: Disconnection) -> Self {
        let deadline = Some(closed.since + NEWS_GRACE);
        Self { peer, connection: None, closed, deadline, asks_at: None, reports: Pacing::default() }
    }

    /// A link whose connection has broken after this much silence.
    pub fn broken(
        peer: Holder,
        connection: u64,
        closed: Disconnection,
        silence: Duration,
        config: &Config,
    ) -> Self {
        // After a pause of this process the silence is long, and a new connection must still get its chance.
        let deadline = config
            .peer_timeout
            .map(|timeout| closed.since + timeout.saturating_sub(silence).max(timeout / 4));
        Self { connection: Some(connection), deadline, ..Self::vanished(peer, closed) }
    }

    /// The sentence begins with the peer, although the fault may lie anywhere between the two.
    fn describe(&self, own: &Membership, now: Duration) -> String {
        let setback = self.closed.setback.as_ref().map_or(String::new(), |setback| format!(" ({setback})"));
        format!(
            "{} cannot be reached from {}: their link broke {} ago ({}), and has not been made again{setback}",
            own.describe(self.peer.id),
            own.describe_self(),
            seconds(now - self.closed.since),
            self.closed.symptom
        )
    }

    /// Why the link is given up, once its deadline has passed.
    fn verdict(&self, own: &Membership, advice: &str, now: Duration) -> String {
        // While there is a scheduler, a peer that has ended without news of it may have done so for this very break.
        if self.connection.is_none() || self.closed.has_ended() && own.is_orphaned() {
            return format!("{} was lost: {}", own.describe(self.peer.id), self.closed.verdict());
        }
        let is_hastened =
            own.is_orphaned() && has_passed(own.config.reconnect_timeout, now - self.closed.since);
        let setting = if is_hastened { "PS_RECONNECT_TIMEOUT" } else { "PS_PEER_TIMEOUT" };
        format!("{} within {setting}. {advice}", self.describe(own, now))
    }
}

struct Accusation {
    peer: Holder,
    cause: String,
    retry: Retry,
}

/// What is left to try if the peer turns out to have been paused.
enum Retry {
    Nothing,
    Dial,
    Mend(Outage),
}

/// Once this node's part in the job has ended, what is left here no longer counts.
#[derive(Default)]
pub(super) struct Outages {
    open: BTreeMap<NodeId, Outage>,
    /// The peers whose links are given up, until the scheduler has judged them.
    accused: BTreeMap<NodeId, Accusation>,
    /// What this node has seen of the ends of its peers, until a scheduler has confirmed it.
    witnessed: BTreeMap<NodeId, ToScheduler>,
    /// How connections broke, until their successors are reported. Often only this end knows the cause, and a
    /// link may be made again, or break again, before that report.
    symptoms: Vec<(Holder, u64, String)>,
}

impl Outages {
    pub fn begin(&mut self, outage: Outage) {
        self.open.insert(outage.peer.id, outage);
    }

    pub fn note_symptom(&mut self, peer: Holder, connection: u64, symptom: String) {
        self.symptoms.push((peer, connection, symptom));
    }

    /// How the last connection before this one broke.
    pub fn take_symptom(&mut self, peer: Holder, connection: u64) -> Option<String> {
        let earlier = self.symptoms.extract_if(.., |(of, broken, _)| *of == peer && *broken < connection);
        earlier.last().map(|(.., symptom)| symptom)
    }

    /// Plans to ask the peer, through the scheduler, to dial again.
    pub fn await_redial(&mut self, peer: NodeId, now: Duration) {
        if let Some(outage) = self.open.get_mut(&peer) {
            outage.asks_at = Some(now + ASK_DELAY);
        }
    }

    fn of(&mut self, peer: Holder) -> Option<&mut Outage> {
        self.open.get_mut(&peer.id).filter(|outage| outage.peer == peer)
    }

    pub fn note_setback(&mut self, peer: Holder, setback: String) {
        if let Some(outage) = self.of(peer) {
            outage.closed.setback = Some(setback);
        }
    }

    pub fn forget(&mut self, peer: Holder) {
        self.open.retain(|_, outage| outage.peer != peer);
        self.symptoms.retain(|(of, ..)| *of != peer);
    }

    /// The scheduler has said that this peer has left, died or been replaced.
    pub fn settle(&mut self, peer: NodeId) {
        self.open.remove(&peer);
        self.accused.remove(&peer);
        self.witnessed.remove(&peer);
    }

    /// Keeps the news of a peer's end for a restarted scheduler.
    pub fn witness(&mut self, peer: NodeId, news: ToScheduler) {
        self.witnessed.entry(peer).or_insert(news);
    }

    /// Tells a restarted scheduler what the earlier one has not answered.
    pub fn repeat(&self, own: &mut Membership) {
        let accusations = self
            .accused
            .values()
            .map(|Accusation { peer, cause, .. }| ToScheduler::Accuse { peer: *peer, cause: cause.clone() });
        self.witnessed.values().cloned().chain(accusations).for_each(|message| own.send(message));
    }

    /// A peer was only paused, so its link gets another chance.
    pub fn note_return(&mut self, own: &mut Membership, id: NodeId, now: Duration) {
        let Some(Accusation { peer, cause, retry }) = self.accused.remove(&id) else { return };
        match retry {
            Retry::Nothing => self.blame(own, peer, cause),
            Retry::Dial => own.emit(Effect::Dial { peer: id, broken: None }),
            Retry::Mend(outage) => {
                self.begin(Outage {
                    deadline: own.config.peer_timeout.map(|timeout| now + timeout / 4),
                    ..outage
                });
            }
        }
    }

    /// Whether this node has seen that a peer's process has ended, and no scheduler has said so yet.
    pub fn has_seen_end(&self, peer: NodeId) -> bool {
        matches!(self.witnessed.get(&peer), Some(ToScheduler::Ended { .. }))
    }

    /// Ends an outage that began on an earlier connection than this one. Returns when it began.
    pub fn mend(&mut self, peer: Holder, connection: u64) -> Option<Duration> {
        match self.accused.remove(&peer.id) {
            Some(Accusation { retry: Retry::Mend(outage), .. }) => self.begin(outage),
            other => self.accused.extend(other.map(|accusation| (peer.id, accusation))),
        }
        if self.of(peer)?.connection? >= connection {
            return None;
        }
        self.open.remove(&peer.id).map(|outage| outage.closed.since)
    }

    /// Gives up the link to a peer. That fails the job, unless the peer has died and can be replaced, or the job can do
    /// without one of the two.
    pub fn blame(&mut self, own: &mut Membership, peer: Holder, cause: String) {
        self.accuse(own, peer, cause, Retry::Nothing);
    }

    /// [`blame`](Self::blame) for a link that this node has dialled in vain.
    pub fn blame_for_dial(&mut self, own: &mut Membership, peer: Holder, cause: String) {
        self.accuse(own, peer, cause, Retry::Dial);
    }

    fn accuse(&mut self, own: &mut Membership, peer: Holder, cause: String, retry: Retry) {
        if own.outlives(peer.id.role()) || own.is_dispensable() {
            self.accused.insert(peer.id, Accusation { peer, cause: cause.clone(), retry });
            own.send(ToScheduler::Accuse { peer, cause });
        } else {
            own.fail(cause);
        }
    }

    pub fn take_accused(&mut self) -> impl Iterator<Item = (NodeId, String)> + use<> {
        std::mem::take(&mut self.accused).into_iter().map(|(id, accusation)| (id, accusation.cause))
    }

    /// Without a scheduler no news of a death will come, so a link gets only the time of a control connection.
    pub fn hasten(&mut self, config: &Config, has_passed_finalize: bool, now: Duration) {
        for outage in self.open.values_mut() {
            let limit = if outage.closed.has_ended() {
                Some(Duration::ZERO)
            } else if has_passed_finalize {
                Some(NEWS_GRACE)
            } else {
                config.reconnect_timeout
            };
            outage.deadline = outage.deadline.into_iter().chain(limit.map(|limit| now + limit)).min();
        }
    }

    /// The peers about whose processes the kernel is to be asked.
    pub fn suspects(&self, now: Duration) -> impl Iterator<Item = NodeId> {
        self.open.iter().filter(move |(_, outage)| outage.closed.needs_check(now)).map(|(&peer, _)| peer)
    }

    /// Takes the kernel's answer about a peer. Returns the peer if its link is down and its process has ended.
    pub fn see_process(&mut self, id: NodeId, is_running: bool) -> Option<Holder> {
        let outage = self.open.get_mut(&id)?;
        outage.closed.is_running = Some(is_running);
        if is_running { None } else { Some(outage.peer) }
    }

    /// When an outage next needs a look.
    pub fn due(&self, last_tick: Duration) -> Option<Duration> {
        let times =
            |outage: &Outage| [outage.deadline, outage.asks_at, Some(outage.closed.next_check(last_tick))];
        self.open.values().flat_map(times).flatten().min()
    }

    /// Reports the links that stay down, and gives up those that are overdue.
    pub fn watch(&mut self, own: &mut Membership, has_passed_finalize: bool, now: Duration, pause: Duration) {
        let misses_scheduler =
            own.config.peer_timeout.is_some_and(|timeout| own.misses_scheduler(timeout / 2, now));
        let advice = if misses_scheduler {
            "The scheduler is silent too, so first check this host's own network"
        } else {
            "Check that both run, and the network and firewalls between the two"
        };
        for (id, mut outage) in std::mem::take(&mut self.open) {
            if own.has_ended() {
                return;
            }
            outage.deadline = outage.deadline.map(|deadline| deadline + pause);
            // The peer may be paused, or this node cut off. Either wait has a limit of its own.
            if outage.connection.is_some()
                && (own.is_silent(id) || misses_scheduler && own.outlives(Role::Scheduler))
            {
                outage.deadline =
                    outage.deadline.max(own.config.peer_timeout.map(|timeout| now + timeout / 4));
            }
            if outage.deadline.is_none_or(|deadline| now < deadline) {
                if outage.asks_at.take_if(|due| now >= *due).is_some() {
                    own.send(ToScheduler::Introduce { peer: id, broken: outage.connection });
                }
                if outage.reports.is_due(Some(FIRST_REPORT), now - outage.closed.since) {
                    own.warn(format!("still waiting: {}. {advice}", outage.describe(own, now)));
                }
                self.open.insert(id, outage);
            } else if has_passed_finalize && own.is_orphaned() && outage.connection.is_some() {
                // Every request has been handled. Its goodbye is all that can be missing, and nobody can pass it on.
                own.emit(Effect::Left(id));
            } else {
                let cause = outage.verdict(own, advice, now);
                let peer = outage.peer;
                self.accuse(
                    own,
                    peer,
                    cause,
                    if outage.connection.is_some() { Retry::Mend(outage) } else { Retry::Nothing },
                );
            }
        }
    }
}
