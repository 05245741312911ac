//! The scheduler's state machine. It passes each event to the part that it concerns.

mod accusations;
mod admission;
mod arrivals;
mod barriers;
mod census;
mod deadlock;
mod departures;
mod entries;
mod explanations;
mod inquiries;
mod job;
mod liveness;
mod members;
mod peer;
mod placement;
mod quorum;
mod ranks;
mod rebuild;
mod resumption;
mod rounds;
mod stalls;
mod standstill;
mod start_barrier;
mod startup;
mod status;
mod takeover;

use std::net::IpAddr;
use std::time::Duration;

use self::accusations::Accusations;
use self::admission::Admission;
use self::entries::Entry;
use self::explanations::{Explanations, Question};
use self::inquiries::{Inquiries, Inquiry};
use self::job::{Job, Phase};
use self::liveness::Liveness;
use self::peer::Standing;
use self::ranks::Applicant;
use self::stalls::StallDetector;
use self::standstill::Finding;
use self::status::Survey;
use self::takeover::{Takeover, of_another_job};
use crate::backend::Output;
use crate::base::config::{Config, Role};
use crate::base::disconnection::{Disconnection, reconnect_limit};
use crate::base::id::{ConnectionId, Group, LOCAL, NodeId};
use crate::wire::control::{Answer, ControlMessage, Holder, Join, Process, ToMember, ToScheduler};

pub(crate) struct Scheduler {
    job: Job,
    admission: Admission,
    liveness: Liveness,
    accusations: Accusations,
    stalls: StallDetector,
    explanations: Explanations,
    inquiries: Inquiries,
    survey: Option<Survey>,
    takeover: Takeover,
}

impl Scheduler {
    pub fn new(config: Config, job: u64, process: Process, now: Duration) -> Self {
        let Config { num_workers: workers, num_servers: servers, group_size, .. } = config;
        let mut scheduler = Self {
            liveness: Liveness::new(&config, now),
            job: Job::new(config, job, now),
            admission: Admission::default(),
            accusations: Accusations::default(),
            stalls: StallDetector::default(),
            explanations: Explanations::default(),
            inquiries: Inquiries::default(),
            survey: None,
            takeover: Takeover::default(),
        };
        let join = Join { key: 0, role: Role::Scheduler, rank: None, workers, servers, group_size, process };
        scheduler.join(LOCAL, join, None, now);
        scheduler
    }

    /// When `tick` must next be called.
    pub fn due(&self) -> Duration {
        self.job.due()
    }

    pub fn next_output(&mut self) -> Option<Output> {
        self.job.members.next_output()
    }

    /// A node has reached the scheduler at this address, by which messages then name it.
    pub fn note_own_address(&mut self, address: IpAddr) {
        if self.job.roster().is_none()
            && let Some(own) = self.job.members.get_mut(LOCAL)
        {
            let known = &mut own.applicant.join.process.address;
            if known.is_none_or(|known| known.is_loopback()) {
                *known = Some(address);
            }
        }
    }

    /// A node asks to join. `origin` is the address that its connection comes from.
    pub fn join(&mut self, connection: ConnectionId, join: Join, origin: Option<IpAddr>, now: Duration) {
        if let Some(earlier) =
            self.admission.known_by(join.key).or(self.job.members.census().known_by(join.key))
        {
            if self.job.roster().is_some() && self.job.members.get(earlier).is_some() {
                // Its roster was lost with its connection.
                return self.rejoin(connection, self.job.id, join.key, now);
            }
            self.expel(earlier, "it has dialled again", now);
        }
        self.admission.apply(&mut self.job, connection, Applicant { join, origin, slots: 1 }, now);
    }

    /// A member of a running job has dialled again.
    pub fn rejoin(&mut self, new: ConnectionId, job: u64, key: u64, now: Duration) {
        let known = self.job.members.census().known_by(key).filter(|_| job == self.job.id);
        let reason = match known {
            Some(member) => match &self.job.members[member].standing {
                Standing::Dead(vacancy) => format!("it was given up: {}", vacancy.cause),
                _ => {
                    self.job.members.reconnect(member, new, now);
                    return self.note_return(member);
                }
            },
            None if self.job.members.count() == 0 => {
                return self.job.members.dismiss(new, Answer::Retry { reason: "it is ending".into() });
            }
            None if self.takeover.ask(&mut self.job, new, job, key) => return,
            None if job != self.job.id => of_another_job(job, self.job.id),
            None => "it was given up, and its place is no longer its own".into(),
        };
        self.job.members.refuse_return(new, reason);
    }

