//! Gives the post office's state machines their sockets, their clock and a thread of their own, so that a
//! slow handler never looks like a death.

mod leaving;
mod membership;
mod neighbours;
mod procfs;
mod reports;
mod starting;
pub(crate) mod state;
mod tracing;
mod usage;
mod watch;
mod way;

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use self::neighbours::Neighbours;
use self::state::{Effect, LOCAL, Member, Output, Pacing, Scheduler};
use self::usage::UsageMeter;
use crate::base::config::Config;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::{Group, NodeId};
use crate::base::sync::{Condvar, Mutex, MutexGuard, wait_until};
use crate::base::sys::{Doorbell, Poller};
use crate::customer::{Event, Router};
use crate::diag::trace::{Trace, TraceFile};
use crate::wire::control::{ControlMessage, Fingerprint, ToScheduler};

pub(crate) use leaving::Haste;
pub(crate) use membership::{Membership, open};
pub(crate) use way::{News, Way};

/// Accepted or read in one turn, so that no connection keeps the others waiting.
pub(crate) const TURN: usize = 64;

/// Sleeps between two tries at a connection, the longer the longer they have gone on.
pub(crate) fn back_off(began: Instant) {
    std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(500)));
}

pub(crate) type FailureHook = Arc<dyn Fn(&Error) + Send + Sync>;

/// Work for the control thread that may not be done where it arises, or must keep its order with such work.
enum Chore {
    Event(Event),
    News(News),
    Fail(String),
    Quit(String),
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

pub(crate) struct State<W: Way> {
    pub member: Member,
    /// On the scheduler's node.
    pub scheduler: Option<Scheduler>,
    pub way: W::State,
    pub neighbours: Neighbours,
    usage: UsageMeter,
    /// The further customers that have no slot of their own, and have not finished.
    sharing_customers: usize,
    tickets: u64,
    /// Barriers that have ended, each with the reason if it failed.
    released: HashMap<u64, Option<String>>,
    request_reports: Pacing,
    program_reports: Pacing,
    /// Until the node has its place.
    trace_file: Option<TraceFile>,
    threads: Vec<JoinHandle<()>>,
    pub is_stopping: bool,
}

pub(crate) struct Office<W: Way> {
    pub config: Config,
    pub router: Arc<Router>,
    pub way: W,
    pub trace: Option<Arc<Trace>>,
    born: Instant,
    fingerprint: Option<Fingerprint>,
    pub fixed_address: Option<IpAddr>,
    pub poller: Poller,
    chores: Arc<Chores>,
    pub state: Mutex<State<W>>,
    /// Signals a start, an ended barrier, a lost uplink, and the closing of the router.
    changed: Condvar,
    /// Held while leaving, and true afterwards.
    has_left: Mutex<bool>,
    on_failure: FailureHook,
}

impl<W: Way> Office<W> {
    pub fn now(&self) -> Duration {
        self.born.elapsed()
    }

    /// Why the job is over for this node, if it is.
    pub fn check(&self) -> Result<()> {
        self.router.closed().cloned().map_or(Ok(()), Err)
    }

    /// Changes the state, and carries out what the state machines then ask for.
    pub fn act<R>(self: &Arc<Self>, change: impl FnOnce(&mut State<W>) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.pump(&mut state);
        result
    }

    pub fn pump(self: &Arc<Self>, state: &mut State<W>) {
        loop {
            if let Some(effect) = state.member.next_effect() {
                self.carry_out(state, effect);
                continue;
            }
            match state.scheduler.as_mut().and_then(|scheduler| scheduler.next_output()) {
                Some(Output::Send(LOCAL, answer)) => state.member.receive(answer, self.now()),
                Some(output) => W::obey(self, state, output),
                None => return,
            }
        }
    }

    fn post(&self, state: &mut State<W>, control_message: ControlMessage<ToScheduler>) {
        if control_message.number > 0 {
            self.router.log.verbose(1, format_args!("telling the scheduler: {:?}", control_message.message));
        }
        if let Some(scheduler) = &mut state.scheduler {
            scheduler.receive(LOCAL, control_message.clone(), self.now());
        }
        W::post(self, state, control_message);
    }

