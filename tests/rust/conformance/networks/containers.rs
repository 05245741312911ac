//! Containers that share a network namespace and little else, as those of a Kubernetes pod do.

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::Transport;
use crate::harness::lan::{Lan, expect_quiet_success};

#[test]
fn containers_with_their_own_pids_and_mounts_use_the_ring() {
    require_namespaces!();
    let lan = Lan::new(2, 1);
    let isolation = "unshare --pid --ipc --uts --mount-proc --kill-child";
    if !lan[Scheduler].can_run(&format!("{isolation} true")) {
        return;
    }
    let mut container = lan[Server(0)].command("env");
    // A /dev/shm in which no segment would fit.
    let script = r#"mount -t tmpfs -o size=4k tmpfs /dev/shm && exec "$@""#;
    container.args(isolation.split(' ')).args(["sh", "-c", script, "sh"]);
    let members = [Worker(0), Worker(1), Server(0)];
    let mut plan =
        members.into_iter().fold(lan.plan("round_trips"), |plan, node| plan.through(node, &container));
    plan.transport = Transport::ShmRing;
    expect_quiet_success(&mut plan.start());
}
