//! A node's state machines, and which of their inputs each event is.

use std::sync::Arc;
use std::time::Duration;

use super::neighbours::Neighbours;
use super::state::{Member, Scheduler};
use crate::backend::{ClientEvent, ControlSink, Event, NodeContext, UplinkEvent};
use crate::base::id::{ConnectionId, NodeId};
use crate::wire::control::{Activity, ToScheduler};

pub(super) struct Machines {
    node: Arc<NodeContext>,
    pub member: Member,
    /// Only on the scheduler's node.
    pub scheduler: Option<Scheduler>,
    pub neighbours: Neighbours,
}

impl Machines {
    /// `job` is the id of a new job, if this node is its scheduler.
    pub fn new(node: Arc<NodeContext>, job: Option<u64>, neighbours: Neighbours) -> Self {
        let config = &node.config;
        let scheduler =
            job.map(|job| Scheduler::new(config.clone(), job, node.process.clone(), Duration::ZERO));
        let mut member = Member::new(config.clone(), Duration::ZERO);
        member.set_own_name(node.own_name());
        Self { node, member, scheduler, neighbours }
    }

    /// When `tick` must next be called.
    pub fn due(&self) -> Duration {
        let due = self.member.due();
        self.scheduler.as_ref().map_or(due, |scheduler| due.min(scheduler.due()))
    }

    pub fn tick(&mut self, activity: Activity, now: Duration) {
        self.check_suspects(now);
        self.member.tick(activity, now);
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.tick(now);
        }
    }

    /// Asks the kernel about the peers whose connections are down.
    fn check_suspects(&mut self, now: Duration) {
        if let Some(scheduler) = &mut self.scheduler {
            for peer in scheduler.suspects(now) {
                if let Some(is_running) = self.neighbours.is_running(peer) {
                    scheduler.see_process(peer, is_running, now);
                }
            }
        }
        for peer in self.member.suspects(now) {
            if let Some(is_running) = self.neighbours.is_running(peer) {
                self.member.see_process(peer, is_running, now);
            }
        }
    }

    /// The nodes that this one watches and has not heard from for `limit`.
    pub fn silent_nodes(&self, limit: Duration) -> Vec<NodeId> {
        let now = self.node.now();
        match &self.scheduler {
            Some(scheduler) => scheduler.silent_nodes(limit, now),
            None if self.member.is_scheduler_silent(limit, now) => vec![NodeId::SCHEDULER],
            None => Vec::new(),
        }
    }

    /// The nodes that may have missed this node's last control message.
    pub fn unconfirmed(&self) -> Vec<NodeId> {
        let mut nodes: Vec<_> = self.scheduler.iter().flat_map(Scheduler::unconfirmed).collect();
        if self.member.is_parting() {
            nodes.push(NodeId::SCHEDULER);
        }
        nodes
    }

    fn feed_member(&mut self, event: UplinkEvent, now: Duration) {
        let member = &mut self.member;
        match event {
            UplinkEvent::Connected => member.connected(now),
            UplinkEvent::Received(answer) => member.receive(answer, now),
            UplinkEvent::Lost(why) => member.lose(&why, now),
            UplinkEvent::Violated(why) => member.distrust(&why, now),
            UplinkEvent::Unreached(why) => member.cannot_connect(&why),
            UplinkEvent::PathFaulty(fault) => member.cannot_use_path(&fault),
            UplinkEvent::Refused(reason) => member.refused(&reason),
            UplinkEvent::Unfit(reason) => member.refuse(&reason),
        }
    }

    fn feed_scheduler(&mut self, client: ConnectionId, event: ClientEvent, now: Duration) {
        let Some(scheduler) = &mut self.scheduler else { return };
        match event {
            ClientEvent::Join(join, origin) => scheduler.join(client, *join, origin, now),
            ClientEvent::Rejoin { job, key } => scheduler.rejoin(client, job, key, now),
            ClientEvent::AskStatus => scheduler.inspect(client, now),
            ClientEvent::Received(message) => scheduler.receive(client, message, now),
            ClientEvent::Lost(why) => scheduler.lose(client, &why, now),
            ClientEvent::Expelled(why) => scheduler.expel(client, &why, now),
        }
    }
}

impl ControlSink for Machines {
    fn handle(&mut self, event: Event) {
        let now = self.node.now();
        match event {
            Event::Uplink(event) => self.feed_member(event, now),
            Event::Client(client, event) => self.feed_scheduler(client, event, now),
            Event::ReachedAt(address) => {
                if let Some(scheduler) = &mut self.scheduler {
                    scheduler.note_own_address(address);
                }
            }
            Event::NeedsIntroduction(peer) => self.member.send(ToScheduler::Introduce { peer, broken: None }),
            Event::LinkMended(peer, connection) => self.member.link_mended(peer, connection, now),
            Event::CannotMend(peer, setback) => self.member.cannot_mend(peer, setback),
            Event::PeerUnreachable(peer, cause) => self.member.blame_for_dial(peer, cause),
            Event::PeerExited(peer) => self.member.report_end(peer),
            Event::Fail(what) => self.member.die(format!("{}: {what}", self.node.own_name())),
            // These call the backend or the router, so they wait until the control thread holds no lock.
            Event::NeedsUplink
            | Event::NeedsLink(_)
            | Event::DialRequested { .. }
            | Event::LinkBroke(..)
            | Event::LinkEnded(..)
            | Event::PeerLeft(_)
            | Event::LinkOutlived(_)
            | Event::PeerChanged(..)
            | Event::Released { .. }
            | Event::NeedsGpuThread
            | Event::HeldBack
            | Event::JobFailed(_)
            | Event::NodeFailed(_) => self.node.events.push(event),
        }
    }

    fn is_joining(&self) -> bool {
        self.member.is_joining()
    }

    fn is_orphaned(&self) -> bool {
        self.member.is_orphaned()
    }

    fn has_passed_finalize(&self) -> bool {
        self.member.has_passed_finalize()
    }

    fn is_running(&self, peer: NodeId) -> Option<bool> {
        self.neighbours.is_running(peer)
    }

    fn is_next_barrier_final(&self, member: ConnectionId) -> Option<bool> {
        self.scheduler.as_ref()?.is_next_barrier_final(member)
    }
}
