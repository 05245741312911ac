//! Jobs that find their way without a setting, although names and addresses are not what they seem.

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::lan::{
    Lan, ROOT_PORT, address_of, expect_quiet_success, host_name_of, over_both_protocols,
};

const CASE: &str = "says_where_its_links_go";

#[test]
fn the_schedulers_name_may_resolve_late() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    lan.nodes().into_iter().for_each(|node| lan[node].forget_names());
    let mut job = lan.plan(CASE).set("DMLC_PS_ROOT_URI", "head").set("PS_VERBOSE", 1).start();
    for node in [Worker(0), Server(0)] {
        job[node].await_line("the name does not resolve");
        lan[node].learn_name("head", &address_of(Scheduler));
    }
    job.expect_success();
}

#[test]
fn the_schedulers_address_may_be_a_service_that_no_interface_has() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    for node in [Worker(0), Server(0)] {
        lan[node].run("ip route add 10.96.0.0/16 dev eth0");
        lan[node].translate("output", &format!("ip daddr 10.96.0.7 dnat ip to {}", address_of(Scheduler)));
    }
    expect_quiet_success(&mut lan.plan(CASE).set("DMLC_PS_ROOT_URI", "10.96.0.7").start());
}

/// Each host has the bridge first, and each node the same port, so that a wrong choice reaches a wrong node.
fn with_container_bridges() -> Lan {
    let lan = Lan::unplugged(1, 2);
    for node in lan.nodes() {
        lan[node].run("ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0");
    }
    lan
}

#[test]
fn every_host_may_have_the_same_bridge_and_the_same_name() {
    require_namespaces!();
    let lan = with_container_bridges();
    lan.connect(&lan.nodes(), "eth0", "10.0.0.N/24");
    lan.nodes().into_iter().for_each(|node| drop(lan[node].run("hostname localhost")));
    let mut job = lan.plan(CASE).set("DMLC_PORT", 7000).start();
    expect_quiet_success(&mut job);
    assert_eq!(
        job[Worker(0)].lines_with("linked to"),
        ["linked to 10.0.0.10:7000", "linked to 10.0.0.11:7000"]
    );
}

/// Debian gives a host's own name the address 127.0.1.1.
#[test]
fn a_server_beside_the_scheduler_may_reach_it_by_loopback() {
    require_namespaces!();
    let lan = with_container_bridges();
    // What the worker sends towards this network gets no answer.
    lan.connect(&[Scheduler], "storage", "10.7.0.N/24");
    lan.connect(&lan.nodes(), "eth0", "10.0.0.N/24");
    lan[Worker(0)].run(&format!("ip route add default via {}", address_of(Server(0))));
    lan[Server(0)].run("echo 1 >/proc/sys/net/ipv4/ip_forward; ip route add blackhole 10.7.0.0/24");
    for node in lan.nodes() {
        lan[node].forget_names();
        lan[node].learn_name("head", if node == Scheduler { "127.0.1.1" } else { "10.0.0.1" });
    }
    let plan = lan.plan(CASE).set("DMLC_PS_ROOT_URI", "head").set("DMLC_PORT", 7000);
    let mut job = plan.through(Server(0), &lan[Scheduler].command("env")).start();
    expect_quiet_success(&mut job);
    job[Worker(0)].await_line("linked to 10.0.0.1:7000");
}

#[test]
fn each_hosts_own_name_may_resolve_to_loopback() {
    require_namespaces!();
    let lan = with_container_bridges();
    lan.connect(&lan.nodes(), "eth0", "10.0.0.N/24");
    for node in lan.nodes() {
        lan[node].forget_names();
        for named in lan.nodes() {
            let address = if named == node { "127.0.1.1".into() } else { address_of(named) };
            lan[node].learn_name(&host_name_of(named), &address);
        }
    }
    over_both_protocols(|protocol| {
        let plan = protocol(lan.plan("round_trips"))
            .set("DMLC_PS_ROOT_URI", host_name_of(Scheduler))
            .through(Server(0), &lan[Scheduler].command("env"))
            .set_on(Server(0), "DMLC_NODE_HOST", host_name_of(Scheduler))
            .set_on(Server(1), "DMLC_NODE_HOST", "127.0.1.1")
            .set_on(Worker(0), "DMLC_NODE_HOST", host_name_of(Worker(0)));
        expect_quiet_success(&mut plan.start());
    });
}

#[test]
fn a_server_that_has_loopback_for_a_public_scheduler_is_reached_from_other_hosts() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    over_both_protocols(|protocol| {
        for (root, kubernetes) in [("0.0.0.0", 0), ("127.0.0.1", 1)] {
            let plan = protocol(lan.plan("round_trips"))
                .set_on(Scheduler, "DMLC_PS_ROOT_URI", root)
                .set_on(Scheduler, "DMLC_USE_KUBERNETES", kubernetes)
                .through(Server(0), &lan[Scheduler].command("env"))
                .set_on(Server(0), "DMLC_PS_ROOT_URI", "127.0.0.1");
            expect_quiet_success(&mut plan.start());
        }
    });
}

