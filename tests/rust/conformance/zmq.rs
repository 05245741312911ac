//! ps-lite's own protocol: what is malformed, and nodes whose settings do not match. Other folders have the stock nodes.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::Transport::{self, Tcp, Zmq};
use crate::harness::{Plan, ReservedPort, eventually};

const CANNOT_START: &str = "says_why_it_cannot_start";

/// A DEALER socket, by ZMTP 3.0.
struct Dealer(TcpStream);

impl Dealer {
    fn connect(address: SocketAddr, identity: &str) -> Self {
        let mut stream = TcpStream::connect(address).unwrap();
        let mut greeting = b"\xff\0\0\0\0\0\0\0\x01\x7f\x03\0NULL".to_vec();
        greeting.resize(64, 0);
        let mut ready = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER\x08Identity\0\0\0".to_vec();
        ready.push(identity.len() as u8);
        ready.extend(identity.bytes());
        stream.write_all(&[&greeting[..], &[4, ready.len() as u8], &ready].concat()).unwrap();
        // The other's greeting, and the start of its READY.
        stream.read_exact(&mut [0; 66]).unwrap();
        Self(stream)
    }

    fn send(&mut self, frames: &[&[u8]]) {
        for (frame, number) in frames.iter().zip(1..) {
            self.0
                .write_all(&[&[u8::from(number < frames.len()), frame.len() as u8], *frame].concat())
                .unwrap();
        }
    }
}

/// The header of a push, in the encoding that the transport uses.
fn push_header(transport: Transport) -> Vec<u8> {
    let mut raw = vec![0; 112];
    (raw[32], raw[68]) = (1, 1);
    if transport == Zmq { b"\x08\0\x20\x01\x28\x01\x38\0\x40\0".into() } else { raw }
}

pub fn malformed_messages_cost_one_line_each(transport: Transport) {
    let [server_port, worker_port] = [(); 2].map(|()| ReservedPort::on_loopback());
    let plan = Plan::new(transport, 1, 1, "round_trips_on_cue")
        .set_on(Server(0), "DMLC_PORT", server_port.port())
        .set_on(Worker(0), "DMLC_PORT", worker_port.port());
    let mut job = plan.start().joined();
    let push = push_header(transport);
    let cases: [(&str, &[&[u8]], &str); 6] = [
        ("anyone", &[b"GET / HTTP/1.1"], "from a node without a rank: it is malformed"),
        ("ps11", &[b""], "from worker 1: it is malformed"),
        ("ps13", &[&push[..push.len() - 1], b"keys"], "from worker 2: it is malformed"),
        ("nobody", &[&push, b"", b""], "only a node of the job may send data"),
        ("ps999", &[&push, b"", b""], "from worker 495: this job has no such peer"),
        ("ps15", &[&push, b"", b"", b"", b""], "it has more than 3 arrays"),
    ];
    let ports = [
        (Scheduler, job.plan.root.address()),
        (Server(0), server_port.address()),
        (Worker(0), worker_port.address()),
    ];
    let mut strangers = Vec::new();
    for (node, address) in ports {
        for (identity, frames, complaint) in cases {
            let mut stranger = Dealer::connect(address, identity);
            stranger.send(frames);
            job[node].expect_line(&[complaint, "warning: dropped a message"]);
            strangers.push(stranger);
        }
    }
    job[Worker(0)].cue();
    job.expect_success();
    for (node, _) in ports {
        assert_eq!(job[node].lines_with("dropped a message").len(), cases.len(), "on {node}");
    }
}

#[test]
#[cfg_attr(not(feature = "zmq"), ignore = "the library is built with USE_ZMQ=0")]
fn rejecting_the_request_of_a_stock_node_fails_the_job() {
    let port = ReservedPort::on_loopback();
    let plan = Plan::new(Zmq, 1, 2, "round_trips_on_cue").set_on(Server(0), "DMLC_PORT", port.port());
    let job = plan.start().joined();
    // Server 1 has no connection to server 0, so its name is free. A message without our extension is a stock node's.
    let mut stock = Dealer::connect(port.address(), "ps10");
    stock.send(&[&push_header(Zmq), &[0; 8], b"", &[0; 8]]);
    for node in [Scheduler, Server(0), Worker(0)] {
        job[node].expect_line(&["the job has failed", "a stock node", "it has 2 lens for 1 keys"]);
    }
}

