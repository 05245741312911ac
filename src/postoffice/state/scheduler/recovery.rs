//! Deaths in a running job, and the processes that take the places of the dead.

use std::sync::Arc;
use std::time::Duration;

use super::{Connection, LOCAL, Output, Peer, Phase, Scheduler, Standing};
use crate::base::id::{Group, NodeId};
use crate::diag::log::seconds;
use crate::postoffice::state::barriers::Entry;
use crate::postoffice::state::ranks::Applicant;
use crate::postoffice::state::{Pacing, has_passed};
use crate::wire::control::{Answer, Holder, Join, Slot, ToMember};

/// A member has no link to another. If that one answers the roll call, it is not dead, and the job has failed.
pub(super) struct Accusation {
    accuser: Connection,
    accused: Connection,
    call: u64,
    cause: String,
}

impl Scheduler {
    fn slot_of(&self, id: NodeId) -> &Slot {
        self.roster.as_ref().and_then(|roster| roster.slot(id)).expect("a member of a running job has a seat")
    }

    /// That very process, if it is in the job.
    pub(super) fn find_holder(&self, holder: Holder) -> Option<Connection> {
        self.find(holder.id).filter(|_| self.slot_of(holder.id).incarnation == holder.incarnation)
    }

    fn reseat(&mut self, slot: Slot, text: String) {
        Arc::make_mut(self.roster.as_mut().expect("the job has started")).reseat(&slot);
        self.broadcast(&ToMember::Changed { slot: Box::new(slot), text });
    }

    /// A member of the running job is dead. That fails the job, unless it can be replaced.
    pub(super) fn bury(&mut self, dead: Connection, cause: String, now: Duration) {
        if dead == LOCAL || !self.config.recovers {
            self.fail(cause.clone());
        } else {
            // If it is only frozen, it reads this when it wakes.
            self.dismiss(dead, Answer::Refused { reason: format!("it was given up: {cause}") });
        }
        self.findings = Default::default();
        let peer = self.peers.get_mut(&dead).expect("it was a member");
        let id = peer.id;
        peer.standing = Standing::Dead { since: now, cause: cause.clone(), pacing: Pacing::default() };
        if self.phase != Phase::Running {
            return self.outbox.push_back(Output::HangUp(dead));
        }
        let limit = self.config.recovery_timeout;
        self.due = limit.map_or(self.due, |limit| self.due.min(now + limit));
        let sequel = match limit {
            _ if self.has_passed_finalize => "The job was ending, and needs no replacement".into(),
            Some(limit) => format!("Waiting {} for its replacement (PS_RECOVERY_TIMEOUT)", seconds(limit)),
            None => "Waiting for its replacement, without a limit".into(),
        };
        self.reseat(Slot { is_dead: true, ..self.slot_of(id).clone() }, format!("{cause}. {sequel}"));
        if self.has_passed_finalize {
            self.write_off_the_dead();
        }
        self.review_spares(now);
    }

    /// Once the final barrier has passed, the dead count as having left.
    pub(super) fn write_off_the_dead(&mut self) {
        while let Some((&dead, _)) = self.peers.iter().find(|(_, peer)| peer.is_dead()) {
            self.amend_peer(dead, |peer| peer.standing = Standing::Left);
            self.announce_leave(dead);
        }
    }

    /// The member whose place this node takes, if it can take one now.
    pub(super) fn vacancy_for(&mut self, join: &Join, now: Duration) -> Option<Connection> {
        if self.phase != Phase::Running || !self.config.recovers {
            return None;
        }
        let (own, timeout) = (&join.process, self.config.heartbeat_timeout);
        let is_namesake =
            |peer: &Peer| own.worker_id.is_some() && peer.applicant.join.process.worker_id == own.worker_id;
        let has_namesake = self.rivals(join).any(|(_, peer)| is_namesake(peer));
        let is_gone = |peer: &Peer| !peer.is_present() || has_passed(timeout, now - peer.last_heard);
        let vacancies =
            self.rivals(join).filter(|(_, peer)| is_gone(peer) && (is_namesake(peer) || !has_namesake));
        let (vacancy, peer) = vacancies.min_by_key(|(_, peer)| {
            (!peer.is_dead(), peer.has_left(), peer.applicant.join.process.host != own.host, peer.id)
        })?;
        if peer.is_present() {
            let why =
                format!("it has been silent for {} (PS_HEARTBEAT_TIMEOUT)", seconds(now - peer.last_heard));
            self.expel(vacancy, &why, now);
        }
        // Another spare may have taken it at once.
        self.peers.contains_key(&vacancy).then_some(vacancy)
    }

