//! `PS_TRACE`: one timeline of the whole job, however that ends.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Job, Plan, Transport, eventually};

mod each_request_passes_its_stages_in_order {
    test_over!(each_request_passes_its_stages_in_order: tcp Tcp, shm_direct ShmDirect, shm_ring ShmRing, zmq Zmq);
}

const FILE: &str = "trace.json";

#[derive(Debug)]
struct Slice {
    node: String,
    name: String,
    begin: f64,
    end: Option<f64>,
    args: Value,
    arrow: Value,
}

/// `None` unless the file is whole JSON.
fn events_of(job: &Job) -> Option<Vec<Value>> {
    serde_json::from_slice(&fs::read(job.plan.folder.path().join(FILE)).ok()?).ok()
}

fn slices_of(events: &[Value]) -> Vec<Slice> {
    let (mut nodes, mut slices) = (BTreeMap::new(), BTreeMap::<_, Slice>::new());
    for event in events {
        let (row, name, time) =
            (event["pid"].as_u64(), event["name"].as_str().unwrap(), event["ts"].as_f64());
        let id = (row, event["id2"]["local"].to_string());
        match event["ph"].as_str().unwrap() {
            "M" if name == "job" => {}
            "M" => {
                nodes.insert(row, event["args"]["name"].as_str().unwrap().split(" (").next().unwrap());
            }
            "e" => {
                let slice = slices.get_mut(&id).expect("an end has a beginning");
                assert!(slice.name == name && slice.end.replace(time.unwrap()).is_none(), "{event}");
            }
            phase => {
                let (node, args, arrow) =
                    (nodes[&row].into(), event["args"].clone(), event["bind_id"].clone());
                let end = time.filter(|_| phase == "n");
                let slice = Slice { node, name: name.into(), begin: time.unwrap(), end, args, arrow };
                assert!(slices.insert(id, slice).is_none(), "{event}");
            }
        }
    }
    slices.into_values().collect()
}

/// Checks every request of a job that has ended, and returns their first slices.
fn whole_requests(job: &Job) -> Vec<Slice> {
    let mut requests = BTreeMap::<_, BTreeMap<String, Slice>>::new();
    for slice in slices_of(&events_of(job).expect("the trace is JSON")) {
        let stage = slice.name.split_once(' ').unwrap().1.to_owned();
        let mut ends = [slice.node.clone(), slice.args["peer"].as_str().unwrap().into()];
        ends.rotate_left(usize::from(["received", "handled", "reply"].contains(&&*stage)));
        let stages = requests.entry((ends, slice.args["timestamp"].as_i64())).or_default();
        assert!(stages.insert(stage, slice).is_none());
    }
    let check = |mut stages: BTreeMap<String, Slice>| {
        let all = ["queued", "sent", "received", "handled", "reply", "answered"];
        let all =
            all.map(|stage| stages.remove(stage).unwrap_or_else(|| panic!("{stage} lacks: {stages:?}")));
        assert!(
            all.is_sorted_by_key(|slice| slice.begin) && all.iter().all(|slice| slice.end.is_some()),
            "{all:?}"
        );
        let [queued, sent, received, handled, reply, answered] = all;
        assert_eq!(
            [queued.end, received.end, sent.end],
            [sent.begin, handled.begin, answered.begin].map(Some)
        );
        assert!(reply.end <= answered.end);
        assert!(sent.arrow == received.arrow && reply.arrow == answered.arrow && sent.arrow != reply.arrow);
        assert_eq!(
            [&sent.args["bytes"], &reply.args["bytes"]],
            [&handled.args["bytes"], &answered.args["bytes"]]
        );
        queued
    };
    requests.into_values().map(check).collect()
}

fn each_request_passes_its_stages_in_order(transport: Transport) {
    let mut job = Plan::new(transport, 2, 2, "round_trips").set("PS_TRACE", FILE).start();
    job.expect_success();
    let requests = whole_requests(&job);
    // Each worker pushes and pulls three sizes, with each server.
    assert_eq!(requests.len(), 2 * 2 * 3 * 2);
    let of_one = requests.iter().filter(|first| first.node == "worker 1" && first.args["peer"] == "server 1");
    let shown: Vec<_> =
        of_one.map(|first| format!("{} {} {}", first.name, first.args["bytes"], first.args["key"])).collect();
    let key = format!("\"{}\"", u64::MAX / 2 + 1);
    let expected = [32, 20_008, 1_572_880]
        .map(|bytes| [format!("push queued {bytes} {key}"), format!("pull queued 8 {key}")]);
    assert_eq!(shown, expected.as_flattened());
}

