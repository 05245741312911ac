//! Hosts with more than one network.

use crate::harness::Node::{Server, Worker};
use crate::harness::lan::{Lan, expect_quiet_success, number_of};
use crate::harness::{Process, built, skip};

/// What `round_trips` moves in each direction is more than this.
const DATA_BYTES: u64 = 1_500_000;

#[test]
fn the_interface_that_every_role_names_carries_the_data_although_the_scheduler_lacks_it() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    lan.connect(&[Worker(0), Server(0)], "ib0", "10.1.0.N/24");
    let mut job = lan.plan("round_trips").set("DMLC_INTERFACE", "ib0").start();
    expect_quiet_success(&mut job);
    for node in [Worker(0), Server(0)] {
        job[node].expect_line(&["] started", "tcp on ib0"]);
        assert!(lan[node].bytes_received("ib0") > DATA_BYTES, "on {node}");
        assert!(lan[node].bytes_received("eth0") < DATA_BYTES / 10, "on {node}");
    }
}

#[test]
fn a_faster_interface_is_pointed_out_unless_one_was_chosen() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    let host = &lan[Worker(0)];
    let mut command = host.command("env");
    command.arg(built("build/tests/conformance")).args(["holds_a_tap_until_the_cue", "fast0"]);
    let mut holder = Process::start(&mut command);
    let outcome = holder.await_line("tap: ");
    if outcome != "tap: open" {
        return skip(&outcome);
    }
    let set_speed = |speed: u32| host.run(&format!("ethtool -s fast0 speed {speed} duplex full"));
    host.run("ip address add 10.1.0.20/24 dev fast0; ip link set fast0 up");
    // Every veth claims 10000.
    set_speed(10_000);
    expect_quiet_success(&mut lan.plan("round_trips").start());

    set_speed(100_000);
    let mut job = lan.plan("round_trips").start();
    job.expect_success();
    let speeds = ["eth0 at 10000 Mbit/s", "fast0 is up and unused at 100000 Mbit/s"];
    job[Worker(0)].expect_line(&["] warning: ", speeds[0], speeds[1], "DMLC_INTERFACE=fast0"]);
    assert_eq!(job[Server(0)].lines_with("] warning: "), [""; 0]);

    expect_quiet_success(&mut lan.plan("round_trips").set("DMLC_INTERFACE", "eth0").start());

    holder.cue();
    holder.expect_exit(0);
}

#[test]
fn an_interface_may_be_chosen_by_any_of_its_names() {
    require_namespaces!();
    const LONG: &str = "longer-than-any-main-name";
    let (lan, members) = (Lan::new(1, 1), [Worker(0), Server(0)]);
    lan.connect(&members, "ib0", "10.1.0.N/24");
    for node in members {
        let address = format!("10.2.0.{}/24", number_of(node));
        lan[node].run(&format!("ip address flush dev ib0; ip address add {address} dev ib0 label ib0:1"));
        if !lan[node].can_run(&format!("ip link property add dev ib0 altname ibp1s0 altname {LONG}")) {
            return;
        }
    }
    for name in ["ib0", "ib0:1", "ibp1s0", LONG] {
        let mut job = lan.plan("says_where_its_links_go").set("DMLC_INTERFACE", name).start();
        expect_quiet_success(&mut job);
        job[Worker(0)].await_line("linked to 10.2.0.10:");
    }
}
