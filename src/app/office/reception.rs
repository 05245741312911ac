//! Accepted connections: strangers until they have greeted, then members, or links for the van.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use super::{Office, State};
use crate::log::Log;
use crate::postoffice::Connection;
use crate::sys::{Poller, Ready};
use crate::van::CLOSED_WITHOUT_GOODBYE;
use crate::van::channel::{Channel, GREETING_BYTES};
use crate::van::listen::Listener;
use crate::wire::control::{Greeting, LinkRequest, ToMember, ToScheduler};

/// Listeners have the poller's tokens from here on, and connections those below.
const FIRST_LISTENER: u64 = 1 << 62;
const GREETING_LIMIT: Duration = Duration::from_secs(30);
/// The longest message of a member. Only a failure's cause is of any length.
const MEMBER_MESSAGE_BYTES: usize = 1 << 20;
/// Accepted or read in one turn, so that no connection keeps the others waiting.
pub(super) const TURN: usize = 64;

struct Visitor {
    channel: Channel,
    /// When it was accepted. `None` once it has joined.
    stranger_since: Option<Duration>,
    origin: String,
    awaits_room: bool,
}

#[derive(Default)]
pub(super) struct Reception {
    listeners: Vec<Listener>,
    /// Listeners that are not watched until the next tick, since accepting failed.
    resting: Vec<usize>,
    has_warned: bool,
    visitors: BTreeMap<Connection, Visitor>,
    accepted: Connection,
    /// From peers that learnt of the job's start before this node did.
    pub early_links: Vec<(Channel, LinkRequest)>,
}

/// Why a control connection ended, with its other end as "it".
pub(super) fn loss_of(cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => CLOSED_WITHOUT_GOODBYE.into(),
        ErrorKind::InvalidData => cause.to_string(),
        _ => format!("its connection failed: {cause}"),
    }
}

impl Reception {
    pub fn new(poller: &Poller, listeners: Vec<Listener>) -> io::Result<Self> {
        listeners
            .iter()
            .zip(FIRST_LISTENER..)
            .try_for_each(|(listener, token)| poller.add(listener.as_fd(), token))?;
        Ok(Self { listeners, ..Self::default() })
    }

    fn accept(&mut self, poller: &Poller, index: usize, now: Duration) -> io::Result<()> {
        for _ in 0..TURN {
            let Some(channel) = self.listeners[index].accept()? else { break };
            self.accepted += 1;
            poller.add(channel.as_fd(), self.accepted)?;
            let origin =
                channel.addresses().map_or_else(|| "this host".into(), |(_, origin)| origin.to_string());
            self.visitors.insert(
                self.accepted,
                Visitor { channel, stranger_since: Some(now), origin, awaits_room: false },
            );
        }
        Ok(())
    }

    fn remove(&mut self, poller: &Poller, connection: Connection) -> Option<Visitor> {
        self.visitors.remove(&connection).inspect(|visitor| poller.remove(visitor.channel.as_fd()))
    }

    fn watch_room(&mut self, poller: &Poller, connection: Connection) {
        let Some(Visitor { channel, awaits_room, .. }) = self.visitors.get_mut(&connection) else { return };
        if std::mem::replace(awaits_room, channel.has_output()) != channel.has_output() {
            poller.watch_writable(channel.as_fd(), connection, *awaits_room);
        }
    }

    pub fn send(&mut self, poller: &Poller, to: Connection, message: &ToMember) {
        let Some(visitor) = self.visitors.get_mut(&to) else { return };
        visitor.channel.send(message);
        if matches!(message, ToMember::Refused { .. } | ToMember::Retry { .. }) {
            self.remove(poller, to);
        }
        self.watch_room(poller, to);
    }

    fn turn_away(&mut self, poller: &Poller, connection: Connection, reason: String, log: &Log) {
        log.warn(format_args!("closed a connection from {}: {reason}", self.visitors[&connection].origin));
        self.send(poller, connection, &ToMember::Refused { reason });
    }

    pub fn has_members(&self) -> bool {
        self.visitors.values().any(|visitor| visitor.stranger_since.is_none())
    }

