//! Which device the bytes go through, by the kernel's own counters.

use std::collections::BTreeMap;
use std::fs;

use super::{pair, rdma_tests, with_fault, without_userfaultfd};
use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::Transport::{Rdma, RdmaEnabled};
use crate::harness::{Plan, Process, can_change_user, isolated, skip};

rdma_tests!(own_rdma_devices: the_bytes_go_through_the_device, two_devices_share_the_bytes_unless_one_is_named);
rdma_tests!(own_rdma_devices: a_bad_device_is_left_out, a_port_may_come_back_with_another_address, five_workers_never_find_the_server_unready);
rdma_tests!(share_rdma_devices: peers_on_one_host_keep_shared_memory, the_path_can_be_set, the_scheduler_needs_no_device);

const MOVES: &str = "moves_large_values_and_says_what_was_copied";
/// What the case `MOVES` moves in both directions.
const MOVED_BYTES: u64 = 20 << 20;

/// What each device has received. Soft-RoCE counts only packets, which are taken at the largest size.
fn counters() -> BTreeMap<String, u64> {
    let read = |path: String| fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
    let device = |name: String| {
        let port = |port| {
            let counter = |file| read(format!("/sys/class/infiniband/{name}/ports/{port}/{file}"));
            let packets = || Some(4096 * counter("hw_counters/rcvd_pkts")?);
            counter("counters/port_rcv_data").map(|words| 4 * words).or_else(packets)
        };
        (name.clone(), (1..).map_while(port).sum())
    };
    let names = fs::read_dir("/sys/class/infiniband").unwrap();
    let mut all: BTreeMap<_, _> =
        names.map(|entry| device(entry.unwrap().file_name().into_string().unwrap())).collect();
    all.insert("lo".into(), read("/sys/class/net/lo/statistics/rx_bytes".into()).unwrap());
    all
}

fn bytes_by_device(plan: Plan) -> BTreeMap<String, u64> {
    let before = counters();
    plan.start().expect_success();
    counters().into_iter().map(|(name, after)| (name.clone(), after - before[&name])).collect()
}

fn the_bytes_go_through_the_device() {
    for transport in [Rdma].into_iter().chain(can_change_user().then_some(RdmaEnabled)) {
        for variant in ["pinned", "unpinned"] {
            let mut bytes = bytes_by_device(pair(transport, &format!("{MOVES} {variant}")));
            let by_tcp = bytes.remove("lo").unwrap();
            assert!(
                bytes.values().sum::<u64>() >= MOVED_BYTES && by_tcp < MOVED_BYTES / 20,
                "{bytes:?}, {by_tcp}"
            );
        }
    }
}

struct SecondDevice;

