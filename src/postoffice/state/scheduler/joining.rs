//! Admitting nodes. One that finds its place taken waits as a spare, until the holders have shown that they live.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::census::Census;
use super::{Connection, LOCAL, Output, Peer, Phase, Scheduler, Standing};
use crate::base::config::Role;
use crate::base::id::NodeId;
use crate::diag::log::{list, seconds};
use crate::postoffice::state::has_passed;
use crate::postoffice::state::ranks::{Applicant, assign, worker_id_faults};
use crate::postoffice::state::session::Session;
use crate::wire::control::{Activity, Answer, ControlMessage, Join, Roster, Slot, ToMember, ToScheduler};

/// In a larger job, what it lacks is worked out once a heartbeat, and not for each node that joins.
const SMALL_JOB: usize = 64;

pub(super) struct Spare {
    pub applicant: Applicant,
    since: Duration,
    pub last_heard: Duration,
    /// The roll call that its rivals must answer before it is refused.
    call: Option<u64>,
}

/// A node behind NAT may be reachable only at the address that the scheduler sees.
fn offer_origin(join: &mut Join, origin: Option<IpAddr>) {
    let endpoints = &mut join.process.endpoints;
    let is_new = |origin: &IpAddr| endpoints.addresses.iter().all(|address| address.ip() != *origin);
    let origin = origin.filter(|origin| !endpoints.is_fixed && !origin.is_loopback() && is_new(origin));
    let port = endpoints.addresses.first().map(SocketAddr::port);
    endpoints.addresses.extend(origin.zip(port).map(SocketAddr::from));
}

impl Scheduler {
    fn wanted(&self, role: Role) -> u32 {
        match role {
            Role::Scheduler => 1,
            Role::Server => self.config.num_servers,
            Role::Worker => self.config.num_workers,
        }
    }

    fn applicants(&self, role: Role) -> impl Iterator<Item = &Applicant> {
        self.peers.values().map(|peer| &peer.applicant).filter(move |applicant| applicant.role() == role)
    }

    fn joined(&self, role: Role) -> u32 {
        self.census.slots(role)
    }

    /// Why a node cannot be part of this job, whoever else is.
    fn misfit(&self, join: &Join) -> Option<String> {
        let counts = [
            ("DMLC_NUM_WORKER", join.workers, self.config.num_workers),
            ("DMLC_NUM_SERVER", join.servers, self.config.num_servers),
            ("DMLC_GROUP_SIZE", join.group_size.into(), self.config.group_size.into()),
        ];
        if let Some((name, its, ours)) = counts.into_iter().find(|(_, its, ours)| its != ours) {
            return Some(format!(
                "it has {name}={its}, and the scheduler has {name}={ours}. Give every node the same, or stop it if \
                 it belongs to an older job"
            ));
        }
        let (role, wanted) = (join.role, self.wanted(join.role));
        match join.rank.unwrap_or(0) {
            _ if role == Role::Scheduler && !self.peers.is_empty() => Some("the job has a scheduler".into()),
            rank if rank >= wanted => {
                Some(format!("it asks for rank {rank}, and the job has {wanted} {role}s"))
            }
            _ => None,
        }
    }

    /// Whether a node that comes now is most likely one of the next job, which is quicker than this one is to end.
    fn is_ending(&self) -> bool {
        let is_going = |peer: &Peer| peer.has_left() || peer.closed.is_some();
        matches!(self.phase, Phase::Over { .. })
            || self.has_passed_finalize
            || !self.config.recovers && !self.is_joining() && self.peers.values().any(is_going)
    }

    pub(super) fn put_off(&mut self, connection: Connection) {
        let reason = "it still serves an earlier job, which may be ending".into();
        self.dismiss(connection, Answer::Retry { reason });
    }

    fn refuse(&mut self, connection: Connection, join: &Join, reason: String) {
        self.warn(format!("refused a {} ({}): {reason}", join.role, join.process));
        self.dismiss(connection, Answer::Refused { reason });
    }

    /// A node has reached the scheduler at this address, by which messages then name it.
    pub fn note_own_address(&mut self, address: IpAddr) {
        if let Some(own) = self.peers.get_mut(&LOCAL).filter(|_| self.roster.is_none()) {
            let known = &mut own.applicant.join.process.address;
            if known.is_none_or(|known| known.is_loopback()) {
                *known = Some(address);
            }
        }
    }