    fn note_return(&mut self, who: ConnectionId) {
        if departures::note_return(&mut self.job, who) {
            self.accusations.acquit(who);
        }
    }

    /// Lets the job of an earlier scheduler run again, once its members have returned.
    fn take_over(&mut self, now: Duration, pause: Duration) {
        let backlog = self.takeover.finish(&mut self.job, now, pause);
        let rebuild = self.takeover.describe();
        if std::mem::replace(&mut self.admission.startup.rebuild, rebuild).is_none()
            != self.admission.startup.rebuild.is_none()
        {
            self.admission.startup.restart();
            self.admission.review(&mut self.job, now);
        }
        for (from, message) in backlog {
            self.receive(from, message, now);
        }
    }

    /// A connection has ended, and its node may dial again. `why` calls the node "it".
    pub fn lose(&mut self, connection: ConnectionId, why: &str, now: Duration) {
        self.admission.forget(connection);
        self.takeover.lose(&mut self.job, connection);
        if self.job.is_joining() {
            return self.expel(connection, why, now);
        }
        let Some(peer) = self.job.members.get_mut(connection) else { return };
        if !peer.is_present() || peer.contact.closed.is_some() {
            return;
        }
        let check = peer.contact.closed.insert(Disconnection::new(why, now)).next_check(now);
        self.job.tick_by(check);
        if self.job.is_running() {
            let (name, limit) = (self.job.members[connection].name(), reconnect_limit(&self.job.config));
            self.job.members.warn(format!("no connection to {name}: {why}. Waiting for a new one{limit}"));
        }
    }

    /// Gives a node up without waiting for a new connection. `why` calls the node "it".
    pub fn expel(&mut self, connection: ConnectionId, why: &str, now: Duration) {
        self.takeover.lose(&mut self.job, connection);
        if self.admission.forget(connection) {
            return self.job.members.hang_up(connection);
        }
        if !self.job.members.is_present(connection) {
            return;
        }
        match self.job.phase() {
            Phase::Joining => self.admission.startup.remove(&mut self.job, connection, why),
            Phase::Running => departures::give_up(&mut self.job, connection, why, now),
            Phase::Over { .. } => self.job.members.mark_left(connection),
        }
        self.admission.review(&mut self.job, now);
    }

    fn fail(&mut self, cause: String, now: Duration) {
        self.job.fail(cause);
        self.admission.review(&mut self.job, now);
    }

    /// The members whose connections are down, the earliest first. If the kernel knows one's process, tell
    /// [`Self::see_process`].
    pub fn suspects(&self, now: Duration) -> Vec<NodeId> {
        let present = self.job.members.present().map(|(_, peer)| peer);
        let mut suspects: Vec<_> = present.filter(|peer| peer.contact.needs_check(now)).collect();
        suspects.sort_by_key(|peer| peer.contact.closed.as_ref().map(|closed| closed.since));
        suspects.into_iter().map(|peer| peer.id).collect()
    }

    /// The kernel has said whether a suspect's process still runs.
    pub fn see_process(&mut self, id: NodeId, is_running: bool, now: Duration) {
        if let Some(member) = self.job.members.find(id)
            && let Some(peer) = self.job.members.get_mut(member)
            && let Some(why) = peer.contact.see_process(is_running)
        {
            self.expel(member, &why, now);
        }
    }

    /// A member's kernel shows that a process on its host has ended.
    fn hear_of_end(&mut self, witness: ConnectionId, ended: Holder, now: Duration) {
        let Some(member) = self.job.find_holder(ended).filter(|&member| member != LOCAL) else { return };
        let symptom = format!("its connection to {} closed without a goodbye", self.job.members[witness].id);
        let peer = self.job.members.get_mut(member).expect("it was just found");
        peer.contact.closed.get_or_insert_with(|| Disconnection::new(symptom, now));
        self.see_process(ended.id, false, now);
    }

    /// The nodes of a started job that have sent no heartbeat for `limit`.
    pub fn silent_nodes(&self, limit: Duration, now: Duration) -> Vec<NodeId> {
        match self.job.roster() {
            Some(_) => self.liveness.silent_nodes(&self.job.members, limit, now),
            None => Vec::new(),
        }
    }

    /// The members that have yet to confirm something, and so may dial again for it.
    pub fn unconfirmed(&self) -> impl Iterator<Item = NodeId> {
        let others = self.job.members.present().filter(|&(who, _)| who != LOCAL);
        others.filter(|(_, peer)| !peer.session.is_confirmed() && !peer.is_unheard).map(|(_, peer)| peer.id)
    }

