//! The scheduler's members. As in ps-lite, it dials each, and hears them all on its own socket.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::address::advice_for;
use super::peers::GRACE;
use super::{Office, State};
use crate::config::Config;
use crate::id::{Group, NodeId};
use crate::log::seconds;
use crate::postoffice::{Connection, Output, Pacing, has_passed};
use crate::sys::random;
use crate::van::CLOSED_WITHOUT_GOODBYE;
use crate::wire::control::{Answer, Join, Letter, ToMember, ToScheduler};
use crate::zmq::codec::{Annex, Control, Entry};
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
    further_seats: u32,
    /// Since when its line has had no connection.
    down_since: Option<Duration>,
    reports: Pacing,
}

impl Guest {
    fn envoy(&mut self) -> Option<&mut Envoy> {
        if let Speaker::Stock(envoy) = &mut self.speaker { Some(envoy) } else { None }
    }

    /// When a stock node whose connection has closed counts as gone. The scheduler itself watches the others.
    fn end_of_grace(&self) -> Option<Duration> {
        self.down_since
            .filter(|_| self.has_joined && matches!(self.speaker, Speaker::Stock(_)))
            .map(|since| since + GRACE)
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
    /// Whether the barrier of all nodes that this node is in is that of `Finalize`.
    own_barrier: Option<bool>,
}

impl Lobby {
    pub fn due(&self) -> Option<Duration> {
        self.guests.values().filter_map(Guest::end_of_grace).min()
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
        let (Some(entry), Some(Annex::Join { call, .. })) = (entry_in(arrival), &arrival.header.annex) else {
            return;
        };
        let (board, its, own) = (&self.way.board, arrival.wire, self.config.zmq_wire);
        let reason = format!(
            "it has PS_ZMQ_WIRE={its}, and the scheduler has PS_ZMQ_WIRE={own}. Give every node the same"
        );
        if let Ok(mut line) = board.dial(&board.endpoint(&entry.host, entry.port), IDENTITY, 0) {
            line.send_in(
                its,
                &board.aside(Annex::Answer { call: *call, answer: Answer::Refused { reason } }),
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
            return match (entry_in(&arrival), &arrival.header.annex) {
                (Some(entry), None | Some(Annex::Join { .. })) if arrival.sender.is_none() => {
                    self.greet(state, entry, &arrival)
                }
                // From one that has been dismissed, and does not know it yet.
                (_, Some(_)) => Ok(()),
                _ if known.is_some() => Ok(()),
                _ => Err("its sender is not in this job. Does it belong to an older one?".into()),
            };
        };
        match (arrival.header.control, arrival.header.annex, &mut guest.speaker) {
            (_, Some(Annex::Letter(letter)), Speaker::Own(_)) => state
                .scheduler
                .iter_mut()
                .for_each(|scheduler| scheduler.receive(connection, letter.clone(), now)),
            (_, Some(Annex::Seat), _) => {}
            (Some(Control::AddNode(_)), None, Speaker::Stock(Envoy { id: Some(_), .. })) => {
                return Err("a further customer asks to join, and will wait for ever, since the job is complete. Each counts \
                            as one of DMLC_NUM_WORKER"
                    .into());
            }
            (Some(Control::AddNode(_)), None, Speaker::Stock(_)) if !guest.has_joined => {
                guest.further_seats += 1
            }
            (Some(Control::AddNode(_)), None, Speaker::Stock(envoy)) => envoy.post(ToScheduler::AddSeat),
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
                envoy.post_barriers(lobby.own_barrier);
            }
            _ => return Err("it is out of place".into()),
        }
        self.run_envoy(state, connection);
        Ok(())
    }