#[test]
fn a_job_whose_scheduler_keeps_to_loopback_opens_no_other_port() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    let host = &lan[Scheduler];
    over_both_protocols(|protocol| {
        let plan = protocol(lan.plan("round_trips_on_cue")).set("DMLC_PS_ROOT_URI", "127.0.0.1");
        let plan = plan.through(Server(0), &host.command("env")).through(Worker(0), &host.command("env"));
        let mut job = plan.start().joined();
        let listeners = host.run("ss -Hltn");
        assert_eq!(
            [listeners.lines().count(), listeners.matches(" 127.0.0.1:").count()],
            [3, 3],
            "{listeners}"
        );
        job[Worker(0)].cue();
        expect_quiet_success(&mut job);
    });
}

#[test]
fn only_a_node_on_the_schedulers_host_gives_up_the_schedulers_port() {
    require_namespaces!();
    let lan = Lan::new(1, 2);
    over_both_protocols(|protocol| {
        let plan = protocol(lan.plan("round_trips_on_cue")).set("PORT", ROOT_PORT);
        let mut job = plan.through(Server(0), &lan[Scheduler].command("env")).without(Scheduler).start();
        job[Server(0)].expect_line(&["using another port than 9000", "DMLC_PS_ROOT_PORT"]);
        job.add(Scheduler);
        let mut job = job.joined();
        assert!(lan[Server(1)].run("ss -Hltn").contains(":9000 "));
        job[Worker(0)].cue();
        job.expect_success();
    });
}

/// The scheduler sees the worker and one server at the address of their router.
#[test]
fn nodes_may_be_behind_nat() {
    require_namespaces!();
    let lan = Lan::unplugged(1, 3);
    let (outside, inside, router) = (Server(0), Server(1), Server(2));
    lan.connect(&[Scheduler, outside, router], "eth0", "10.0.0.N/24");
    lan.connect(&[Worker(0), inside, router], "eth1", "192.168.0.N/24");
    lan[router].run("echo 1 >/proc/sys/net/ipv4/ip_forward");
    lan[router].translate("postrouting", "oifname eth0 masquerade");
    for node in [Worker(0), inside] {
        lan[node].run("ip route add default via 192.168.0.12");
    }
    let mut job = lan.plan(CASE).start();
    expect_quiet_success(&mut job);
    job[Worker(0)].await_line("linked to 192.168.0.11:");
}

/// As in a cloud, the server's host does not know the address by which others reach it.
#[test]
fn a_server_may_be_reachable_only_at_the_address_that_the_scheduler_sees() {
    require_namespaces!();
    let lan = Lan::unplugged(2, 1);
    let router = Worker(1);
    lan.connect(&[Scheduler, Worker(0), router], "eth0", "10.0.0.N/24");
    lan.connect(&[Server(0), router], "eth1", "192.168.0.N/24");
    lan[Server(0)].run("ip route add default via 192.168.0.21");
    lan[router].run("echo 1 >/proc/sys/net/ipv4/ip_forward; ip address add 10.0.0.99/24 dev eth0");
    lan[router].translate("postrouting", "ip saddr 192.168.0.10 oifname eth0 snat ip to 10.0.0.99");
    lan[router].translate("prerouting", "ip daddr 10.0.0.99 dnat ip to 192.168.0.10");
    let mut job = lan.plan(CASE).start();
    expect_quiet_success(&mut job);
    job[Worker(0)].await_line("linked to 10.0.0.99:");
}

#[test]
fn hosts_may_have_only_ipv6() {
    require_namespaces!();
    let lan = Lan::unplugged(1, 1);
    if !lan[Scheduler].can_run("ip -6 address add fd01::1 dev lo") {
        return;
    }
    lan.connect(&lan.nodes(), "eth0", "fd00::N/64");
    lan.nodes().into_iter().for_each(|node| drop(lan[node].run("ip address delete 127.0.0.1/8 dev lo")));
    for interface in ["", "eth0"] {
        let mut job =
            lan.plan(CASE).set("DMLC_PS_ROOT_URI", "fd00::1").set("DMLC_INTERFACE", interface).start();
        expect_quiet_success(&mut job);
        job[Worker(0)].await_line("linked to [fd00::10]:");
        job[Server(0)].expect_line(&["] started", "tcp on eth0 to worker 0"]);
    }
}

#[test]
fn ipv6_may_be_switched_off_although_the_schedulers_name_has_such_an_address() {
    require_namespaces!();
    let lan = Lan::new(1, 1);
    for node in lan.nodes() {
        lan[node].run("[ ! -e /proc/sys/net/ipv6 ] || echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6");
        lan[node].forget_names();
        lan[node].learn_name("head", "fd00::1");
        lan[node].learn_name("head", &address_of(Scheduler));
    }
    expect_quiet_success(&mut lan.plan(CASE).set("DMLC_PS_ROOT_URI", "head").start());
}
