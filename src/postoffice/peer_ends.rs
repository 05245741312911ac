//! What becomes of links that break or end, and of peers that leave, die or are replaced. Both backends share it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::changes::Change;
use super::coordinator::Coordinator;
use super::failure::Failure;
use crate::backend::{ControlSink, Event};
use crate::base::id::NodeId;
use crate::transport::{Break, End};
use crate::wire::control::{Holder, Roster, SlotState};

/// Only the control thread uses it.
pub(super) struct PeerEnds {
    coordinator: Arc<Coordinator>,
    /// The peers that the scheduler says have left. Their links may have more to deliver.
    departed: BTreeSet<NodeId>,
}

impl PeerEnds {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self { coordinator, departed: BTreeSet::new() }
    }

    pub fn link_broke(&self, peer: Holder, broken: Break) {
        let Coordinator { node, router, backend, .. } = &*self.coordinator;
        if self.departed.contains(&peer.id) {
            // Only its goodbye can be missing.
            return backend.forget(router, peer, true);
        }
        let is_broken = backend.mend(router, peer, &broken);
        let Break { connection, address, symptom, silence } = broken;
        node.log.verbose(1, format_args!("the link with {} has broken ({symptom})", peer.id));
        self.coordinator.act(|machines| {
            if !is_broken {
                return machines.member.link_had_broken(peer, connection, symptom);
            }
            machines.member.link_broke(peer, connection, symptom, silence, node.now());
            if address.is_none() {
                machines.member.await_redial(peer, node.now());
            }
        });
    }

    pub fn link_ended(&self, peer: Holder, end: End) {
        let node = &self.coordinator.node;
        let recovers =
            node.placement().is_some_and(|placement| placement.roster.policy.outlives(peer.id.role()));
        self.coordinator.act(|machines| {
            machines.member.forget_outage(peer);
            match end {
                End::OwnFault(what) => machines.handle(Event::Fail(what)),
                _ if !node.peers.is_current(peer) => {}
                End::Left => {
                    node.log.verbose(1, format_args!("{} has left", peer.id));
                    machines.member.note_goodbye(peer);
                }
                // The scheduler would ignore an accusation of a node that has left.
                _ if recovers && self.departed.contains(&peer.id) => {
                    machines.handle(Event::LinkOutlived(peer))
                }
                End::Failed(text) => match Failure::parse(&text) {
                    Failure::OfJob(cause) => machines.member.fail(cause.into()),
                    Failure::OfNode(cause) => machines.member.note_last_words(peer, cause.into()),
                },
                End::Lost(why) => {
                    machines.member.blame(peer, format!("{} was lost: {why}", node.name_of(peer.id)));
                }
                End::Vanished(why) => machines.member.link_vanished(peer, why, node.now()),
            }
        });
    }

    /// Deals with a peer that has left.
    pub fn see_off(&mut self, peer: NodeId) {
        let Coordinator { node, router, backend, .. } = &*self.coordinator;
        let Some(placement) = node.placement().filter(|placement| placement.roster.slot(peer).is_some())
        else {
            return;
        };
        self.departed.insert(peer);
        let is_expected = self.coordinator.read(|machines| machines.member.has_passed_finalize());
        backend.forget(router, node.peers.holder(peer), is_expected);
        if let Some(roster) = placement.note_left(peer).filter(|_| !is_expected) {
            self.announce(&roster, peer);
        }
    }

    fn announce(&self, roster: &Roster, peer: NodeId) {
        if let Some(slot) = roster.slot(peer) {
            self.coordinator.subscribers.tell(Change::of(roster, slot));
        }
    }

    /// Deals with a peer that has died or been written off, or whose rank another process has taken.
    pub fn replace(&mut self, peer: NodeId, roster: Arc<Roster>) {
        let Coordinator { node, router, backend, .. } = &*self.coordinator;
        let (Some(job_view), Some(placement), Some(slot)) =
            (router.job_view(), node.placement(), roster.slot(peer))
        else {
            return;
        };
        let earlier = node.peers.holder(peer);
        let addressee = Holder { id: peer, incarnation: slot.addressee() };
        let renewed = router.renew(job_view, addressee, &placement.describe(peer));
        placement.set_latest(roster.clone());
        if slot.state == SlotState::Vacant {
            self.departed.insert(peer);
            backend.cut(router, addressee);
        } else {
            self.departed.remove(&peer);
        }
        self.coordinator.act(|machines| {
            if earlier != addressee {
                // Its link's break may have been handled between the scheduler's news and this event.
                machines.member.forget_outage(earlier);
            }
            if let Err(error) = renewed.and_then(|()| backend.relink(router, machines, peer)) {
                machines.handle(Event::Fail(error.to_string()));
            }
        });
        self.announce(&roster, peer);
    }
}
