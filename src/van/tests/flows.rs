//! Links with several TCP flows.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use nix::sys::socket::{MsgFlags, recv};

use super::*;
use crate::base::sys::wait_readable;

const PATIENCE: Duration = Duration::from_secs(50);

fn transport_of(side: &Side) -> &dyn Transport {
    side.link().transport().unwrap()
}

#[track_caller]
fn poll_until(sides: &[&Side], is_done: impl Fn() -> bool) {
    let has_polled_enough = |_| {
        sides.iter().for_each(|side| side.poll());
        is_done()
    };
    assert!(wait_until(Some(PATIENCE), || (0..20).any(has_polled_enough)));
}

fn has_input(flow: &Socket) -> bool {
    recv(flow.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK) == Ok(1)
}

#[test]
fn a_large_message_goes_over_every_flow_before_any_is_read() {
    let [sender, receiver] = tcp_pair(4);
    sender.send(request(0, 0), 1 << 20);
    let flows = transport_of(&receiver).socket();
    poll_until(&[&sender], || flows.with_flows(|flows| flows.iter().all(|flow| has_input(flow))).unwrap());
    poll_until(&[&sender, &receiver], || receiver.timestamps() == [0]);
    assert!(receiver.received.lock()[0].section(VALS) == content(0, 1 << 20));
    assert_eq!(sender.links.summary(), "tcp on lo (4 flows) to scheduler");
}

#[test]
fn the_end_of_one_flow_does_not_overtake_what_is_unread_on_the_others() {
    for len in [10, 70_000, 140_000, 200_000] {
        let [sender, receiver] = tcp_pair(3);
        sender.send(request(0, 0), len);
        sender.links.say_goodbye(&sender, Some("the cause"));
        poll_until(&[&sender, &receiver], || !sender.status().is_connected);
        assert_eq!(receiver.timestamps(), [0]);
        assert_eq!(*receiver.ends.lock(), [End::Failed("the cause".into())]);
    }
}

#[test]
fn a_reset_of_any_flow_breaks_an_idle_link() {
    for index in 0..3 {
        let [(flows, connection), (mut others, _)] = connect(0, 3);
        let side = Side::new(TcpTransport::new(flows, connection, 1));
        others.remove(index).set_linger(Some(Duration::ZERO)).unwrap();
        poll_until(&[&side], || side.links.is_broken(Holder { id: PEER, incarnation: 1 }, 0));
    }
}

#[test]
fn input_or_a_hang_up_on_a_flow_that_is_not_next_lets_the_poller_sleep() {
    let [(flows, connection), (others, _)] = connect(0, 3);
    let side = Side::new(TcpTransport::new(flows, connection, 1));
    others[1].send(b"early").unwrap();
    others[2].shutdown(std::net::Shutdown::Write).unwrap();
    transport_of(&side).finish();
    let have_come = |flows: &[Guarded<Socket>]| {
        flows[1..].iter().all(|flow| wait_readable([flow.as_fd()], Some(PATIENCE))[0])
    };
    assert_eq!(transport_of(&side).socket().with_flows(have_come), Some(true));
    poll_until(&[&side], || side.links.context.sockets.ready().next().is_none());
    assert!(!side.links.is_broken(Holder { id: PEER, incarnation: 1 }, 0));
}