#[test]
fn commands_are_traced_and_a_later_job_replaces_the_file() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "any_node_can_send_commands_to_any_node_or_group");
    let mut job = plan.set("PS_TRACE", FILE).start();
    for _ in 0..2 {
        job.expect_success();
        // Each of three nodes asks each node, the servers, the workers and everyone.
        assert_eq!(whole_requests(&job).len(), 3 * (3 + 1 + 1 + 3));
        job.nodes().into_iter().for_each(|node| drop(job.add(node)));
    }
}

#[test]
fn a_forked_child_writes_nothing() {
    let plan = Plan::new(Transport::ShmRing, 1, 1, "a_forked_child_exits_without_harm");
    let mut job = plan.set("PS_TRACE", FILE).start();
    job.expect_success();
    assert!(whole_requests(&job).iter().all(|first| first.name != "command queued"));
}

/// Waits until the trace has a slice of this name, and returns the names of those that have not ended.
fn unfinished_once_there_is(job: &Job, name: &str) -> Vec<String> {
    let mut slices = Vec::new();
    eventually(&format!("the trace has {name:?}"), || {
        slices = slices_of(&events_of(job).unwrap_or_default());
        slices.iter().any(|slice| slice.name == name)
    });
    slices.into_iter().filter(|slice| slice.end.is_none()).map(|slice| slice.name).collect()
}

#[test]
fn the_trace_of_a_hung_or_killed_job_shows_where_its_request_is() {
    let plan =
        Plan::new(Transport::ShmRing, 1, 1, "withholds_replies").cast(Worker(0), "waits_for_a_reply on_cue");
    let mut job = plan.set("PS_TRACE", FILE).start().joined();
    // Frozen in the middle of a write, it would keep the file's lock.
    let lock = lock_of(&job);
    job[Server(0)].freeze();
    drop(lock);
    job[Worker(0)].cue();
    // The ring has no room for all of it.
    assert_eq!(unfinished_once_there_is(&job, "push queued"), ["push queued"]);
    job[Server(0)].thaw();
    unfinished_once_there_is(&job, "push sent");
    unfinished_once_there_is(&job, "push handled");
    let lock = lock_of(&job);
    job[Worker(0)].kill();
    drop(lock);
    job.expect_blame(&[(Server(0), 1), (Scheduler, 1)], Worker(0), "without a goodbye");
    assert_eq!(unfinished_once_there_is(&job, "push handled"), ["push sent"]);
}

fn lock_of(job: &Job) -> nix::fcntl::Flock<fs::File> {
    let file = fs::File::open(job.plan.folder.path().join(FILE)).unwrap();
    nix::fcntl::Flock::lock(file, nix::fcntl::FlockArg::LockExclusive).unwrap()
}

#[test]
fn a_path_that_cannot_be_written_is_an_error_at_the_start() {
    for (path, why) in
        [("nowhere/trace.json", "No such file"), (".", "directory"), ("/dev/null", "regular file")]
    {
        let plan = Plan::new(Transport::Tcp, 1, 1, "says_why_it_cannot_start").set("PS_TRACE", path);
        plan.spawn(Worker(0)).expect_line(&["Start threw", &format!("PS_TRACE={path:?}"), why]);
    }
}

#[test]
fn a_file_that_cannot_grow_ends_the_trace_and_not_the_job() {
    let plan = Plan::new(Transport::Tcp, 1, 1, "round_trips").set("PS_TRACE", FILE);
    let mut job = plan.under_ulimit(Worker(0), "-f 2").start();
    job.expect_success();
    job[Worker(0)].expect_line(&["gets no more events of this node", "File too large"]);
    assert!(slices_of(&events_of(&job).unwrap()).iter().any(|slice| slice.name == "pull handled"));
}
