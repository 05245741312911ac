//! Processes, their programs and their connections. It does for the state machines what a node's control plane does.

use std::collections::BTreeMap;
use std::time::Duration;

use super::milliseconds;
use crate::backend::Output;
use crate::base::config::{Config, Role};
use crate::base::id::{ConnectionId, Group, LOCAL};
use crate::postoffice::state::{Effect, Member, Scheduler};
use crate::wire::control::{self, Activity, Answer, BarrierKind, ControlMessage, Holder, Join, ToScheduler};

/// Each worker passes this many barriers of workers, and computes for some time before each.
pub const STEPS: u32 = 4;
pub const PEER_TIMEOUT: u64 = 6;

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit.max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Start,
    /// A worker says goodbye in the middle of its work.
    Leave,
    Kill,
    /// Like a kill, but no connection is closed.
    PowerOff,
    Freeze(Duration),
    /// Its connections lose what is on its way, and both ends are told.
    Reset,
    /// Its connections lose what is on its way, and neither end is told.
    BlackHole,
    /// A reset, after which new connections are refused for so long.
    Outage(Duration),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    Failed(String),
    Killed,
}

/// What a program has last asked of the scheduler.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Count,
    Store,
    Barrier(Group),
}

/// What a job's scheduler is set to outlive.
#[derive(Clone, Copy)]
pub struct Shape {
    pub workers: u32,
    pub servers: u32,
    pub recovers: bool,
    /// How many more workers may join. With 0, the job is not elastic.
    pub further_workers: u32,
}

pub struct Process {
    /// Its place in the launcher's list: the scheduler, the servers, the workers.
    node: usize,
    pid: usize,
    pub role: Role,
    member: Member,
    scheduler: Option<Scheduler>,
    /// Its wire to the scheduler, or on the scheduler those of the members.
    wires: BTreeMap<ConnectionId, usize>,
    is_dialling: bool,
    awake_at: Duration,
    reachable_at: Duration,
    place: Option<(u64, Holder)>,
    pub is_late: bool,
    tickets: u64,
    /// The barriers of workers that it has entered, or that had passed before it came.
    pub steps: u32,
    awaited: Awaited,
    is_finalizing: bool,
    pub ending: Option<Ending>,
    pub ended: Duration,
    /// It has ended, and no longer waits for its last words to be confirmed.
    is_gone: bool,
}

impl Process {
    pub fn name(&self) -> String {
        format!("host h{}, pid {}", self.node, self.pid)
    }

    pub fn incarnation(&self) -> u32 {
        self.place.map_or(0, |(_, holder)| holder.incarnation)
    }

    /// Until when it waits for its last words to be confirmed.
    fn last_moment(&self) -> Option<Duration> {
        let seconds = if *self.ending.as_ref()? == Ending::Done { 1 + PEER_TIMEOUT } else { 1 };
        Some(self.ended + Duration::from_secs(seconds))
    }

    fn due(&self) -> Duration {
        let limits = self.scheduler.iter().map(Scheduler::due).chain(self.last_moment());
        limits.fold(self.member.due(), Duration::min).max(self.awake_at)
    }
}

struct Wire {
    member: usize,
    scheduler: usize,
    is_cut: bool,
    /// When the latest message in each direction arrives.
    busy_until: [Duration; 2],
}

enum Packet {
    Join(Join),
    Rejoin(u64),
    ControlMessage(ControlMessage<ToScheduler>),
    Answer(Answer),
    End,
}

enum Event {
    Dial,
    Step,
    Arrival(usize, Packet),
    /// It comes even over a wire that is cut.
    Reset(usize),
}

pub struct World {
    dice: Dice,
    configs: Vec<Config>,
    slowest_ms: u64,
    /// Whether the kernel shows each process the others' ends.
    pub is_one_host: bool,
    now: Duration,
    /// By time, and then in the order of planning.
    faults: BTreeMap<(Duration, u64), (usize, Fault)>,
    events: BTreeMap<(Duration, u64), (usize, Event)>,
    planned: u64,
    wires: Vec<Wire>,
    pub processes: Vec<Process>,
    pub diary: Vec<String>,
}

