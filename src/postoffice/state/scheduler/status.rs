//! Describing the job to someone who asks.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Connection, Output, Peer, Phase, Scheduler, Standing};
use crate::base::config::Role;
use crate::base::id::Group;
use crate::postoffice::state::ranks::Applicant;
use crate::wire::control::{Answer, ToMember};
use crate::wire::status::{BarrierStatus, JobPhase, JobStatus, NodeReport, NodeState, NodeStatus};

/// How long the nodes have to report. A frozen one must not hold up the answer.
const SURVEY_LIMIT: Duration = Duration::from_secs(1);

/// One round of reports, which all who ask meanwhile share.
pub(super) struct Survey {
    askers: Vec<Connection>,
    deadline: Duration,
    reports: BTreeMap<Connection, NodeReport>,
    expected: usize,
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

impl Scheduler {
    pub fn inspect(&mut self, asker: Connection, now: Duration) {
        if let Some(survey) = &mut self.survey {
            return survey.askers.extend((!survey.askers.contains(&asker)).then_some(asker));
        }
        let (deadline, expected) = (now + SURVEY_LIMIT, self.present().count());
        self.survey = Some(Survey { askers: vec![asker], deadline, reports: BTreeMap::new(), expected });
        if self.phase != Phase::Running {
            return self.conclude_survey(now);
        }
        self.due = self.due.min(deadline);
        self.broadcast(&ToMember::AskReport);
    }

    pub(super) fn note_report(&mut self, from: Connection, report: NodeReport, now: Duration) {
        let Some(survey) = &mut self.survey else { return };
        survey.reports.insert(from, report);
        if survey.reports.len() >= survey.expected {
            self.conclude_survey(now);
        }
    }

    pub(super) fn watch_survey(&mut self, now: Duration) {
        match &self.survey {
            Some(survey) if now >= survey.deadline => self.conclude_survey(now),
            Some(survey) => self.due = self.due.min(survey.deadline),
            None => {}
        }
    }

    fn node_status(&self, peer: &Peer, report: Option<NodeReport>, now: Duration) -> NodeStatus {
        let slot = self.roster.as_ref().and_then(|roster| roster.slot(peer.id));
        let state = match peer.standing {
            Standing::Present if slot.is_none() => NodeState::Joined,
            Standing::Present => NodeState::Running,
            Standing::Left => NodeState::Left,
            Standing::Dead { .. } => NodeState::Dead,
        };
        // It may have reported, and then left or died.
        let report = report.filter(|_| state == NodeState::Running);
        let (id, incarnation) = (slot.map(|slot| slot.owner), slot.map_or(1, |slot| slot.incarnation));
        NodeStatus { id, incarnation, report, ..unranked(&peer.applicant, state, now - peer.last_heard) }
    }

    fn barrier_status(&self, group: Group, now: Duration) -> Option<BarrierStatus> {
        let first = self.barriers.all_entries(group).min_by_key(|entry| (entry.is_final, entry.since))?;
        let since =
            if first.is_final { self.final_wait_since(group, first.since) } else { Some(first.since) };
        let [arrived, missing] = [true, false].map(|is_in| {
            let members = self.barrier_members(group).filter(|&(who, _)| self.is_in(group, who) == is_in);
            let mut ids: Vec<_> = members.map(|(_, peer)| peer.id).collect();
            ids.sort_by_key(|id| (id.role() == Role::Worker, *id));
            ids
        });
        let waited_ms = since.map(|since| (now - since).as_millis() as u64);
        Some(BarrierStatus { group, is_final: first.is_final, waited_ms, arrived, missing })
    }

    fn conclude_survey(&mut self, now: Duration) {
        let Survey { askers, mut reports, .. } = self.survey.take().expect("it is under way");
        let members = self.peers.iter().map(|(who, peer)| self.node_status(peer, reports.remove(who), now));
        let spares = self
            .spares
            .values()
            .map(|spare| unranked(&spare.applicant, NodeState::Spare, now - spare.last_heard));
        let mut nodes: Vec<_> = members.chain(spares).collect();
        nodes.sort_by_key(|node| (node.role != Role::Scheduler, node.role, node.id.is_none(), node.id));
        let (phase, notes) = match &self.phase {
            Phase::Joining { .. } => (JobPhase::Starting, vec![self.what_lacks(now)]),
            Phase::Running if !self.has_passed_finalize => (JobPhase::Running, self.vacancies(now).collect()),
            Phase::Running | Phase::Over { cause: None } => (JobPhase::Ending, Vec::new()),
            Phase::Over { cause: Some(cause) } => (JobPhase::Failed, vec![cause.clone()]),
        };
        let status = Box::new(JobStatus {
            job: self.job,
            phase,
            workers: self.config.num_workers,
            servers: self.config.num_servers,
            group_size: self.config.group_size,
            nodes,
            barriers: self
                .barriers
                .groups()
                .into_iter()
                .filter_map(|group| self.barrier_status(group, now))
                .collect(),
            notes,
        });
        self.outbox
            .extend(askers.into_iter().map(|asker| Output::Send(asker, Answer::Status(status.clone()))));
    }
}
