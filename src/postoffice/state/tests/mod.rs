//! Whole jobs in virtual time.

mod connections;
mod dead_ends;
mod languages;
mod late_comers;

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Effect, Member, Scheduler};
use crate::backend::Output;
use crate::base::config::{Config, Role};
use crate::base::id::{ConnectionId, Group, LOCAL, NodeId};
use crate::wire::control::{Activity, BarrierKind, Holder, Join, Process, ToScheduler, Usage};

struct Simulated {
    member: Member,
    activity: Activity,
    /// What it reports when it is asked. A time that is not 0 here rises with the clock.
    usage: Usage,
    is_frozen: bool,
    /// It runs, and its messages are lost both ways.
    is_cut_off: bool,
    /// Every effect but sending.
    seen: Vec<Effect>,
}

struct Job {
    settings: Vec<(&'static str, String)>,
    cxx_nodes: &'static [ConnectionId],
    scheduler: Scheduler,
    nodes: BTreeMap<ConnectionId, Simulated>,
    now: Duration,
}

fn config(role: Role, settings: &[(&'static str, String)]) -> Config {
    let place = [
        ("DMLC_ROLE", role.to_string()),
        ("DMLC_PS_ROOT_URI", "root".into()),
        ("DMLC_PS_ROOT_PORT", "9".into()),
    ];
    Config::from_pairs(settings.iter().cloned().chain(place)).unwrap()
}

/// Pids are connection numbers, and host `n` has the address 10.0.0.n.
fn process(host: u8, pid: ConnectionId) -> Process {
    let address = Some([10, 0, 0, host].into());
    Process { host: format!("h{host}"), pid: pid as u32, address, ..Process::default() }
}

impl Job {
    fn empty(workers: u32, servers: u32, more: &[(&'static str, &str)]) -> Self {
        Self::empty_with_cxx(workers, servers, more, &[])
    }

    fn empty_with_cxx(
        workers: u32,
        servers: u32,
        more: &[(&'static str, &str)],
        cxx_nodes: &'static [ConnectionId],
    ) -> Self {
        let counts = [("DMLC_NUM_WORKER", workers.to_string()), ("DMLC_NUM_SERVER", servers.to_string())];
        let settings: Vec<_> =
            counts.into_iter().chain(more.iter().map(|&(name, value)| (name, value.into()))).collect();
        let scheduler =
            Scheduler::new(config(Role::Scheduler, &settings), 7, process(0, LOCAL), Duration::ZERO);
        let mut job = Self { settings, cxx_nodes, scheduler, nodes: BTreeMap::new(), now: Duration::ZERO };
        job.add(Role::Scheduler);
        job.settle();
        job
    }

    /// The servers have the connections from 1 on, and the workers those after them.
    fn running(workers: u32, servers: u32, more: &[(&'static str, &str)]) -> Self {
        let mut job = Self::empty(workers, servers, more);
        (0..servers).for_each(|_| _ = job.join(Role::Server, 1, None));
        (0..workers).for_each(|_| _ = job.join(Role::Worker, 1, None));
        assert!(job.nodes.keys().all(|&node| job.id(node).is_some()));
        job
    }

    fn add(&mut self, role: Role) -> ConnectionId {
        let node = self.nodes.len() as ConnectionId;
        let is_cxx = self.cxx_nodes.contains(&node);
        let member = Member::new(Config { is_cxx, ..config(role, &self.settings) }, self.now);
        self.nodes.insert(
            node,
            Simulated {
                member,
                activity: Activity::default(),
                usage: Usage::default(),
                is_frozen: false,
                is_cut_off: false,
                seen: Vec::new(),
            },
        );
        node
    }

    fn join(&mut self, role: Role, host: u8, rank: Option<u32>) -> ConnectionId {
        let (node, own) = (self.add(role), config(role, &self.settings));
        let (workers, servers) = (own.num_workers, own.num_servers);
        let join =
            Join { key: node, role, rank, workers, servers, group_size: 1, process: process(host, node) };
        let now = self.now;
        self.node(node).member.connected(now);
        self.scheduler.join(node, join, None, self.now);
        self.settle();
        node
    }

    fn node(&mut self, node: ConnectionId) -> &mut Simulated {
        self.nodes.get_mut(&node).unwrap()
    }

    /// Delivers messages until there are none. Those to a frozen node are lost.
    fn settle(&mut self) {
        loop {
            for (&from, node) in &mut self.nodes {
                while let Some(effect) = node.member.next_effect() {
                    match effect {
                        Effect::Send(_) if node.is_cut_off => {}
                        Effect::Send(message) => self.scheduler.receive(from, message, self.now),
                        other => node.seen.push(other),
                    }
                }
            }
            let outputs: Vec<_> = std::iter::from_fn(|| self.scheduler.next_output()).collect();
            if outputs.is_empty() {
                return;
            }
            for output in outputs {
                if let Output::Send(to, answer) = output
                    && let Some(node) =
                        self.nodes.get_mut(&to).filter(|node| !node.is_frozen && !node.is_cut_off)
                {
                    node.member.receive(answer, self.now);
                }
            }
        }
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            for node in self.nodes.values_mut().filter(|node| !node.is_frozen) {
                for time in
                    [&mut node.usage.idle_ms, &mut node.usage.asleep_ms].into_iter().filter(|time| **time > 0)
                {
                    *time += 1000;
                }
                let usage = Some(node.usage).filter(|_| node.member.wants_usage());
                node.member.tick(Activity { usage, ..node.activity }, self.now);
            }
            if !self.nodes[&LOCAL].is_frozen {
                self.scheduler.tick(self.now);
            }
            self.settle();
        }
    }

    fn enter(&mut self, node: ConnectionId, ticket: u64, group: Group, is_final: bool) {
        self.enter_as(node, ticket, group, BarrierKind::final_if(is_final));
    }

    fn enter_as(&mut self, node: ConnectionId, ticket: u64, group: Group, kind: BarrierKind) {
        let now = self.now;
        self.node(node).member.enter_barrier(ticket, group, kind, now);
        self.settle();
    }

    fn enter_all(&mut self, nodes: &[ConnectionId], ticket: u64) {
        nodes.iter().for_each(|&node| self.enter(node, ticket, Group::ALL, false));
    }

    fn replace(&mut self, node: ConnectionId, role: Role) -> ConnectionId {
        self.node(node).member.die("killed".into());
        self.settle();
        self.join(role, 1, None)
    }

    fn leave(&mut self, node: ConnectionId) {
        assert!(self.node(node).member.leave());
        self.settle();
    }

    fn seen<T>(&self, node: ConnectionId, pick: impl Fn(&Effect) -> Option<T>) -> Vec<T> {
        self.nodes[&node].seen.iter().filter_map(pick).collect()
    }

    fn id(&self, node: ConnectionId) -> Option<NodeId> {
        self.seen(node, |effect| if let Effect::Started { me, .. } = effect { Some(*me) } else { None }).pop()
    }

    fn warnings(&self, node: ConnectionId) -> Vec<String> {
        self.seen(node, |effect| if let Effect::Warn(text) = effect { Some(text.clone()) } else { None })
    }

    fn failures(&self, node: ConnectionId) -> Vec<String> {
        self.seen(node, |effect| {
            if let Effect::Fail(cause) | Effect::Quit(cause) = effect { Some(cause.clone()) } else { None }
        })
    }

    fn released(&self, node: ConnectionId) -> Vec<Option<String>> {
        self.seen(node, |effect| {
            if let Effect::Released { failure, .. } = effect { Some(failure.clone()) } else { None }
        })
    }

    #[track_caller]
    fn assert_failed(&self, nodes: impl IntoIterator<Item = ConnectionId>, cause: &str) {
        for node in nodes {
            let failures = self.failures(node);
            assert!(failures.len() == 1 && failures[0].contains(cause), "node {node}: {failures:?}");
        }
    }

    #[track_caller]
    fn assert_healthy(&self) {
        assert_eq!(self.nodes.keys().flat_map(|&node| self.failures(node)).collect::<Vec<_>>(), [""; 0]);
    }
}

fn ranks_of_servers(more: &[(&'static str, &str)], servers: [(u8, Option<u32>); 3]) -> [u32; 3] {
    let mut job = Job::empty(1, 3, more);
    job.join(Role::Worker, 1, None);
    let nodes = servers.map(|(host, rank)| job.join(Role::Server, host, rank));
    nodes.map(|node| job.id(node).unwrap().rank())
}

#[test]
fn ranks_go_by_request_then_by_setting_then_by_address() {
    let anywhere = [(3, None), (1, None), (2, None)];
    assert_eq!(ranks_of_servers(&[], anywhere), [2, 0, 1]);
    assert_eq!(ranks_of_servers(&[], [(3, Some(0)), (1, None), (2, None)]), [0, 1, 2]);
    assert_eq!(ranks_of_servers(&[("BYTEPS_ENABLE_MIXED_MODE", "1")], anywhere), [1, 2, 0]);
    assert_eq!(ranks_of_servers(&[("BYTEPS_ORDERED_HOSTS", "10.0.0.2,H3,10.0.0.1")], anywhere), [1, 2, 0]);
}

#[test]
fn an_incomplete_job_says_what_it_lacks_and_then_gives_up() {
    let mut job = Job::empty(1, 1, &[("PS_START_TIMEOUT", "50")]);
    let worker = job.join(Role::Worker, 1, None);
    job.run(9);
    assert_eq!(job.warnings(worker), [""; 0]);
    job.run(40);
    for node in [LOCAL, worker] {
        let warnings = job.warnings(node);
        assert_eq!(warnings.len(), 3, "at 10, 20 and 40 s");
        assert!(warnings[0].contains("1 of 1 workers and 0 of 1 servers have joined"), "{warnings:?}");
    }
    job.run(1);
    job.assert_failed([LOCAL, worker], "0 of 1 servers");
}

#[test]
fn a_node_that_does_not_fit_is_refused_and_the_job_goes_on() {
    let mut job = Job::empty(2, 0, &[]);
    job.join(Role::Worker, 1, Some(0));
    let same_rank = job.join(Role::Worker, 2, Some(0));
    job.settings.push(("DMLC_NUM_WORKER", "3".into()));
    let other_count = job.join(Role::Worker, 2, None);
    job.settings.pop();
    let last = job.join(Role::Worker, 2, None);
    let extra = job.join(Role::Worker, 2, None);

    job.assert_failed([same_rank], "rank 0, which another worker (host h1 at 10.0.0.1, pid 1) has asked for");
    job.assert_failed([other_count], "it has DMLC_NUM_WORKER=3, and the scheduler has DMLC_NUM_WORKER=2");
    job.assert_failed([extra], "one worker too many");
    assert!(matches!(job.nodes[&extra].seen[..], [.., Effect::Quit(_)]), "the job has not failed");
    assert_eq!((job.id(last), job.failures(LOCAL).len()), (Some(NodeId::new(Role::Worker, 1)), 0));
}

#[test]
fn a_node_lost_before_the_start_frees_its_place() {
    let mut job = Job::empty(1, 1, &[]);
    let first = job.join(Role::Worker, 1, None);
    job.node(first).is_frozen = true;
    job.scheduler.lose(first, "it was killed", job.now);
    let second = job.join(Role::Worker, 1, None);
    job.join(Role::Server, 1, None);
    assert_eq!((job.id(first), job.id(second)), (None, Some(NodeId::new(Role::Worker, 0))));
}

#[test]
fn a_node_that_starts_again_is_not_refused_by_its_old_scheduler() {
    let mut job = Job::running(1, 1, &[]);
    job.leave(2);
    job.settings.push(("DMLC_NUM_WORKER", "2".into()));
    let again = job.join(Role::Worker, 1, None);
    assert_eq!(job.nodes[&again].seen, [Effect::HangUp]);
    job.run(10);
    assert!(job.warnings(again)[0].contains("it still serves an earlier job"));
}

#[test]
fn a_barrier_waits_for_every_slot_of_its_group_and_for_nobody_else() {
    let mut job = Job::empty(3, 1, &[]);
    let double = job.join(Role::Worker, 1, None);
    job.node(double).member.add_slot();
    let (single, server) = (job.join(Role::Worker, 2, None), job.join(Role::Server, 1, None));
    job.enter(server, 1, Group::ALL, true);
    job.enter(double, 1, Group::WORKERS, false);
    job.enter(single, 1, Group::WORKERS, false);
    assert_eq!(job.released(single), []);
    job.enter(double, 2, Group::WORKERS, false);
    assert_eq!([double, single, server].map(|node| job.released(node)), [vec![None; 2], vec![None], vec![]]);
}

#[test]
fn a_leaver_breaks_other_barriers_and_counts_at_the_final_one() {
    let mut job = Job::running(2, 1, &[]);
    job.enter(2, 1, Group::WORKERS, false);
    job.leave(3);
    assert!(
        job.released(2)[0]
            .as_ref()
            .unwrap()
            .contains("needs worker 1 (host h1 at 10.0.0.1, pid 3), which has left")
    );
    (0..3).for_each(|node| job.enter(node, 2, Group::ALL, true));
    assert_eq!([0, 1, 2].map(|node| job.released(node).pop()), [const { Some(None) }; 3]);
    job.assert_healthy();
}

/// A server goes straight to `Finalize`, and serves from there. Were it released early, it would leave the job.
#[test]
fn no_earlier_barrier_releases_a_replacement_from_the_final_one() {
    let (server, worker) = (1, 2);
    // How many barriers have passed, and who is in the next when the server dies.
    for (passed, early) in [(0, &[][..]), (0, &[LOCAL]), (0, &[LOCAL, server]), (1, &[server])] {
        let mut job = Job::running(1, 1, &[("PS_RECOVERY_TIMEOUT", "30")]);
        (0..passed).for_each(|_| (0..3).for_each(|node| job.enter(node, 0, Group::ALL, false)));
        early.iter().for_each(|&node| job.enter(node, 1, Group::ALL, false));
        job.node(server).member.die("killed".into());
        job.settle();
        let heir = job.join(Role::Server, 1, None);
        job.enter(heir, 1, Group::ALL, true);
        for late in [LOCAL, worker].into_iter().filter(|node| !early.contains(node)) {
            job.enter(late, 1, Group::ALL, false);
        }
        let releases = |job: &Job| [LOCAL, worker, heir].map(|node| job.released(node).len());
        assert_eq!(releases(&job), [passed + 1, passed + 1, 0], "{passed} {early:?}");
        [LOCAL, worker].into_iter().for_each(|node| job.enter(node, 2, Group::ALL, true));
        assert_eq!(releases(&job), [passed + 2, passed + 2, 1], "{passed} {early:?}");
    }
}

#[test]
fn a_replacement_in_the_final_barrier_counts_at_each_earlier_one_and_may_die_there() {
    let mut job = Job::running(1, 1, &[("PS_RECOVERY_TIMEOUT", "30")]);
    let (mut server, worker) = (1, 2);
    for ticket in 1..=3 {
        job.node(server).member.die("killed".into());
        job.settle();
        server = job.join(Role::Server, 1, None);
        job.enter(server, 1, Group::ALL, true);
        [LOCAL, worker].into_iter().for_each(|node| job.enter(node, ticket, Group::ALL, false));
        assert_eq!([worker, server].map(|node| job.released(node).len() as u64), [ticket, 0]);
    }
    job.leave(worker);
    job.enter(LOCAL, 4, Group::ALL, true);
    assert_eq!(job.released(server), [None]);
}

#[test]
fn without_a_scheduler_only_the_final_barrier_passes() {
    let mut job = Job::running(1, 1, &[]);
    job.enter(1, 1, Group::ALL, true);
    job.leave(LOCAL);
    job.enter(2, 1, Group::ALL, false);
    job.run(600);
    assert_eq!(job.released(1), [None]);
    assert!(job.released(2)[0].as_ref().unwrap().contains("needs scheduler"));
    job.assert_healthy();
}

#[test]
fn a_silent_node_fails_the_job_at_the_timeout() {
    for (silent, others, name) in [
        (1, [0, 2], "server 0 (host h1 at 10.0.0.1, pid 1)"),
        (0, [1, 2], "scheduler (host h0 at 10.0.0.0, pid 0)"),
    ] {
        let mut job = Job::running(1, 1, &[]);
        job.node(silent).is_frozen = true;
        if silent == LOCAL {
            // It answers nothing.
            job.scheduler = Job::empty(1, 1, &[]).scheduler;
        }
        job.run(59);
        job.assert_healthy();
        job.run(1);
        job.assert_failed(others, &format!("{name} was lost: it has been silent for 60 s"));
    }
}

#[test]
fn a_pause_of_the_whole_job_is_no_death() {
    let mut job = Job::running(1, 1, &[]);
    job.now += Duration::from_secs(3600);
    job.run(120);
    job.assert_healthy();
}

#[test]
fn only_the_first_cause_is_told() {
    let mut job = Job::running(2, 1, &[]);
    job.node(1).member.fail("first".into());
    job.settle();
    job.node(2).member.fail("second".into());
    job.scheduler.lose(3, "third", job.now);
    job.settle();
    job.assert_failed(0..4, "first");
}

#[test]
fn a_stalled_barrier_names_who_is_missing_but_serving_in_finalize_is_no_stall() {
    let mut job = Job::running(2, 1, &[("PS_STALL_TIMEOUT", "200")]);
    (0..2).for_each(|node| job.enter(node, 1, Group::ALL, true));
    job.run(1000);
    job.enter(2, 1, Group::WORKERS, false);
    job.run(60);
    assert_eq!((job.warnings(LOCAL).len(), job.warnings(1).len()), (0, 0));
    assert!(
        job.warnings(2)[0]
            .contains("has waited 60 s for worker 1 (host h1 at 10.0.0.1, pid 3); arrived: worker 0")
    );
    job.run(139);
    assert_eq!(job.warnings(2).len(), 2);
    job.run(1);
    job.assert_failed(0..4, "PS_STALL_TIMEOUT has passed: the barrier of workers has waited 200 s");
}

#[test]
fn a_link_that_breaks_without_a_scheduler_fails_only_a_job_that_has_not_finished() {
    for has_finished in [true, false] {
        let (mut job, server, worker) = (Job::running(1, 1, &[]), 1, 2);
        for node in [LOCAL, server, worker].into_iter().filter(|_| has_finished) {
            job.enter(node, 1, Group::ALL, true);
        }
        job.leave(LOCAL);
        let (id, now) = (NodeId::new(Role::Worker, 0), job.now);
        let peer = Holder { id, incarnation: 1 };
        job.node(server).member.link_broke(peer, 1, "reset".into(), Duration::ZERO, now);
        job.run(9);
        job.assert_healthy();
        job.run(1);
        let seen = &job.node(server).seen;
        assert_eq!(seen.contains(&Effect::Left(id)), has_finished, "{seen:?}");
        assert_eq!(seen.iter().any(|effect| matches!(effect, Effect::Fail(_))), !has_finished, "{seen:?}");
    }
}

#[test]
fn a_peer_is_asked_to_dial_again_once_it_has_had_time_to_do_so_itself() {
    let (mut job, server, worker) = (Job::running(1, 1, &[]), 1, 2);
    let (peer, now) = (Holder { id: NodeId::new(Role::Worker, 0), incarnation: 1 }, job.now);
    job.node(server).member.link_broke(peer, 7, "closed".into(), Duration::ZERO, now);
    job.node(server).member.await_redial(peer, now);
    let asked = Effect::Dial { peer: NodeId::new(Role::Server, 0), broken: Some(7) };
    job.run(0);
    assert!(!job.node(worker).seen.contains(&asked));
    job.run(1);
    assert_eq!(job.node(worker).seen.iter().filter(|&effect| *effect == asked).count(), 1);
}
