//! Runs the state machines under one lock, and carries out what they ask for before that lock is released.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::changes::Subscribers;
use super::failure::Failure;
use super::machines::Machines;
use super::reports::node_report;
use super::state::{Effect, Member, Scheduler};
use crate::backend::{
    Backend, ClientEvent, ControlSink, Event, Greeter, LinkStatus, NodeContext, Output, Placement,
};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::{LOCAL, NodeId};
use crate::base::pacing::{Pacing, has_passed};
use crate::base::sync::{Condvar, Mutex, wait_until};
use crate::base::text::{list, seconds};
use crate::customer::{JobView, Router};
use crate::diag::trace::{self, TraceFile};
use crate::wire::control::{ControlMessage, Holder, Roster, SlotState, ToScheduler};

/// For steps that take no time unless a peer or the program is stuck, and that can be done without.
pub(super) const BRIEFLY: Duration = Duration::from_secs(1);

/// Hears of the job's failure, after the peers have.
pub(crate) type FailureHook = Arc<dyn Fn(&Error) + Send + Sync>;

struct State {
    machines: Machines,
    /// Whether the backend has a connection to the scheduler, or is making one in the background.
    has_uplink: bool,
    /// Numbers this node's entries into barriers, and its questions.
    tickets: u64,
    /// Those that have ended, by ticket, each with the reason if it failed.
    released: HashMap<u64, Option<String>>,
    /// Kept until the node has its place.
    trace_file: Option<TraceFile>,
}

pub(super) struct Coordinator {
    pub node: Arc<NodeContext>,
    pub router: Arc<Router>,
    pub backend: Arc<dyn Backend<Router>>,
    pub subscribers: Subscribers,
    state: Mutex<State>,
    /// Signals a start, an ended barrier, a lost uplink, and the closing of the router.
    changed: Condvar,
    on_failure: FailureHook,
}

impl Coordinator {
    pub fn new(
        node: Arc<NodeContext>,
        router: Arc<Router>,
        backend: Arc<dyn Backend<Router>>,
        machines: Machines,
        trace_file: Option<TraceFile>,
        on_failure: FailureHook,
    ) -> Self {
        let state = State { machines, has_uplink: false, tickets: 0, released: HashMap::new(), trace_file };
        Self {
            node,
            router,
            backend,
            subscribers: Subscribers::new(),
            state: Mutex::new(state),
            changed: Condvar::default(),
            on_failure,
        }
    }

    /// Why the job is over for this node, if it is.
    pub fn check(&self) -> Result<()> {
        self.router.closed().cloned().map_or(Ok(()), Err)
    }

    pub fn read<R>(&self, look: impl FnOnce(&Machines) -> R) -> R {
        look(&self.state.lock().machines)
    }