    pub(super) fn replace(
        &mut self,
        vacancy: Connection,
        heir: Connection,
        mut applicant: Applicant,
        now: Duration,
    ) {
        let gone = self.remove_peer(vacancy);
        self.excused.remove(&vacancy);
        let (you, process) = (gone.id, applicant.join.process.clone());
        let text = format!("{you} ({process}) has taken the place of {}", gone.name());
        let incarnation = self.slot_of(you).incarnation + 1;
        self.reseat(Slot { owner: you, incarnation, is_dead: false, process }, text);

        let roster = self.roster.clone().expect("the job has started");
        applicant.slots = roster.all_slots().filter(|slot| slot.owner == you).count() as u32;
        let slots = applicant.slots as usize;
        self.add_peer(heir, applicant, you, now);
        self.send(heir, ToMember::Roster { you, heartbeat_ms: self.heartbeat_ms(), roster });
        for peer in self.peers.values().filter(|peer| peer.has_left()).map(|peer| peer.id).collect::<Vec<_>>()
        {
            self.send(heir, ToMember::Left { peer });
        }
        self.barriers.bequeath(vacancy, heir);
        self.findings = Default::default();
        self.excuse_from_the_start_barrier(heir, slots, now);
    }

    /// A replacement skips the barrier of `Start`, so those who wait there must not wait for it.
    fn excuse_from_the_start_barrier(&mut self, heir: Connection, slots: usize, now: Duration) {
        if self.has_passed_a_barrier {
            return;
        }
        if !self.has_begun_work {
            self.excused.insert(heir);
        } else if self.barriers.all_entries(Group::ALL).any(|entry| !entry.is_final) {
            // The program may have no barrier at its start. If the replacement comes to this one, it takes part.
            self.barriers.excuse(
                Group::ALL,
                heir,
                slots,
                Entry { ticket: None, is_final: false, since: now },
            );
        }
        self.settle(Group::ALL);
    }

    /// Whether others are in the barrier of `Start`, which this member skips. Its own entries are for later barriers.
    pub(super) fn is_excused(&self, group: Group, who: Connection) -> bool {
        let is_starting = |(&other, peer): (&Connection, &Peer)| {
            !peer.is_replacement && self.barriers.entries(group, other).any(|entry| !entry.is_final)
        };
        group == Group::ALL && self.excused.contains(&who) && self.peers.iter().any(is_starting)
    }

    /// Whether this member's next barrier of all nodes is that of `Finalize`, going by the scheduler's own node. `None`
    /// until that node is in it.
    #[cfg(any(test, feature = "zmq"))]
    pub fn is_next_barrier_final(&self, who: Connection) -> Option<bool> {
        let own = self.barriers.entries(Group::ALL, LOCAL).next()?;
        if self.is_excused(Group::ALL, who) { None } else { Some(own.is_final) }
    }

    /// A sentence for each replacement that is awaited.
    pub(super) fn vacancies(&self, now: Duration) -> impl Iterator<Item = String> {
        self.peers.values().filter_map(move |peer| {
            let Standing::Dead { since, cause, .. } = &peer.standing else { return None };
            Some(awaiting(now - *since, cause))
        })
    }

    pub(super) fn watch_vacancies(&mut self, now: Duration, pause: Duration) {
        let (limit, mut news) = (self.config.recovery_timeout, Vec::new());
        for peer in self.peers.values_mut().filter(|_| self.phase == Phase::Running) {
            let Standing::Dead { since, cause, pacing } = &mut peer.standing else { continue };
            *since = (*since + pause).min(now);
            if has_passed(limit, now - *since) {
                let cause = format!(
                    "{cause}. No replacement came within {} (PS_RECOVERY_TIMEOUT)",
                    seconds(now - *since)
                );
                return self.fail(cause);
            }
            self.due = limit.map_or(self.due, |limit| self.due.min(*since + limit));
            if pacing.is_due(self.config.stall_warning, now - *since) {
                news.push(ToMember::Warning { text: awaiting(now - *since, cause) });
            }
        }
        news.iter().for_each(|warning| self.broadcast(warning));
    }

    pub(super) fn accuse(&mut self, accuser: Connection, peer: Holder, cause: String) {
        if let Some(accused) = self.find_holder(peer) {
            let call = self.call_roll([accused]);
            self.accusations.push(Accusation { accuser, accused, call, cause });
        }
    }

    /// This member has just answered a roll call.
    pub(super) fn judge_accusations(&mut self, member: Connection) {
        let is_present = |who| self.peers.get(&who).is_some_and(Peer::is_present);
        self.accusations
            .retain(|accusation| is_present(accusation.accuser) && is_present(accusation.accused));
        let answered = self.peers[&member].answered;
        let upheld = self
            .accusations
            .iter()
            .find(|accusation| accusation.accused == member && accusation.call <= answered);
        if let Some(accusation) = upheld.filter(|_| self.phase == Phase::Running) {
            self.fail(accusation.cause.clone());
        }
    }
}

fn awaiting(waited: Duration, cause: &str) -> String {
    format!(
        "waiting for a replacement for {}, since {cause}. Start that node again, with the same settings",
        seconds(waited)
    )
}
