//! The scheduler's members. As in ps-lite, it dials each, and hears them all on its own socket.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::address::advice_for;
use super::{Office, State};
use crate::base::config::Config;
use crate::base::id::{Group, NodeId};
use crate::base::sys::interfaces::source_towards;
use crate::base::sys::random;
use crate::diag::log::seconds;
use crate::postoffice::state::{Connection, Disconnection, Output, Pacing, has_passed};
use crate::transport::CLOSED_WITHOUT_GOODBYE;
use crate::wire::control::{Answer, ControlMessage, Join, ToMember, ToScheduler};
use crate::zmq::codec::{Control, Entry, Extension};
use crate::zmq::envoy::{Envoy, Errand};
use crate::zmq::line::Line;
use crate::zmq::translate::process_at;
use crate::zmq::van::Arrival;

/// Names the first guest, to the scheduler and as the token of its line.
pub(super) const FIRST_GUEST: Connection = 1 << 32;
/// Every node reads it as the scheduler's id. The van's lines have "ps1", and a peer takes only one of each identity.
const IDENTITY: &str = "ps01";
const FIRST_REPORT: Duration = Duration::from_secs(10);

enum Speaker {
    /// A node of this library, with the number of its attempt to join.
    Own(u64),
    Stock(Envoy),
}

struct Guest {
    caller: Vec<u8>,
    line: Line,
    endpoint: String,
    join: Join,
    speaker: Speaker,
    /// Whether the scheduler knows of it. That waits until it can be reached.
    has_joined: bool,
    further_slots: u32,
    /// While its line has no connection.
    down: Option<Disconnection>,
    reports: Pacing,
}

impl Guest {
    fn envoy(&mut self) -> Option<&mut Envoy> {
        if let Speaker::Stock(envoy) = &mut self.speaker { Some(envoy) } else { None }
    }

    /// The line of a stock member, if it has closed. The scheduler itself watches the others.
    fn closed_stock_line(&self) -> Option<&Disconnection> {
        self.down.as_ref().filter(|_| self.has_joined && matches!(self.speaker, Speaker::Stock(_)))
    }
}

#[derive(Default)]
pub(super) struct Lobby {
    guests: BTreeMap<Connection, Guest>,
    by_caller: HashMap<Vec<u8>, Connection>,
    /// The stock nodes of the running job.
    by_id: BTreeMap<NodeId, Connection>,
    count: u64,
    /// From the start on.
    job: Option<u64>,
    last_tick: Duration,
}

impl Lobby {
    pub fn due(&self) -> Option<Duration> {
        self.guests
            .values()
            .filter_map(Guest::closed_stock_line)
            .map(|line| line.next_check(self.last_tick))
            .min()
    }

    pub fn stock_heartbeats(&self) -> impl Iterator<Item = (NodeId, Duration)> {
        self.by_id.iter().map(|(&id, connection)| {
            match self.guests.get(connection).map(|guest| &guest.speaker) {
                Some(Speaker::Stock(envoy)) => (id, envoy.last_heartbeat),
                _ => (id, Duration::ZERO),
            }
        })
    }

    fn remove(&mut self, connection: Connection) {
        if let Some(guest) = self.guests.remove(&connection) {
            self.by_caller.remove(&guest.caller);
        }
    }
}

fn entry_in(arrival: &Arrival) -> Option<&Entry> {
    let Some(Control::AddNode(entries)) = &arrival.header.control else { return None };
    entries.first().filter(|_| entries.len() == 1)
}

/// Names the node that asks to join, if that is what the message is.
pub(super) fn applicant_of(arrival: &Arrival) -> Option<String> {
    entry_in(arrival).map(|entry| format!("a {} ({})", entry.role, process_at(&entry.host, entry.port)))
}

impl Office {
    /// Refuses a node of this library that has another encoding. A stock one cannot be told.
    pub(super) fn turn_away(&self, arrival: &Arrival) {
        let (Some(entry), Some(Extension::Join { call, .. })) =
            (entry_in(arrival), &arrival.header.extension)
        else {
            return;
        };
        let (board, its, own) = (&self.way.board, arrival.wire, self.config.zmq_wire);
        let reason = format!(
            "it has PS_ZMQ_WIRE={its}, and the scheduler has PS_ZMQ_WIRE={own}. Give every node the same"
        );
        if let Ok(mut line) = board.dial(&board.endpoint(&entry.host, entry.port), IDENTITY, 0) {
            line.send_in(
                its,
                &board.aside(Extension::Answer { call: *call, answer: Answer::Refused { reason } }),
            );
        }
    }

