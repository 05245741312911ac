//! A job over each transport for half an hour, whose processes must not grow.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::harness::{Process, Transport, side_by_side};
use crate::host::{
    Load, TRANSPORTS, expect_links, expect_no_leftovers, has_namespaces, host_and_plan, nodes,
};

const PERIOD_MS: u64 = 100;
const BYTES_PER_ROUND: u64 = 32 << 10;
const SAMPLES: usize = 120;
/// The end of a run is not sampled, so that a late sample does not find a node leaving.
const UNSAMPLED_END: Duration = Duration::from_secs(5);
/// A pool may still take one more of the largest blocks, when a round happens to overlap more than any before.
const SLACK_KIB: u64 = 2048;

#[derive(Clone, Copy, Debug)]
struct Usage {
    resident_kib: u64,
    mappings: u64,
    descriptors: u64,
    threads: u64,
}

impl Usage {
    fn of(process: &Process) -> Self {
        let path = |name| format!("/proc/{}/{name}", process.pid());
        let status = fs::read_to_string(path("status")).unwrap();
        let resident = status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1);
        Self {
            resident_kib: resident.expect("the node has ended early").parse().unwrap(),
            mappings: fs::read_to_string(path("maps")).unwrap().lines().count() as u64,
            descriptors: fs::read_dir(path("fd")).unwrap().count() as u64,
            threads: fs::read_dir(path("task")).unwrap().count() as u64,
        }
    }

    fn median(samples: &[Self]) -> Self {
        let of = |field: fn(&Self) -> u64| {
            let mut values: Vec<_> = samples.iter().map(field).collect();
            *values.select_nth_unstable(samples.len() / 2).1
        };
        Self {
            resident_kib: of(|usage| usage.resident_kib),
            mappings: of(|usage| usage.mappings),
            descriptors: of(|usage| usage.descriptors),
            threads: of(|usage| usage.threads),
        }
    }

    fn is_flat_since(self, earlier: Self) -> bool {
        self.resident_kib <= earlier.resident_kib + SLACK_KIB
            && self.mappings <= earlier.mappings + 8
            && (self.descriptors, self.threads) == (earlier.descriptors, earlier.threads)
    }
}

fn soak(transport: Transport, duration: Duration) {
    let rounds = duration.as_millis() as u64 / PERIOD_MS;
    let load = Load { rounds, period_ms: PERIOD_MS, bytes_per_round: BYTES_PER_ROUND };
    let (host, plan) = host_and_plan(transport, 2, 2, load);
    let start = Instant::now();
    let mut members: Vec<_> = nodes(2, 2).into_iter().map(|node| (node, plan.spawn(node), vec![])).collect();
    for sample in 0..SAMPLES as u32 {
        thread::sleep(((duration - UNSAMPLED_END) * sample / SAMPLES as u32).saturating_sub(start.elapsed()));
        members.iter_mut().for_each(|(_, process, samples)| samples.push(Usage::of(process)));
    }
    thread::sleep(duration.saturating_sub(start.elapsed()));

    let mut grown = Vec::new();
    for (node, process, samples) in &mut members {
        process.expect_exit(0);
        expect_links(process, transport);
        assert_eq!([process.errors(), process.lines_with("] warning: ")].concat(), [""; 0], "on {node}");
        // The first quarter is for warming up.
        let [early, late] =
            [1, 3].map(|quarter| Usage::median(&samples[quarter * SAMPLES / 4..][..SAMPLES / 4]));
        println!("{transport:?} {node}: {early:?} to {late:?} {}", process.lines_with("checked").concat());
        if !late.is_flat_since(early) {
            grown.push(*node);
        }
    }
    assert_eq!(grown, [], "over {transport:?}");
    expect_no_leftovers(&host);
}

#[test]
#[ignore = "it takes half an hour: see `make soak`"]
fn memory_and_descriptors_stay_flat() {
    if !has_namespaces() {
        return;
    }
    let minutes = env::var("SOAK_MINUTES").map_or(30.0, |text| text.parse::<f64>().unwrap());
    let duration = Duration::from_secs_f64(60.0 * minutes);
    side_by_side(TRANSPORTS, |transport| soak(transport, duration));
}
