//! Admitting nodes until the job is complete.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Connection, LOCAL, Peer, Phase, Scheduler};
use crate::config::Role;
use crate::id::NodeId;
use crate::log::list;
use crate::postoffice::ranks::{Applicant, assign};
use crate::wire::control::{Activity, Join, Roster, Seat, ToMember};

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
        self.applicants(role).map(|applicant| applicant.seats).sum()
    }

    fn objection(&self, join: &Join) -> Option<String> {
        let role = join.role.role();
        let counts = [
            ("DMLC_NUM_WORKER", join.workers, self.config.num_workers),
            ("DMLC_NUM_SERVER", join.servers, self.config.num_servers),
            ("DMLC_GROUP_SIZE", join.group_size.into(), self.config.group_size.into()),
        ];
        if let Some((name, its, ours)) = counts.into_iter().find(|(_, its, ours)| its != ours) {
            return Some(format!("it has {name}={its}, and the scheduler has {name}={ours}"));
        }
        if self.phase != Phase::Joining || self.joined(role) >= self.wanted(role) {
            let holders =
                list(self.applicants(role).map(|applicant| format!("({})", applicant.join.process)));
            return Some(format!(
                "it is one {role} too many: the job has all {} of them: {holders}. Is an older job using this port?",
                self.wanted(role)
            ));
        }
        let rank = join.rank?;
        if rank >= self.wanted(role) {
            return Some(format!("it asks for rank {rank}, and the job has {} {role}s", self.wanted(role)));
        }
        let holder = self.applicants(role).find(|applicant| applicant.join.rank == Some(rank))?;
        Some(format!("it asks for rank {rank}, which another {role} ({}) has asked for", holder.join.process))
    }

    pub fn join(&mut self, connection: Connection, join: Join, origin: Option<IpAddr>, now: Duration) {
        // A node that starts again may be quicker than its old scheduler is to end.
        if self.phase == Phase::Over || self.peers.values().any(|peer| peer.has_left) {
            let reason = "it still serves an earlier job, which is ending".into();
            return self.outbox.push_back((connection, ToMember::Retry { reason }));
        }
        if let Some(reason) = self.objection(&join) {
            let text = format!("refused a {} ({}): {reason}", join.role.role(), join.process);
            self.outbox
                .extend([(LOCAL, ToMember::Warning { text }), (connection, ToMember::Refused { reason })]);
            return;
        }
        let (id, applicant) = (join.role, Applicant { join, origin, seats: 1 });
        let hosts = &self.config.ordered_hosts;
        if connection != LOCAL && !hosts.is_empty() && applicant.position_among(hosts).is_none() {
            let text = format!(
                "BYTEPS_ORDERED_HOSTS lacks a {} ({}), so it ranks last",
                id.role(),
                applicant.join.process
            );
            self.outbox.push_back((LOCAL, ToMember::Warning { text }));
        }
        let peer = Peer { applicant, id, last_heard: now, activity: Activity::default(), has_left: false };
        self.peers.insert(connection, peer);
        self.say_what_lacks(connection);
        self.start_if_complete();
    }

    pub(super) fn add_seat(&mut self, connection: Connection) {
        let role = self.peers[&connection].applicant.role();
        if role == Role::Worker && self.joined(role) < self.wanted(role) {
            self.peers.get_mut(&connection).expect("it has just spoken").applicant.seats += 1;
            self.start_if_complete();
        }
    }

    pub(super) fn say_what_lacks(&mut self, to: Connection) {
        let [workers, servers] = [Role::Worker, Role::Server].map(|role| {
            let (joined, wanted) = (self.joined(role), self.wanted(role));
            if joined == 0 || joined == wanted {
                return format!("{joined} of {wanted} {role}s");
            }
            let who = list(self.applicants(role).map(|applicant| format!("({})", applicant.join.process)));
            format!("{joined} of {wanted} {role}s, namely {who},")
        });
        let lacking = format!("{workers} and {servers} have joined");
        self.outbox
            .push_back((to, ToMember::Waiting { heartbeat_ms: self.heartbeat.as_millis() as u32, lacking }));
    }

    fn start_if_complete(&mut self) {
        if [Role::Worker, Role::Server].into_iter().any(|role| self.joined(role) < self.wanted(role)) {
            return;
        }
        let applicants: Vec<_> = self.peers.values().map(|peer| &peer.applicant).collect();
        let mut owners = vec![None; applicants.len()];
        let [mut scheduler, servers, workers] = [Role::Scheduler, Role::Server, Role::Worker].map(|role| {
            let seats = assign(&self.config, role, &applicants).into_iter().zip(0..).map(|(index, rank)| {
                let Join { rank: asked, process, .. } = &applicants[index].join;
                let owner = *owners[index].get_or_insert(NodeId::new(role, asked.unwrap_or(rank)));
                Seat { owner, process: process.clone() }
            });
            seats.collect::<Vec<_>>()
        });
        let roster = Arc::new(Roster { job: self.job, scheduler: scheduler.remove(0), servers, workers });
        let heartbeat_ms = self.heartbeat.as_millis() as u32;
        for ((&connection, peer), you) in self.peers.iter_mut().zip(owners.into_iter().flatten()) {
            peer.id = you;
            self.outbox
                .push_back((connection, ToMember::Roster { you, heartbeat_ms, roster: roster.clone() }));
        }
        self.phase = Phase::Running;
    }
}