    /// Whether this member's next barrier of all nodes is that of `Finalize`, going by the scheduler's own node. `None`
    /// until that node is in it.
    pub fn is_next_barrier_final(&self, who: ConnectionId) -> Option<bool> {
        let barriers = self.job.barriers();
        let own = barriers.entries().of(Group::ALL, LOCAL).next()?;
        if barriers.is_excused(&self.job.members, Group::ALL, who) { None } else { Some(own.kind.is_final()) }
    }

    pub fn receive(&mut self, from: ConnectionId, message: ControlMessage<ToScheduler>, now: Duration) {
        let Some(peer) = self.job.members.get_mut(from).filter(|peer| peer.is_present()) else {
            return match self.takeover.hear(&mut self.job, from, message, now) {
                Some(message) => self.admission.hear(&mut self.job, from, message.message, now),
                None => self.take_over(now, Duration::ZERO),
            };
        };
        peer.contact.last_heard = now;
        let message = peer.session.read(message);
        self.note_return(from);
        let Some(message) = message else {
            return self.job.members.send(from, ToMember::Ack);
        };
        match message {
            ToScheduler::Ack => {}
            ToScheduler::Report(report) => {
                let Some(survey) = &mut self.survey else { return };
                if survey.note(from, *report) {
                    self.conclude_survey(now);
                }
            }
            ToScheduler::Present { call } => {
                self.job.members.amend(from, |peer| peer.answered = call);
                while let Some((accuser, cause)) = self.accusations.judge(&self.job.members, from)
                    && self.job.is_running()
                {
                    departures::part(&mut self.job, [accuser, from], cause, now);
                }
                self.admission.review(&mut self.job, now);
                if self.job.is_joining() {
                    self.admission.startup.start_if_complete(&mut self.job);
                    // An elastic job's further workers have waited for this.
                    self.admission.review(&mut self.job, now);
                }
            }
            _ if self.job.is_joining() => self.hear_before_start(from, message, now),
            _ if self.job.is_running() => {
                let was_ending = self.job.has_passed_finalize();
                self.hear_while_running(from, message, now);
                if !was_ending {
                    departures::see_off_the_lost(&mut self.job, now);
                }
            }
            ToScheduler::Goodbye | ToScheduler::Died { .. } | ToScheduler::Failed { .. } => {
                self.job.members.confirm_leave(from);
            }
            _ => {}
        }
    }

    fn hear_before_start(&mut self, from: ConnectionId, message: ToScheduler, now: Duration) {
        match message {
            ToScheduler::Heartbeat(_) => self.admission.startup.report_progress(&mut self.job, from, now),
            ToScheduler::AddSlot => self.admission.startup.add_slot(&mut self.job, from),
            ToScheduler::Failed { cause } if from == LOCAL => self.fail(cause, now),
            _ if from == LOCAL => {
                self.job.abandon("it left before the job was complete");
                self.admission.review(&mut self.job, now);
            }
            _ => self.expel(from, "it gave up", now),
        }
    }

