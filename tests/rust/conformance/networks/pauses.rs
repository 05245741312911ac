//! Peers and networks that stand still for a while. The kernel gives up a link's connection after a third of
//! `PS_PEER_TIMEOUT` without progress, so these pauses last longer than that.

use std::thread;
use std::time::Duration;

use super::breaks::expect_whole_streams;
use crate::harness::Node::{self, Server, Worker};
use crate::harness::lan::Lan;
use crate::harness::side_by_side;

const PEER_TIMEOUT_SECONDS: u64 = 8;
const PAUSE: Duration = Duration::from_millis(3500);

#[derive(Clone, Copy, PartialEq)]
enum Pause {
    BlockedHandler,
    Frozen(Node),
    InterfaceDown(Node),
}

#[test]
fn a_pause_within_the_timeout_loses_nothing() {
    use Pause::{BlockedHandler, Frozen, InterfaceDown};
    require_namespaces!();
    side_by_side([BlockedHandler, Frozen(Server(0)), Frozen(Worker(0)), InterfaceDown(Worker(0))], |pause| {
        let lan = Lan::new(1, 1);
        // The receive buffers are so small that what is in flight closes the window.
        for node in [Worker(0), Server(0)] {
            lan[node].run("echo 4096 65536 65536 >/proc/sys/net/ipv4/tcp_rmem");
        }
        let variant = if pause == BlockedHandler { "with_a_blocked_handler" } else { "" };
        let plan = lan.plan(&format!("streams_until_the_cue {variant}"));
        let flows = if pause == Frozen(Worker(0)) { 3 } else { 1 };
        let mut job =
            plan.set("PS_TCP_FLOWS", flows).set("PS_PEER_TIMEOUT", PEER_TIMEOUT_SECONDS).start().joined();
        job[Worker(0)].await_line("streaming");
        match pause {
            BlockedHandler => {}
            Frozen(node) => job[node].freeze(),
            InterfaceDown(node) => drop(lan[node].run("ip link set eth0 down")),
        }
        thread::sleep(PAUSE);
        match pause {
            BlockedHandler => job[Server(0)].cue(),
            Frozen(node) => job[node].thaw(),
            InterfaceDown(node) => drop(lan[node].run("ip link set eth0 up")),
        }
        expect_whole_streams(&mut job);
        if pause == BlockedHandler {
            assert_eq!(job[Worker(0)].lines_with("reconnection"), [""; 0]);
        }
    });
}
