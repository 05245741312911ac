//! Seeded jobs in virtual time, with delays, broken connections, freezes, crashes and restarts.

mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use self::world::{Dice, Ending, Fault, PEER_TIMEOUT, World};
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
    Anything,
}

fn milliseconds(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Runs the job of one seed to its end.
fn run(seed: u64) -> (Scenario, World) {
    use Scenario::{Anything, Hiccups, Kill, Replacement, RestartsDuringStart};
    let mut dice = Dice(seed);
    let scenario =
        [Hiccups, RestartsDuringStart, Kill, Replacement, Anything, Anything][dice.below(6) as usize];
    let recovers = scenario == Replacement || scenario != Kill && dice.below(2) == 0;
    let (workers, servers) = (1 + dice.below(4) as u32, 1 + dice.below(3) as u32);
    let mut world = World::new(Dice(dice.below(u64::MAX)), workers, servers, recovers);
    let (nodes, latest) = (world.nodes() as u64, 1 + dice.below(u64::from(workers + servers)) as usize);
    for node in 0..world.nodes() {
        let is_held_up = scenario == RestartsDuringStart && node == latest;
        world.plan(milliseconds(if is_held_up { 6000 } else { dice.below(1000) }), node, Fault::Start);
    }
    let (at, anyone) = (milliseconds(2000 + dice.below(1000)), dice.below(nodes) as usize);
    let count = match scenario {
        Kill | Replacement => 1,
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
            Anything => {
                let faults = [
                    Fault::Reset,
                    Fault::BlackHole,
                    Fault::Freeze(milliseconds(dice.below(9000))),
                    Fault::Start,
                    death,
                    death,
                ];
                let fault = faults[dice.below(6) as usize];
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
    match scenario {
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
    for seed in 0..RUNS {
        let (scenario, world) = run(seed);
        let has_succeeded = judge(scenario, &world)
            .unwrap_or_else(|fault| panic!("seed {seed}, {scenario:?}: {fault}\n{}", world.diary.join("\n")));
        *outcomes.entry((scenario, has_succeeded)).or_default() += 1;
    }
    println!("runs by scenario and success: {outcomes:?}");
    // Each scenario has one outcome, and the last has both.
    assert!(outcomes.len() == 6 && outcomes.values().all(|&count| count > 500), "{outcomes:?}");
}
