//! Admitting nodes. One that finds its slot taken waits as a standby, until the holders have shown that they live.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::job::Job;
use super::members::Members;
use super::placement::{free_rank_for, has_room_for, is_ending, mismatch, objection, rivals, vacancy_for};
use super::ranks::Applicant;
use super::startup::Startup;
use super::{arrivals, departures};
use crate::base::config::Role;
use crate::base::id::ConnectionId;
use crate::base::pacing::has_passed;
use crate::base::text::seconds;
use crate::wire::control::{Answer, ControlMessage, Join, ToMember, ToScheduler};

pub(super) struct Standby {
    pub applicant: Applicant,
    pub last_heard: Duration,
    since: Duration,
    /// The roll call that its rivals must answer before it is refused.
    roll_call: Option<u64>,
}

#[derive(Default)]
pub(super) struct Admission {
    pub startup: Startup,
    standbys: BTreeMap<ConnectionId, Standby>,
}

impl Admission {
    pub fn standbys(&self) -> impl Iterator<Item = &Standby> {
        self.standbys.values()
    }

    /// The standby that has asked to join with this key.
    pub fn known_by(&self, key: u64) -> Option<ConnectionId> {
        self.standbys.iter().find(|(_, standby)| standby.applicant.join.key == key).map(|(&who, _)| who)
    }

    /// Forgets a standby. Returns false if no standby has this connection.
    pub fn forget(&mut self, who: ConnectionId) -> bool {
        self.standbys.remove(&who).is_some()
    }

    /// A node that the scheduler does not know asks to join.
    pub fn apply(&mut self, job: &mut Job, who: ConnectionId, mut applicant: Applicant, now: Duration) {
        if is_ending(job) {
            return job.members.dismiss(who, try_later());
        }
        if let Some(reason) = mismatch(job, &applicant.join) {
            return refuse(&mut job.members, who, &applicant.join, reason);
        }
        offer_origin(&mut applicant);
        self.standbys.insert(who, Standby { applicant, last_heard: now, since: now, roll_call: None });
        self.review(job, now);
        self.hear(job, who, ToScheduler::Ack, now);
    }

    /// Takes a message, if it is from a standby.
    pub fn hear(&mut self, job: &mut Job, from: ConnectionId, message: ToScheduler, now: Duration) {
        let Some(standby) = self.standbys.get_mut(&from) else { return };
        standby.last_heard = now;
        match message {
            ToScheduler::AddSlot => standby.applicant.slots += 1,
            ToScheduler::Heartbeat(_) | ToScheduler::Ack => {
                let join = &standby.applicant.join;
                let reason = if awaits_start(job, join) {
                    format!("this worker joins once the job has started: {}", self.startup.describe(job, now))
                } else {
                    let objection = objection(job, join);
                    format!("the scheduler waits to see whether a node has died, since otherwise {objection}")
                };
                let message = ToMember::Waiting { heartbeat_ms: job.heartbeat_ms(), reason };
                job.members
                    .answer(from, Answer::ControlMessage(ControlMessage { number: 0, heard: 0, message }));
            }
            _ => {
                self.forget(from);
                job.members.hang_up(from);
            }
        }
    }

    /// Drops the standbys that have fallen silent, and reviews the others.
    pub fn watch(&mut self, job: &mut Job, now: Duration, pause: Duration) {
        self.standbys.retain(|&who, standby| {
            standby.last_heard = (standby.last_heard + pause).min(now);
            let is_silent = has_passed(job.config.peer_timeout, now - standby.last_heard);
            if is_silent {
                job.members.hang_up(who);
            }
            !is_silent
        });
        self.review(job, now);
    }

    /// Admits or dismisses each standby for which that is decided. Call it when a slot may have come free, a member has
    /// answered a roll call, or the job has ended.
    pub fn review(&mut self, job: &mut Job, now: Duration) {
        for who in self.standbys.keys().copied().collect::<Vec<_>>() {
            if let Some(standby) = self.standbys.remove(&who) {
                self.review_one(job, who, standby, now);
            }
        }
    }