    /// An error says why the message is dropped.
    pub(super) fn hear_guest(&self, state: &mut State, arrival: Arrival) -> Result<(), String> {
        let (lobby, now) = (&mut state.way.lobby, self.now());
        let known =
            arrival.sender.map_or(lobby.by_caller.get(&arrival.caller), |id| lobby.by_id.get(&id)).copied();
        let Some((connection, guest)) = known.and_then(|known| Some((known, lobby.guests.get_mut(&known)?)))
        else {
            return match (entry_in(&arrival), &arrival.header.extension) {
                (Some(entry), None | Some(Extension::Join { .. })) if arrival.sender.is_none() => {
                    self.greet(state, entry, &arrival)
                }
                // From one that has been dismissed, and does not know it yet.
                (_, Some(_)) => Ok(()),
                _ if known.is_some() => Ok(()),
                _ => Err("its sender is not in this job. Does it belong to an older one?".into()),
            };
        };
        match (arrival.header.control, arrival.header.extension, &mut guest.speaker) {
            (_, Some(Extension::ControlMessage(control_message)), Speaker::Own(_)) => state
                .scheduler
                .iter_mut()
                .for_each(|scheduler| scheduler.receive(connection, control_message.clone(), now)),
            (_, Some(Extension::Slot), _) => {}
            (Some(Control::AddNode(_)), None, Speaker::Stock(_)) if !guest.has_joined => {
                guest.further_slots += 1
            }
            (Some(Control::AddNode(_)), None, Speaker::Stock(envoy)) => envoy.post(ToScheduler::AddSlot),
            (Some(Control::Heartbeat(_)), None, Speaker::Stock(envoy)) => envoy.hear_heartbeat(now),
            (
                Some(Control::Barrier { group, of_instances }),
                None,
                Speaker::Stock(envoy @ Envoy { id: Some(_), .. }),
            ) => {
                let group = Group::from_number(group).filter(|group| group.contains(guest.join.role));
                envoy.enter_barrier(
                    group.ok_or("it is for a barrier that its sender is not in")?,
                    of_instances,
                );
                envoy.post_barriers(
                    state.scheduler.as_ref().and_then(|own| own.is_next_barrier_final(connection)),
                );
            }
            _ => return Err("it is out of place".into()),
        }
        self.run_envoy(state, connection);
        Ok(())
    }

    fn greet(&self, state: &mut State, entry: &Entry, arrival: &Arrival) -> Result<(), String> {
        let (lobby, board) = (&mut state.way.lobby, &self.way.board);
        let unanswerable = |cause| format!("its sender cannot be dialled: {cause}");
        let (join, speaker) = match &arrival.header.extension {
            Some(Extension::Join { call, join }) => (Join::clone(join), Speaker::Own(*call)),
            _ => {
                // It does not say how large it takes the job to be.
                let Config { num_workers: workers, num_servers: servers, group_size, .. } = self.config;
                let (key, process) = (random().map_err(unanswerable)?, process_at(&entry.host, entry.port));
                let join =
                    Join { key, role: entry.role, rank: entry.rank, workers, servers, group_size, process };
                (join, Speaker::Stock(Envoy::default()))
            }
        };
        self.router.log.verbose(1, format_args!("a {} ({}) asks to join", join.role, join.process));
        let (connection, endpoint) = (FIRST_GUEST + lobby.count, board.endpoint(&entry.host, entry.port));
        let line = board.dial(&endpoint, IDENTITY, connection).map_err(unanswerable)?;
        // A process has one port, so whoever had it is gone, and its line must not reach this one.
        let earlier =
            lobby.guests.iter().find(|(_, guest)| guest.endpoint == endpoint).map(|(&earlier, _)| earlier);
        let (caller, reports) = (arrival.caller.clone(), Pacing::default());
        let down = Some(Disconnection::new(CLOSED_WITHOUT_GOODBYE, self.now()));
        let own_address = join.process.endpoints.addresses.first().copied().and_then(source_towards);
        if let (Some(scheduler), Some(address)) = (&mut state.scheduler, own_address) {
            scheduler.note_own_address(address);
        }
        lobby.count += 1;
        lobby.by_caller.insert(caller.clone(), connection);
        let guest = Guest {
            caller,
            line,
            endpoint,
            join,
            speaker,
            has_joined: false,
            further_slots: 0,
            down,
            reports,
        };
        lobby.guests.insert(connection, guest);
        if let Some(earlier) = earlier {
            state.way.lobby.remove(earlier);
            self.expel(state, earlier, "another process has asked to join from its port");
        }
        Ok(())
    }