#[test]
#[cfg_attr(not(feature = "zmq"), ignore = "the library is built with USE_ZMQ=0")]
fn another_encoding_is_refused_with_both() {
    let plan = Plan::new(Zmq, 1, 1, "round_trips").without(Worker(0));
    let mut job = plan.start();
    for other in ["byteps", "byteps-master"] {
        let misfit = Plan::new(Zmq, 1, 1, CANNOT_START).set("PS_ZMQ_WIRE", other);
        let misfit = misfit.set("DMLC_PS_ROOT_PORT", job.plan.root.port()).spawn(Worker(0));
        let reason = format!("it has PS_ZMQ_WIRE={other}, and the scheduler has PS_ZMQ_WIRE=dmlc");
        misfit.expect_line(&["Start threw", &reason]);
        job[Scheduler]
            .expect_line(&[&format!("it has the encoding {other},"), "a worker (host 127.0.0.1, port "]);
    }
    job.add(Worker(0));
    job.expect_success();
}

#[test]
#[cfg_attr(not(feature = "zmq"), ignore = "the library is built with USE_ZMQ=0")]
fn a_native_scheduler_and_a_node_with_zmq_both_name_the_setting() {
    let job = Plan::new(Tcp, 1, 0, CANNOT_START).set_on(Worker(0), "PS_TRANSPORT", "zmq").start();
    job[Scheduler].expect_line(&["it speaks ZeroMQ", "set PS_TRANSPORT=zmq on every pslite_rs node"]);
    job[Worker(0)].expect_line(&["does not speak ZeroMQ", "give it PS_TRANSPORT=zmq too"]);
}

#[test]
#[cfg_attr(not(feature = "zmq"), ignore = "the library is built with USE_ZMQ=0")]
fn a_native_node_that_finds_zmq_names_the_setting() {
    let plan = Plan::new(Zmq, 1, 0, CANNOT_START).set_on(Worker(0), "PS_TRANSPORT", "tcp");
    let job = plan.set_on(Worker(0), "PS_START_TIMEOUT", 2).start();
    job[Worker(0)].expect_line(&["Start threw", "it speaks ZeroMQ", "set PS_TRANSPORT=zmq"]);
}

#[test]
#[cfg_attr(not(feature = "zmq"), ignore = "the library is built with USE_ZMQ=0")]
fn an_incomplete_job_says_that_stock_rdma_nodes_cannot_join() {
    let plan = Plan::new(Zmq, 2, 0, CANNOT_START).without(Worker(1));
    let job = plan.set_on(Scheduler, "PS_START_TIMEOUT", 2).start();
    for node in [Scheduler, Worker(0)] {
        job[node].expect_line(&["Start threw", "1 of 2 workers", "RDMA or UCX cannot be mixed"]);
    }
}

#[test]
#[cfg_attr(not(feature = "zmq"), ignore = "the library is built with USE_ZMQ=0")]
fn a_node_that_cannot_be_dialled_back_is_named() {
    let job = Plan::new(Zmq, 1, 0, CANNOT_START)
        .without(Worker(0))
        .set("PS_PEER_TIMEOUT", 0.5)
        .set("PS_VERBOSE", 1)
        .start();
    let (root, closed) = (job.plan.root.address(), ReservedPort::on_loopback());
    let port = closed.port();
    let varint = [port as u8 | 0x80, (port >> 7) as u8 | 0x80, (port >> 14) as u8];
    let request = [&b"\x08\0\x1a\x15\x08\x02\x12\x11\x08\x01\x1a\x09127.0.0.1\x20"[..], &varint].concat();
    eventually("the scheduler listens", || TcpStream::connect(root).is_ok());
    let mut worker = Dealer::connect(root, "");
    worker.send(&[&request]);
    job[Scheduler].expect_line(&[&format!("cannot be reached at tcp://127.0.0.1:{port}"), "DMLC_NODE_HOST"]);
}

#[test]
#[cfg_attr(not(feature = "zmq"), ignore = "the library is built with USE_ZMQ=0")]
fn dmlc_ps_van_type_chooses_it_with_one_line() {
    let plan = Plan::new(Zmq, 1, 1, "round_trips").set("PS_TRANSPORT", "").set("PS_ZMQ_WIRE", "");
    let mut job = plan.set("DMLC_PS_VAN_TYPE", "zmq").start();
    job.expect_success();
    for node in job.nodes() {
        assert_eq!(job[node].lines_with("the native transports are faster").len(), 1, "on {node}");
    }
}

#[test]
#[cfg_attr(not(feature = "zmq"), ignore = "the library is built with USE_ZMQ=0")]
fn dmlc_local_has_unix_sockets_and_removes_them() {
    let mut job = Plan::new(Zmq, 1, 1, "round_trips_on_cue").set("DMLC_LOCAL", 1).start().joined();
    let socket = format!("/tmp/{}", job.plan.root.port());
    assert!(Path::new(&socket).exists());
    job[Worker(0)].cue();
    job.expect_success();
    assert!(!Path::new(&socket).exists());
}