    /// Changes the state machines, and carries out what they then ask for.
    pub fn act<R>(&self, change: impl FnOnce(&mut Machines) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state.machines);
        self.carry_out_all(&mut state);
        result
    }

    /// Ends a dial of a node that is joining.
    pub fn greet(&self, greeter: Greeter<'_>) {
        let mut state = self.state.lock();
        state.has_uplink = greeter(&mut state.machines);
        self.carry_out_all(&mut state);
    }

    fn carry_out_all(&self, state: &mut State) {
        loop {
            if let Some(effect) = state.machines.member.next_effect() {
                self.carry_out(state, effect);
                continue;
            }
            let machines = &mut state.machines;
            match machines.scheduler.as_mut().and_then(Scheduler::next_output) {
                Some(Output::Send(LOCAL, answer)) => machines.member.receive(answer, self.node.now()),
                Some(output) => self.backend.serve(machines, output),
                None => return,
            }
        }
    }

    /// Only an effect that a thread may wait for wakes it, or threads in barriers would never be seen to sleep.
    fn carry_out(&self, state: &mut State, effect: Effect) {
        let (machines, events) = (&mut state.machines, &self.node.events);
        match effect {
            Effect::Send(message) => self.post(machines, message),
            Effect::HangUp => {
                self.backend.hang_up(machines);
                state.has_uplink = false;
                self.changed.notify_all();
            }
            Effect::Redial => events.push(Event::NeedsUplink),
            Effect::Started { me, roster } => {
                roster.all_slots().for_each(|slot| machines.neighbours.meet(slot));
                if let Err(error) = self.take_place(me, roster, state.trace_file.take()) {
                    machines.member.die(format!("{} cannot start: {error}", self.node.own_name()));
                }
                self.changed.notify_all();
            }
            // The program must find the changes of the membership that came before its barrier's end.
            Effect::Released { ticket, failure }
                if self.node.placement().is_some_and(|placement| placement.roster.policy.is_elastic) =>
            {
                events.push(Event::Released { ticket, failure });
            }
            Effect::Released { ticket, failure } => {
                state.released.insert(ticket, failure);
                self.changed.notify_all();
            }
            Effect::Dial { peer, broken } => events.push(Event::DialRequested { peer, broken }),
            Effect::Left(peer) => events.push(Event::PeerLeft(peer)),
            Effect::Changed { peer, roster } => {
                if let Some(slot) = roster.slot(peer).filter(|slot| slot.is_held()) {
                    machines.neighbours.meet(slot);
                }
                events.push(Event::PeerChanged(peer, roster));
            }
            Effect::AskKey(key) => {
                machines
                    .member
                    .send(ToScheduler::AwaitsKey { key, is_awaited: self.router.stalls().awaits_key(key) });
            }
            Effect::AskReport => {
                machines.member.send(ToScheduler::Report(Box::new(node_report(&self.node, &self.router))));
            }
            Effect::Warn(text) => self.node.log.warn(text),
            Effect::Fail(cause) => events.push(Event::JobFailed(cause)),
            Effect::Quit(cause) => events.push(Event::NodeFailed(cause)),
        }
    }

    fn post(&self, machines: &mut Machines, message: ControlMessage<ToScheduler>) {
        if message.number > 0 {
            self.node.log.verbose(1, format_args!("telling the scheduler: {:?}", message.message));
        }
        if machines.scheduler.is_some() {
            machines.handle(Event::Client(LOCAL, ClientEvent::Received(message.clone())));
        }
        self.backend.post(machines, message);
    }

    fn take_place(&self, me: NodeId, roster: Arc<Roster>, trace_file: Option<TraceFile>) -> Result<()> {
        let node = &self.node;
        node.log.set_label(me);
        node.log.set_job(roster.job);
        let own =
            roster.holder(me).ok_or_else(|| Error::system("take its place", "the roster has it as dead"))?;
        if let (Some(trace), Some(file)) = (node.trace.clone(), trace_file) {
            let (roster, log) = (roster.clone(), node.log.clone());
            node.spawn("ps-trace", move || trace::write(&trace, file, own, &roster, &log))?;
        }
        node.peers.extend_to(roster.workers.len() as u32);
        self.backend.extend();
        for slot in roster.all_slots() {
            self.backend.renew(&self.router, Holder { id: slot.owner, incarnation: slot.addressee() });
            if slot.state == SlotState::Vacant {
                node.peers.set_holder(slot.holder());
                node.peers.note_left(slot.holder());
            }
        }
        let placement = Arc::new(Placement::new(own, roster));
        let job_view = JobView::new(node, placement.clone(), self.backend.clone());
        self.router.set_job_view(job_view).map_err(|cause| Error::system("set up the links", cause))?;
        // Only now may the backend deliver.
        node.set_placement(placement.clone());
        self.backend.clone().link_up(&self.router, &placement)
    }

    /// Sleeps until `poll` has a result or the job is over for this node.
    fn wait_for<T>(&self, mut poll: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        let mut state = self.state.lock();
        loop {
            if let Some(result) = poll(&mut state) {
                return Ok(result);
            }
            self.check()?;
            state = self.changed.wait(state);
        }
    }

    pub fn wait_for_placement(&self) -> Result<&Arc<Placement>> {
        self.wait_for(|_| self.node.placement())
    }

    /// Sleeps until the node has its place, or must dial the scheduler to get one. Returns whether it must dial.
    pub fn wait_for_placement_or_dial(&self) -> Result<bool> {
        self.wait_for(|State { machines, has_uplink, .. }| {
            if self.node.placement().is_some() {
                Some(false)
            } else if !*has_uplink && machines.scheduler.is_none() && machines.member.is_joining() {
                Some(true)
            } else {
                None
            }
        })
    }

    /// Has `ask` give the member a new ticket, and sleeps until that is released. Returns the reason if it has failed.
    pub fn await_release(&self, ask: impl FnOnce(&mut Member, u64)) -> Result<Option<String>> {
        let mut state = self.state.lock();
        state.tickets += 1;
        let ticket = state.tickets;
        ask(&mut state.machines.member, ticket);
        self.carry_out_all(&mut state);
        drop(state);
        self.wait_for(|state| state.released.remove(&ticket))
    }

    pub fn release(&self, ticket: u64, failure: Option<String>) {
        self.state.lock().released.insert(ticket, failure);
        self.changed.notify_all();
    }

    /// The peers whose links have a status that `matches`.
    pub fn peers_where(&self, matches: impl Fn(&LinkStatus) -> bool) -> Vec<NodeId> {
        self.backend.link_statuses().into_iter().filter(matches).map(|link| link.peer).collect()
    }

    /// Sleeps until `peers` lists nobody, the job is over, or no byte has moved for `limit`. Says meanwhile
    /// whom it waits for.
    pub fn wait_for_peers(
        &self,
        what: &str,
        limit: Option<Duration>,
        mut peers: impl FnMut() -> Vec<NodeId>,
    ) {
        let (began, mut reports) = (Instant::now(), Pacing::default());
        let (mut moved, mut last_moved) = (self.backend.movement(), began);
        wait_until(None, || {
            let peers = peers();
            if peers.is_empty() || self.check().is_err() {
                return true;
            }
            let movement = self.backend.movement();
            if movement != moved {
                (moved, last_moved) = (movement, Instant::now());
            }
            let gives_up = has_passed(limit, last_moved.elapsed());
            if gives_up || reports.is_due(self.node.config.stall_warning, began.elapsed()) {
                let names = list(peers.into_iter().map(|peer| self.node.name_of(peer)));
                let waited = seconds(began.elapsed());
                let outcome = if gives_up { ", and gives up (PS_PEER_TIMEOUT)" } else { "" };
                self.node.log.warn(format_args!("{what} {names} since {waited} ago{outcome}"));
            }
            gives_up
        });
    }

    /// Ends this node's part for something that it did or saw, and returns once its peers have been told.
    pub fn end_with(&self, end: fn(&mut Member, String), what: &str) {
        self.act(|machines| end(&mut machines.member, format!("{}: {what}", self.node.own_name())));
        wait_until(Some(BRIEFLY), || self.check().is_err());
    }

    /// Peers learn the cause before the program does. Were it to crash on the error first, they would blame it.
    pub fn conclude_failure(&self, failure: Failure<'_>) {
        let error = Error::new(ErrorKind::JobFailed, failure);
        self.node.log.error(&error);
        if self.router.job_view().is_some() {
            self.backend.say_goodbye(&self.router, Some(error.message()));
        }
        // The process may be about to end without leaving.
        if let Some(trace) = self.router.trace() {
            wait_until(Some(BRIEFLY), || trace.flush());
        }
        self.close(error.clone());
        (self.on_failure)(&error);
    }

    /// Closes the router, and wakes the threads that wait here.
    pub fn close(&self, reason: Error) {
        self.node.set_over();
        self.router.close(reason);
        self.subscribers.close();
        // A waiter that has not seen the router closed holds the lock until it sleeps.
        drop(self.state.lock());
        self.changed.notify_all();
    }

    /// Ends the node's threads, and then its connections.
    pub fn stop(&self) {
        self.state.lock().trace_file = None;
        self.subscribers.close();
        self.node.threads.stop(|| {
            self.node.events.doorbell.ring();
            self.router.stop_deferred_sends();
            self.backend.stop();
            if let Some(trace) = &self.node.trace {
                trace.close();
            }
        });
        self.backend.close();
    }
}