    fn expel(&self, state: &mut State, connection: Connection, why: &str) {
        state.scheduler.iter_mut().for_each(|scheduler| scheduler.expel(connection, why, self.now()));
    }

    pub(super) fn watch_guest(&self, state: &mut State, connection: Connection) {
        let now = self.now();
        while let (Some(guest), Some(scheduler)) =
            (state.way.lobby.guests.get_mut(&connection), &mut state.scheduler)
        {
            if !guest.line.advance() {
                return;
            }
            let (is_up, is_own) = (guest.line.is_up, matches!(guest.speaker, Speaker::Own(_)));
            let was_up = guest.down.is_none();
            if is_up {
                guest.down = None;
            } else if was_up {
                guest.down = Some(Disconnection::new(CLOSED_WITHOUT_GOODBYE, now));
            }
            match state.way.lobby.job {
                _ if is_up && !guest.has_joined => self.admit(state, connection),
                Some(job) if is_up && is_own => scheduler.rejoin(connection, job, guest.join.key, now),
                _ if was_up
                    && !is_up
                    && (is_own || guest.envoy().is_some_and(|envoy| envoy.id.is_none())) =>
                {
                    scheduler.lose(connection, CLOSED_WITHOUT_GOODBYE, now)
                }
                _ => {}
            }
        }
    }

    fn admit(&self, state: &mut State, connection: Connection) {
        let (lobby, now) = (&mut state.way.lobby, self.now());
        let guest = lobby.guests.get_mut(&connection).expect("it was just seen");
        let (join, slots) = (guest.join.clone(), guest.further_slots);
        guest.has_joined = true;
        guest.envoy().into_iter().for_each(|envoy| (0..slots).for_each(|_| envoy.post(ToScheduler::AddSlot)));
        // As in ps-lite, a stock node's silence matters only once another wants its place.
        let is_rival = |&(id, last): &(NodeId, Duration)| {
            let is_there = lobby.guests.contains_key(&lobby.by_id[&id]);
            is_there
                && id.role() == join.role
                && join.rank.is_none_or(|rank| rank == id.rank())
                && has_passed(self.config.heartbeat_timeout, now - last)
        };
        let has_vacancy = lobby.by_id.iter().any(|(id, known)| {
            id.role() == join.role && lobby.guests.get(known).is_none_or(|guest| guest.down.is_some())
        });
        if let Some((id, last)) =
            lobby.stock_heartbeats().filter(is_rival).min_by_key(|&(_, last)| last).filter(|_| !has_vacancy)
        {
            let (rival, why) = (
                lobby.by_id[&id],
                format!("it has been silent for {} (PS_HEARTBEAT_TIMEOUT)", seconds(now - last)),
            );
            self.expel(state, rival, &why);
        }
        state.scheduler.iter_mut().for_each(|scheduler| scheduler.join(connection, join.clone(), None, now));
        self.run_envoy(state, connection);
    }

    fn run_envoy(&self, state: &mut State, connection: Connection) {
        let (Some(Guest { speaker: Speaker::Stock(envoy), line, .. }), Some(scheduler)) =
            (state.way.lobby.guests.get_mut(&connection), &mut state.scheduler)
        else {
            return;
        };
        for errand in envoy.errands.drain(..) {
            match errand {
                Errand::Post(control_message) => scheduler.receive(connection, control_message, self.now()),
                Errand::Send(control) => line.send(&self.way.board.control(control, None)),
            }
        }
    }

