//! Links whose connections break, and links whose peers leave, die or are replaced.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use super::Office;
use crate::base::config::Role;
use crate::base::id::NodeId;
use crate::customer::JobView;
use crate::postoffice::{News, back_off};
use crate::transport::{Break, End};
use crate::van::connect::Linked;
use crate::wire::control::{Holder, Roster};

impl Office {
    pub(super) fn mend(self: &Arc<Self>, peer: Holder, broken: Break) {
        let Break { connection, address, symptom, silence } = broken;
        if self.state.lock().way.departed.contains(&peer.id) {
            // Only its goodbye can be missing.
            return self.van().forget(&*self.router, peer);
        }
        self.act(|state| {
            if !self.van().is_broken(peer, connection) {
                return;
            }
            self.router.log.verbose(1, format_args!("the link with {} has broken ({symptom})", peer.id));
            state.member.link_broke(peer, connection, symptom, silence, self.now());
            match address {
                Some(address) => self
                    .spawn_or_die(state, "ps-redial", move |office| office.redial(peer, connection, address)),
                None => state.member.await_redial(peer, self.now()),
            }
        });
    }

    fn redial(self: &Arc<Self>, peer: Holder, broken: u64, address: SocketAddr) {
        let (van, connector) = (self.van(), self.connector());
        let (began, is_moot) = (Instant::now(), || self.check().is_err() || !van.is_broken(peer, broken));
        while !is_moot() {
            match connector.redial(peer, address, &is_moot, &self.router.log) {
                Ok(Linked::Again(connection)) => {
                    self.act(|state| state.member.link_mended(peer, connection, self.now()))
                }
                Ok(Linked::Anew | Linked::Leaving) => van.forget(&*self.router, peer),
                Ok(Linked::Crossed) => back_off(began),
                Err(setback) => {
                    self.state.lock().member.cannot_mend(peer, setback);
                    back_off(began);
                }
            }
        }
    }

    /// A peer has asked through the scheduler to be dialled.
    pub(super) fn dial_back(self: &Arc<Self>, job_view: &JobView, peer: NodeId, broken: Option<u64>) {
        match (job_view.latest().holder(peer), broken) {
            (Some(peer), Some(connection)) => self.van().interrupt(&*self.router, peer, connection),
            _ => self.act(|state| self.dial_in_background(state, job_view, peer)),
        }
    }

    pub(super) fn note_end(self: &Arc<Self>, job_view: &JobView, peer: Holder, end: End) {
        let lost = |why| format!("{} was lost: {why}", job_view.describe(peer.id));
        self.act(|state| {
            state.member.forget_outage(peer);
            match end {
                End::OwnFault(what) => state.member.die(format!("{}: {what}", self.own_name())),
                _ if !job_view.is_current(peer) => {}
                End::Left => self.router.log.verbose(1, format_args!("{} has left", peer.id)),
                // The scheduler would ignore an accusation of a node that has left.
                _ if job_view.roster.recovers && state.way.departed.contains(&peer.id) => {
                    self.report_news(News::Left(peer.id))
                }
                End::Failed(cause) => state.member.blame(peer, cause),
                End::Lost(why) => state.member.blame(peer, lost(why)),
                End::Vanished(why) => state.member.link_vanished(peer, why, self.now()),
            }
        });
    }

    pub(super) fn see_off(self: &Arc<Self>, id: NodeId) {
        self.state.lock().way.departed.push(id);
        self.van().forget(&*self.router, Holder { id, incarnation: self.van().peers.incarnation(id) });
        if let Some(job_view) = self.router.job_view().filter(|_| id == NodeId::SCHEDULER) {
            self.act(|state| self.provide_wanted_links(state, job_view));
        }
    }

    /// A peer has died, or another process has taken its rank.
    pub(super) fn reseat(self: &Arc<Self>, job_view: &JobView, id: NodeId, roster: Arc<Roster>) {
        let Some(addressee) = roster.slot(id).map(|slot| Holder { id, incarnation: slot.addressee() }) else {
            return;
        };
        let earlier = Holder { id, incarnation: self.van().peers.incarnation(id) };
        let renewed = self.router.renew(job_view, addressee, &job_view.describe(id));
        *job_view.latest_roster.lock() = roster;
        self.act(|state| {
            if let Err(error) = renewed {
                return state.member.die(format!("{}: {error}", self.own_name()));
            }
            if earlier != addressee {
                // Its break may have been dealt with between the scheduler's news and this chore.
                state.member.forget_outage(earlier);
            }
            state.way.departed.retain(|&peer| peer != id);
            if self.van().is_wanted(id) || (job_view.me.role(), id.role()) == (Role::Worker, Role::Server) {
                self.provide_link(state, job_view, id);
            }
            self.accept_links(state);
        });
    }
}