impl World {
    pub fn new(mut dice: Dice, Shape { workers, servers, recovers, further_workers }: Shape) -> Self {
        let asks_for_ranks = dice.below(2) == 0;
        let ranked = |role, count| (0..count).map(move |rank| (role, rank));
        let nodes = ranked(Role::Scheduler, 1)
            .chain(ranked(Role::Server, servers))
            .chain(ranked(Role::Worker, workers + further_workers));
        let recovery = if recovers { "10" } else { "" };
        let most = if further_workers > 0 { (workers + further_workers).to_string() } else { String::new() };
        let base = format!(
            "DMLC_ROLE=scheduler DMLC_PS_ROOT_URI=root DMLC_PS_ROOT_PORT=9 DMLC_NUM_WORKER={workers} DMLC_NUM_SERVER={servers} \
             PS_PEER_TIMEOUT={PEER_TIMEOUT} PS_START_TIMEOUT=25 PS_STALL_TIMEOUT=30 PS_RECOVERY_TIMEOUT={recovery} \
             PS_MAX_WORKERS={most}"
        );
        let base =
            Config::from_pairs(base.split_whitespace().filter_map(|pair| pair.split_once('='))).unwrap();
        let configs = nodes.map(|(role, rank)| Config {
            role,
            rank: Some(rank).filter(|_| asks_for_ranks),
            ..base.clone()
        });
        Self {
            slowest_ms: [1, 10, 60][dice.below(3) as usize],
            is_one_host: dice.below(2) == 0,
            dice,
            configs: configs.collect(),
            now: Duration::ZERO,
            faults: BTreeMap::new(),
            events: BTreeMap::new(),
            planned: 0,
            wires: Vec::new(),
            processes: Vec::new(),
            diary: Vec::new(),
        }
    }

    pub fn nodes(&self) -> usize {
        self.configs.len()
    }

    pub fn plan(&mut self, at: Duration, node: usize, fault: Fault) {
        self.planned += 1;
        self.faults.insert((at, self.planned), (node, fault));
    }

    fn schedule(&mut self, at: Duration, pid: usize, event: Event) {
        self.planned += 1;
        self.events.insert((at, self.planned), (pid, event));
    }

    fn delay(&mut self) -> Duration {
        Duration::from_micros(self.dice.below(1000 * self.slowest_ms))
    }

    fn note(&mut self, pid: usize, text: impl std::fmt::Display) {
        self.diary.push(format!("{:?} {}: {text}", self.now, self.processes[pid].name()));
    }

    /// Runs until nothing is left to happen, or until `limit`.
    pub fn run(&mut self, limit: Duration) {
        while self.now < limit {
            let living = self.processes.iter().filter(|process| !process.is_gone);
            let tick = living.map(|process| (process.due(), process.pid)).min();
            let [fault, event] =
                [self.faults.keys().next(), self.events.keys().next()].map(|key| key.map(|&(at, _)| at));
            let Some(next) = [fault, event, tick.map(|(at, _)| at)].into_iter().flatten().min() else {
                return;
            };
            self.now = self.now.max(next);
            if fault == Some(next) {
                let (node, fault) = self.faults.pop_first().unwrap().1;
                self.inflict(node, fault);
            } else if event == Some(next) {
                let ((_, order), (pid, event)) = self.events.pop_first().unwrap();
                match self.processes[pid].awake_at {
                    later if later > self.now => drop(self.events.insert((later, order), (pid, event))),
                    _ => self.handle(pid, event),
                }
            } else if let Some((_, pid)) = tick {
                self.check_suspects(pid);
                let Process { member, scheduler, .. } = &mut self.processes[pid];
                member.tick(Activity::default(), self.now);
                scheduler.iter_mut().for_each(|scheduler| scheduler.tick(self.now));
                self.pump(pid);
            }
        }
    }

