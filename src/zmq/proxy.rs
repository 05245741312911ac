//! Answers this node's member for a stock scheduler, without sockets or a clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::codec::{Control, Entry};
use super::translate::{roster_of, slot_of};
use crate::base::config::{Config, Role, ZmqWire};
use crate::base::id::{Group, NodeId};
use crate::base::text::seconds;
use crate::wire::control::{
    Answer, ControlMessage, Holder, Process, Roster, Slot, SlotState, ToMember, ToScheduler,
};

/// The longest time between heartbeats that a member accepts.
const HEARTBEAT_MS: u32 = 1000;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Give this to the node's member.
    Tell(Answer),
    /// Send this to the stock scheduler.
    Send(Control),
}

struct Ticket {
    number: u64,
    group: Group,
    is_final: bool,
    since: Duration,
}

pub(super) struct Proxy {
    own: Entry,
    /// Known once the job has started.
    roster: Option<Roster>,
    heard: u64,
    tickets: Vec<Ticket>,
    /// Whether the next barrier of all nodes is taken for that of `Start`.
    is_starting: bool,
    pub last_heartbeat: Duration,
    pub actions: VecDeque<Action>,
}

impl Proxy {
    pub fn new(own: Entry) -> Self {
        let (tickets, last_heartbeat, actions) = Default::default();
        Self { own, roster: None, heard: 0, tickets, is_starting: true, last_heartbeat, actions }
    }

    pub fn has_started(&self) -> bool {
        self.roster.is_some()
    }

    fn tell(&mut self, message: ToMember) {
        self.actions.push_back(Action::Tell(Answer::ControlMessage(ControlMessage {
            number: 0,
            heard: self.heard,
            message,
        })));
    }

    pub fn hear_member(
        &mut self,
        control_message: ControlMessage<ToScheduler>,
        config: &Config,
        now: Duration,
    ) {
        if !self.has_started() {
            return self.hear_applicant(&control_message.message, config);
        }
        self.heard = self.heard.max(control_message.number);
        match control_message.message {
            ToScheduler::Ack => return,
            ToScheduler::Heartbeat(_) => {
                self.actions.push_back(Action::Send(Control::Heartbeat(vec![self.own.clone()])))
            }
            ToScheduler::Barrier { ticket, group, kind } => {
                let is_final = kind.is_final();
                let is_first = group == Group::ALL && std::mem::take(&mut self.is_starting);
                let of_instances = config.zmq_wire == ZmqWire::BytepsMaster && (is_first || is_final);
                self.tickets.push(Ticket { number: ticket, group, is_final, since: now });
                self.actions
                    .push_back(Action::Send(Control::Barrier { group: group.number(), of_instances }));
            }
            ToScheduler::Explain { ticket, .. } => self.explain(ticket, now),
            ToScheduler::ExplainKey { key } => {
                let text = "A stock scheduler does not say which workers have sent that key".into();
                self.tell(ToMember::KeyExplanation { key, text });
            }
            ToScheduler::Accuse { peer, cause } => self.bury(peer, &cause),
            _ => {}
        }
        self.tell(ToMember::Ack);
    }

    fn hear_applicant(&mut self, message: &ToScheduler, config: &Config) {
        let Entry { host, port, .. } = &self.own;
        match message {
            ToScheduler::AddSlot => {
                self.own.customer += 1;
                self.actions.push_back(Action::Send(Control::AddNode(vec![self.own.clone()])));
            }
            ToScheduler::Heartbeat(_) => {
                let reason = format!(
                    "this node has asked to join, and a stock scheduler answers only once the job is complete. Check that \
                     all nodes were started, that the scheduler can reach this one at {host}, port {port}, and that \
                     PS_ZMQ_WIRE={} is its encoding",
                    config.zmq_wire
                );
                self.tell(ToMember::Waiting { heartbeat_ms: HEARTBEAT_MS, reason });
            }
            _ => {}
        }
    }