    pub fn tick(&mut self, poller: &Poller, now: Duration, log: &Log) {
        self.resting.retain(|&index| {
            poller.add(self.listeners[index].as_fd(), FIRST_LISTENER + index as u64).is_err()
        });
        let is_overdue =
            |visitor: &Visitor| visitor.stranger_since.is_some_and(|since| now - since > GREETING_LIMIT);
        while let Some((&connection, _)) = self.visitors.iter().find(|(_, visitor)| is_overdue(visitor)) {
            self.turn_away(
                poller,
                connection,
                format!("it sent no greeting in {} s", GREETING_LIMIT.as_secs()),
                log,
            );
        }
    }
}

impl Office {
    pub(super) fn receive_visitors(&self, state: &mut State, Ready { token, writable, .. }: Ready) {
        let (reception, poller) = (&mut state.reception, &self.poller);
        if let Some(index) = token.checked_sub(FIRST_LISTENER).map(|index| index as usize) {
            if index < reception.listeners.len()
                && let Err(cause) = reception.accept(poller, index, self.now())
            {
                poller.remove(reception.listeners[index].as_fd());
                reception.resting.push(index);
                if !std::mem::replace(&mut reception.has_warned, true) {
                    self.exchange
                        .log
                        .warn(format_args!("cannot accept a connection, and will keep trying: {cause}"));
                }
            }
            return;
        }
        let Some(visitor) = reception.visitors.get_mut(&token) else { return };
        let is_stranger = visitor.stranger_since.is_some();
        if writable {
            visitor.channel.flush();
            reception.watch_room(poller, token);
        }
        if is_stranger { self.hear_stranger(state, token) } else { self.hear_member(state, token) }
    }

    fn hear_stranger(&self, state: &mut State, connection: Connection) {
        let (reception, poller) = (&mut state.reception, &self.poller);
        let Some(visitor) = reception.visitors.get_mut(&connection) else { return };
        let reason = match (visitor.channel.receive(GREETING_BYTES), &mut state.scheduler) {
            (Ok(None), _) => return,
            (Ok(Some(Greeting::Join(join))), Some(scheduler)) => {
                self.exchange
                    .log
                    .verbose(1, format_args!("a {} ({}) asks to join", join.role.role(), join.process));
                visitor.stranger_since = None;
                let origin = visitor.channel.addresses().map(|(_, origin)| origin.ip());
                return scheduler.join(connection, join, origin, self.now());
            }
            (Ok(Some(Greeting::Join(_))), None) => {
                format!(
                    "it wants to join a job, and this port belongs to a {}, not a scheduler",
                    self.config.role
                )
            }
            (Ok(Some(Greeting::Link(request))), _) => {
                let visitor = reception.remove(poller, connection).expect("it was just seen");
                return self.accept_link(state, visitor.channel, request);
            }
            (Err(cause), _) if cause.kind() == ErrorKind::InvalidData => cause.to_string(),
            (Err(_), _) if visitor.channel.is_between_messages() => "it hung up without a greeting".into(),
            (Err(_), _) => "it hung up in the middle of its greeting".into(),
        };
        reception.turn_away(poller, connection, reason, &self.exchange.log);
    }

    fn hear_member(&self, state: &mut State, connection: Connection) {
        let (Some(scheduler), Some(visitor)) =
            (&mut state.scheduler, state.reception.visitors.get_mut(&connection))
        else {
            return;
        };
        for _ in 0..TURN {
            match visitor.channel.receive(MEMBER_MESSAGE_BYTES) {
                Ok(None) => return,
                Ok(Some(last @ (ToScheduler::Goodbye | ToScheduler::Failed { .. }))) => {
                    scheduler.receive(connection, last, self.now())
                }
                Ok(Some(message)) => {
                    scheduler.receive(connection, message, self.now());
                    continue;
                }
                Err(cause) => scheduler.lose(connection, &loss_of(&cause)),
            }
            state.reception.remove(&self.poller, connection);
            return;
        }
    }
}
