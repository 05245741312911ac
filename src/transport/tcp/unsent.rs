//! How much a link's sockets may hold unsent. A higher priority cannot overtake that, but the network idles if it
//! runs out before the writer is back.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use socket2::Socket;

use crate::base::sys::{Guarded, pace_of};

const MOST_BYTES: usize = 512 << 10;
/// The kernel builds packets of this size, and queues several of each flow beyond any limit.
const FULL_PACKET_BYTES: usize = 64 << 10;
const LEAST_PACKET_BYTES: usize = 8 << 10;
/// Each smaller packet costs a system call. A node whose flows are all busy makes up to twice this many.
const PACKETS_A_SECOND: u64 = 16_000;

/// The bytes that a flow of this pace may hold, which last up to a millisecond, and the size of its packets.
fn sizes_for(bytes_a_second: u64, flows_of_node: u64) -> (usize, usize) {
    let within = |bytes: u64, least: usize, most: usize| 1 << bytes.clamp(least as u64, most as u64).ilog2();
    let of_node = bytes_a_second.saturating_mul(flows_of_node);
    let packet = within(of_node / PACKETS_A_SECOND, LEAST_PACKET_BYTES, FULL_PACKET_BYTES);
    (within(bytes_a_second / 1000, 2 * packet, MOST_BYTES).max(4 * LEAST_PACKET_BYTES), packet)
}

/// Until its pace is known, a flow counts as fast.
pub(super) fn start(flow: &Socket) -> io::Result<()> {
    flow.set_tcp_notsent_lowat(MOST_BYTES as u32)
}

/// Only the thread that writes changes it.
pub(super) struct UnsentLimit {
    peers: u32,
    bytes: AtomicUsize,
    packet_bytes: AtomicUsize,
}

impl UnsentLimit {
    pub fn new(peers: u32) -> Self {
        Self { peers, bytes: MOST_BYTES.into(), packet_bytes: FULL_PACKET_BYTES.into() }
    }

    pub fn restart(&self) {
        self.bytes.store(MOST_BYTES, Relaxed);
        self.packet_bytes.store(FULL_PACKET_BYTES, Relaxed);
    }

    /// The size of a packet, if flows are so slow that it should be less than the kernel's.
    pub fn small_packet(&self) -> Option<usize> {
        Some(self.packet_bytes.load(Relaxed)).filter(|&bytes| bytes < FULL_PACKET_BYTES)
    }

    /// Follows the pace of the flow that is next to write, since that holds the others back.
    pub fn adapt(&self, flows: &[Guarded<Socket>], next: usize) {
        let Some(pace) = pace_of(flows[next].as_fd()) else { return };
        let (bytes, packet_bytes) = sizes_for(pace, flows.len() as u64 * u64::from(self.peers));
        self.packet_bytes.store(packet_bytes, Relaxed);
        if self.bytes.swap(bytes, Relaxed) != bytes {
            // The option has been set before, so this cannot fail.
            flows.iter().for_each(|flow| drop(flow.set_tcp_notsent_lowat(bytes as u32)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kib(mbit: u64, flows_of_node: u64) -> (usize, usize) {
        let (bytes, packet_bytes) = sizes_for(mbit * 125_000, flows_of_node);
        (bytes >> 10, packet_bytes >> 10)
    }

    #[test]
    fn a_slow_flow_holds_little_and_a_fast_one_two_fragments() {
        let expected = [(32, 8), (64, 8), (256, 16), (512, 64)];
        assert_eq!([200, 1000, 2500, 10_000].map(|mbit| kib(mbit, 1)), expected);
        assert_eq!(sizes_for(u64::MAX, 64), (512 << 10, 64 << 10));
    }

    #[test]
    fn slow_flows_that_add_up_to_a_fast_network_get_full_packets() {
        assert_eq!([4, 16, 64].map(|flows| kib(200, flows)), [(32, 8), (32, 16), (128, 64)]);
    }
}
