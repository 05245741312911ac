//! What becomes of the running job when a member leaves, falls silent or dies.

use std::time::Duration;

use super::job::{Job, Phase};
use super::members::Members;
use super::peer::{Peer, Standing};
use crate::base::config::TransportChoice;
use crate::base::id::{ConnectionId, Group, LOCAL, NodeId};
use crate::postoffice::state::vacancy::Vacancy;
use crate::wire::control::{Answer, Slot, SlotState, ToMember};

/// A member of the running job has said goodbye.
pub(super) fn leave(job: &mut Job, leaver: ConnectionId, now: Duration) {
    if leaver == LOCAL {
        let lost = job.members.peers().find(|peer| peer.vacancy().is_some()).map(Peer::name);
        if let Some(name) = lost {
            return job
                .fail(format!("{name} was lost, and the scheduler has left before a replacement came"));
        }
    }
    let (id, name) = (job.members[leaver].id, job.members[leaver].name());
    job.members.mark_left(leaver);
    // The others hear first. If this scheduler dies in between, the leaver tells the next one.
    announce_leave(job, id);
    job.members.confirm_leave(leaver);
    if job.policy().writes_off(id.role()) {
        // Without a stated bound, the last worker ends the job by leaving, unless it was made to.
        if job.members.remove(leaver).is_stepping_down || job.config.min_workers.is_some() {
            check_quorum(job, &format!("{name} has left"), now);
        }
    }
    withdraw(job, leaver);
    if leaver == LOCAL {
        job.phase = Phase::Over { cause: None };
    }
}

fn announce_leave(job: &mut Job, peer: NodeId) {
    job.roster_mut().note_left(peer);
    job.members.broadcast(&ToMember::Left { peer });
}

/// Has the barriers go on without a member.
fn withdraw(job: &mut Job, gone: ConnectionId) {
    for group in job.barriers.entries().groups() {
        job.barriers.withdraw(group, gone);
    }
    job.settle_all();
}

/// An elastic job has lost a worker for this cause. If too few are left, it waits for more or fails.
pub(super) fn check_quorum(job: &mut Job, cause: &str, now: Duration) {
    if job.has_passed_finalize() {
        return;
    }
    match job.quorum.note_loss(&job.config, &job.members, job.barriers.entries(), cause, now) {
        Some(shortage) if job.config.recovers => {
            let text = format!("{shortage}. {}", Vacancy::announce(&job.config, "another"));
            job.members.broadcast(&ToMember::Warning { text });
            job.tick_by(now);
        }
        Some(shortage) => {
            let cause = format!("{shortage}. With PS_RECOVERY_TIMEOUT, it would wait for another");
            job.fail(cause);
        }
        None => {}
    }
}

/// Gives up a member of the running job. `why` calls the member "it".
pub(super) fn give_up(job: &mut Job, lost: ConnectionId, why: &str, now: Duration) {
    let cause = format!("{} was lost: {why}", job.members[lost].name());
    mark_dead(job, lost, cause, now);
}

/// Two living members have no link. That fails the job, unless it can do without one of them.
pub(super) fn part(job: &mut Job, pair: [ConnectionId; 2], cause: String, now: Duration) {
    match pair.into_iter().find(|&who| job.policy().writes_off(job.members[who].role())) {
        Some(worker) => give_up(job, worker, &cause, now),
        None => job.fail(cause),
    }
}

/// Whether a member that is silent for too long keeps its place until another process asks for it.
pub(super) fn waits_out_silence(job: &Job, who: ConnectionId) -> bool {
    let policy = job.policy();
    job.is_running()
        && policy.recovers
        && !policy.writes_off(job.members[who].role())
        && !job.has_passed_finalize()
        && job.config.transport != TransportChoice::Zmq
}

/// Opens a silent member's place to a replacement. `why` calls the member "it".
pub(super) fn mark_overdue(job: &mut Job, who: ConnectionId, why: &str, now: Duration) {
    let peer = job.members.get_mut(who).expect("it is a member");
    let (id, cause) = (peer.id, format!("{} was lost: {why}", peer.name()));
    let text = format!("{cause}. {}", Vacancy::announce(&job.config, "its replacement or its return"));
    peer.overdue = Some(Vacancy::new(cause, now));
    job.change_slot(Slot { state: SlotState::Silent, ..job.slot(id).clone() }, text);
}

/// A member has been heard. Returns whether it was overdue, and so takes its place again.
pub(super) fn note_return(job: &mut Job, who: ConnectionId) -> bool {
    let is_running = job.is_running();
    let Some(peer) = job.members.get_mut(who).filter(|peer| peer.is_present()) else { return false };
    if peer.overdue.take().is_none() || !is_running {
        return false;
    }
    let (id, text) = (peer.id, format!("{} is back, and keeps its place and its values", peer.name()));
    job.change_slot(Slot { state: SlotState::Held, ..job.slot(id).clone() }, text);
    true
}

/// A member of the running job is dead. That fails the job, unless the job can replace it or do without it.
pub(super) fn mark_dead(job: &mut Job, dead: ConnectionId, cause: String, now: Duration) {
    let (policy, id) = (job.policy(), job.members[dead].id);
    if !policy.outlives(id.role()) || dead == LOCAL && job.has_passed_finalize() {
        job.fail(cause.clone());
        job.members.hang_up(dead);
    } else if dead == LOCAL {
        return job.abandon(&format!("it has ended, saying: {cause}"));
    } else {
        // If it is only frozen, it reads this when it wakes.
        job.members.dismiss(dead, Answer::Refused { reason: format!("it was given up: {cause}") });
    }
    job.revision += 1;
    job.members.amend(dead, |peer| peer.standing = Standing::Dead(Vacancy::new(cause.clone(), now)));
    if !job.is_running() {
        return;
    }
    if policy.writes_off(id.role()) {
        job.members.remove(dead);
        let text = format!("{cause}. It is written off, and {}", describe_workers(job));
        job.change_slot(Slot { state: SlotState::Vacant, ..job.slot(id).clone() }, text);
        check_quorum(job, &cause, now);
        return withdraw(job, dead);
    }
    let sequel = match job.has_passed_finalize() {
        true => "The job was ending, and needs no replacement".into(),
        false => Vacancy::announce(&job.config, "its replacement"),
    };
    job.change_slot(Slot { state: SlotState::Dead, ..job.slot(id).clone() }, format!("{cause}. {sequel}"));
    if let Some(limit) = job.config.recovery_timeout {
        job.tick_by(now + limit);
    }
    see_off_the_lost(job, now);
}

fn describe_workers(job: &Job) -> String {
    format!("the number of workers is now {}", job.members.census().staying(Group::WORKERS))
}

/// Once the final barrier has passed, the dead and the overdue need no replacement.
pub(super) fn see_off_the_lost(job: &mut Job, now: Duration) {
    if !job.has_passed_finalize() || !job.is_running() {
        return;
    }
    let first_lost = |members: &Members| {
        members.iter().find_map(|(who, peer)| Some((who, peer.is_dead(), peer.vacancy()?.cause.clone())))
    };
    while let Some((lost, is_dead, cause)) = first_lost(&job.members) {
        if is_dead {
            job.members.mark_left(lost);
            announce_leave(job, job.members[lost].id);
            withdraw(job, lost);
        } else {
            mark_dead(job, lost, cause, now);
        }
    }
}