    pub fn join(&mut self, connection: Connection, mut join: Join, origin: Option<IpAddr>, now: Duration) {
        let earlier = self.spares.iter().find(|(_, spare)| spare.applicant.join.key == join.key);
        match earlier.map(|(&earlier, _)| earlier).or(self.census.known_by(join.key)) {
            // Its roster was lost with its connection.
            Some(member) if self.roster.is_some() && self.peers.contains_key(&member) => {
                return self.rejoin(connection, self.job, join.key, now);
            }
            Some(earlier) => self.expel(earlier, "it has dialled again", now),
            None => {}
        }
        if self.is_ending() {
            return self.put_off(connection);
        }
        if let Some(reason) = self.misfit(&join) {
            return self.refuse(connection, &join, reason);
        }
        offer_origin(&mut join, origin);
        let applicant = Applicant { join, origin, slots: 1 };
        self.spares.insert(connection, Spare { applicant, since: now, last_heard: now, call: None });
        self.review_spares(now);
        self.hear_spare(connection, ToScheduler::Receipt, now);
    }

    pub(super) fn call_roll(&mut self, members: impl IntoIterator<Item = Connection>) -> u64 {
        self.calls += 1;
        for member in members.into_iter().filter(|member| self.peers[member].is_present()).collect::<Vec<_>>()
        {
            self.send(member, ToMember::RollCall { call: self.calls });
        }
        self.calls
    }

    /// The members of which one must go for this node to have a place.
    pub(super) fn rivals(&self, join: &Join) -> impl Iterator<Item = (Connection, &Peer)> {
        let (role, is_joining) = (join.role, self.is_joining());
        let alike = move || self.peers.iter().filter(move |(_, peer)| peer.applicant.role() == role);
        let rank_of = |peer: &Peer| if is_joining { peer.applicant.join.rank } else { Some(peer.id.rank()) };
        let holder = join.rank.and_then(|rank| alike().find(|(_, peer)| rank_of(peer) == Some(rank)));
        let is_full = !is_joining || self.joined(role) >= self.wanted(role);
        let holder = holder.map(|(&holder, _)| holder);
        // A rank that a process holds for a further customer cannot be had.
        let is_anyones = is_full && (is_joining || join.rank.is_none());
        let rivals = alike().filter(move |&(&rival, _)| holder.map_or(is_anyones, |holder| holder == rival));
        rivals.map(|(&rival, peer)| (rival, peer))
    }

    /// Whether it has no rivals in a job that is yet to start.
    fn has_room_for(&self, &Join { role, rank, .. }: &Join) -> bool {
        self.joined(role) < self.wanted(role)
            && !rank.is_some_and(|rank| self.census.is_asked_for(role, rank))
    }

    /// Why a spare has no place.
    fn objection(&self, join: &Join) -> String {
        let (role, wanted) = (join.role, self.wanted(join.role));
        let holders = list(self.rivals(join).map(|(_, peer)| format!("({})", peer.applicant.join.process)));
        match join.rank.filter(|_| self.joined(role) < wanted) {
            Some(rank) => format!("it asks for rank {rank}, which another {role} {holders} has asked for"),
            None => format!(
                "it is one {role} too many: it would be number {}, and the job has all {wanted} of them; its place is \
                 held by {holders}. Is an older job using this port?",
                wanted + 1
            ),
        }
    }

    /// Admits, or refuses, each spare for which that is decided.
    pub(super) fn review_spares(&mut self, now: Duration) {
        for connection in self.spares.keys().copied().collect::<Vec<_>>() {
            let Some(mut spare) = self.spares.remove(&connection) else { continue };
            let join = &spare.applicant.join;
            // A replacement may come a little before the death that it is for, and a death can take long to show.
            let has_waited = !self.config.recovers || has_passed(self.config.peer_timeout, now - spare.since);
            if self.is_ending() {
                self.put_off(connection);
            } else if self.is_joining() && self.has_room_for(join) {
                self.admit(connection, spare.applicant, now);
            } else if let Some(vacancy) = self.vacancy_for(join, now) {
                self.replace(vacancy, connection, spare.applicant, now);
            } else if spare.call.is_some_and(|call| {
                self.rivals(join).all(|(_, rival)| rival.answered >= call || !rival.is_present())
            }) {
                self.refuse(connection, join, self.objection(join));
            } else {
                if has_waited && spare.call.is_none() {
                    spare.call =
                        Some(self.call_roll(self.rivals(join).map(|(rival, _)| rival).collect::<Vec<_>>()));
                }
                self.spares.insert(connection, spare);
            }
        }
    }