    fn greet(&self, state: &mut State, entry: &Entry, arrival: &Arrival) -> Result<(), String> {
        let (lobby, board) = (&mut state.way.lobby, &self.way.board);
        let unanswerable = |cause| format!("its sender cannot be dialled: {cause}");
        let (join, speaker) = match &arrival.header.annex {
            Some(Annex::Join { call, join }) => (Join::clone(join), Speaker::Own(*call)),
            _ => {
                // It does not say how large it takes the job to be.
                let Config { num_workers: workers, num_servers: servers, group_size, .. } = self.config;
                let (key, process) = (random().map_err(unanswerable)?, process_at(&entry.host, entry.port));
                let join =
                    Join { key, role: entry.role, rank: entry.rank, workers, servers, group_size, process };
                (join, Speaker::Stock(Envoy::default()))
            }
        };
        self.exchange.log.verbose(1, format_args!("a {} ({}) asks to join", join.role, join.process));
        let (connection, endpoint) = (FIRST_GUEST + lobby.count, board.endpoint(&entry.host, entry.port));
        let line = board.dial(&endpoint, IDENTITY, connection).map_err(unanswerable)?;
        // A process has one port, so whoever had it is gone, and its line must not reach this one.
        let earlier =
            lobby.guests.iter().find(|(_, guest)| guest.endpoint == endpoint).map(|(&earlier, _)| earlier);
        let (caller, down_since, reports) = (arrival.caller.clone(), Some(self.now()), Pacing::default());
        lobby.count += 1;
        lobby.by_caller.insert(caller.clone(), connection);
        let guest = Guest {
            caller,
            line,
            endpoint,
            join,
            speaker,
            has_joined: false,
            further_seats: 0,
            down_since,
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
            let was_up = guest.down_since.is_none();
            guest.down_since = (!is_up).then(|| guest.down_since.unwrap_or(now));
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
        let (join, seats) = (guest.join.clone(), guest.further_seats);
        guest.has_joined = true;
        guest.envoy().into_iter().for_each(|envoy| (0..seats).for_each(|_| envoy.post(ToScheduler::AddSeat)));
        // As in ps-lite, a stock node's silence matters only once another wants its place.
        let is_rival = |&(id, last): &(NodeId, Duration)| {
            let is_there = lobby.guests.contains_key(&lobby.by_id[&id]);
            is_there
                && id.role() == join.role
                && join.rank.is_none_or(|rank| rank == id.rank())
                && has_passed(self.config.heartbeat_timeout, now - last)
        };
        let has_vacancy = lobby.by_id.iter().any(|(id, known)| {
            id.role() == join.role && lobby.guests.get(known).is_none_or(|guest| guest.down_since.is_some())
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
                Errand::Post(letter) => scheduler.receive(connection, letter, self.now()),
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
        if let Answer::Letter(Letter { message: ToMember::Roster { you, roster, .. }, .. }) = &answer {
            lobby.job = Some(roster.job);
            lobby.by_id.remove(you);
            lobby.by_id.extend(guest.envoy().map(|_| (*you, connection)));
        }
        match (&mut guest.speaker, answer) {
            // It would overtake those that the break has lost. All are sent again once there is a connection.
            (Speaker::Own(_), Answer::Letter(_)) if !guest.line.is_up => {}
            (&mut Speaker::Own(call), answer) => {
                guest.line.send(&self.way.board.aside(Annex::Answer { call, answer }))
            }
            (
                Speaker::Stock(Envoy { id: None, .. }),
                Answer::Refused { reason } | Answer::Retry { reason },
            ) => {
                let Join { role, process, .. } = &guest.join;
                self.exchange.log.warn(format_args!(
                    "a stock {role} ({process}) has no place and cannot be told, so stop it and start it again: {reason}"
                ));
            }
            (Speaker::Stock(envoy), answer) => {
                if envoy.hear_scheduler(answer, &self.config, self.now()) == Some(Group::ALL) {
                    lobby.own_barrier = None;
                }
                self.run_envoy(state, connection);
            }
        }
    }

    pub(super) fn note_own_letter(&self, state: &mut State, message: &ToScheduler) {
        if let ToScheduler::Barrier { group: Group::ALL, is_final, .. } = *message {
            state.way.lobby.own_barrier = Some(is_final);
            self.for_each_envoy(state, |envoy| envoy.post_barriers(Some(is_final)));
        }
    }

    fn for_each_envoy(&self, state: &mut State, change: impl Fn(&mut Envoy)) {
        let mut next = FIRST_GUEST;
        while let Some((&connection, guest)) = state.way.lobby.guests.range_mut(next..).next() {
            next = connection + 1;
            if guest.has_joined {
                guest.envoy().into_iter().for_each(&change);
                self.run_envoy(state, connection);
            }
        }
    }

    pub(super) fn tick_lobby(&self, state: &mut State) {
        self.for_each_envoy(state, Envoy::tick);
        let (now, mut gone) = (self.now(), Vec::new());
        for (&connection, guest) in &mut state.way.lobby.guests {
            let Some(waited) = guest.down_since.map(|since| now - since) else { continue };
            let gives_up = !guest.has_joined && has_passed(self.config.peer_timeout, waited);
            if !guest.has_joined && (gives_up || guest.reports.is_due(Some(FIRST_REPORT), waited)) {
                let (Join { role, process, .. }, endpoint) = (&guest.join, &guest.endpoint);
                self.exchange.log.warn(format_args!(
                    "a {role} ({process}) asked to join {} ago, and cannot be reached at {endpoint}{}. {}",
                    seconds(waited),
                    if gives_up { ", so it is given up (PS_PEER_TIMEOUT)" } else { "" },
                    advice_for(endpoint)
                ));
            }
            gone.extend(
                (gives_up || guest.end_of_grace().is_some_and(|end| now >= end)).then_some(connection),
            );
        }
        for connection in gone {
            if self.config.recovers {
                self.expel(state, connection, "its connection has closed");
            } else if let Some(envoy) = state.way.lobby.guests.get_mut(&connection).and_then(Guest::envoy) {
                envoy.post(ToScheduler::Goodbye);
                self.run_envoy(state, connection);
            }
            state.way.lobby.remove(connection);
        }
    }
}
