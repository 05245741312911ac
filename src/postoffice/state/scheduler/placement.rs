//! Whether the job has a slot for a node that asks to join, and if not, why.

use std::time::Duration;

use super::job::{Job, Phase};
use super::peer::Peer;
use crate::base::config::Role;
use crate::base::id::{ConnectionId, NodeId};
use crate::base::pacing::has_passed;
use crate::base::text::list;
use crate::wire::control::Join;

/// Whether a node that comes now is most likely one of the next job, which starts faster than this one ends.
pub(super) fn is_ending(job: &Job) -> bool {
    let is_going = |peer: &Peer| peer.has_left() || peer.contact.closed.is_some();
    match job.phase() {
        Phase::Joining => false,
        Phase::Running => {
            job.has_passed_finalize()
                || !job.policy().outlives(Role::Worker) && job.members.peers().any(is_going)
        }
        Phase::Over { .. } => true,
    }
}

/// Why a node cannot be part of this job, whoever else is.
pub(super) fn mismatch(job: &Job, join: &Join) -> Option<String> {
    let counts = [
        ("DMLC_NUM_WORKER", join.workers, job.config.num_workers),
        ("DMLC_NUM_SERVER", join.servers, job.config.num_servers),
        ("DMLC_GROUP_SIZE", join.group_size.into(), job.config.group_size.into()),
    ];
    if let Some((name, its, ours)) = counts.into_iter().find(|(_, its, ours)| its != ours) {
        return Some(format!(
            "it has {name}={its}, and the scheduler has {name}={ours}. Give every node the same, or stop it if \
             it belongs to an older job"
        ));
    }
    let (role, rank, wanted) = (join.role, join.rank.unwrap_or(0), job.capacity(join.role));
    if role == Role::Scheduler && job.members.count() > 0 {
        Some("the job has a scheduler".into())
    } else if rank >= wanted {
        Some(format!("it asks for rank {rank}, and the job has {wanted} {role}s"))
    } else {
        None
    }
}

/// Whether a job that is yet to start can take this node without losing another.
pub(super) fn has_room_for(job: &Job, join: &Join) -> bool {
    let is_taken = |rank| rank >= job.wanted(join.role) || job.members.census().is_asked_for(join.role, rank);
    job.is_joining() && job.free_slots(join.role) > 0 && !join.rank.is_some_and(is_taken)
}

/// The members of which one must go for this node to have a slot.
pub(super) fn rivals<'a>(
    job: &'a Job,
    join: &Join,
) -> impl Iterator<Item = (ConnectionId, &'a Peer)> + use<'a> {
    let rank_of =
        |peer: &Peer| if job.is_joining() { peer.applicant.join.rank } else { Some(peer.id.rank()) };
    let holder = join
        .rank
        .and_then(|rank| job.members.of_role(join.role).find(|(_, peer)| rank_of(peer) == Some(rank)));
    // Once the job runs, a rank that a process holds for a further customer cannot be had.
    let takes_any = if job.is_joining() { job.free_slots(join.role) == 0 } else { join.rank.is_none() };
    job.members
        .of_role(join.role)
        .filter(move |&(rival, _)| holder.map_or(takes_any, |(holder, _)| holder == rival))
}

/// Why a node has no slot.
pub(super) fn objection(job: &Job, join: &Join) -> String {
    let (role, wanted) = (join.role, job.capacity(join.role));
    let holders = list(rivals(job, join).map(|(_, peer)| format!("({})", peer.process())));
    let is_elastic = job.policy().writes_off(role);
    match join.rank {
        Some(rank) if job.free_slots(role) > 0 || is_elastic => {
            format!("it asks for rank {rank}, which another {role} {holders} has asked for")
        }
        None if is_elastic => {
            format!("it is one worker too many: the job has PS_MAX_WORKERS={wanted}, which are {holders}")
        }
        _ => format!(
            "it is one {role} too many: it would be number {}, and the job has all {wanted} of them; its place is \
             held by {holders}. Is an older job using this port?{}",
            wanted + 1,
            if role == Role::Worker { " Further workers need PS_MAX_WORKERS on the scheduler" } else { "" }
        ),
    }
}

/// The rank that this worker can take in a running elastic job: the one that it asks for, or else that which its
/// `DMLC_WORKER_ID` has had, or else the lowest.
pub(super) fn free_rank_for(job: &Job, join: &Join) -> Option<NodeId> {
    let roster = job.roster().filter(|roster| job.is_running() && roster.policy.writes_off(join.role))?;
    let free = roster.workers.iter().filter(|slot| !slot.is_held());
    let own_id = &join.process.worker_id;
    free.filter(|slot| join.rank.is_none_or(|rank| rank == slot.owner.rank()))
        .min_by_key(|slot| own_id.is_none() || slot.process.worker_id != *own_id)
        .map(|slot| slot.owner)
}

/// The member that this node can replace now. It has died or left, is overdue, or has been silent for
/// `PS_HEARTBEAT_TIMEOUT`.
pub(super) fn vacancy_for(job: &Job, join: &Join, now: Duration) -> Option<ConnectionId> {
    if !job.is_running() || !job.config.recovers {
        return None;
    }
    let own = &join.process;
    let has_same_id = |peer: &Peer| own.worker_id.is_some() && peer.process().worker_id == own.worker_id;
    let is_id_held = rivals(job, join).any(|(_, peer)| has_same_id(peer));
    let is_gone = |peer: &Peer| {
        !peer.is_watched() || has_passed(job.config.heartbeat_timeout, peer.contact.silence(now))
    };
    let vacancies = rivals(job, join).filter(|(_, peer)| is_gone(peer) && (has_same_id(peer) || !is_id_held));
    let best = vacancies.min_by_key(|(_, peer)| {
        (!peer.is_dead(), peer.vacancy().is_none(), peer.has_left(), peer.process().host != own.host, peer.id)
    });
    best.map(|(who, _)| who)
}
