//! Jobs of thousands of members in virtual time, and what they cost the scheduler. `docs/scale.md` has these formulas.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::{Effect, Member, Scheduler};
use crate::backend::Output;
use crate::base::config::{Config, Role};
use crate::base::id::{ConnectionId, Group, LOCAL, NodeId};
use crate::wire::control::{
    Activity, Answer, BarrierKind, ControlMessage, Fingerprint, Join, ListenAddresses, Process, ToMember,
    UnixAddress,
};
use crate::wire::packet;

const HOST_BYTES: usize = 9;
const STALL_SECONDS: usize = 4;

/// Between the scheduler and the other nodes.
#[derive(Default)]
struct Cost {
    received: usize,
    sent: usize,
    sent_bytes: usize,
    /// In the scheduler's state machine.
    time: Duration,
}

struct Job {
    configs: Vec<Config>,
    scheduler: Scheduler,
    /// By connection: the scheduler's own, the servers, the workers.
    members: Vec<Member>,
    seen: Vec<Vec<Effect>>,
    now: Duration,
    cost: Cost,
    /// All are equally long, and encoding each would take most of the test's time.
    roster_bytes: Option<usize>,
}

fn process(node: usize) -> Process {
    let address = SocketAddr::from(((10 << 24 | node as u32).to_be_bytes(), 9000));
    let same_host = Some(UnixAddress { name: 0, nonce: 0 });
    let listen = ListenAddresses { addresses: vec![address], same_host, ..ListenAddresses::default() };
    let host = format!("{node:0HOST_BYTES$}");
    let fingerprint = Some(Fingerprint { boot: 0, pid_namespace: 0, started: 0, socket: 0 });
    Process { host, pid: 1, worker_id: None, address: Some(address.ip()), listen, fingerprint }
}

fn encoded_bytes(answer: &Answer) -> usize {
    let mut bytes = Vec::new();
    packet::encode(answer, &mut bytes);
    bytes.len()
}

/// In use by the whole process.
fn heap_bytes() -> usize {
    // SAFETY: it only reads the allocator's counts.
    let counts = unsafe { libc::mallinfo() };
    counts.uordblks as usize + counts.hblkhd as usize
}

impl Job {
    fn new(each: u32) -> Self {
        let settings = format!(
            "DMLC_ROLE=scheduler DMLC_PS_ROOT_URI=root DMLC_PS_ROOT_PORT=9 DMLC_NUM_WORKER={each} DMLC_NUM_SERVER={each} \
             PS_STALL_WARNING={STALL_SECONDS}"
        );
        let own =
            Config::from_pairs(settings.split_whitespace().filter_map(|pair| pair.split_once('='))).unwrap();
        let servers = (0..each).map(|_| Config { role: Role::Server, ..own.clone() });
        let workers = (0..each).map(|rank| Config { role: Role::Worker, rank: Some(rank), ..own.clone() });
        let configs: Vec<_> = [own.clone()].into_iter().chain(servers).chain(workers).collect();
        Self {
            scheduler: Scheduler::new(own, 7, process(0), Duration::ZERO),
            members: configs.iter().map(|config| Member::new(config.clone(), Duration::ZERO)).collect(),
            seen: configs.iter().map(|_| Vec::new()).collect(),
            configs,
            now: Duration::ZERO,
            cost: Cost::default(),
            roster_bytes: None,
        }
    }

    fn schedule(&mut self, from: usize, act: impl FnOnce(&mut Scheduler, Duration)) {
        let start = Instant::now();
        act(&mut self.scheduler, self.now);
        self.cost.time += start.elapsed();
        self.cost.received += usize::from(from as ConnectionId != LOCAL);
    }

    fn act(&mut self, node: usize, act: impl FnOnce(&mut Member, Duration)) {
        act(&mut self.members[node], self.now);
        while let Some(effect) = self.members[node].next_effect() {
            match effect {
                Effect::Send(control_message) => self.schedule(node, |scheduler, now| {
                    scheduler.receive(node as ConnectionId, control_message, now)
                }),
                other => self.seen[node].push(other),
            }
        }
    }

    fn deliver(&mut self) {
        while let Some(output) = self.scheduler.next_output() {
            let Output::Send(to, answer) = output else { continue };
            if to != LOCAL {
                self.cost.sent += 1;
                self.cost.sent_bytes += match answer {
                    Answer::ControlMessage(ControlMessage { message: ToMember::Roster { .. }, .. }) => {
                        *self.roster_bytes.get_or_insert_with(|| encoded_bytes(&answer))
                    }
                    _ => encoded_bytes(&answer),
                };
            }
            self.act(to as usize, |member, now| member.receive(answer, now));
        }
    }

    fn join(&mut self, node: usize) {
        let Config { role, rank, num_workers: workers, num_servers: servers, .. } = self.configs[node];
        let join =
            Join { key: node as u64, role, rank, workers, servers, group_size: 1, process: process(node) };
        self.act(node, Member::connected);
        self.schedule(node, |scheduler, now| scheduler.join(node as ConnectionId, join, None, now));
    }