impl SecondDevice {
    fn run(script: &str) {
        Process::run(isolated("sh").env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").args(["-ec", script]), 0);
    }

    /// `None` outside the virtual machine.
    fn add(address: &str) -> Option<Self> {
        if std::env::var_os("RDMA_LAB_DEVICE").is_none() {
            skip("it adds a device, which it does only in the virtual machine");
            return None;
        }
        Self::run(&format!(
            "ip link add lab1 mtu 9000 up type dummy
             ip address add {address} dev lab1
             rdma link add rxe1 type rxe netdev lab1"
        ));
        Some(Self)
    }
}

impl Drop for SecondDevice {
    fn drop(&mut self) {
        Self::run("rdma link delete rxe1; ip link delete lab1");
    }
}

fn two_devices_share_the_bytes_unless_one_is_named() {
    let Some(_second) = SecondDevice::add("198.51.100.1/24") else { return };
    let plan = || pair(Rdma, &format!("{MOVES} pinned"));
    for plan in [plan(), without_userfaultfd(pair(Rdma, &format!("{MOVES} unpinned")))] {
        let bytes = bytes_by_device(plan);
        assert!(bytes["rxe0"] > MOVED_BYTES / 3 && bytes["rxe1"] > MOVED_BYTES / 3, "{bytes:?}");
    }
    for plan in [plan().set("PS_RDMA_DEVICE", "rxe1:1"), plan().set("DMLC_INTERFACE", "lab1")] {
        let bytes = bytes_by_device(plan);
        assert!(bytes["rxe0"] == 0 && bytes["rxe1"] >= MOVED_BYTES, "{bytes:?}");
    }
}

fn a_bad_device_is_left_out() {
    // Both are on one network, so their addresses do not say which can talk.
    let Some(_second) = SecondDevice::add("192.0.2.3/32") else { return };
    let plan = |fault| {
        let plan = pair(Rdma, &format!("{MOVES} pinned")).set("VERBS_FAULT_DEVICE", "rxe0");
        with_fault(plan, Server(0), fault)
    };
    // The last is paired with the bad device first.
    for (plan, warning) in [
        (plan("no_memory"), "leaving out the RDMA device rxe0"),
        (plan("astray").set_on(Worker(0), "PS_RDMA_DEVICE", "rxe1"), "leaving out an RDMA path"),
    ] {
        let (before, mut job) = (counters(), plan.start());
        job.expect_success();
        job[Server(0)].expect_line(&["warning: ", warning]);
        assert!(counters()["rxe1"] - before["rxe1"] >= MOVED_BYTES);
    }
}

fn a_port_may_come_back_with_another_address() {
    let Some(_second) = SecondDevice::add("198.51.100.1/24") else { return };
    let plan = pair(Rdma, "adds_up_until_the_cue").set("PS_RDMA_DEVICE", "rxe1").set("PS_PEER_TIMEOUT", 8);
    let mut job = plan.start();
    job[Worker(0)].await_line("by rdma after 0 ");
    SecondDevice::run("ip address flush dev lab1; ip link set lab1 down");
    job[Worker(0)].await_line("by tcp after 1 ");
    SecondDevice::run("ip link set lab1 up; ip address add 198.51.100.2/24 dev lab1");
    job[Worker(0)].await_line("by rdma after 2 ");
    job[Worker(0)].cue();
    job.expect_success();
}

fn five_workers_never_find_the_server_unready() {
    // Soft-RoCE and mlx5 count it under these names.
    let unready = || -> u64 {
        let devices = fs::read_dir("/sys/class/infiniband").unwrap().map(|device| device.unwrap().path());
        let files = devices.flat_map(|device| {
            ["send_rnr_err", "out_of_buffer"].map(|name| device.join("ports/1/hw_counters").join(name))
        });
        files
            .filter_map(|file| fs::read_to_string(file).ok())
            .map(|count| count.trim().parse::<u64>().unwrap())
            .sum()
    };
    let before = unready();
    Plan::new(Rdma, 5, 1, "floods_the_server").set("BYTEPS_RDMA_RX_DEPTH", 16).start().expect_success();
    assert_eq!(unready(), before);
}

fn peers_on_one_host_keep_shared_memory() {
    if !can_change_user() {
        return;
    }
    let plan = Plan::new(RdmaEnabled, 1, 2, "round_trips").set("PS_SHM_COPY", "ring");
    let mut job = plan.run_by(Worker(0), 9, 8 << 20).run_by(Server(0), 9, 8 << 20).start();
    for (node, links) in
        [(Worker(0), &["rdma", "shm ring"][..]), (Server(0), &["shm ring"]), (Server(1), &["rdma"])]
    {
        job[node].expect_exit(0);
        assert_eq!(job[node].lines_with("closed a connection"), [""; 0]);
        assert_eq!(
            job[node].lines_with("linked by "),
            links.iter().map(|link| format!("linked by {link}")).collect::<Vec<_>>()
        );
    }
}

fn the_path_can_be_set() {
    let plan = pair(Rdma, "round_trips").set_on(Worker(0), "PS_RDMA_MTU", 1024).set("PS_VERBOSE", 1);
    let mut job = plan.set("PS_RDMA_TRAFFIC_CLASS", 106).set("PS_RDMA_SERVICE_LEVEL", 3).start();
    job.expect_success();
    job[Server(0)].expect_line(&["RDMA from ", "MTU 1024, traffic class 106, service level 3"]);
}

fn the_scheduler_needs_no_device() {
    let mut job = pair(Rdma, "round_trips_on_cue").start().joined();
    let has_device =
        |node| fs::read_to_string(format!("/proc/{}/maps", job[node].pid())).unwrap().contains("libibverbs");
    assert_eq!([Scheduler, Server(0)].map(has_device), [false, true]);
    job[Worker(0)].cue();
    job.expect_success();
}