    fn explain(&mut self, ticket: u64, now: Duration) {
        let Some(&Ticket { group, is_final, since, .. }) =
            self.tickets.iter().find(|own| own.number == ticket)
        else {
            return;
        };
        // A server spends the whole job in the final barrier.
        if is_final && self.own.role == Role::Server {
            return;
        }
        let what = if is_final { "Finalize".into() } else { format!("the barrier of {group}") };
        let text = format!(
            "{what} has waited {}, and a stock scheduler does not say for whom. Check that every node still runs, and \
             makes the same Barrier and Finalize calls",
            seconds(now - since)
        );
        self.tell(ToMember::Explanation { ticket, waited_ms: (now - since).as_millis() as u64, text });
    }

    fn replace_slot(&mut self, slot: Slot, text: String) {
        if let Some(roster) = &mut self.roster {
            roster.replace_slot(&slot);
        }
        self.tell(ToMember::Changed { slot: Box::new(slot), text });
    }

    fn bury(&mut self, peer: Holder, cause: &str) {
        let roster = self.roster.as_ref().filter(|roster| roster.holder(peer.id) == Some(peer));
        if let Some(slot) = roster.and_then(|roster| roster.slot(peer.id)) {
            let text = format!("{cause}. Waiting for the stock scheduler to name its replacement");
            self.replace_slot(Slot { state: SlotState::Dead, ..slot.clone() }, text);
        }
    }

    /// The stock scheduler's connection has closed.
    pub fn lose_scheduler(&mut self) {
        self.tell(ToMember::Left { peer: NodeId::SCHEDULER });
    }

    /// `process` is this one. An error says what is wrong with the message.
    pub fn hear_scheduler(
        &mut self,
        control: Control,
        config: &Config,
        process: &Process,
        now: Duration,
    ) -> Result<(), String> {
        match control {
            Control::AddNode(entries) if self.has_started() => {
                entries.iter().try_for_each(|entry| self.replace(entry))?
            }
            Control::AddNode(entries) => self.start(&entries, config, process, now)?,
            Control::Barrier { .. } => self.release(),
            Control::Heartbeat(_) => self.last_heartbeat = now,
            Control::Ack(_) => {}
        }
        Ok(())
    }

    fn start(
        &mut self,
        entries: &[Entry],
        config: &Config,
        process: &Process,
        now: Duration,
    ) -> Result<(), String> {
        let is_own = |entry: &&Entry| {
            (entry.role, &entry.host, entry.port) == (self.own.role, &self.own.host, self.own.port)
        };
        let own = entries.iter().find(is_own).ok_or("its list of nodes lacks this one")?;
        let slot = Slot { process: process.clone(), ..slot_of(own)? };
        match roster_of(entries, config) {
            Ok(mut roster) => {
                roster.replace_slot(&slot);
                (self.own, self.is_starting, self.last_heartbeat) = (own.clone(), !own.is_recovery, now);
                self.roster = Some(roster.clone());
                self.tell(ToMember::Roster {
                    you: slot.owner,
                    heartbeat_ms: HEARTBEAT_MS,
                    roster: Arc::new(roster),
                });
            }
            Err(reason) => self.actions.push_back(Action::Tell(Answer::Refused { reason })),
        }
        Ok(())
    }

    fn replace(&mut self, entry: &Entry) -> Result<(), String> {
        let new = slot_of(entry)?;
        let old = self.roster.as_ref().and_then(|roster| roster.slot(new.owner));
        let old = old.filter(|_| entry.is_recovery && entry.id != self.own.id);
        let old = old.ok_or_else(|| format!("it announces {} again, and not as a replacement", new.owner))?;
        let text = format!("{0} ({1}) has taken the place of {0} ({2})", new.owner, new.process, old.process);
        self.replace_slot(Slot { incarnation: old.incarnation + 1, ..new }, text);
        Ok(())
    }

    /// Ends the oldest barrier. A stock scheduler's release names no group, and frees every customer of the process.
    fn release(&mut self) {
        let Some(group) = self.tickets.first().map(|oldest| oldest.group) else { return };
        let released: Vec<_> = self.tickets.extract_if(.., |own| own.group == group).collect();
        for own in released {
            self.tell(ToMember::Released { ticket: own.number });
        }
    }
}
