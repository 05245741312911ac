//! Hosts on a switch, and jobs with a host for each node.

use std::collections::BTreeMap;
use std::ops::Index;
use std::process::Command;
use std::sync::LazyLock;

use super::{Job, Namespace, Node, Plan, Transport, passes};

pub const ROOT_PORT: u16 = 9000;

/// Uses every feature of the kernel that most of these tests need.
const PROBE: &str = "ip link add switch type bridge
    ip link add one type veth peer name other
    mount -t sysfs sysfs /sys
    echo 1 >/proc/sys/net/ipv4/ip_forward
    nft 'table inet probe {
        chain filter { type filter hook input priority 0; meta l4proto tcp numgen random mod 2 0 reject with tcp reset; }
        chain nat { type nat hook postrouting priority 100; masquerade; }
    }'";

/// Whether the kernel has what these tests need. If not, says that the running test is skipped.
pub fn has_namespaces() -> bool {
    static PROBED: LazyLock<Result<String, String>> = LazyLock::new(|| Namespace::new()?.shell(PROBE));
    passes(&PROBED)
}

pub struct Host(Namespace);

impl Host {
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.0.shell(script).unwrap()
    }

    /// For a feature that a kernel may lack. If this fails, says that the running test is skipped.
    pub fn can_run(&self, script: &str) -> bool {
        passes(&self.0.shell(script))
    }

    pub fn command(&self, program: &str) -> Command {
        self.0.command(program)
    }

    /// Replaces the rules for the packets that arrive.
    pub fn filter(&self, rules: &str) {
        self.run(&format!(
            "nft 'table inet wall {{ chain input {{ type filter hook input priority 0; }}; }}
                  flush chain inet wall input
                  table inet wall {{ chain input {{ {rules}\n}}; }}'"
        ));
    }

    /// `hook` is `prerouting`, `output` or `postrouting`.
    pub fn translate(&self, hook: &str, rule: &str) {
        self.run(&format!(
            "nft 'table inet nat {{ chain {hook} {{ type nat hook {hook} priority 0; {rule}; }}; }}'"
        ));
    }

    /// Gives it an empty `/etc/hosts` of its own, and no other source of names.
    pub fn forget_names(&self) {
        self.run(
            "mount -t tmpfs tmpfs /dev/shm
             : >/dev/shm/hosts
             echo 'hosts: files' >/dev/shm/nsswitch.conf
             mount --bind /dev/shm/hosts /etc/hosts
             [ ! -e /etc/nsswitch.conf ] || mount --bind /dev/shm/nsswitch.conf /etc/nsswitch.conf",
        );
    }

    /// Adds a line to the `/etc/hosts` that `forget_names` has made.
    pub fn learn_name(&self, name: &str, address: &str) {
        self.run(&format!("echo '{address} {name}' >>/dev/shm/hosts"));
    }

    pub fn bytes_received(&self, interface: &str) -> u64 {
        self.run(&format!("cat /sys/class/net/{interface}/statistics/rx_bytes")).trim().parse().unwrap()
    }
}

pub struct Lan {
    /// Holds the switches.
    pub hub: Host,
    hosts: BTreeMap<Node, Host>,
    size: (u32, u32),
}

/// The last part of each address of a node's host.
pub fn number_of(node: Node) -> u32 {
    match node {
        Node::Scheduler => 1,
        Node::Server(rank) => 10 + rank,
        Node::Worker(rank) => 20 + rank,
    }
}

/// The address of a node's host on the network of `Lan::new`.
pub fn address_of(node: Node) -> String {
    format!("10.0.0.{}", number_of(node))
}

pub fn host_name_of(node: Node) -> String {
    format!("host{}", number_of(node))
}

impl Lan {
    /// Every host has `eth0`, on 10.0.0.0/24.
    pub fn new(workers: u32, servers: u32) -> Self {
        let lan = Self::unplugged(workers, servers);
        lan.connect(&lan.nodes(), "eth0", "10.0.0.N/24");
        lan
    }

    /// Every host has only loopback.
    pub fn unplugged(workers: u32, servers: u32) -> Self {
        let hub = Host(Namespace::new().unwrap());
        let hosts = Node::all(workers, servers).map(|node| {
            let host = Host(hub.0.neighbour().unwrap());
            // A namespace sees its own interfaces only in a /sys of its own.
            host.run(&format!(
                "hostname {}; ip link set lo up; mount -t sysfs sysfs /sys",
                host_name_of(node)
            ));
            (node, host)
        });
        Self { hosts: hosts.collect(), hub, size: (workers, servers) }
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.hosts.keys().copied().collect()
    }

    /// Plugs these hosts into a new switch, which has the name of their interfaces. In `addresses`, `N` stands for the
    /// number of each.
    pub fn connect(&self, nodes: &[Node], interface: &str, addresses: &str) {
        let mut script = format!("link add {interface} up type bridge mcast_snooping 0\n");
        for &node in nodes {
            let (port, pid) = (format!("{interface}-{}", number_of(node)), self[node].0.pid());
            script += &format!(
                "link add {port} master {interface} up type veth peer name {interface} netns {pid}\n"
            );
        }
        self.hub.run(&format!("echo '{script}' | ip -batch -"));
        for &node in nodes {
            let address = addresses.replace('N', &number_of(node).to_string());
            let flags = if address.contains(':') { "nodad" } else { "" };
            self[node].run(&format!(
                "ip address add {address} dev {interface} {flags}; ip link set {interface} up"
            ));
        }
        // The kernel may take a second to act on a carrier, unless it is asked about the link.
        self.hub.run("for port in $(ip -brief link | cut -d@ -f1 -s); do ip link show $port; done");
    }

    /// A job without settings for the network, whose nodes are expected to link by TCP.
    pub fn plan(&self, case: &str) -> Plan {
        let plan = Plan::new(Transport::Tcp, self.size.0, self.size.1, case)
            .set("PS_TRANSPORT", "")
            .set("DMLC_PS_ROOT_URI", address_of(Node::Scheduler))
            .set("DMLC_PS_ROOT_PORT", ROOT_PORT);
        self.hosts.iter().fold(plan, |plan, (&node, host)| {
            let worker_id = if let Node::Worker(rank) = node { rank.to_string() } else { String::new() };
            plan.through(node, &host.command("env")).set_on(node, "DMLC_WORKER_ID", worker_id)
        })
    }
}

impl Index<Node> for Lan {
    type Output = Host;

    fn index(&self, node: Node) -> &Host {
        &self.hosts[&node]
    }
}

/// How messages name a node of a job from `Lan::plan`.
pub fn name_of(job: &Job, node: Node) -> String {
    let worker_id =
        if let Node::Worker(rank) = node { format!(", DMLC_WORKER_ID={rank}") } else { String::new() };
    format!(
        "{node} (host {} at {}, pid {}{worker_id})",
        host_name_of(node),
        address_of(node),
        job[node].pid()
    )
}

/// An address that is tried in vain, or any other detour, shows as a warning.
#[track_caller]
pub fn expect_quiet_success(job: &mut Job) {
    job.expect_success();
    for node in job.nodes() {
        assert_eq!(job[node].lines_with("] warning: "), [""; 0], "on {node}");
    }
}

/// Runs a test with the native protocol and with ZeroMQ. It gets a function that makes a plan use that protocol.
pub fn over_both_protocols(test: impl Fn(&dyn Fn(Plan) -> Plan)) {
    test(&|plan| plan.over(Transport::Tcp));
    if cfg!(feature = "zmq") {
        test(&|plan| plan.over(Transport::Zmq));
    }
}
