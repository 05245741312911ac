//! Describing the job to someone who asks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::admission::Admission;
use super::job::{Job, Phase};
use super::peer::{Peer, Standing};
use super::ranks::Applicant;
use crate::base::config::Role;
use crate::base::id::{ConnectionId, Group};
use crate::postoffice::JobStatus;
use crate::wire::status::{BarrierStatus, JobPhase, NodeReport, NodeState, NodeStatus};

/// How long the nodes have to report. A frozen one must not hold up the answer.
const SURVEY_LIMIT: Duration = Duration::from_secs(1);

/// One round of reports, which all who ask meanwhile share.
pub(super) struct Survey {
    pub askers: BTreeSet<ConnectionId>,
    pub deadline: Duration,
    reports: BTreeMap<ConnectionId, NodeReport>,
    expected: usize,
}

impl Survey {
    pub fn new(job: &Job, asker: ConnectionId, now: Duration) -> Self {
        let expected = job.members.present().count();
        Self { askers: [asker].into(), deadline: now + SURVEY_LIMIT, reports: BTreeMap::new(), expected }
    }

    /// Takes a member's report. Returns whether it was the last.
    pub fn note(&mut self, from: ConnectionId, report: NodeReport) -> bool {
        self.reports.insert(from, report);
        self.reports.len() >= self.expected
    }

    /// Describes the job, with the reports that have come.
    pub fn take_status(&mut self, job: &Job, admission: &Admission, now: Duration) -> JobStatus {
        let members =
            job.members.iter().map(|(who, peer)| member_status(job, peer, self.reports.remove(&who), now));
        let standbys = admission
            .standbys()
            .map(|standby| unranked(&standby.applicant, NodeState::Spare, now - standby.last_heard));
        let mut nodes: Vec<_> = members.chain(standbys).collect();
        nodes.sort_by_key(|node| (node.role != Role::Scheduler, node.role, node.id.is_none(), node.id));
        let (phase, notes) = match job.phase() {
            Phase::Joining => (JobPhase::Starting, vec![admission.startup.describe(job, now)]),
            Phase::Running if !job.has_passed_finalize() => {
                (JobPhase::Running, job.describe_vacancies(now).collect())
            }
            Phase::Running | Phase::Over { cause: None } => (JobPhase::Ending, Vec::new()),
            Phase::Over { cause: Some(cause) } => (JobPhase::Failed, vec![cause.clone()]),
        };
        let groups = job.barriers().entries().groups();
        JobStatus {
            job: job.id,
            phase,
            workers: job.config.num_workers,
            servers: job.config.num_servers,
            group_size: job.config.group_size,
            nodes,
            barriers: groups.into_iter().filter_map(|group| barrier_status(job, group, now)).collect(),
            notes,
            vacancies: job.describe_vacancies(now).count() as u32,
        }
    }
}

fn unranked(applicant: &Applicant, state: NodeState, silence: Duration) -> NodeStatus {
    let process = &applicant.join.process;
    NodeStatus {
        role: applicant.role(),
        id: None,
        host: process.host.clone(),
        pid: process.pid,
        worker_id: process.worker_id.clone(),
        incarnation: 1,
        state,
        silence_ms: silence.as_millis() as u64,
        report: None,
    }
}

fn member_status(job: &Job, peer: &Peer, report: Option<NodeReport>, now: Duration) -> NodeStatus {
    let slot = job.roster().and_then(|roster| roster.slot(peer.id));
    let state = match peer.standing {
        Standing::Present if slot.is_none() => NodeState::Joined,
        Standing::Present => NodeState::Running,
        Standing::Left => NodeState::Left,
        Standing::Dead { .. } => NodeState::Dead,
    };
    // It may have reported, and then left or died.
    let report = report.filter(|_| state == NodeState::Running);
    let (id, incarnation) = (slot.map(|slot| slot.owner), slot.map_or(1, |slot| slot.incarnation));
    NodeStatus { id, incarnation, report, ..unranked(&peer.applicant, state, peer.contact.silence(now)) }
}

fn barrier_status(job: &Job, group: Group, now: Duration) -> Option<BarrierStatus> {
    let (members, barriers) = (&job.members, job.barriers());
    let first =
        barriers.entries().of_group(group).min_by_key(|entry| (entry.kind.is_final(), entry.since))?;
    let since = if first.kind.is_final() {
        barriers.final_wait_since(members, group, first.since)
    } else {
        Some(first.since)
    };
    let [arrived, missing] = [true, false].map(|wanted| {
        let chosen =
            members.of_group(group).filter(|&(who, _)| barriers.has_arrived(members, group, who) == wanted);
        let mut ids: Vec<_> = chosen.map(|(_, peer)| peer.id).collect();
        ids.sort_by_key(|id| (id.role() == Role::Worker, *id));
        ids
    });
    let waited_ms = since.map(|since| (now - since).as_millis() as u64);
    Some(BarrierStatus { group, is_final: first.kind.is_final(), waited_ms, arrived, missing })
}
