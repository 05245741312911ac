//! Seeded jobs in which nodes of any role are killed, also while others recover. Each ends with exact sums, or with an error
//! that names its cause. `docs/abuse.md` has the method.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, thread};

use nix::sys::signal::Signal;

use crate::cluster::recovering;
use crate::harness::{Node, Plan, Process, Transport, eventually, side_by_side};
use crate::trainer::{self, EPOCHS, HOLD, PUSHES_PER_STEP, STEPS_PER_EPOCH};

const AT_ONCE: usize = 3;

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit
    }

    fn milliseconds(&mut self, limit: u64) -> Duration {
        Duration::from_micros(self.below(1000 * limit))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    ExactSums,
    RowsGone,
    /// Only where a node is killed as the job ends.
    OtherError,
}

struct Started {
    node: Node,
    process: Process,
    is_struck: bool,
}

/// Every process that a job has had. A worker's position here is its column.
struct Run {
    plan: Option<Plan>,
    started: Vec<Started>,
}

impl Run {
    fn start(&mut self, node: Node) {
        let plan = self.plan.take().unwrap().set("TRAINER_COLUMN", self.started.len());
        self.started.push(Started { node, process: plan.spawn(node), is_struck: false });
        self.plan = Some(plan);
    }

    fn living(&self) -> impl Iterator<Item = &Started> {
        self.started.iter().filter(|started| !started.is_struck)
    }

    /// Waits until a worker has got to a step, or the job is over.
    fn await_step(&self, step: u64) {
        let is_there = |Started { process, .. }: &Started| {
            !process.lines_with(&format!("step {step} begins")).is_empty() || !process.errors().is_empty()
        };
        eventually(&format!("a worker gets to step {step}"), || self.started.iter().any(is_there));
    }

    /// Whether each living process has its place, or the job has failed.
    fn is_settled(&self) -> bool {
        let has = |Started { process, .. }: &Started, text| !process.lines_with(text).is_empty();
        self.living().all(|started| has(started, "] started"))
            || self.living().any(|started| has(started, "the job has failed"))
    }

    /// Compares the sums that a worker has found with the steps that each process has said that it made.
    fn check_sums(&self, witness: &Process) {
        for (column, Started { process, is_struck, .. }) in self.started.iter().enumerate() {
            let (begun, done) =
                (process.lines_with(" begins, ").len() as u64, process.lines_with("has made ").len() as u64);
            assert!(*is_struck || begun == done);
            for (name, each) in [("pushes", PUSHES_PER_STEP), ("steps", 1)] {
                let line = witness.await_line(&format!("{name} of column {column}: "));
                let sums = line.rsplit(' ').take(2).map(|sum| sum.parse().unwrap());
                let allowed = done * each..=begun * each;
                assert!(sums.into_iter().all(|sum| allowed.contains(&sum)), "{line}, and not {allowed:?}");
            }
        }
    }
}

fn run(seed: u64) -> Outcome {
    let mut dice = Dice(seed);
    let transport = [Transport::Tcp, Transport::ShmDirect, Transport::ShmRing][dice.below(3) as usize];
    let (workers, servers) = (2 + dice.below(2) as u32, 2 + dice.below(2) as u32);
    let (replicas, is_elastic) = ([1, 2, 2, 2, 2, 2, 2, servers][dice.below(8) as usize], dice.below(2) == 0);
    let (strikes, may_strike_at_end) = (1 + dice.below(4), dice.below(8) == 0);
    let plan = recovering(transport, workers, servers, &format!("--replicas {replicas}"))
        .set("PS_MAX_WORKERS", if is_elastic { "8" } else { "" })
        .set("PS_RECONNECT_TIMEOUT", 3)
        .set("PS_RECOVERY_TIMEOUT", if may_strike_at_end { 8 } else { 40 })
        .set("PS_START_TIMEOUT", if may_strike_at_end { 10 } else { 40 });
    let plan = (0..workers).map(Node::Worker).fold(plan, |plan, node| {
        plan.program_of(node, env::current_exe().unwrap(), trainer::ARGUMENTS).set_on(node, "DMLC_RANK", "")
    });
    let hold = plan.folder.path().join(HOLD);
    if !may_strike_at_end {
        fs::write(&hold, "").unwrap();
    }
    let mut run = Run { plan: Some(plan), started: Vec::new() };
    Node::all(workers, servers).for_each(|node| run.start(node));
    eventually("the job starts", || run.is_settled());

    let (last_step, mut lost_servers) = (EPOCHS * STEPS_PER_EPOCH - 1, 0);
    let mut step = if may_strike_at_end { last_step - dice.below(3) } else { dice.below(last_step / 2) };
    for strike in 0..strikes {
        // Otherwise it strikes while the job recovers from the last.
        if strike == 0 || dice.below(3) == 0 {
            run.await_step(step);
            step = last_step.min(step + 1 + dice.below(10));
            thread::sleep(dice.milliseconds(15));
        } else {
            thread::sleep(dice.milliseconds(500));
        }
        if is_elastic && dice.below(3) == 0 {
            run.start(Node::Worker(0));
        }
        let is_of_role = [
            |node| node == Node::Scheduler,
            |node| matches!(node, Node::Server(_)),
            |node| matches!(node, Node::Worker(_)),
        ][[0, 1, 1, 2][dice.below(4) as usize]];
        let mut victims: Vec<_> =
            run.started.iter_mut().filter(|own| !own.is_struck && is_of_role(own.node)).collect();
        let others = victims.len() - 1;
        let victim = victims.swap_remove(dice.below(victims.len() as u64) as usize);
        let (node, is_server) = (victim.node, matches!(victim.node, Node::Server(_)));
        victim.is_struck = true;
        if is_server && dice.below(5) == 0 {
            victim.process.signal(Signal::SIGTERM);
        } else {
            victim.process.kill();
        }
        victim.process.await_end();
        lost_servers += u32::from(is_server);
        thread::sleep(dice.milliseconds(300));
        if !(is_elastic && matches!(node, Node::Worker(_)) && others > 0 && dice.below(2) == 0) {
            run.start(node);
        }
    }
    if !may_strike_at_end {
        eventually("every process has its place", || run.is_settled());
        fs::remove_file(hold).unwrap();
    }
    judge(run, lost_servers >= replicas, may_strike_at_end)
}