    pub(super) fn hear_spare(&mut self, connection: Connection, message: ToScheduler, now: Duration) {
        let Some(spare) = self.spares.get_mut(&connection) else { return };
        spare.last_heard = now;
        match message {
            ToScheduler::AddSlot => spare.applicant.slots += 1,
            ToScheduler::Heartbeat(_) | ToScheduler::Receipt => {
                let reason = format!(
                    "the scheduler waits to see whether a node has died, since otherwise {}",
                    self.objection(&self.spares[&connection].applicant.join)
                );
                let message = ToMember::Waiting { heartbeat_ms: self.heartbeat_ms(), reason };
                let control_message = ControlMessage { number: 0, heard: 0, message };
                self.outbox.push_back(Output::Send(connection, Answer::ControlMessage(control_message)));
            }
            _ => self.expel(connection, "it gave up", now),
        }
    }

    pub(super) fn watch_spares(&mut self, now: Duration, pause: Duration) {
        self.spares.retain(|&connection, spare| {
            spare.last_heard = (spare.last_heard + pause).min(now);
            let is_silent = has_passed(self.config.peer_timeout, now - spare.last_heard);
            self.outbox.extend(is_silent.then_some(Output::HangUp(connection)));
            !is_silent
        });
        self.review_spares(now);
    }

    pub(super) fn heartbeat_ms(&self) -> u32 {
        self.heartbeat.as_millis() as u32
    }

    pub(super) fn add_peer(
        &mut self,
        connection: Connection,
        applicant: Applicant,
        id: NodeId,
        now: Duration,
    ) {
        // It has waited as a spare, and may have died meanwhile.
        let alike = self.spares.values_mut().filter(|spare| spare.applicant.role() == applicant.role());
        alike.for_each(|spare| spare.call = None);
        let peer = Peer {
            applicant,
            id,
            standing: Standing::Present,
            is_replacement: !self.is_joining(),
            session: Session::new(),
            last_heard: now,
            closed: None,
            has_late_customer: false,
            answered: 0,
            activity: Activity::default(),
        };
        self.insert_peer(connection, peer);
    }

    fn admit(&mut self, connection: Connection, mut applicant: Applicant, now: Duration) {
        let (role, hosts) = (applicant.role(), &self.config.ordered_hosts);
        if connection != LOCAL && !hosts.is_empty() && applicant.position_among(hosts).is_none() {
            self.warn(format!(
                "BYTEPS_ORDERED_HOSTS lacks a {role} ({}), so it ranks last",
                applicant.join.process
            ));
        }
        let room = if role == Role::Worker { self.wanted(role) - self.joined(role) } else { 1 };
        applicant.slots = applicant.slots.min(room);
        self.add_peer(connection, applicant, NodeId::new(role, 0), now);
        self.lacking.take_if(|_| self.peers.len() <= SMALL_JOB);
        self.say_what_lacks(connection, now);
        self.start_if_complete();
    }

    pub(super) fn hear_applicant(&mut self, from: Connection, message: ToScheduler, now: Duration) {
        match message {
            ToScheduler::Heartbeat(_) => self.say_what_lacks(from, now),
            ToScheduler::AddSlot => self.add_slot(from),
            ToScheduler::Failed { cause } if from == LOCAL => self.fail(cause),
            // It may be started again, and the others dial until then.
            _ if from == LOCAL => {
                self.census = Census::default();
                for member in std::mem::take(&mut self.peers).into_keys().filter(|&member| member != LOCAL) {
                    self.dismiss(
                        member,
                        Answer::Retry { reason: "it left before the job was complete".into() },
                    );
                }
                self.end(None);
            }
            _ => self.free_place(from, "it gave up", now),
        }
    }

    pub(super) fn free_place(&mut self, connection: Connection, why: &str, now: Duration) {
        let Join { role, process, .. } = self.remove_peer(connection).applicant.join;
        self.phase = Phase::Joining { call: None };
        self.warn(format!("the place of a {role} ({process}) is free again: {why}"));
        self.dismiss(
            connection,
            Answer::Retry { reason: format!("it has freed this node's place, saying: {why}") },
        );
        self.review_spares(now);
    }

    fn add_slot(&mut self, connection: Connection) {
        let role = self.peers[&connection].applicant.role();
        if role == Role::Worker && self.joined(role) < self.wanted(role) {
            self.amend_peer(connection, |peer| peer.applicant.slots += 1);
            self.start_if_complete();
        }
    }