    fn check_suspects(&mut self, pid: usize) {
        let (Process { member, scheduler, .. }, now) = (&self.processes[pid], self.now);
        let suspects =
            scheduler.as_ref().map_or_else(|| member.suspects(now), |scheduler| scheduler.suspects(now));
        for id in suspects.into_iter().filter(|_| self.is_one_host).collect::<Vec<_>>() {
            let holders =
                self.colleagues(pid).filter(|other| other.place.is_some_and(|(_, holder)| holder.id == id));
            let Some(suspect) = holders.max_by_key(|other| other.incarnation()) else { continue };
            let is_running = !suspect.is_gone;
            match &mut self.processes[pid] {
                Process { scheduler: Some(scheduler), .. } => scheduler.see_process(id, is_running, now),
                Process { member, .. } => member.see_process(id, is_running, now),
            }
        }
    }

    fn living(&self, node: usize) -> Option<usize> {
        self.processes.iter().position(|process| process.node == node && !process.is_gone)
    }

    fn inflict(&mut self, node: usize, fault: Fault) {
        let victim = self.living(node);
        // A second scheduler would find its port taken.
        if fault == Fault::Start && (node > 0 || victim.is_none()) {
            return self.start(node);
        }
        let Some(pid) = victim else { return };
        self.note(pid, format_args!("{fault:?}"));
        let wires: Vec<_> = self.processes[pid].wires.values().copied().collect();
        let is_reset = matches!(fault, Fault::Reset | Fault::Outage(_));
        for &wire in wires.iter().filter(|_| is_reset || matches!(fault, Fault::PowerOff | Fault::BlackHole))
        {
            self.wires[wire].is_cut = true;
            for end in [self.wires[wire].member, self.wires[wire].scheduler].into_iter().filter(|_| is_reset)
            {
                let at = self.now + self.delay();
                self.schedule(at, end, Event::Reset(wire));
            }
        }
        match fault {
            Fault::Kill | Fault::PowerOff => {
                self.end(pid, Ending::Killed);
                self.vanish(pid);
            }
            Fault::Leave if self.processes[pid].place.is_some() && self.processes[pid].member.leave() => {
                self.end(pid, Ending::Done);
                self.pump(pid);
            }
            Fault::Outage(time) => self.processes[pid].reachable_at = self.now + time,
            Fault::Freeze(time) => self.processes[pid].awake_at = self.now + time,
            _ => {}
        }
    }

    fn describe(&self, node: usize, pid: usize) -> control::Process {
        control::Process { host: format!("h{node}"), pid: pid as u32, ..control::Process::default() }
    }

    fn start(&mut self, node: usize) {
        let (config, pid, now) = (self.configs[node].clone(), self.processes.len(), self.now);
        let scheduler =
            (node == 0).then(|| Scheduler::new(config.clone(), pid as u64, self.describe(node, pid), now));
        self.processes.push(Process {
            node,
            pid,
            role: config.role,
            member: Member::new(config, now),
            scheduler,
            wires: BTreeMap::new(),
            is_dialling: false,
            awake_at: now,
            reachable_at: now,
            place: None,
            is_late: false,
            tickets: 0,
            steps: 0,
            awaited: Awaited::Count,
            is_finalizing: false,
            ending: None,
            ended: now,
            is_gone: false,
        });
        self.note(pid, "Start");
        self.pump(pid);
    }

    fn end(&mut self, pid: usize, ending: Ending) {
        if self.processes[pid].ending.is_none() {
            self.note(pid, format_args!("{ending:?}"));
            (self.processes[pid].ending, self.processes[pid].ended) = (Some(ending), self.now);
        }
    }