    pub(super) fn serve_guest(&self, state: &mut State, output: Output) {
        let lobby = &mut state.way.lobby;
        let (connection, answer) = match output {
            Output::Send(connection, answer) => (connection, answer),
            Output::HangUp(connection) => return lobby.remove(connection),
            Output::Rebind { .. } => return,
        };
        let Some(guest) = lobby.guests.get_mut(&connection) else { return };
        if let Answer::ControlMessage(ControlMessage {
            message: ToMember::Roster { you, roster, .. }, ..
        }) = &answer
        {
            lobby.job = Some(roster.job);
            lobby.by_id.remove(you);
            lobby.by_id.extend(guest.envoy().map(|_| (*you, connection)));
        }
        match (&mut guest.speaker, answer) {
            // It would overtake those that the break has lost. All are sent again once there is a connection.
            (Speaker::Own(_), Answer::ControlMessage(_)) if !guest.line.is_up => {}
            (&mut Speaker::Own(call), answer) => {
                guest.line.send(&self.way.board.aside(Extension::Answer { call, answer }))
            }
            (
                Speaker::Stock(Envoy { id: None, .. }),
                Answer::Refused { reason } | Answer::Retry { reason },
            ) => {
                let Join { role, process, .. } = &guest.join;
                self.router.log.warn(format_args!(
                    "a stock {role} ({process}) has no place and cannot be told, so stop it and start it again: {reason}"
                ));
            }
            (Speaker::Stock(envoy), answer) => {
                envoy.hear_scheduler(answer, &self.config, self.now());
                self.run_envoy(state, connection);
            }
        }
    }

    pub(super) fn note_own_control_message(&self, state: &mut State, message: &ToScheduler) {
        if let ToScheduler::Barrier { group: Group::ALL, .. } = *message {
            self.for_each_envoy(state, Envoy::post_barriers);
        }
    }

    /// `change` also gets whether that node's next barrier of all nodes is the final one, if that is known.
    fn for_each_envoy(&self, state: &mut State, change: impl Fn(&mut Envoy, Option<bool>)) {
        let mut next = FIRST_GUEST;
        while let Some((&connection, guest)) = state.way.lobby.guests.range_mut(next..).next() {
            next = connection + 1;
            if guest.has_joined {
                if let (Some(envoy), Some(scheduler)) = (guest.envoy(), &state.scheduler) {
                    change(envoy, scheduler.is_next_barrier_final(connection));
                }
                self.run_envoy(state, connection);
            }
        }
    }

    pub(super) fn tick_lobby(&self, state: &mut State) {
        self.for_each_envoy(state, |envoy, _| envoy.tick());
        let (now, mut gone) = (self.now(), Vec::new());
        state.way.lobby.last_tick = now;
        for (&connection, guest) in &mut state.way.lobby.guests {
            let Some(down) = &mut guest.down else { continue };
            if let (Speaker::Stock(Envoy { id: Some(id), .. }), true) =
                (&guest.speaker, down.needs_check(now))
            {
                down.is_running = state.neighbours.is_running(*id);
            }
            let waited = now - down.since;
            let gives_up = !guest.has_joined && has_passed(self.config.peer_timeout, waited);
            if !guest.has_joined && (gives_up || guest.reports.is_due(Some(FIRST_REPORT), waited)) {
                let (Join { role, process, .. }, endpoint) = (&guest.join, &guest.endpoint);
                self.router.log.warn(format_args!(
                    "a {role} ({process}) asked to join {} ago, and cannot be reached at {endpoint}{}. {}",
                    seconds(waited),
                    if gives_up { ", so it is given up (PS_PEER_TIMEOUT)" } else { "" },
                    advice_for(endpoint)
                ));
            }
            if gives_up {
                gone.push((connection, "it cannot be reached".into()));
            }
        }
        let closed = state
            .way
            .lobby
            .guests
            .iter()
            .filter_map(|(&connection, guest)| Some((connection, guest.closed_stock_line()?)));
        gone.extend(
            closed.filter_map(|(connection, line)| Some((connection, self.verdict_on(state, line)?))),
        );
        for (connection, why) in gone {
            if self.config.recovers {
                self.expel(state, connection, &why);
            } else if let Some(envoy) = state.way.lobby.guests.get_mut(&connection).and_then(Guest::envoy) {
                envoy.post(ToScheduler::Goodbye);
                self.run_envoy(state, connection);
            }
            state.way.lobby.remove(connection);
        }
    }
}
