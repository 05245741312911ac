//! Filling the job's slots, and starting it when all its members have shown that they live.

use std::time::Duration;

use super::job::Job;
use super::peer::Peer;
use super::ranks::{Applicant, worker_id_faults};
use crate::base::config::Role;
use crate::base::id::{ConnectionId, LOCAL, NodeId};
use crate::base::text::{list, seconds};
use crate::wire::control::{Answer, Join, ToMember};

/// In a larger job, what it lacks is worked out once a heartbeat, and not for each node that joins.
const SMALL_JOB: usize = 64;

/// The roll call that a complete job must answer before it starts.
struct RollCall {
    number: u64,
    /// The members before this one have answered.
    first_silent: ConnectionId,
}

#[derive(Default)]
pub(super) struct Startup {
    roll_call: Option<RollCall>,
    /// What an incomplete job lacks, kept so that a heartbeat costs no look at every node.
    progress: Option<String>,
    /// On a restarted scheduler, what it waits for instead of a new job's nodes.
    pub rebuild: Option<String>,
}

impl Startup {
    pub fn tick(&mut self) {
        self.progress = None;
    }

    /// Forgets how far the start had come.
    pub fn restart(&mut self) {
        (self.roll_call, self.progress) = (None, None);
    }

    /// Makes a member of a node for which there is room.
    pub fn admit(&mut self, job: &mut Job, who: ConnectionId, mut applicant: Applicant, now: Duration) {
        let (role, hosts) = (applicant.role(), &job.config.ordered_hosts);
        if who != LOCAL && !hosts.is_empty() && applicant.position_among(hosts).is_none() {
            let process = &applicant.join.process;
            job.members.warn(format!("BYTEPS_ORDERED_HOSTS lacks a {role} ({process}), so it ranks last"));
        }
        applicant.slots =
            applicant.slots.min(if may_have_further_slots(job, role) { job.free_slots(role) } else { 1 });
        job.members.insert(who, Peer::new(applicant, NodeId::new(role, 0), now));
        if job.members.count() <= SMALL_JOB {
            self.progress = None;
        }
        self.report_progress(job, who, now);
        self.start_if_complete(job);
    }

    /// Gives a further customer of a worker a slot of its own, if one is free.
    pub fn add_slot(&mut self, job: &mut Job, who: ConnectionId) {
        if may_have_further_slots(job, job.members[who].role()) && job.free_slots(Role::Worker) > 0 {
            job.members.amend(who, |peer| peer.applicant.slots += 1);
            self.start_if_complete(job);
        }
    }

    /// Frees a member's slots for other nodes. `why` calls the member "it".
    pub fn remove(&mut self, job: &mut Job, who: ConnectionId, why: &str) {
        let Join { role, process, .. } = job.members.remove(who).applicant.join;
        self.roll_call = None;
        job.members.warn(format!("the place of a {role} ({process}) is free again: {why}"));
        let reason = format!("it has freed this node's place, saying: {why}");
        job.members.dismiss(who, Answer::Retry { reason });
    }

    /// Tells a member why the job has not started.
    pub fn report_progress(&mut self, job: &mut Job, to: ConnectionId, now: Duration) {
        let reason = self.progress.take().unwrap_or_else(|| self.describe(job, now));
        self.progress = Some(reason.clone());
        job.members.send(to, ToMember::Waiting { heartbeat_ms: job.heartbeat_ms(), reason });
    }

    /// Who has joined, and what the job lacks.
    pub fn describe(&self, job: &Job, now: Duration) -> String {
        if let Some(text) = &self.rebuild {
            return text.clone();
        }
        let joined = |role| job.members.census().slots(role);
        let count = |role| format!("{} of {} {role}s", joined(role), job.wanted(role));
        let mut text = format!("{} and {} have joined", count(Role::Worker), count(Role::Server));
        if let Some(call) = &self.roll_call {
            let silent = job.members.peers().filter(|peer| peer.answered < call.number).map(|peer| {
                format!("a {} ({}) for {}", peer.role(), peer.process(), seconds(peer.contact.silence(now)))
            });
            return format!("{text}, but nothing is heard of {}. Check that it still runs", list(silent));
        }
        let mut separator = ':';
        for role in [Role::Worker, Role::Server].into_iter().filter(|&role| joined(role) > 0) {
            let names = list(job.members.of_role(role).map(|(_, peer)| format!("({})", peer.process())));
            text += &format!("{separator} {role}s {names}");
            separator = ';';
        }
        for fault in worker_id_faults(workers(job), job.config.num_workers) {
            text += &format!(". {fault}");
        }
        text += ". Check that the others were started, with the same DMLC_PS_ROOT_URI and port";
        if job.config.loopback_root().is_some() {
            text += ". The scheduler listens on loopback alone, as its DMLC_PS_ROOT_URI asks, so no node on another host can join";
        }
        text
    }

    /// A node that has joined may have died unnoticed since, so the job starts only when all have answered a roll call.
    pub fn start_if_complete(&mut self, job: &mut Job) {
        if !job.is_joining() {
            return;
        }
        if let Some(call) = &mut self.roll_call {
            let silent =
                job.members.starting_at(call.first_silent).find(|(_, peer)| peer.answered < call.number);
            match silent {
                Some((who, _)) => call.first_silent = who,
                None => {
                    job.start();
                    if let Some(fault) = worker_id_faults(workers(job), 0).pop() {
                        let text = format!("{fault}. BytePS and most launchers need another for each worker");
                        job.members.broadcast(&ToMember::Warning { text });
                    }
                }
            }
        } else if job.free_slots(Role::Worker) == 0 && job.free_slots(Role::Server) == 0 {
            let all: Vec<_> = job.members.iter().map(|(who, _)| who).collect();
            self.roll_call = Some(RollCall { number: job.members.call_roll(&all), first_silent: LOCAL });
        }
    }
}

/// In an elastic job a rank passes from process to process, so each has only one.
fn may_have_further_slots(job: &Job, role: Role) -> bool {
    role == Role::Worker && !job.policy().is_elastic
}

fn workers(job: &Job) -> impl Iterator<Item = &Applicant> {
    job.members.of_role(Role::Worker).map(|(_, peer)| &peer.applicant)
}