    fn vanish(&mut self, pid: usize) {
        self.processes[pid].is_gone = true;
        std::mem::take(&mut self.processes[pid].wires)
            .into_values()
            .for_each(|wire| self.send(pid, wire, Packet::End));
    }

    fn send(&mut self, from: usize, wire: usize, packet: Packet) {
        let (arrival, Wire { member, scheduler, busy_until, .. }) =
            (self.now + self.delay(), &mut self.wires[wire]);
        let (to, busy_until) =
            if from == *member { (*scheduler, &mut busy_until[0]) } else { (*member, &mut busy_until[1]) };
        *busy_until = arrival.max(*busy_until);
        let at = *busy_until;
        self.schedule(at, to, Event::Arrival(wire, packet));
    }

    fn hang_up(&mut self, pid: usize, name: ConnectionId) {
        self.processes[pid]
            .wires
            .remove(&name)
            .into_iter()
            .for_each(|wire| self.send(pid, wire, Packet::End));
    }

    fn must_dial(&self, pid: usize) -> bool {
        let Process { node, member, wires, .. } = &self.processes[pid];
        *node > 0 && (member.is_joining() && wires.is_empty() || member.wants_connection())
    }

    fn dial(&mut self, pid: usize) {
        let is_reachable = |&end: &usize| self.processes[end].reachable_at <= self.now;
        let Some(scheduler) =
            self.living(0).filter(|scheduler| is_reachable(scheduler) && is_reachable(&pid))
        else {
            return self.processes[pid].member.cannot_connect("refused");
        };
        let (wire, node) = (self.wires.len(), self.processes[pid].node);
        self.wires.push(Wire { member: pid, scheduler, is_cut: false, busy_until: [self.now; 2] });
        self.hang_up(pid, LOCAL);
        let Config { role, rank, num_workers: workers, num_servers: servers, .. } = self.configs[node];
        let join = Join {
            key: pid as u64,
            role,
            rank,
            workers,
            servers,
            group_size: 1,
            process: self.describe(node, pid),
        };
        self.send(pid, wire, self.processes[pid].member.job().map_or(Packet::Join(join), Packet::Rejoin));
        self.processes[pid].wires.insert(LOCAL, wire);
        self.processes[pid].member.connected(self.now);
    }

    fn handle(&mut self, pid: usize, event: Event) {
        match event {
            _ if self.processes[pid].is_gone => return,
            Event::Dial => {
                self.processes[pid].is_dialling = false;
                if self.must_dial(pid) {
                    self.dial(pid);
                }
            }
            Event::Step => self.step(pid),
            Event::Reset(wire) => self.hear(pid, wire, Packet::End),
            Event::Arrival(wire, packet) if !self.wires[wire].is_cut => self.hear(pid, wire, packet),
            Event::Arrival(..) => {}
        }
        self.pump(pid);
    }

    fn hear(&mut self, pid: usize, wire: usize, packet: Packet) {
        let (Process { member, scheduler, wires, .. }, now) = (&mut self.processes[pid], self.now);
        let (new, key) = (wire as ConnectionId + 1, self.wires[wire].member as u64);
        let name = wires.iter().find(|&(_, &own)| own == wire).map(|(&name, _)| name);
        wires.extend(matches!(packet, Packet::Join(_) | Packet::Rejoin(_)).then_some((new, wire)));
        match (scheduler, name, packet) {
            (Some(scheduler), _, Packet::Join(join)) => scheduler.join(new, join, None, now),
            (Some(scheduler), _, Packet::Rejoin(job)) => scheduler.rejoin(new, job, key, now),
            (Some(scheduler), Some(name), Packet::ControlMessage(control_message)) => {
                scheduler.receive(name, control_message, now)
            }
            (Some(scheduler), Some(name), Packet::End) => {
                wires.remove(&name);
                scheduler.lose(name, "its connection closed", now);
            }
            (None, Some(_), Packet::Answer(answer)) => member.receive(answer, now),
            (None, Some(_), Packet::End) => member.lose("its connection closed", now),
            _ => {}
        }
    }