fn judge(mut run: Run, may_lose_rows: bool, may_strike_at_end: bool) -> Outcome {
    let is_gone = |Started { process, .. }: &Started| !process.lines_with("whose rows are gone").is_empty();
    let mut errors = Vec::new();
    for index in 0..run.started.len() {
        // One that was started after the job had failed waits for a scheduler.
        let is_late = |run: &Run| {
            run.started.iter().any(is_gone) && run.started[index].process.lines_with("] started").is_empty()
        };
        let pid = run.started[index].process.pid();
        eventually("the process ends", || is_late(&run) || crate::harness::state_of(pid).is_none());
        if run.started[index].is_struck || is_late(&run) {
            continue;
        }
        let Started { node, process, .. } = &mut run.started[index];
        let (status, said) =
            (process.await_end(), [process.errors(), process.lines_with("failed with: ")].concat());
        assert!(
            status.code() == Some(i32::from(!said.is_empty())),
            "{node} ended with {status}, and said {said:?}"
        );
        errors.extend(said);
    }
    let witnesses: Vec<_> =
        run.started.iter().filter(|own| !own.process.lines_with("steps of column 15").is_empty()).collect();
    witnesses.iter().for_each(|witness| run.check_sums(&witness.process));
    if errors.is_empty() {
        assert!(!witnesses.is_empty());
        return Outcome::ExactSums;
    }
    if run.started.iter().any(is_gone) {
        assert!(may_lose_rows, "a copy was left: {errors:#?}");
        return Outcome::RowsGone;
    }
    assert!(may_strike_at_end, "the job should have survived: {errors:#?}");
    let is_named = |error: &String| {
        ["(host ", "DMLC_PS_ROOT_URI=", "have joined"].iter().any(|name| error.contains(name))
    };
    assert!(errors.iter().all(is_named), "{errors:#?}");
    Outcome::OtherError
}

fn run_all(seeds: Range<u64>) {
    let (seeds, tally, failed) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().unwrap().next();
    side_by_side(0..AT_ONCE, |_| {
        while let Some(seed) = next_seed() {
            match std::panic::catch_unwind(|| run(seed)) {
                Ok(outcome) => *tally.lock().unwrap().entry(outcome).or_insert(0) += 1,
                Err(_) => {
                    eprintln!("That was `make test-preemption SEEDS={seed}`\n");
                    failed.lock().unwrap().push(seed);
                }
            }
        }
    });
    println!("jobs by outcome: {:?}", tally.into_inner().unwrap());
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds have failed");
}

/// The test program is also the jobs' worker.
#[test]
fn a_few_jobs() {
    let Ok(column) = env::var("TRAINER_COLUMN") else { return run_all(0..9) };
    let outcome =
        trainer::train(column.parse().unwrap()).inspect_err(|error| println!("failed with: {error}"));
    std::process::exit(outcome.is_err().into());
}

#[test]
#[ignore = "it takes minutes: see `make test-preemption`"]
fn many_jobs() {
    let seeds = env::var("SEEDS").unwrap_or("0-299".into());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    run_all(first.parse().unwrap()..last.parse::<u64>().unwrap() + 1);
}
