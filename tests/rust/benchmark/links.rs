//! The table of links.

use std::io;
use std::os::unix::process::CommandExt;

use serde_json::Value;

use crate::harness::Node::{self, Server, Worker};
use crate::harness::{Namespace, Process, Text, skip};
use crate::program::{link_rows, plan_of, tool};

const CAP_MBPS: f64 = 20.0;
const HUB_ADDRESS: &str = "10.0.0.1";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

fn ranks(link: &Value) -> (usize, usize) {
    (number(&link["worker"]["rank"]) as usize, number(&link["server"]["rank"]) as usize)
}

#[test]
fn every_link_is_measured_whichever_role_has_more_nodes() {
    for (workers, servers) in [(2, 3), (3, 2)] {
        let mut command = tool(&["20000", "1", "--json"]);
        command.env("DMLC_NUM_WORKER", workers.to_string()).env("DMLC_NUM_SERVER", servers.to_string());
        command.envs([("PS_TRANSPORT", "tcp"), ("BENCHMARK_NTHREAD", "2"), ("NUM_KEY_PER_SERVER", "4")]);
        let results = Process::run(&mut command, 0).stdout().json();
        assert_eq!(results["crossed_network"], false);

        let links = results["links"].as_array().unwrap();
        let pairs = (0..workers).flat_map(|worker| (0..servers).map(move |server| (worker, server)));
        assert!(links.iter().map(ranks).eq(pairs), "{results}");
        let median_of = |link: &Value| number(&link["goodput_gbps"]["median"]);
        let marked: Vec<_> = links.iter().filter(|link| link["slowest"] == true).collect();
        assert_eq!(marked.len(), 1);
        for link in links {
            let [min, median, max] = ["min", "median", "max"].map(|name| number(&link["goodput_gbps"][name]));
            assert!(0.0 < min && min <= median && median <= max && median_of(marked[0]) <= median, "{link}");
            assert_eq!(link["goodput_gbps"]["samples"], 5);
            assert!(number(&link["round_trip_us"]) > 0.0, "{link}");
            for end in [&link["worker"], &link["server"]] {
                assert_eq!(end["interface"], "lo");
                assert!(number(&end["cpu_percent"]) > 0.0, "{link}");
            }
        }
    }
}

#[test]
fn a_single_link_is_not_called_the_slowest() {
    let table = Process::run(&mut tool(&["64", "1"]), 0);
    assert!(matches!(&link_rows(&table)[..], [row] if !row.contains("slowest")));
    let results = Process::run(&mut tool(&["64", "1", "--json"]), 0).stdout().json();
    assert_eq!(results["links"][0]["slowest"], false, "{results}");
}

#[test]
fn json_escapes_a_hosts_name() {
    const NAME: &str = "a \"b\"\\\tc";
    let rename_host = || {
        // SAFETY: two system calls, the second of which reads a constant.
        let is_done = unsafe {
            libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWUTS) == 0
                && libc::sethostname(NAME.as_ptr().cast(), NAME.len()) == 0
        };
        if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    let mut command = tool(&["64", "1", "--json"]);
    // SAFETY: the closure neither allocates nor locks.
    unsafe { command.env("PS_TRANSPORT", "tcp").pre_exec(rename_host) };
    match Process::try_start(&mut command, |_| ()) {
        Ok(mut job) => assert_eq!(job.expect_exit(0).stdout().json()["links"][0]["worker"]["host"], NAME),
        Err(error) => skip(&format!("there is no namespace for a host with an odd name: {error}")),
    }
}

/// A hub for the scheduler and the worker, with a cable to each server.
struct Star {
    hub: Namespace,
    servers: Vec<Namespace>,
}

impl Star {
    fn new(server_count: usize, capped: usize) -> Result<Self, String> {
        let hub = Namespace::new()?;
        hub.shell("ip link set lo up")?;
        let mut servers = Vec::new();
        for rank in 0..server_count {
            let server = hub.neighbour()?;
            let pid = server.pid();
            hub.shell(&format!(
                "ip link add name down{rank} type veth peer name up{rank} netns {pid}
                 ip address add 10.0.{rank}.1/24 dev down{rank}
                 ip link set dev down{rank} up"
            ))?;
            server.shell(&format!(
                "ip address add 10.0.{rank}.2/24 dev up{rank}
                 ip link set dev up{rank} up
                 ip route add default via 10.0.{rank}.1"
            ))?;
            servers.push(server);
        }
        hub.shell(&format!(
            "tc qdisc add dev down{capped} root tbf rate {CAP_MBPS}mbit burst 16k latency 400ms"
        ))?;
        Ok(Self { hub, servers })
    }

    /// Returns what worker 0 has printed.
    fn run(&self, options: &str) -> Text {
        let servers = self.servers.len() as u32;
        let mut plan = plan_of(1, servers, &format!("100000 1 {options}"))
            .set("DMLC_PS_ROOT_URI", HUB_ADDRESS)
            .set("NUM_KEY_PER_SERVER", 4)
            .set("LOG_DURATION", 1);
        for node in Node::all(1, servers) {
            let host = if let Server(rank) = node { &self.servers[rank as usize] } else { &self.hub };
            plan = plan.through(node, &host.command("env"));
        }
        let mut job = plan.start();
        job.expect_exit(0);
        job[Worker(0)].stdout()
    }
}

#[test]
fn a_rate_capped_link_is_marked_as_the_slowest() {
    let star = match Star::new(3, 1) {
        Ok(star) => star,
        Err(why) => return skip(&why),
    };
    let table = star.run("");
    assert!(matches!(&table.lines_with("<- slowest")[..], [row] if row.contains(" down1/up1 ")), "{table}");
    assert!(!table.contains("no byte crossed"), "{table}");

    // A namespace sees the speeds of its interfaces only in a /sys of its own.
    let own_sys = star.hub.shell("mount -t sysfs sysfs /sys");
    let results = star.run("--json").json();
    assert_eq!(results["crossed_network"], true);
    let capped = &results["links"][1];
    assert_eq!(capped["slowest"], true, "{results}");
    // Counting both directions would double it. The bucket's burst adds a few percent.
    assert!(number(&capped["goodput_gbps"]["max"]) * 1e3 < CAP_MBPS * 1.2, "{capped}");
    match own_sys {
        Ok(_) => assert_eq!(capped["worker"]["rated_gbps"], 10, "every veth claims that"),
        Err(why) => skip(&format!("the rated speed is not checked: {why}")),
    }
}