    fn review_one(&mut self, job: &mut Job, who: ConnectionId, mut standby: Standby, now: Duration) {
        let join = &standby.applicant.join;
        if is_ending(job) {
            return job.members.dismiss(who, try_later());
        }
        if let Some(reason) = self.startup.rebuild.clone() {
            return job.members.dismiss(who, Answer::Retry { reason });
        }
        if has_room_for(job, join) {
            self.cancel_roll_calls(join.role);
            return self.startup.admit(job, who, standby.applicant, now);
        }
        if let Some(vacancy) = self.vacate(job, join, now) {
            self.cancel_roll_calls(join.role);
            return arrivals::replace(job, vacancy, who, standby.applicant, now);
        }
        if let Some(rank) = free_rank_for(job, join) {
            self.cancel_roll_calls(join.role);
            return arrivals::add_worker(job, rank, who, standby.applicant, now);
        }
        if awaits_start(job, join) {
            standby.since = now;
        }
        // A replacement may come a little before the death that it is for, and a death can take long to show.
        let has_waited =
            !job.policy().outlives(join.role) || has_passed(job.config.peer_timeout, now - standby.since);
        if let Some(call) = standby.roll_call {
            if rivals(job, join).all(|(_, rival)| rival.answered >= call || !rival.is_present()) {
                let reason = objection(job, join);
                return refuse(&mut job.members, who, join, reason);
            }
        } else if has_waited {
            let rivals: Vec<_> = rivals(job, join).map(|(rival, _)| rival).collect();
            standby.roll_call = Some(job.members.call_roll(&rivals));
        }
        self.standbys.insert(who, standby);
    }

    /// The member whose slots this node can take now. One that is only silent is given up for it.
    fn vacate(&mut self, job: &mut Job, join: &Join, now: Duration) -> Option<ConnectionId> {
        let vacancy = vacancy_for(job, join, now)?;
        if job.members.is_present(vacancy) {
            let silence = seconds(job.members[vacancy].contact.silence(now));
            match &job.members[vacancy].overdue {
                Some(overdue) => departures::mark_dead(job, vacancy, overdue.cause.clone(), now),
                None => departures::give_up(
                    job,
                    vacancy,
                    &format!("it has been silent for {silence} (PS_HEARTBEAT_TIMEOUT)"),
                    now,
                ),
            }
            self.review(job, now);
        }
        // Another standby may have taken it in that review.
        job.members.get(vacancy).map(|_| vacancy)
    }

    /// A node of this role becomes a member. It may have died while it waited, so its rivals need a roll call that
    /// includes it.
    fn cancel_roll_calls(&mut self, role: Role) {
        for standby in self.standbys.values_mut().filter(|standby| standby.applicant.role() == role) {
            standby.roll_call = None;
        }
    }
}

/// Whether this is a further worker of an elastic job that has yet to start.
fn awaits_start(job: &Job, join: &Join) -> bool {
    job.is_joining() && job.policy().writes_off(join.role)
}

fn try_later() -> Answer {
    Answer::Retry { reason: "it still serves an earlier job, which may be ending".into() }
}

fn refuse(members: &mut Members, who: ConnectionId, join: &Join, reason: String) {
    members.warn(format!("refused a {} ({}): {reason}", join.role, join.process));
    members.dismiss(who, Answer::Refused { reason });
}

/// A node behind NAT may be reachable only at the address that the scheduler sees.
fn offer_origin(applicant: &mut Applicant) {
    let listen = &mut applicant.join.process.listen;
    let (Some(origin), Some(first)) = (applicant.origin, listen.addresses.first()) else { return };
    let is_known = |origin: IpAddr| listen.addresses.iter().any(|address| address.ip() == origin);
    if !listen.is_fixed && !origin.is_loopback() && !is_known(origin) {
        listen.addresses.push(SocketAddr::new(origin, first.port()));
    }
}
