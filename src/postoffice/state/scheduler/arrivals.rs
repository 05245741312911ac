//! Giving a process a place in the running job: that of a member which has gone, or a free rank of an elastic job.

use std::time::Duration;

use super::job::Job;
use super::peer::Peer;
use super::ranks::Applicant;
use crate::base::config::Role;
use crate::base::id::{ConnectionId, Group, NodeId};
use crate::wire::control::{Slot, ToMember};

/// Gives the slots of a member that has died or left to a new process.
pub(super) fn replace(
    job: &mut Job,
    vacancy: ConnectionId,
    new: ConnectionId,
    applicant: Applicant,
    now: Duration,
) {
    let gone = job.members.remove(vacancy);
    let values =
        if gone.role() == Role::Server { ". It starts empty: only tables get their values back" } else { "" };
    let text =
        format!("{} ({}) has taken the place of {}{values}", gone.id, applicant.join.process, gone.name());
    seat(job, gone.id, vacancy, new, applicant, text, now);
}

/// Gives a free rank of an elastic job to a new worker.
pub(super) fn add_worker(job: &mut Job, you: NodeId, new: ConnectionId, applicant: Applicant, now: Duration) {
    let workers = job.members.census().staying(Group::WORKERS) + 1;
    let text =
        format!("{you} ({}) has joined, and the number of workers is now {workers}", applicant.join.process);
    seat(job, you, new, new, applicant, text, now);
    job.quorum.review(&job.config, &job.members, job.barriers.entries());
    job.settle_all();
}

/// Makes a new process the member with this id, and the heir of the entries of `gone`.
fn seat(
    job: &mut Job,
    you: NodeId,
    gone: ConnectionId,
    new: ConnectionId,
    mut applicant: Applicant,
    text: String,
    now: Duration,
) {
    let incarnation = job.slot(you).incarnation + 1;
    job.change_slot(Slot { incarnation, ..Slot::first(you, applicant.join.process.clone()) }, text);
    let slots = job.roster().map_or(1, |roster| roster.slots_held_by(you));
    applicant.slots = slots as u32;
    job.members.insert(new, Peer { is_replacement: true, ..Peer::new(applicant, you, now) });
    send_roster(job, new);
    job.revision += 1;
    if job.barriers.replace(gone, new, slots, now) {
        job.settle(Group::ALL);
    }
}

/// Tells a member that has come to the running job what it has missed.
pub(super) fn send_roster(job: &mut Job, to: ConnectionId) {
    let (you, roster) = (job.members[to].id, job.roster.clone().expect("the job has started"));
    job.members.send(to, ToMember::Record(job.record.clone().into()));
    job.members.send(to, ToMember::Roster { you, heartbeat_ms: job.heartbeat_ms(), roster });
}
