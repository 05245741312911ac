//! Peers that do not read for a while. The kernel gives up a connection after a third of `PS_PEER_TIMEOUT` without
//! progress, so these pauses last longer than that.

use std::thread;
use std::time::Duration;

use super::breaks::expect_whole_streams;
use super::lan::{Lan, side_by_side};
use crate::plan::Node::{Server, Worker};

const PEER_TIMEOUT_SECONDS: u64 = 6;
const PAUSE: Duration = Duration::from_millis(3200);

#[test]
fn a_peer_that_pauses_loses_nothing() {
    require_namespaces!();
    side_by_side([None, Some(Server(0)), Some(Worker(0))], |frozen| {
        let lan = Lan::new(1, 1);
        // Small enough that what is in flight closes the window.
        for node in [Worker(0), Server(0)] {
            lan[node].run("echo 4096 65536 65536 >/proc/sys/net/ipv4/tcp_rmem");
        }
        let variant = if frozen.is_none() { "with_a_blocked_handler" } else { "" };
        let plan = lan.plan(&format!("streams_until_the_cue {variant}"));
        let mut job = plan.set("PS_PEER_TIMEOUT", PEER_TIMEOUT_SECONDS).start().joined();
        job[Worker(0)].await_line("streaming");
        frozen.inspect(|&node| job[node].freeze());
        thread::sleep(PAUSE);
        frozen.map_or_else(|| job[Server(0)].cue(), |node| job[node].thaw());
        expect_whole_streams(&mut job);
        if frozen.is_none() {
            assert_eq!(job[Worker(0)].lines_with("reconnection"), [""; 0]);
        }
    });
}
