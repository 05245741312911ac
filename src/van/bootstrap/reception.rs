//! A node's listeners, and the connections that it has accepted and not yet given to the van.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use super::denial::{Complaints, Denial, GREETING_LIMIT};
use super::doorstep::{Caller, Doorstep};
use crate::backend::listen::Listener;
use crate::base::config::Config;
use crate::base::sys::Poller;
use crate::diag::log::Log;
use crate::postoffice::TURN;
use crate::postoffice::state::Connection;
use crate::van::connect::channel::Channel;
use crate::wire::control::{Answer, FlowId, LinkRequest};
use crate::wire::roster::SharedRoster;

/// Listeners have the poller's tokens from here on, and visitors the lowest.
pub(super) const FIRST_LISTENER: u64 = 1 << 62;

pub(super) enum Standing {
    /// It has sent no greeting.
    Stranger,
    /// It has asked for an echo or the status, and may ask again or go.
    Guest,
    /// It asks for a link that this node does not know of yet. Nothing more is read from it.
    Early(LinkRequest),
    /// It waits to be a further flow of a link. Until then it is a guest.
    Flow(FlowId),
    /// It talks to the scheduler.
    Member,
}

pub(super) struct Visitor {
    pub channel: Channel,
    pub origin: Option<SocketAddr>,
    pub standing: Standing,
    /// When it came, or last greeted.
    pub since: Duration,
}

#[derive(Default)]
pub(super) struct Reception {
    listeners: Vec<Listener>,
    /// Listeners that are not watched until the next tick, since accepting failed.
    resting: Vec<usize>,
    has_warned: bool,
    /// If the job has a token.
    doorstep: Option<Doorstep>,
    complaints: Complaints,
    pub visitors: BTreeMap<Connection, Visitor>,
    accepted: Connection,
    roster: SharedRoster,
}

impl Reception {
    pub fn new(poller: &Poller, listeners: Vec<Listener>, config: &Config) -> io::Result<Self> {
        listeners
            .iter()
            .zip(FIRST_LISTENER..)
            .try_for_each(|(listener, token)| poller.add(listener.as_fd(), token))?;
        let doorstep =
            config.token.clone().map(|token| Doorstep::new(token, config.num_workers + config.num_servers));
        Ok(Self { resting: Vec::with_capacity(listeners.len()), listeners, doorstep, ..Self::default() })
    }

    /// Accepts what waits at the listener with this token of the poller.
    pub fn accept(&mut self, poller: &Poller, token: u64, now: Duration, log: &Log) {
        let index = (token - FIRST_LISTENER) as usize;
        if index < self.listeners.len()
            && let Err(cause) = self.accept_some(poller, index, now, log)
        {
            poller.remove(self.listeners[index].as_fd());
            self.resting.push(index);
            if !std::mem::replace(&mut self.has_warned, true) {
                let cause = crate::base::sys::naming_the_limit(cause);
                log.warn(format_args!("cannot accept a connection, and will keep trying: {cause}"));
            }
        }
    }

    fn accept_some(&mut self, poller: &Poller, index: usize, now: Duration, log: &Log) -> io::Result<()> {
        for _ in 0..TURN {
            let Some((socket, origin)) = self.listeners[index].accept()? else { break };
            let caller = Caller::new(socket, origin, now);
            let Some(doorstep) = &mut self.doorstep else {
                self.let_in(poller, caller, now)?;
                continue;
            };
            if let Some(displaced) = doorstep.add(poller, caller)? {
                self.deny(displaced, Denial::Crowded, now, log);
            }
        }
        Ok(())
    }

    fn let_in(
        &mut self,
        poller: &Poller,
        Caller { socket, origin, .. }: Caller,
        now: Duration,
    ) -> io::Result<()> {
        self.accepted += 1;
        poller.add(socket.as_fd(), self.accepted)?;
        let visitor =
            Visitor { channel: Channel::new(socket), origin, standing: Standing::Stranger, since: now };
        self.visitors.insert(self.accepted, visitor);
        Ok(())
    }