    fn hear_while_running(&mut self, from: ConnectionId, message: ToScheduler, now: Duration) {
        let job = &mut self.job;
        match message {
            ToScheduler::Heartbeat(activity) => {
                job.note_activity(from, activity);
                let silence = self.liveness.summary().map(String::from);
                job.members
                    .send(from, ToMember::Heartbeat { wants_usage: self.stalls.wants_usage(), silence });
            }
            ToScheduler::AddSlot => job.members.amend(from, |peer| peer.has_late_customer = true),
            ToScheduler::SteppingDown => job.members.amend(from, |peer| peer.is_stepping_down = true),
            ToScheduler::LeaveSlot => job.leave_slot(from),
            ToScheduler::Barrier { ticket, group, kind } => {
                job.enter_barrier(group, from, Entry { ticket: Some(ticket), kind, since: now });
            }
            ToScheduler::SkipStartBarrier => job.skip_start_barrier(from),
            ToScheduler::Explain { ticket, group } => {
                let question = Question { asker: from, ticket, group };
                if let Some(explanation) = self.explanations.explain(job, &self.liveness, question, now) {
                    job.members.send(from, explanation);
                }
            }
            ToScheduler::ExplainKey { key } => self.inquiries.ask(&mut job.members, from, key, now),
            ToScheduler::AwaitsKey { key, is_awaited } => {
                if let Some(inquiry) = self.inquiries.note(from, key, is_awaited) {
                    self.conclude_inquiry(inquiry);
                }
            }
            ToScheduler::Introduce { peer, broken } => {
                if let Some(to) = job.members.find(peer) {
                    job.members.send(to, ToMember::Dial { peer: job.members[from].id, broken });
                }
            }
            ToScheduler::Accuse { peer, cause } => {
                if let Some(accused) = job.find_holder(peer) {
                    self.accusations.add(&mut job.members, from, accused, cause);
                }
            }
            ToScheduler::Ended { peer } => self.hear_of_end(from, peer, now),
            ToScheduler::Goodbye => {
                departures::leave(job, from, now);
                self.admission.review(job, now);
            }
            ToScheduler::Died { cause } => {
                job.members.send(from, ToMember::Ack);
                departures::mark_dead(job, from, cause, now);
                self.admission.review(job, now);
            }
            ToScheduler::Failed { cause } => {
                self.fail(cause, now);
                self.job.members.confirm_leave(from);
            }
            ToScheduler::Departed { peer } => {
                if let Some(leaver) = job.find_holder(peer).filter(|&leaver| job.members[leaver].is_unheard) {
                    departures::leave(job, leaver, now);
                }
            }
            ToScheduler::CountRounds { ticket, group } => job.count_rounds(group, from, ticket),
            ToScheduler::Store { ticket, name, bytes } => job.store(from, ticket, name, bytes),
            ToScheduler::Warning { text } => job.members.broadcast(&ToMember::Warning { text }),
            ToScheduler::Ack
            | ToScheduler::Report(_)
            | ToScheduler::Present { .. }
            | ToScheduler::Snapshot(_) => {}
        }
    }

    fn conclude_inquiry(&mut self, inquiry: Inquiry) {
        let result = inquiry.result(&self.job, &self.liveness);
        for asker in inquiry.askers {
            self.job.members.send(asker, result.clone());
        }
    }

    /// Answers a connection with the job's status, once the members have reported.
    pub fn inspect(&mut self, asker: ConnectionId, now: Duration) {
        if let Some(survey) = &mut self.survey {
            survey.askers.insert(asker);
            return;
        }
        let deadline = self.survey.insert(Survey::new(&self.job, asker, now)).deadline;
        if self.job.is_running() {
            self.job.tick_by(deadline);
            self.job.members.broadcast(&ToMember::AskReport);
        } else {
            self.conclude_survey(now);
        }
    }

    fn conclude_survey(&mut self, now: Duration) {
        let Some(mut survey) = self.survey.take() else { return };
        let status = survey.take_status(&self.job, &self.admission, now).encode();
        for asker in survey.askers {
            self.job.members.answer(asker, Answer::Status(status.clone()));
        }
    }

    pub fn tick(&mut self, now: Duration) {
        let (pause, heartbeat) = (self.liveness.clock.tick(now), self.liveness.clock.heartbeat);
        self.job.begin_tick(now + heartbeat);
        self.admission.startup.tick();
        for loss in self.job.members.find_losses(&self.job.config, now, pause) {
            if self.job.members.is_present(loss.who) && departures::waits_out_silence(&self.job, loss.who) {
                departures::mark_overdue(&mut self.job, loss.who, &loss.why, now);
            } else {
                self.expel(loss.who, &loss.why, now);
            }
        }
        self.take_over(now, pause);
        departures::see_off_the_lost(&mut self.job, now);
        if let Some(due) = self.job.members.due(&self.job.config, now) {
            self.job.tick_by(due);
        }
        self.liveness.summarise(&self.job.members);
        if let Some(cause) = self.job.watch_vacancies(now, pause) {
            self.fail(cause, now);
        }
        self.admission.watch(&mut self.job, now, pause);
        while let Some(inquiry) = self.inquiries.take_overdue(heartbeat, now) {
            self.conclude_inquiry(inquiry);
        }
        match &self.survey {
            Some(survey) if now >= survey.deadline => self.conclude_survey(now),
            Some(survey) => self.job.tick_by(survey.deadline),
            None => {}
        }
        if self.job.is_running() {
            match self.stalls.watch(&self.job, &self.liveness, now, pause) {
                Some(Finding::Warning(text)) => self.job.members.broadcast(&ToMember::Warning { text }),
                Some(Finding::Failure(cause)) => self.fail(cause, now),
                None => {}
            }
        }
    }
}
