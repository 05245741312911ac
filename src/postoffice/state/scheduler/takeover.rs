//! How a restarted scheduler takes a running job over: it asks each member that dials for its snapshot.

use std::collections::BTreeMap;
use std::time::Duration;

use super::job::Job;
use super::rebuild::{Rebuild, Report, Returnee, misfit};
use super::resumption;
use crate::base::config::Role;
use crate::base::id::{ConnectionId, LOCAL};
use crate::wire::control::{Answer, ControlMessage, Snapshot, ToScheduler};

/// The messages that members have sent during the rebuild, and that the job is yet to get.
type Backlog = Vec<(ConnectionId, ControlMessage<ToScheduler>)>;

#[derive(Default)]
pub(super) struct Takeover {
    /// The connections that have been asked for a snapshot, with the keys of their members.
    asked: BTreeMap<ConnectionId, u64>,
    rebuild: Option<Rebuild>,
}

impl Takeover {
    /// What a scheduler that rebuilds is waiting for.
    pub fn describe(&self) -> Option<String> {
        self.rebuild.as_ref().map(Rebuild::describe)
    }

    /// A node of this job has dialled again, and is not known by its key. Returns whether it is asked for its snapshot.
    pub fn ask(&mut self, job: &mut Job, who: ConnectionId, its_job: u64, key: u64) -> bool {
        let may_belong = match &mut self.rebuild {
            Some(rebuild) => {
                rebuild.forget(&mut job.members, |_, returnee| returnee.key == key);
                rebuild.roster.job == its_job
            }
            None if job.is_joining() => job.policy().outlives(Role::Scheduler),
            None => job.is_running() && job.id == its_job && job.members.peers().any(|peer| peer.is_unheard),
        };
        if may_belong {
            self.asked.insert(who, key);
            job.members.answer(who, Answer::Restarted);
        }
        may_belong
    }

    pub fn lose(&mut self, job: &mut Job, who: ConnectionId) {
        self.asked.remove(&who);
        if let Some(rebuild) = &mut self.rebuild {
            rebuild.forget(&mut job.members, |from, _| from == who);
        }
    }

    /// Takes a message, and gives it back if it is from no member of an earlier scheduler.
    pub fn hear(
        &mut self,
        job: &mut Job,
        from: ConnectionId,
        message: ControlMessage<ToScheduler>,
        now: Duration,
    ) -> Option<ControlMessage<ToScheduler>> {
        if let Some(&key) = self.asked.get(&from) {
            // Whatever comes before the snapshot is of the old session.
            if let ToScheduler::Snapshot(snapshot) = message.message {
                self.asked.remove(&from);
                if let Err(reason) = self.take(job, from, key, &snapshot, now) {
                    job.members.refuse_return(from, reason);
                }
            }
            return None;
        }
        match &mut self.rebuild {
            Some(rebuild) if rebuild.reports.contains_key(&from) => {
                rebuild.keep(&mut job.members, from, message)
            }
            _ => return Some(message),
        }
        None
    }

    fn take(
        &mut self,
        job: &mut Job,
        from: ConnectionId,
        key: u64,
        snapshot: &Snapshot,
        now: Duration,
    ) -> Result<(), String> {
        misfit(&job.config, snapshot).map_or(Ok(()), Err)?;
        let own_job = match &self.rebuild {
            Some(rebuild) => rebuild.roster.job,
            None if job.is_joining() => snapshot.roster.job,
            None => job.id,
        };
        if own_job != snapshot.roster.job {
            return Err(of_another_job(snapshot.roster.job, own_job));
        }
        if !job.is_joining() {
            return resumption::take_back(job, from, Returnee::new(key, snapshot), snapshot, now);
        }
        let rebuild = self.rebuild.get_or_insert_with(|| {
            // Nodes that came before any member are replacements, and ask again.
            let early: Vec<_> = job.members.iter().map(|(who, _)| who).filter(|&who| who != LOCAL).collect();
            for who in early {
                job.members.remove(who);
                job.members.dismiss(who, Answer::Retry { reason: "it has been restarted".into() });
            }
            Rebuild::new(snapshot, now)
        });
        rebuild.add(from, key, snapshot);
        Ok(())
    }

    /// Lets the job run again, once the rebuild is complete.
    pub fn finish(&mut self, job: &mut Job, now: Duration, pause: Duration) -> Backlog {
        if let Some(rebuild) = &mut self.rebuild {
            rebuild.since = (rebuild.since + pause).min(now);
            rebuild.deadline(&job.config).into_iter().for_each(|deadline| job.tick_by(deadline));
        }
        let is_done = |rebuild: &mut Rebuild| !job.is_joining() || rebuild.is_complete(&job.config, now);
        let Some(Rebuild { roster, record, reports, since, .. }) = self.rebuild.take_if(is_done) else {
            return Vec::new();
        };
        if !job.is_joining() {
            reports.into_keys().for_each(|from| job.members.hang_up(from));
            return Vec::new();
        }
        resumption::resume(
            job,
            roster,
            record,
            reports.iter().map(|(&from, report)| (from, report.returnee)),
            since,
            now,
        );
        let messages =
            |(from, report): (_, Report)| report.messages.into_iter().map(move |message| (from, message));
        reports.into_iter().flat_map(messages).collect()
    }
}

pub(super) fn of_another_job(its_job: u64, own_job: u64) -> String {
    format!(
        "it belongs to job {its_job:016x}, and this is the scheduler of job {own_job:016x}. Its own scheduler may be gone: \
         stop what is left of the older job"
    )
}
