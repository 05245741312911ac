//! Seeded jobs in virtual time, with delays, broken connections, freezes, crashes, restarts, and workers that come and go.

mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use self::world::{Dice, Ending, Fault, PEER_TIMEOUT, STEPS, Shape, World};
use crate::base::config::Role;

const RUNS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scenario {
    /// Nothing that should harm a job.
    Hiccups,
    /// Nodes, the scheduler too, are killed and started again while another has yet to start.
    RestartsDuringStart,
    Kill,
    /// A server is killed or its host goes down, and its replacement comes, perhaps first.
    Replacement,
    /// A node is frozen for longer than `PS_PEER_TIMEOUT`, and nobody replaces it.
    Pause,
    /// The scheduler is killed or its host goes down, perhaps again while it rebuilds, and perhaps with another node.
    SchedulerRestart,
    /// Workers join, leave and die, while one stays. The scheduler may be restarted meanwhile.
    Elastic,
    Anything,
}

fn milliseconds(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Runs the job of one seed to its end.
fn run(seed: u64) -> (Scenario, World) {
    use Scenario::*;
    let mut dice = Dice(seed);
    let scenarios = [
        Hiccups,
        RestartsDuringStart,
        Kill,
        Replacement,
        Pause,
        SchedulerRestart,
        Elastic,
        Anything,
        Anything,
        Anything,
    ];
    let scenario = scenarios[dice.below(10) as usize];
    let recovers =
        matches!(scenario, Replacement | Pause | SchedulerRestart) || scenario != Kill && dice.below(2) == 0;
    let (workers, servers) = (1 + dice.below(4) as u32, 1 + dice.below(3) as u32);
    let is_elastic = scenario == Elastic || scenario == Anything && dice.below(2) == 0;
    let further_workers = if is_elastic { 1 + dice.below(3) as u32 } else { 0 };
    let mut world =
        World::new(Dice(dice.below(u64::MAX)), Shape { workers, servers, recovers, further_workers });
    let (nodes, latest) = (world.nodes() as u64, 1 + dice.below(u64::from(workers + servers)) as usize);
    let first_nodes = (1 + servers + workers) as usize;
    for node in 0..world.nodes() {
        let start = match node {
            _ if scenario == RestartsDuringStart && node == latest => 6000,
            _ if node < first_nodes => dice.below(1000),
            _ => 1100 + dice.below(1200),
        };
        world.plan(milliseconds(start), node, Fault::Start);
    }
    let (at, anyone) = (milliseconds(2000 + dice.below(1000)), dice.below(nodes) as usize);
    // No job has got to its last barrier by then.
    let early = milliseconds(1700 + dice.below(600));
    if scenario == SchedulerRestart || scenario == Elastic && recovers {
        let mut next = early;
        for _ in 0..1 + dice.below(2) {
            world.plan(next, 0, [Fault::Kill, Fault::PowerOff][dice.below(2) as usize]);
            next += milliseconds(1 + dice.below(2000));
            world.plan(next, 0, Fault::Start);
            next += milliseconds(dice.below(400));
        }
    }
    let count = match scenario {
        Kill | Replacement | Pause => 1,
        SchedulerRestart => dice.below(2),
        _ => dice.below(6),
    };
    for turn in 0..count {
        let (node, any_time) = (dice.below(nodes) as usize, milliseconds(dice.below(7000)));
        let death = if dice.below(2) == 0 { Fault::Kill } else { Fault::PowerOff };
        match scenario {
            Hiccups => {
                // In pairs, so that the second strikes while the first is being mended.
                let at = milliseconds(7000 * turn + dice.below(4000));
                let pause = milliseconds(dice.below(1200));
                let faults = [Fault::Reset, Fault::Outage(pause), Fault::BlackHole, Fault::Freeze(pause)];
                world.plan(at, node, faults[dice.below(2) as usize]);
                world.plan(at + milliseconds(dice.below(200)), node, faults[dice.below(4) as usize]);
            }
            RestartsDuringStart if node != latest => {
                let at = milliseconds(1000 + 900 * turn);
                world.plan(at, node, death);
                world.plan(at + milliseconds(1 + dice.below(800)), node, Fault::Start);
            }
            RestartsDuringStart => {}
            Kill => world.plan(at, anyone, Fault::Kill),
            Replacement => {
                let server = 1 + dice.below(servers.into()) as usize;
                world.plan(at, server, death);
                world.plan(at + milliseconds(dice.below(4000)) - milliseconds(300), server, Fault::Start);
            }
            Pause => world.plan(
                early,
                anyone,
                Fault::Freeze(milliseconds(1000 * PEER_TIMEOUT + 1000 + dice.below(6000))),
            ),
            SchedulerRestart if node > 0 => {
                let at = early + milliseconds(dice.below(300));
                world.plan(at, node, death);
                world.plan(at + milliseconds(1000 + dice.below(4000)), node, Fault::Start);
            }
            // The first worker stays.
            Elastic if node > 1 + servers as usize => {
                world.plan(
                    milliseconds(1700 + dice.below(3000)),
                    node,
                    [Fault::Leave, death][dice.below(2) as usize],
                );
                if dice.below(2) == 0 {
                    world.plan(early, node, Fault::Start);
                }
            }
            SchedulerRestart | Elastic => {}
            Anything => {
                let leave = if is_elastic && node > servers as usize { Fault::Leave } else { Fault::Reset };
                let faults = [
                    leave,
                    Fault::Reset,
                    Fault::BlackHole,
                    Fault::Freeze(milliseconds(dice.below(9000))),
                    Fault::Start,
                    death,
                    death,
                ];
                let fault = faults[dice.below(7) as usize];
                world.plan(any_time, node, fault);
                if fault == death && dice.below(3) > 0 {
                    world.plan(any_time + milliseconds(dice.below(6000)), node, Fault::Start);
                }
            }
        }
    }
    world.run(Duration::from_secs(120));
    (scenario, world)
}

/// Whether the job has succeeded, or what is wrong with the way that it has ended.
fn judge(scenario: Scenario, world: &World) -> Result<bool, String> {
    let killed = world.processes.iter().find(|process| process.ending == Some(Ending::Killed));
    let mut has_succeeded = true;
    for process in &world.processes {
        let cause = match &process.ending {
            None => return Err(format!("{} has not ended", process.name())),
            Some(Ending::Done | Ending::Killed) => continue,
            Some(Ending::Failed(cause)) => cause,
        };
        // A further worker may find the job full or over.
        if scenario == Scenario::Elastic && process.incarnation() == 0 {
            continue;
        }
        has_succeeded = false;
        let is_right = match (scenario, killed) {
            (Scenario::Kill, Some(killed)) => {
                let limit = Duration::from_secs(if world.is_one_host { 1 } else { 1 + PEER_TIMEOUT });
                cause.contains(&format!("{}) was lost", killed.name()))
                    && process.ended - killed.ended < limit
            }
            (Scenario::Anything, _) => {
                ["(host ", "DMLC_PS_ROOT_URI=", "have joined"].iter().any(|name| cause.contains(name))
            }
            _ => false,
        };
        if !is_right {
            return Err(format!("{} has failed at {:?}: {cause}", process.name(), process.ended));
        }
    }
    let is_replacement = |process: &world::Process| process.role == Role::Server && process.incarnation() > 1;
    let has_logged = |text| world.diary.iter().any(|line| line.contains(text));
    match scenario {
        _ if has_succeeded
            && scenario != Scenario::Anything
            && world.processes.iter().all(|process| process.steps < STEPS) =>
        {
            Err("no worker has finished".into())
        }
        Scenario::SchedulerRestart if !has_logged("has rebuilt the job") => Err("nothing was rebuilt".into()),
        Scenario::Kill if has_succeeded => Err("the kill went unnoticed".into()),
        Scenario::Replacement if !world.processes.iter().any(is_replacement) => {
            Err("nobody was replaced".into())
        }
        _ => Ok(has_succeeded),
    }
}

#[test]
fn ten_thousand_disturbed_jobs_each_succeed_or_name_their_failure() {
    let mut outcomes = BTreeMap::<_, u32>::new();
    let mut events = ["has joined, and", "Leave", "is written off", "is back, and", "has rebuilt the job"]
        .map(|text| (text, 0));
    for seed in 0..RUNS {
        let (scenario, world) = run(seed);
        let has_succeeded = judge(scenario, &world)
            .unwrap_or_else(|fault| panic!("seed {seed}, {scenario:?}: {fault}\n{}", world.diary.join("\n")));
        *outcomes.entry((scenario, has_succeeded)).or_default() += 1;
        for (text, runs) in &mut events {
            *runs += u32::from(world.diary.iter().any(|line| line.contains(*text)));
        }
    }
    println!("runs by scenario and success: {outcomes:?}\nruns with each event: {events:?}");
    assert!(events.iter().all(|&(_, runs)| runs > 300), "{events:?}");
    // Each scenario has one outcome, and the last has both.
    assert!(outcomes.len() == 9 && outcomes.values().all(|&count| count > 500), "{outcomes:?}");
}
