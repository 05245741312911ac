//! Gives the post office's state machines their sockets, their clock and a thread of their own, so that a
//! slow handler never looks like a death.

mod leaving;
mod linking;
mod reception;
mod starting;
mod watch;

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use self::linking::Dial;
use self::reception::Reception;
use crate::config::Config;
use crate::customer::{Event, Exchange};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{Group, NodeId};
use crate::postoffice::{Effect, LOCAL, Member, Pacing, Scheduler};
use crate::sync::{Condvar, Mutex, MutexGuard};
use crate::sys::{Doorbell, Poller};
use crate::van::channel::Channel;
use crate::van::connect::Connector;
use crate::van::wait_until;
use crate::wire::control::{LocalEndpoint, ToScheduler};

pub(crate) use leaving::Haste;

pub(crate) type FailureHook = Arc<dyn Fn(&Error) + Send + Sync>;

/// The poller's token for the connection to the scheduler.
const UPLINK: u64 = u64::MAX;
/// A peer that vanishes or cannot be dialled may have failed or left. If so, that news is the better cause.
const NEWS_GRACE: Duration = Duration::from_millis(300);

/// Work for the control thread that may not be done where it arises.
enum Chore {
    Event(Event),
    Forget(NodeId),
    Fail(String),
}

struct Chores {
    queue: Mutex<VecDeque<Chore>>,
    doorbell: Doorbell,
}

impl Chores {
    fn add(&self, chore: Chore) {
        self.queue.lock().push_back(chore);
        self.doorbell.ring();
    }
}

struct State {
    member: Member,
    /// On the scheduler's node.
    scheduler: Option<Scheduler>,
    uplink: Option<Channel>,
    /// Where the scheduler was reached.
    root: Option<SocketAddr>,
    reception: Reception,
    /// How many customers have asked for a seat.
    seats: u32,
    dialled: HashMap<NodeId, Dial>,
    tickets: u64,
    /// Barriers that have ended, each with the reason if it failed.
    released: HashMap<u64, Option<String>>,
    request_reports: Pacing,
    program_reports: Pacing,
    threads: Vec<JoinHandle<()>>,
    /// When a link vanished, and what to blame unless a better cause is heard of.
    suspicion: Option<(Instant, String)>,
    is_leaving: bool,
    is_stopping: bool,
}

pub(crate) struct Office {
    pub config: Config,
    exchange: Arc<Exchange>,
    born: Instant,
    fixed_address: Option<IpAddr>,
    same_host: Option<LocalEndpoint>,
    connector: OnceLock<Connector>,
    poller: Poller,
    chores: Arc<Chores>,
    state: Mutex<State>,
    /// Signals a start, an ended barrier, a lost uplink, and the closing of the exchange.
    changed: Condvar,
    /// Held while leaving, and true afterwards.
    has_left: Mutex<bool>,
    on_failure: FailureHook,
}

impl Office {
    fn now(&self) -> Duration {
        self.born.elapsed()
    }

    /// Why the job is over for this node, if it is.
    fn check(&self) -> Result<()> {
        self.exchange.closed().cloned().map_or(Ok(()), Err)
    }

    /// Changes the state, and carries out what the state machines then ask for.
    fn act<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.pump(&mut state);
        result
    }

    fn pump(self: &Arc<Self>, state: &mut State) {
        loop {
            if let Some(effect) = state.member.effects.pop_front() {
                self.carry_out(state, effect);
            } else if let Some((to, message)) =
                state.scheduler.as_mut().and_then(|scheduler| scheduler.outbox.pop_front())
            {
                if to == LOCAL {
                    state.member.receive(message, self.now());
                } else {
                    state.reception.send(&self.poller, to, &message);
                }
            } else {
                return;
            }
        }
    }

    fn tell_scheduler(&self, state: &mut State, message: ToScheduler) {
        if !matches!(message, ToScheduler::Heartbeat(_) | ToScheduler::Explain { .. }) {
            self.exchange.log.verbose(1, format_args!("telling the scheduler: {message:?}"));
        }
        if let Some(scheduler) = &mut state.scheduler {
            scheduler.receive(LOCAL, message, self.now());
        } else if let Some(uplink) = &mut state.uplink {
            // What the socket does not take goes with the next heartbeat.
            uplink.send(&message);
        }
    }

    fn carry_out(self: &Arc<Self>, state: &mut State, effect: Effect) {
        match effect {
            Effect::Send(message) => return self.tell_scheduler(state, message),
            Effect::HangUp => drop(state.uplink.take().inspect(|uplink| self.poller.remove(uplink.as_fd()))),
            Effect::Started { me, roster } => {
                if let Err(error) = self.take_place(state, me, roster) {
                    state.member.fail(format!("{} cannot start: {error}", self.own_name()));
                }
            }
            Effect::Released { ticket, failure } => drop(state.released.insert(ticket, failure)),
            Effect::Dial(peer) => self.dial_in_background(state, peer),
            Effect::Left(peer) => self.chores.add(Chore::Forget(peer)),
            Effect::Warn(text) => self.exchange.log.warn(text),
            Effect::Fail(cause) => self.chores.add(Chore::Fail(cause)),
        }
        self.changed.notify_all();
    }

    fn own_name(&self) -> String {
        match self.exchange.wiring() {
            Some(wiring) => wiring.roster.describe(wiring.me),
            None => format!("a {} ({})", self.config.role, self.own_process()),
        }
    }

    /// Fails the job for something that this node did or saw, and returns once its peers have been told.
    pub fn fail(self: &Arc<Self>, what: &str) {
        self.act(|state| state.member.fail(format!("{}: {what}", self.own_name())));
        wait_until(Some(leaving::BRIEFLY), || self.check().is_err());
    }

    /// Sleeps until `poll` has a result or the job is over for this node.
    fn wait_for<T>(
        &self,
        mut state: MutexGuard<'_, State>,
        mut poll: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        loop {
            if let Some(result) = poll(&mut state) {
                return Ok(result);
            }
            self.check()?;
            state = self.changed.wait(state);
        }
    }

    /// Closes the exchange, and wakes those who wait here.
    fn close(&self, reason: Error) {
        self.exchange.close(reason);
        drop(self.state.lock());
        self.changed.notify_all();
    }

    pub fn barrier(self: &Arc<Self>, group: Group, is_final: bool) -> Result<()> {
        self.exchange.ready()?;
        if !group.contains(self.config.role) {
            return Err(Error::misuse(format_args!(
                "a {} cannot take part in a barrier of {group}",
                self.config.role
            )));
        }
        let ticket = self.act(|state| {
            state.tickets += 1;
            state.member.enter_barrier(state.tickets, group, is_final, self.now());
            state.tickets
        });
        let failure = self.wait_for(self.state.lock(), |state| state.released.remove(&ticket))?;
        failure.map_or(Ok(()), |reason| Err(Error::new(ErrorKind::PeerLeft, reason)))
    }

    /// The nodes that this one watches and has not heard from for `limit`.
    pub fn silent_nodes(&self, limit: Duration) -> Vec<NodeId> {
        let (state, now) = (self.state.lock(), self.now());
        match &state.scheduler {
            Some(scheduler) => scheduler.silent_nodes(limit, now),
            None => state
                .member
                .is_scheduler_silent(limit, now)
                .then_some(NodeId::SCHEDULER)
                .into_iter()
                .collect(),
        }
    }
}
