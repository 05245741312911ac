//! Making a running job of what a restarted scheduler has learnt, and giving the members their places in it.

use std::time::Duration;

use super::job::{Job, Phase};
use super::peer::Peer;
use super::rebuild::Returnee;
use super::{arrivals, departures};
use crate::base::id::{ConnectionId, LOCAL, NodeId};
use crate::wire::control::{Record, Roster, Slot, SlotState, Snapshot, ToMember};

/// From here on, the ids stand for members that a restarted scheduler has no connection to.
const FIRST_UNHEARD: ConnectionId = 1 << 60;

/// Runs the job of an earlier scheduler. The members that have not returned have had no connection `since`.
pub(super) fn resume(
    job: &mut Job,
    mut roster: Roster,
    record: Record,
    returnees: impl Iterator<Item = (ConnectionId, Returnee)>,
    since: Duration,
    now: Duration,
) {
    let own = job.members.get_mut(LOCAL).expect("its own node is a member");
    own.is_replacement = true;
    let incarnation = roster.scheduler.incarnation + 1;
    roster.scheduler = Slot { incarnation, ..Slot::first(NodeId::SCHEDULER, own.process().clone()) };
    roster.policy = job.policy();
    for slot in roster.all_slots_mut().filter(|slot| slot.is_held()) {
        slot.state = SlotState::Held;
    }
    for slot in roster.workers.iter().chain(&roster.servers) {
        let (who, role) = (FIRST_UNHEARD + slot.owner.index() as u64, slot.owner.role());
        if job.members.get(who).is_none() && (slot.is_held() || !roster.policy.writes_off(role)) {
            job.members.insert(who, Peer::unheard(&job.config, &roster, slot, since));
        }
    }
    (job.id, job.phase, job.record, job.roster) = (roster.job, Phase::Running, record, Some(roster.into()));
    arrivals::send_roster(job, LOCAL);
    job.barriers.recall(&job.record, LOCAL, &job.members[LOCAL], &Returnee::own(&job.config));
    for (who, returnee) in returnees {
        if let Err(reason) = welcome(job, who, returnee, now) {
            job.members.refuse_return(who, reason);
        }
    }
    let lost = job.roster.iter().flat_map(|roster| &roster.workers).find(|slot| slot.is_written_off());
    if lost.is_some() || job.config.min_workers.is_some() {
        departures::check_quorum(job, "workers had gone before the scheduler was restarted", now);
    }
    job.tick_by(now);
}

/// A member of the earlier scheduler comes after the job has been rebuilt without it.
pub(super) fn take_back(
    job: &mut Job,
    who: ConnectionId,
    returnee: Returnee,
    snapshot: &Snapshot,
    now: Duration,
) -> Result<(), String> {
    let own = job.roster().filter(|_| job.is_running()).ok_or("the job is over")?;
    let knows_more =
        snapshot.roster.all_slots().zip(own.all_slots()).any(|(its, own)| its.is_newer_than(own));
    if knows_more || snapshot.record.is_ahead_of(&job.record) {
        return Err(
            "the scheduler was restarted, and the job has gone another way than it had last heard".into()
        );
    }
    welcome(job, who, returnee, now)
}

/// Gives a member of the earlier scheduler its place.
fn welcome(job: &mut Job, who: ConnectionId, returnee: Returnee, now: Duration) -> Result<(), String> {
    let stand_in = job.find_holder(returnee.me).filter(|&member| job.members[member].is_unheard);
    let stand_in = stand_in.ok_or("it was given up while the scheduler was away")?;
    let Peer { mut applicant, id, overdue, is_replacement, mut session, .. } = job.members.remove(stand_in);
    (applicant.join.key, applicant.slots) = (returnee.key, returnee.slots.max(1));
    let has_late_customer = returnee.has_late_customer;
    job.members
        .insert(who, Peer { overdue, is_replacement, has_late_customer, ..Peer::new(applicant, id, now) });
    job.barriers.recall(&job.record, who, &job.members[who], &returnee);
    let (roster, record) = (job.roster.clone().expect("the job has started"), job.record.clone().into());
    job.members.send(who, ToMember::Resumed { roster, record });
    // Nobody asks twice for a link.
    session
        .restart()
        .filter(|message| matches!(message, ToMember::Dial { .. }))
        .for_each(|dial| job.members.send(who, dial));
    departures::note_return(job, who);
    Ok(())
}
