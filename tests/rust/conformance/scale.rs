//! Large jobs, large requests and many of them. They print the figures of `docs/scale.md`, and judge no time.

use std::fs;
use std::time::Instant;

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Job, Plan, Process, Transport, has_memory};

macro_rules! heavy {
    ($($test:ident),+) => {$(
        mod $test {
            test_over!($test:
                #[ignore = "it takes the whole host: see `make test-scale`"] tcp Tcp,
                #[ignore = "it takes the whole host: see `make test-scale`"] shm_direct ShmDirect,
                #[ignore = "it takes the whole host: see `make test-scale`"] shm_ring ShmRing
            );
        }
    )+};
}

heavy!(
    sixty_four_workers_and_servers_sum_correctly,
    ten_times_the_work,
    a_message_above_4_gib_goes_there_and_back
);

/// The figure that follows `name` in the process's `/proc/PID/status`.
fn kibibytes(process: &Process, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    status.split_whitespace().skip_while(|&word| word != name).nth(1).unwrap().parse().unwrap()
}

fn descriptors(process: &Process) -> usize {
    fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().count()
}

/// Prints what a worker, a server and the scheduler hold, and returns how many descriptors each has.
fn print_footprints(job: &Job, when: &str) -> [usize; 3] {
    [Worker(0), Server(0), Scheduler].map(|node| {
        let [private, shared] = ["RssAnon:", "RssShmem:"].map(|name| kibibytes(&job[node], name));
        let descriptors = descriptors(&job[node]);
        println!(
            "  {when}, {node} has {descriptors} descriptors, {private} KiB private and {shared} KiB shared"
        );
        descriptors
    })
}

/// Returns the descriptors of a worker, a server and the scheduler.
fn sum_with(transport: Transport, each: u32) -> [usize; 3] {
    let (start, workers) = (Instant::now(), || (0..each).map(Worker));
    let mut job = Plan::new(transport, each, each, "sums_what_every_worker_pushes on_cue").start().joined();
    println!(
        "\n{each} workers and {each} servers, {}, started in {:.2?}",
        transport.report(),
        start.elapsed()
    );
    print_footprints(&job, "after the start");
    workers().for_each(|worker| job[worker].cue());
    workers().for_each(|worker| drop(job[worker].await_line("summed")));
    let descriptors = print_footprints(&job, "after the sums");
    workers().for_each(|worker| job[worker].cue());
    job.expect_success();
    descriptors
}

fn sixty_four_workers_and_servers_sum_correctly(transport: Transport) {
    let [one, many] = [1, 64].map(|each| sum_with(transport, each));
    assert_eq!([many[0] - one[0], many[1] - one[1], many[2] - one[2]], [63, 63, 126]);
}

/// The seconds of a round, and the peak KiB of the worker and the server together.
fn cost_of(transport: Transport, variant: &str, [requests, keys, bytes]: [u64; 3]) -> (f64, u64) {
    let plan = Plan::new(transport, 1, 1, &format!("times_rounds_of_requests {variant}"));
    let mut job = plan.set("REQUESTS", requests).set("KEYS", keys).set("BYTES", bytes).start();
    let line = job[Worker(0)].await_line("the best round took ns ");
    let peak = kibibytes(&job[Worker(0)], "VmHWM:") + kibibytes(&job[Server(0)], "VmHWM:");
    job[Worker(0)].cue();
    job.expect_success();
    (line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() / 1e9, peak)
}

fn ten_times_the_work(transport: Transport) {
    const RISING: &str = "with_rising_priorities";
    // The usual requests, keys in each and bytes for each key, and which of the three grows.
    let loads = [
        ("keys", "", [8, 10_000, 64], 1),
        ("message size", "", [4, 1, 1_024_000], 2),
        ("small requests", "", [1000, 1, 64], 0),
        ("small requests", RISING, [1000, 1, 64], 0),
        ("medium requests", "", [160, 1, 64 << 10], 0),
        ("medium requests", RISING, [160, 1, 64 << 10], 0),
    ];
    println!("\n{}: the usual, ten times that, and ten times again", transport.report());
    for (name, variant, usual, growing) in loads {
        let costs = [1, 10, 100].map(|factor| {
            let mut load = usual;
            load[growing] *= factor;
            cost_of(transport, variant, load)
        });
        print!("  {name:16}{variant:23}{:7.2} ms {:4} MiB", costs[0].0 * 1e3, costs[0].1 >> 10);
        for pair in costs.windows(2) {
            let [(time, peak), (later_time, later_peak)] = *pair else { unreachable!() };
            print!(" | time x{:5.1}, memory x{:4.1}", later_time / time, later_peak as f64 / peak as f64);
            // Which blocks are in use at once is a matter of timing.
            assert!(later_peak <= 15 * peak, "{name} {variant}: {peak} KiB have become {later_peak}");
        }
        println!();
    }
}

fn a_message_above_4_gib_goes_there_and_back(transport: Transport) {
    if has_memory(10) {
        let mut job = Plan::new(transport, 1, 1, "a_message_above_4_gib_goes_there_and_back").start();
        // On a loaded host, touching so much fresh memory takes more patience than one wait has.
        job[Worker(0)].await_line("filled");
        job[Worker(0)].await_line("pushed");
        job.expect_success();
    }
}
