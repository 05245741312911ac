//! Seeded jobs with one fault each. Every node must end with right sums, or with an error that it names.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use crate::faults::{Blow, strike};
use crate::harness::{Node, Plan, Process, side_by_side};
use crate::host::{Load, expect_links, expect_no_leftovers, has_namespaces, host_and_plan, nodes};
use crate::scenario::{Fault, Moment, ROUNDS, Scenario};

/// How many jobs run side by side. They mostly wait for a timeout.
const AT_ONCE: usize = 8;
/// The seconds of a timeout that is meant to pass.
const SHORT_TIMEOUT: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Missed,
    RightSums,
    NamedError,
}

fn set_timeouts(mut plan: Plan, scenario: &Scenario) -> Plan {
    plan = match scenario.fault {
        Fault::LongFreeze | Fault::Outage => plan.set("PS_PEER_TIMEOUT", SHORT_TIMEOUT),
        Fault::ShortFreeze | Fault::Silence => plan.set("PS_PEER_TIMEOUT", 2 * SHORT_TIMEOUT),
        // The default outlasts the test's patience, so it rescues nothing.
        Fault::Kill | Fault::Close | Fault::Reset => plan,
    };
    // The job may stay incomplete, or end without a node that has lost its place.
    if scenario.moment == Moment::Start && scenario.fault.is_lasting() {
        plan = plan.set("PS_START_TIMEOUT", if scenario.is_replaced() { 5 } else { 2 } * SHORT_TIMEOUT);
    }
    if scenario.recovers {
        plan = plan.set("PS_RECOVERY_TIMEOUT", if scenario.is_replaced() { 30 } else { 1 });
    }
    plan
}

/// Waits for a node's end. Returns what it has said of its error, if it has one.
#[track_caller]
fn error_of(node: Node, process: &mut Process) -> Option<String> {
    let status = process.await_end();
    let said = [process.errors(), process.lines_with("threw: ")].concat().join("\n");
    let is_done = !process.lines_with("finalized").is_empty();
    match status.code() {
        Some(0) if is_done && said.is_empty() => None,
        Some(1) if !said.is_empty() => Some(said),
        _ => panic!("{node} ended with {status}, and this error: {said:?}"),
    }
}

fn run(scenario: &Scenario) -> Outcome {
    let &Scenario { transport, workers, servers, fault, victim, moment, .. } = scenario;
    let load = Load { rounds: ROUNDS, period_ms: 0, bytes_per_round: 400_000 };
    let (host, plan) = host_and_plan(transport, workers, servers, load);
    let mut plan = set_timeouts(plan.set("PS_TCP_FLOWS", scenario.tcp_flows), scenario);
    let nodes = nodes(workers, servers);
    let mut others: Vec<_> = nodes.iter().map(|&node| (node, plan.spawn(node))).collect();
    others.last().unwrap().1.await_line(&moment.line());
    thread::sleep(scenario.delay);
    let (_, mut struck) = others.remove(nodes.iter().position(|&node| node == victim).unwrap());
    let blow = strike(&host, &struck, fault, scenario.pick);

    let mut replacement = None;
    if matches!(fault, Fault::ShortFreeze | Fault::Reset) {
        thread::sleep(scenario.pause);
        struck.thaw();
    } else if scenario.is_replaced() && blow == Blow::Fatal {
        thread::sleep(scenario.pause);
        // The replacement may find that the job has ended without it. But it must outlast PS_RECONNECT_TIMEOUT, which is
        // how long a death takes to be known if no kernel has shown the victim alive.
        plan = plan.set("PS_START_TIMEOUT", 4 * SHORT_TIMEOUT);
        replacement = Some(plan.spawn(victim));
    }
    // Only the scheduler judges silence. Once it has left in order, the others wait for a frozen node.
    if fault == Fault::LongFreeze && victim != Node::Scheduler && others[0].1.await_end().success() {
        thread::sleep(Duration::from_secs(SHORT_TIMEOUT));
        struck.thaw();
    }
    let mut errors: Vec<_> =
        others.iter_mut().filter_map(|(node, process)| error_of(*node, process)).collect();
    if matches!(fault, Fault::Kill | Fault::LongFreeze) && moment != Moment::Start {
        let name = format!("pid {})", struck.pid());
        assert!(errors.iter().all(|error| error.contains(&name)), "another is blamed: {errors:#?}");
    }

    struck.thaw();
    let is_killed = fault == Fault::Kill && struck.await_end().signal() == Some(libc::SIGKILL);
    let own_error = if is_killed { None } else { error_of(victim, &mut struck) };
    match &mut replacement {
        Some(replacement) => drop(error_of(victim, replacement)),
        None => errors.extend(own_error),
    }
    if blow != Blow::Fatal || replacement.is_some() {
        assert_eq!(errors, [""; 0], "the job should have survived");
    }
    // A link that is shut down before the peer's greeting never learns which path the peer takes.
    if fault != Fault::Close || blow != Blow::Fatal {
        others
            .iter()
            .map(|(_, process)| process)
            .chain([&struck])
            .for_each(|process| expect_links(process, transport));
    }
    expect_no_leftovers(&host);
    match blow {
        Blow::Missed => Outcome::Missed,
        _ if errors.is_empty() => Outcome::RightSums,
        _ => Outcome::NamedError,
    }
}

fn run_all(seeds: Range<u64>) {
    if !has_namespaces() {
        return;
    }
    let (seeds, tally, failed) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().unwrap().next();
    let take_turns = || {
        while let Some(seed) = next_seed() {
            let scenario = Scenario::of(seed);
            match std::panic::catch_unwind(|| run(&scenario)) {
                Ok(outcome) => *tally.lock().unwrap().entry((scenario.fault, outcome)).or_insert(0) += 1,
                Err(_) => {
                    eprintln!("That was `make test-chaos SEEDS={seed}`: {scenario:?}\n");
                    failed.lock().unwrap().push(seed);
                }
            }
        }
    };
    side_by_side(0..AT_ONCE, |_| take_turns());
    for ((fault, outcome), count) in tally.into_inner().unwrap() {
        println!("{fault:?} {outcome:?} {count}");
    }
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds have failed");
}

#[test]
fn one_fault_of_each_kind() {
    run_all(0..8);
}

#[test]
#[ignore = "it takes minutes: see `make test-chaos`"]
fn many_faults() {
    let seeds = env::var("SEEDS").unwrap_or("0-499".into());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    run_all(first.parse().unwrap()..last.parse::<u64>().unwrap() + 1);
}