    fn enter(&mut self, nodes: impl Iterator<Item = usize>, ticket: u64, group: Group, is_final: bool) {
        nodes.for_each(|node| {
            self.act(node, |member, now| {
                member.enter_barrier(ticket, group, BarrierKind::final_if(is_final), now)
            })
        });
    }

    fn beat(&mut self) {
        self.now += Duration::from_secs(1);
        self.schedule(0, Scheduler::tick);
        (0..self.members.len())
            .for_each(|node| self.act(node, |member, now| member.tick(Activity::default(), now)));
        self.deliver();
    }

    /// Expects a step to take so many messages to and from the scheduler. Returns what each node has seen of it.
    #[track_caller]
    fn step(&mut self, name: &str, messages: [usize; 2], act: impl FnOnce(&mut Self)) -> Vec<Vec<Effect>> {
        self.cost = Cost::default();
        act(self);
        self.deliver();
        let Cost { received, sent, sent_bytes, time } = self.cost;
        println!("{name:24} {received:6} messages in, {sent:6} out, of {sent_bytes:10} bytes, in {time:.1?}");
        assert_eq!([received, sent], messages, "in {name}");
        self.seen.iter_mut().map(std::mem::take).collect()
    }
}

fn count(seen: &[Vec<Effect>], is_wanted: impl Fn(&Effect) -> bool) -> usize {
    seen.iter().filter(|effects| matches!(&effects[..], [only] if is_wanted(only))).count()
}

/// Returns the scheduler, once its job of `n` other nodes has ended.
fn run(n: usize) -> Scheduler {
    let (mut job, each) = (Job::new(n as u32 / 2), n / 2);
    let (servers, workers) = (1..=each, each + 1..=n);
    let is_released = |effect: &Effect| matches!(effect, Effect::Released { failure: None, .. });
    println!("\n{n} nodes");

    let seen = job.step("joining", [2 * n, 3 * n], |job| (1..=n).for_each(|node| job.join(node)));
    let ranked = |role| (0..each as u32).map(move |rank| NodeId::new(role, rank));
    let ids = [NodeId::SCHEDULER].into_iter().chain(ranked(Role::Server)).chain(ranked(Role::Worker));
    assert!(
        seen.iter().zip(ids).all(|(seen, id)| matches!(seen[..], [Effect::Started { me, .. }] if me == id))
    );
    let roster_bytes = 61 + (n + 1) * (79 + HOST_BYTES + 7);
    assert_eq!(job.roster_bytes, Some(roster_bytes));
    assert!(job.cost.sent_bytes <= n * (roster_bytes + 1000));

    let seen = job.step("a barrier", [n, n], |job| job.enter(0..=n, 1, Group::ALL, false));
    assert_eq!((count(&seen, is_released), job.cost.sent_bytes), (n + 1, 38 * n));
    job.step("a heartbeat", [n, n], Job::beat);
    assert_eq!(job.cost.sent_bytes, 32 * n);

    job.step("servers in Finalize", [each, 0], |job| job.enter(0..=*servers.end(), 2, Group::ALL, true));
    job.step("a barrier without one", [each - 1, 0], |job| {
        job.enter(workers.clone().skip(1), 2, Group::WORKERS, false)
    });
    (1..STALL_SECONDS).for_each(|_| job.beat());
    let seen = job.step("a heartbeat, and reports", [2 * n - 1, n + each - 1], Job::beat);
    let names_it = |effect: &Effect| matches!(effect, Effect::Warn(text) if text.contains(" for worker 0 ("));
    assert_eq!(count(&seen, names_it), each - 1);
    let seen =
        job.step("that one", [1, each], |job| job.enter(workers.clone().take(1), 2, Group::WORKERS, false));
    assert_eq!(count(&seen, is_released), each);

    job.step("an early leave", [1, n], |job| job.act(n, |member, _| assert!(member.leave())));
    let seen =
        job.step("the final barrier", [each - 1, n - 1], |job| job.enter(each + 1..n, 3, Group::ALL, true));
    assert_eq!(count(&seen, is_released), n);
    job.step("the scheduler's leave", [n - 1, n - 1], |job| job.act(0, |member, _| assert!(member.leave())));
    assert!(job.members[1..n].iter().all(Member::is_orphaned) && job.scheduler.unconfirmed().count() == 0);
    job.scheduler
}

#[test]
fn five_hundred_nodes_cost_what_the_formulas_say() {
    run(500);
}

#[test]
#[ignore = "it takes some seconds: see `make test-scale`"]
fn scale_to_ten_thousand_nodes() {
    for n in [1000, 10_000] {
        let scheduler = run(n);
        let with_it = heap_bytes();
        drop(scheduler);
        println!(
            "the scheduler's state machine kept {} bytes for each node",
            with_it.saturating_sub(heap_bytes()) / n
        );
    }
}