    /// Who has joined, and what the job lacks.
    pub(super) fn what_lacks(&self, now: Duration) -> String {
        let [workers, servers] = [Role::Worker, Role::Server].map(|role| {
            let (joined, wanted) = (self.joined(role), self.wanted(role));
            let who = list(self.applicants(role).map(|applicant| format!("({})", applicant.join.process)));
            let who = if joined == 0 { String::new() } else { format!(" {role}s {who}") };
            (format!("{joined} of {wanted} {role}s"), who)
        });
        let mut text = format!("{} and {} have joined", workers.0, servers.0);
        if let Phase::Joining { call: Some(call) } = self.phase {
            let mute = self.peers.values().filter(|peer| peer.answered < call).map(|peer| {
                let Join { role, process, .. } = &peer.applicant.join;
                format!("a {role} ({process}) for {}", seconds(now - peer.last_heard))
            });
            return format!("{text}, but nothing is heard of {}. Check that it still runs", list(mute));
        }
        let names: Vec<_> = [workers.1, servers.1].into_iter().filter(|who| !who.is_empty()).collect();
        if !names.is_empty() {
            text += &format!(":{}", names.join(";"));
        }
        for fault in worker_id_faults(self.applicants(Role::Worker), self.config.num_workers) {
            text += &format!(". {fault}");
        }
        text += ". Check that the others were started, with the same DMLC_PS_ROOT_URI and port";
        if self.config.loopback_root().is_some() {
            text += ". The scheduler listens on loopback alone, as its DMLC_PS_ROOT_URI asks, so no node on another host can join";
        }
        text
    }

    fn say_what_lacks(&mut self, to: Connection, now: Duration) {
        let reason = self.lacking.take().unwrap_or_else(|| self.what_lacks(now));
        self.lacking = Some(reason.clone());
        self.send(to, ToMember::Waiting { heartbeat_ms: self.heartbeat_ms(), reason });
    }

    /// A node that has joined may have died unnoticed since, so the job starts only when all have answered.
    pub(super) fn start_if_complete(&mut self) {
        let is_complete = |role| self.joined(role) == self.wanted(role);
        match self.phase {
            Phase::Joining { call: None } if is_complete(Role::Worker) && is_complete(Role::Server) => {
                let call = self.call_roll(self.peers.keys().copied().collect::<Vec<_>>());
                (self.phase, self.first_mute) = (Phase::Joining { call: Some(call) }, LOCAL);
            }
            Phase::Joining { call: Some(call) } => {
                match self.peers.range(self.first_mute..).find(|(_, peer)| peer.answered < call) {
                    Some((&mute, _)) => self.first_mute = mute,
                    None => self.start(),
                }
            }
            _ => {}
        }
    }

    fn start(&mut self) {
        let applicants: Vec<_> = self.peers.values().map(|peer| &peer.applicant).collect();
        let mut owners = vec![None; applicants.len()];
        let [mut scheduler, servers, workers] = [Role::Scheduler, Role::Server, Role::Worker].map(|role| {
            let slots = assign(&self.config, role, &applicants).into_iter().zip(0..).map(|(index, rank)| {
                let Join { rank: asked, process, .. } = &applicants[index].join;
                let owner = *owners[index].get_or_insert(NodeId::new(role, asked.unwrap_or(rank)));
                Slot { owner, incarnation: 1, is_dead: false, process: process.clone() }
            });
            slots.collect::<Vec<_>>()
        });
        let (job, recovers, heartbeat_ms) = (self.job, self.config.recovers, self.heartbeat_ms());
        let roster = Arc::new(Roster { job, recovers, scheduler: scheduler.remove(0), servers, workers });
        for ((&to, peer), you) in self.peers.iter_mut().zip(owners.into_iter().flatten()) {
            peer.id = you;
            let control_message =
                peer.session.write(ToMember::Roster { you, heartbeat_ms, roster: roster.clone() });
            self.outbox.push_back(Output::Send(to, Answer::ControlMessage(control_message)));
        }
        (self.phase, self.roster) = (Phase::Running, Some(roster));
        if let Some(fault) = worker_id_faults(self.applicants(Role::Worker), 0).pop() {
            let text = format!("{fault}. BytePS and most launchers need another for each worker");
            self.broadcast(&ToMember::Warning { text });
        }
    }
}
