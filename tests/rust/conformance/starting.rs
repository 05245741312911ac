//! Ranks, addresses, customers and restarts.

use std::net::{Ipv6Addr, TcpListener};

use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::{Plan, Transport, skip};

over_every_transport!(
    nodes_may_start_before_the_scheduler,
    a_worker_resumes_in_a_larger_job,
    each_customer_counts_as_a_worker,
    only_customer_0_ends_the_node,
    start_ps_chooses_the_rank,
    dmlc_rank_chooses_the_rank,
    mixed_mode_ranks_servers_without_a_worker_first,
    ordered_hosts_fix_the_ranks,
    the_scheduler_may_have_an_ipv6_address,
    the_scheduler_may_have_a_host_name,
);

fn nodes_may_start_before_the_scheduler(transport: Transport) {
    // A head start makes it likely that their first tries find nobody.
    let mut job = Plan::new(transport, 2, 2, "round_trips").without(Scheduler).start();
    std::thread::sleep(std::time::Duration::from_millis(100));
    job.add(Scheduler);
    job.expect_success();
}

fn a_worker_resumes_in_a_larger_job(transport: Transport) {
    let mut second = Plan::new(transport, 2, 3, "round_trips").without(Worker(1)).start();
    let resumer = format!("resumes_in_a_larger_job {}", second.plan.root.port());
    let first = Plan::new(transport, 1, 1, "round_trips").set("DMLC_RANK", "").cast(Worker(0), &resumer);
    first.start().expect_success();
    second.expect_success();
}

fn each_customer_counts_as_a_worker(transport: Transport) {
    let plan = Plan::new(transport, 4, 2, "says_where_its_links_go").without(Worker(2)).without(Worker(3));
    plan.cast(Worker(0), "three_customers_count_as_three_workers").start().expect_success();
}

fn only_customer_0_ends_the_node(transport: Transport) {
    let plan = Plan::new(transport, 2, 1, "round_trips").without(Worker(1));
    plan.cast(Worker(0), "only_customer_0_ends_the_node").start().expect_success();
}

#[track_caller]
fn expect_ranks(plan: Plan, ranks: &[(Node, u32)]) {
    let mut job = plan.start();
    job.expect_success();
    for &(node, rank) in ranks {
        assert_eq!(job[node].await_line("my rank"), format!("my rank is {rank}"), "on {node}");
    }
}

/// A job whose nodes ask for no rank.
fn unranked(transport: Transport, workers: u32, servers: u32) -> Plan {
    Plan::new(transport, workers, servers, "says_its_rank").set("DMLC_RANK", "")
}

/// The ranks that nodes ask for, which go against the order of starting. Worker 1 and server 1 take what is left.
const REQUESTS: [(Node, u32); 3] = [(Worker(0), 2), (Worker(2), 0), (Server(0), 1)];
const LEFTOVERS: [(Node, u32); 2] = [(Worker(1), 1), (Server(1), 0)];

fn start_ps_chooses_the_rank(transport: Transport) {
    let ask = |plan: Plan, (node, rank)| plan.cast(node, &format!("says_its_rank {rank}"));
    let plan = REQUESTS.into_iter().fold(unranked(transport, 3, 2), ask);
    expect_ranks(plan, &[&REQUESTS[..], &LEFTOVERS].concat());
}

fn dmlc_rank_chooses_the_rank(transport: Transport) {
    let ask = |plan: Plan, (node, rank)| plan.set_on(node, "DMLC_RANK", rank);
    let plan = REQUESTS.into_iter().fold(unranked(transport, 3, 2), ask);
    expect_ranks(plan, &[&REQUESTS[..], &LEFTOVERS].concat());
}

/// Each worker shares a host with the server of its number, and server 2 has one to itself.
fn on_three_hosts(transport: Transport) -> Plan {
    let hosts = [(Worker(0), 2), (Server(0), 2), (Worker(1), 3), (Server(1), 3), (Server(2), 4)];
    let place = |plan: Plan, (node, host)| plan.set_on(node, "DMLC_NODE_HOST", format!("127.0.0.{host}"));
    hosts.into_iter().fold(unranked(transport, 2, 3), place)
}

fn mixed_mode_ranks_servers_without_a_worker_first(transport: Transport) {
    let plan = on_three_hosts(transport).set("BYTEPS_ENABLE_MIXED_MODE", 1);
    expect_ranks(plan, &[(Server(2), 0), (Server(0), 1), (Server(1), 2), (Worker(0), 0), (Worker(1), 1)]);
}

fn ordered_hosts_fix_the_ranks(transport: Transport) {
    let plan = on_three_hosts(transport).set("BYTEPS_ORDERED_HOSTS", "127.0.0.3,127.0.0.4:9000,127.0.0.2");
    expect_ranks(plan, &[(Server(1), 0), (Server(2), 1), (Server(0), 2), (Worker(1), 0), (Worker(0), 1)]);
}

fn the_scheduler_may_have_an_ipv6_address(transport: Transport) {
    if let Err(error) = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)) {
        return skip(&format!("this host has no ::1 ({error})"));
    }
    let plan = Plan::new(transport, 1, 1, "says_where_its_links_go").root_at(Ipv6Addr::LOCALHOST.into());
    let mut job = plan.set_on(Worker(0), "DMLC_PS_ROOT_URI", "[::1]").start();
    job.expect_success();
    if transport == Transport::Tcp {
        job[Worker(0)].await_line("linked to [::1]:");
    }
}

fn the_scheduler_may_have_a_host_name(transport: Transport) {
    let plan = Plan::new(transport, 1, 1, "round_trips").set("DMLC_PS_ROOT_URI", "localhost");
    plan.set("DMLC_NODE_HOST", "localhost").start().expect_success();
}

#[test]
fn nodes_on_one_host_choose_shared_memory() {
    let plan = Plan::new(Transport::ShmRing, 1, 1, "round_trips");
    plan.set("PS_TRANSPORT", "").start().expect_success();
}
