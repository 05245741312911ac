//! Speaks to this library's scheduler for a stock node, without sockets or a clock.

use std::collections::VecDeque;
use std::time::Duration;

use super::codec::{Control, Entry};
use super::translate::entry_of;
use crate::base::config::Config;
use crate::base::id::{Group, NodeId};
use crate::wire::control::{Activity, Answer, BarrierKind, ControlMessage, ToMember, ToScheduler};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Give this to the scheduler.
    Post(ControlMessage<ToScheduler>),
    /// Send this to the stock node.
    Send(Control),
}

struct Ticket {
    number: u64,
    group: Group,
    of_instances: bool,
    is_posted: bool,
}

#[derive(Default)]
pub(super) struct Adapter {
    /// Known once the job has started.
    pub id: Option<NodeId>,
    pub last_heartbeat: Duration,
    scheduler: Option<Entry>,
    heard: u64,
    tickets: Vec<Ticket>,
    tickets_issued: u64,
    pub actions: VecDeque<Action>,
}

impl Adapter {
    pub fn post(&mut self, message: ToScheduler) {
        self.actions.push_back(Action::Post(ControlMessage { number: 0, heard: self.heard, message }));
    }

    /// The silence of a stock node says nothing, and neither may a standstill be read into it.
    pub fn tick(&mut self) {
        self.post(ToScheduler::Heartbeat(Activity { runs_user_code: true, ..Activity::default() }));
    }

    pub fn hear_heartbeat(&mut self, now: Duration) {
        self.last_heartbeat = now;
        if let Some(own) = self.scheduler.clone() {
            self.actions.push_back(Action::Send(Control::Heartbeat(vec![own])));
        }
    }

    /// Notes an entry into a barrier, which `post_barriers` then tells the scheduler of.
    pub fn enter_barrier(&mut self, group: Group, of_instances: bool) {
        self.tickets_issued += 1;
        self.tickets.push(Ticket { number: self.tickets_issued, group, of_instances, is_posted: false });
    }

    /// A stock node does not say which barrier is that of `Finalize`. The scheduler's own node is in every barrier of
    /// all nodes, and knows: `is_final` is `None` until it has come.
    pub fn post_barriers(&mut self, is_final: Option<bool>) {
        for index in 0..self.tickets.len() {
            let Ticket { number: ticket, group, is_posted, .. } = self.tickets[index];
            let is_final = if group == Group::ALL { is_final } else { Some(false) };
            if !is_posted && let Some(is_final) = is_final {
                self.tickets[index].is_posted = true;
                let kind = BarrierKind::final_if(is_final);
                self.post(ToScheduler::Barrier { ticket, group, kind });
            }
        }
    }

    pub fn hear_scheduler(&mut self, answer: Answer, config: &Config, now: Duration) {
        // A refusal has been logged, and cannot be passed on.
        let Answer::ControlMessage(ControlMessage { number, message, .. }) = answer else { return };
        match message {
            ToMember::RollCall { call } => self.post(ToScheduler::Present { call }),
            ToMember::Roster { you, roster, .. } => {
                let entries: Vec<_> = roster.all_slots().map(|slot| entry_of(slot, config)).collect();
                (self.id, self.scheduler, self.last_heartbeat) = (Some(you), entries.last().cloned(), now);
                self.actions.push_back(Action::Send(Control::AddNode(entries)));
            }
            ToMember::Changed { slot, .. } if slot.is_held() => {
                self.actions.push_back(Action::Send(Control::AddNode(vec![entry_of(&slot, config)])))
            }
            ToMember::Released { ticket } => self.release(ticket),
            ToMember::Broken { reason, .. } => {
                let who = self.id.map_or_else(String::new, |id| id.to_string());
                let cause = format!(
                    "{reason}. {who} waits there for ever, since it is a stock node. Stop it by hand"
                );
                self.post(ToScheduler::Failed { cause });
            }
            _ => {}
        }
        if number > self.heard {
            self.heard = number;
            self.post(ToScheduler::Ack);
        }
    }

    /// One message frees all customers of a stock process, and a second would free them from their next barrier.
    fn release(&mut self, ticket: u64) {
        let Some(&Ticket { group, of_instances, .. }) = self.tickets.iter().find(|own| own.number == ticket)
        else {
            return;
        };
        self.tickets.retain(|own| own.group != group);
        self.actions.push_back(Action::Send(Control::Barrier { group: group.number(), of_instances }));
    }
}