    /// An effect that nobody waits for wakes nobody, or threads in barriers would never be seen to sleep.
    fn carry_out(self: &Arc<Self>, state: &mut State<W>, effect: Effect) {
        match effect {
            Effect::Send(control_message) => return self.post(state, control_message),
            Effect::HangUp => W::hang_up(self, state),
            Effect::Redial => W::redial(self, state),
            Effect::Started { me, roster } => {
                roster.all_slots().for_each(|slot| state.neighbours.meet(slot));
                if let Err(error) = self.take_place(state, me, roster) {
                    state.member.die(format!("{} cannot start: {error}", self.own_name()));
                }
            }
            Effect::Released { ticket, failure } => drop(state.released.insert(ticket, failure)),
            Effect::Dial { peer, broken } => self.report_news(News::Dial { peer, broken }),
            Effect::Left(peer) => self.report_news(News::Left(peer)),
            Effect::Changed { peer, roster } => {
                if let Some(slot) = roster.slot(peer).filter(|slot| !slot.is_dead) {
                    state.neighbours.meet(slot);
                }
                self.report_news(News::Changed { peer, roster });
            }
            Effect::AskKey(key) => {
                return state
                    .member
                    .send(ToScheduler::AwaitsKey { key, is_awaited: self.router.stalls().awaits_key(key) });
            }
            Effect::AskReport => return state.member.send(ToScheduler::Report(Box::new(self.report()))),
            Effect::Warn(text) => return self.router.log.warn(text),
            Effect::Fail(cause) => self.chores.add(Chore::Fail(cause)),
            Effect::Quit(cause) => self.chores.add(Chore::Quit(cause)),
        }
        self.changed.notify_all();
    }

    /// Has the control thread act on it, outside the lock.
    pub fn report_news(&self, news: News) {
        self.chores.add(Chore::News(news));
    }

    pub fn own_name(&self) -> String {
        match self.router.job_view() {
            Some(job_view) => job_view.describe(job_view.me),
            None => format!("a {} ({})", self.config.role, self.own_process()),
        }
    }

    /// Fails the job for something that this node did or saw, and returns once its peers have been told.
    pub fn fail(self: &Arc<Self>, what: &str) {
        self.end_with(Member::fail, what);
    }

    /// The same, except that a job which can replace this node goes on without it.
    pub fn die(self: &Arc<Self>, what: &str) {
        self.end_with(Member::die, what);
    }

    fn end_with(self: &Arc<Self>, end: fn(&mut Member, String), what: &str) {
        self.act(|state| end(&mut state.member, format!("{}: {what}", self.own_name())));
        wait_until(Some(leaving::BRIEFLY), || self.check().is_err());
    }

    /// Sleeps until `poll` has a result or the job is over for this node.
    pub fn wait_for<T>(
        &self,
        mut state: MutexGuard<'_, State<W>>,
        mut poll: impl FnMut(&mut State<W>) -> Option<T>,
    ) -> Result<T> {
        loop {
            if let Some(result) = poll(&mut state) {
                return Ok(result);
            }
            self.check()?;
            state = self.changed.wait(state);
        }
    }

    /// Closes the router, and wakes those who wait here.
    fn close(&self, reason: Error) {
        self.router.close(reason);
        drop(self.state.lock());
        self.changed.notify_all();
    }

    pub fn barrier(self: &Arc<Self>, group: Group, is_final: bool) -> Result<()> {
        self.router.ready()?;
        if !group.contains(self.config.role) {
            return Err(Error::misuse(format_args!(
                "a {} cannot take part in a barrier of {group}",
                self.config.role
            )));
        }
        let _inside = self.router.barriers.enter();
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
        let mut silent = match &state.scheduler {
            Some(scheduler) => scheduler.silent_nodes(limit, now),
            None => Vec::from_iter(state.member.is_scheduler_silent(limit, now).then_some(NodeId::SCHEDULER)),
        };
        W::amend_silent_nodes(&state.way, &mut silent, limit, now);
        silent
    }
}