    fn pump(&mut self, pid: usize) {
        loop {
            let Process { member, scheduler, wires, .. } = &mut self.processes[pid];
            if let Some(effect) = member.next_effect() {
                self.carry_out(pid, effect);
                continue;
            }
            match scheduler.as_mut().and_then(|scheduler| scheduler.next_output()) {
                Some(Output::Send(LOCAL, answer)) => member.receive(answer, self.now),
                Some(Output::Send(to, answer)) => wires
                    .get(&to)
                    .copied()
                    .into_iter()
                    .for_each(|wire| self.send(pid, wire, Packet::Answer(answer.clone()))),
                Some(Output::HangUp(name)) => self.hang_up(pid, name),
                Some(Output::Rebind { new, member }) => {
                    let wire = wires.remove(&new).unwrap();
                    self.hang_up(pid, member);
                    self.processes[pid].wires.insert(member, wire);
                }
                None => break,
            }
        }
        if self.must_dial(pid) && !std::mem::replace(&mut self.processes[pid].is_dialling, true) {
            let pause = milliseconds(if self.living(0).is_some() { 20 } else { 200 });
            let at = self.now + pause + self.delay();
            self.schedule(at, pid, Event::Dial);
        }
        let process = &self.processes[pid];
        let lingers = process.member.is_parting()
            || process.scheduler.iter().flat_map(Scheduler::unconfirmed).count() > 0;
        if process.last_moment().is_some_and(|last| !lingers || self.now >= last) {
            self.vanish(pid);
        }
    }

    fn carry_out(&mut self, pid: usize, effect: Effect) {
        let process = &mut self.processes[pid];
        match effect {
            Effect::Send(control_message) => match (&mut process.scheduler, process.wires.get(&LOCAL)) {
                (Some(scheduler), _) => scheduler.receive(LOCAL, control_message, self.now),
                (None, Some(&wire)) => self.send(pid, wire, Packet::ControlMessage(control_message)),
                (None, None) => {}
            },
            Effect::HangUp => self.hang_up(pid, LOCAL),
            Effect::Started { me, roster } => {
                let holder = roster.holder(me).unwrap();
                process.is_late = roster.policy.is_late(holder);
                self.take_place(pid, roster.job, holder);
            }
            Effect::Released { failure: Some(reason), .. } => process.member.die(reason),
            Effect::Released { .. } if process.is_finalizing => {
                let has_left = process.member.leave();
                has_left.then(|| self.end(pid, Ending::Done));
            }
            Effect::Released { .. } => match process.awaited {
                Awaited::Count => {
                    process.steps = process.member.record().rounds(Group::WORKERS).plain as u32;
                    self.check_stored(pid);
                    self.compute(pid);
                }
                Awaited::Store => {
                    process.steps += 1;
                    self.enter(pid, Group::WORKERS);
                }
                Awaited::Barrier(group) => self.pass_barrier(pid, group),
            },
            Effect::Warn(text) => self.note(pid, text),
            Effect::Fail(cause) | Effect::Quit(cause) => self.end(pid, Ending::Failed(cause)),
            _ => {}
        }
    }

    fn colleagues(&self, pid: usize) -> impl Iterator<Item = &Process> {
        let job = |process: &Process| process.place.map(|(job, _)| job);
        let own = job(&self.processes[pid]);
        self.processes.iter().filter(move |process| job(process) == own)
    }