    fn deny(&mut self, caller: Caller, denial: Denial, now: Duration, log: &Log) {
        self.complaints.log(log, caller.origin, denial, now);
        caller.turn_away(denial);
    }

    pub fn hear_caller(&mut self, poller: &Poller, token: u64, now: Duration, log: &Log) {
        match self.doorstep.as_mut().and_then(|doorstep| doorstep.hear(poller, token)) {
            // If there is no room for it, it dials again.
            Some((caller, Ok(()))) => drop(self.let_in(poller, caller, now)),
            Some((caller, Err(denial))) => self.deny(caller, denial, now, log),
            None => {}
        }
    }

    pub fn remove(&mut self, poller: &Poller, connection: Connection) -> Option<Visitor> {
        self.visitors.remove(&connection).inspect(|visitor| poller.remove(visitor.channel.as_fd()))
    }

    /// Gives a new connection the name of a member's old one, which is closed.
    pub fn rebind(&mut self, poller: &Poller, new: Connection, member: Connection) {
        self.remove(poller, member);
        let moved =
            self.remove(poller, new).filter(|visitor| poller.add(visitor.channel.as_fd(), member).is_ok());
        self.visitors.extend(moved.map(|visitor| (member, visitor)));
    }

    pub fn send(&mut self, poller: &Poller, to: Connection, answer: &Answer) {
        if let Some(Visitor { channel, .. }) = self.visitors.get_mut(&to) {
            channel.send_answer(answer, &mut self.roster);
            channel.watch_room(poller, to);
        }
    }

    pub fn turn_away(
        &mut self,
        poller: &Poller,
        connection: Connection,
        denial: Denial,
        now: Duration,
        log: &Log,
    ) {
        let Some(Visitor { mut channel, origin, .. }) = self.remove(poller, connection) else { return };
        self.complaints.log(log, origin, denial, now);
        let reason = denial.to_string();
        channel.send(&if matches!(denial, Denial::Mute) {
            Answer::Retry { reason }
        } else {
            Answer::Refused { reason }
        });
    }

    /// A request for a link that was too early, and for which `is_due` holds now.
    pub fn take_early(&mut self, is_due: impl Fn(&LinkRequest) -> bool) -> Option<(Channel, LinkRequest)> {
        let due = self.visitors.iter().find_map(|(&connection, visitor)| match &visitor.standing {
            Standing::Early(request) if is_due(request) => Some((connection, request.clone())),
            _ => None,
        });
        due.and_then(|(connection, request)| Some((self.visitors.remove(&connection)?.channel, request)))
    }

    /// The further flows of a request in their order, as far as they are there.
    pub fn take_flows(&mut self, poller: &Poller, request: &LinkRequest) -> Vec<Channel> {
        let take = |index| {
            let is_it = |visitor: &Visitor| matches!(visitor.standing, Standing::Flow(id) if id == request.flow(index));
            let (&connection, _) = self.visitors.iter().find(|(_, visitor)| is_it(visitor))?;
            Some(self.remove(poller, connection)?.channel)
        };
        (1..request.flows).map_while(take).collect()
    }

    pub fn tick(&mut self, poller: &Poller, now: Duration, log: &Log) {
        self.resting.retain(|&index| {
            poller.add(self.listeners[index].as_fd(), FIRST_LISTENER + index as u64).is_err()
        });
        while let Some(caller) =
            self.doorstep.as_mut().and_then(|doorstep| doorstep.take_overdue(poller, now))
        {
            self.deny(caller, Denial::Mute, now, log);
        }
        let is_overdue = |visitor: &Visitor| {
            !matches!(visitor.standing, Standing::Member) && now - visitor.since > GREETING_LIMIT
        };
        while let Some((&connection, visitor)) = self.visitors.iter().find(|(_, visitor)| is_overdue(visitor))
        {
            match visitor.standing {
                Standing::Stranger => self.turn_away(poller, connection, Denial::Mute, now, log),
                _ => drop(self.remove(poller, connection)),
            }
        }
    }
}