    fn take_place(&mut self, pid: usize, job: u64, holder: Holder) {
        // A process may die with its scheduler before any other has heard of it.
        let was_restarted = self.processes.iter().any(|other| other.role == Role::Scheduler && other.is_late);
        assert!(
            self.processes
                .iter()
                .all(|other| other.place != Some((job, holder)) || was_restarted && other.is_gone),
            "{holder:?} is given out twice"
        );
        self.processes[pid].place = Some((job, holder));
        self.note(pid, format_args!("is {}, incarnation {}", holder.id, holder.incarnation));
        if self.processes[pid].is_late {
            self.ask(pid, Awaited::Count, |ticket| ToScheduler::CountRounds {
                ticket,
                group: Group::WORKERS,
            });
        } else {
            self.enter(pid, Group::ALL);
        }
    }

    fn ask(&mut self, pid: usize, awaited: Awaited, question: impl FnOnce(u64) -> ToScheduler) {
        let process = &mut self.processes[pid];
        (process.awaited, process.tickets) = (awaited, process.tickets + 1);
        process.member.ask(process.tickets, question(process.tickets));
    }

    fn enter(&mut self, pid: usize, group: Group) {
        let Process { member, tickets, awaited, is_finalizing, .. } = &mut self.processes[pid];
        (*awaited, *tickets) = (Awaited::Barrier(group), *tickets + 1);
        member.enter_barrier(*tickets, group, BarrierKind::final_if(*is_finalizing), self.now);
    }

    /// Before each barrier of workers, they store a value under its number.
    fn check_stored(&self, pid: usize) {
        let Process { member, steps, .. } = &self.processes[pid];
        let has_all = (0..*steps).all(|step| member.record().values.contains_key(&step.to_string()));
        assert!(has_all, "a stored value is missing\n{}", self.diary.join("\n"));
    }

    fn pass_barrier(&mut self, pid: usize, group: Group) {
        let steps = self.processes[pid].steps;
        // One that has come late may not know its step yet, and one that is frozen may not know that it is given up.
        let is_behind = |other: &Process| {
            let is_given_up =
                || self.diary.iter().any(|line| line.contains(&format!("{}) was lost", other.name())));
            let has_not_entered = if group == Group::ALL { other.tickets == 0 } else { other.steps < steps };
            group.contains(other.role)
                && other.ending.is_none()
                && other.awaited != Awaited::Count
                && has_not_entered
                && !is_given_up()
        };
        let first_ones = self.colleagues(pid).filter(|other| !other.is_late).count();
        let starting = 1 + self.configs[0].num_servers + self.configs[0].num_workers;
        let is_anyone_lost = || self.diary.iter().any(|line| line.contains(") was lost"));
        let lacks_one = group == Group::ALL && first_ones < starting as usize && !is_anyone_lost();
        assert!(
            !lacks_one && !self.colleagues(pid).any(is_behind),
            "a barrier of {} has ended early\n{}",
            self.processes[pid].name(),
            self.diary.join("\n")
        );
        self.check_stored(pid);
        self.compute(pid);
    }

    fn compute(&mut self, pid: usize) {
        let computing = if self.processes[pid].role == Role::Worker { 600 + self.dice.below(600) } else { 0 };
        self.schedule(self.now + milliseconds(computing), pid, Event::Step);
    }

    fn step(&mut self, pid: usize) {
        let servers = || self.colleagues(pid).filter(|other| other.role == Role::Server);
        let alive = servers().filter(|server| server.ending != Some(Ending::Killed)).count();
        if self.processes[pid].role == Role::Worker && alive < self.configs[0].num_servers as usize {
            // Its requests are unanswered.
            return self.schedule(self.now + milliseconds(200), pid, Event::Step);
        }
        let process = &mut self.processes[pid];
        if process.ending.is_some() {
            return;
        }
        assert!(process.steps <= STEPS, "a barrier was counted twice");
        process.is_finalizing = process.role != Role::Worker || process.steps == STEPS;
        if process.is_finalizing {
            return self.enter(pid, Group::ALL);
        }
        let name = process.steps.to_string();
        self.ask(pid, Awaited::Store, |ticket| ToScheduler::Store { ticket, name, bytes: vec![1] });
    }
}
