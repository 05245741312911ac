//! Garbage on a node's listening socket costs one log line, and harms nothing.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, TcpListener};

use socket2::{SockAddr, Socket, Type};

use crate::PROTOCOL_VERSION;
use crate::harness::Node::{self, Scheduler, Server, Worker};
use crate::harness::{Plan, Process, ReservedPort, Transport};

over_every_transport!(garbage_on_any_nodes_socket_costs_one_line);

/// What a stranger sends, and the reason that a node gives for closing its connection.
fn garbage() -> [(Vec<u8>, String); 7] {
    let native = |rest: &[u8]| [b"PSrs", &[PROTOCOL_VERSION][..], rest].concat();
    [
        (b"GET / HTTP/1.1\r\n\r\n".into(), "it is not a pslite_rs node".into()),
        (b"\xff\0\0\0\0\0\0\0\x01\x7f".into(), "as a stock ps-lite node does".into()),
        (vec![], "hung up without a greeting".into()),
        (native(b"\0"), "in the middle of its greeting".into()),
        (b"PSrs\xe7\x03\0\0\0\0\0\0".into(), other_version(999)),
        (native(b"\0\0\0\xff\xff\xff\xff"), "4294967295 bytes".into()),
        (native(b"\0\0\0\x03\0\0\0\xff\xff\xff"), "malformed".into()),
    ]
}

fn other_version(version: u32) -> String {
    format!("protocol version {version} and this node speaks {PROTOCOL_VERSION}")
}

/// The abstract Unix socket on which a node of this test takes links through shared memory.
fn local_address_of(node: &Process) -> SockAddr {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap();
    let held: Vec<_> = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
    // The kernel's list can skip a line while other sockets come and go.
    let table: String =
        (0..5).map(|_| String::from_utf8_lossy(&fs::read("/proc/net/unix").unwrap()).into_owned()).collect();
    let name = table.lines().find_map(|line| {
        let (fields, name) = line.split_once(" @")?;
        let [.., kind, _, inode] = fields.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let is_stream = kind.parse() == Ok(libc::SOCK_STREAM);
        (is_stream && held.contains(&format!("socket:[{inode}]").into())).then_some(name)
    });
    SockAddr::unix(format!("\0{}", name.expect("the node has an abstract socket"))).unwrap()
}

fn connect(address: &SockAddr) -> Socket {
    let socket = Socket::new(address.domain(), Type::STREAM, None).unwrap();
    socket.connect(address).unwrap();
    socket
}

/// Sends each kind of garbage on a connection of its own, and expects it to be named.
fn send_garbage(address: &SockAddr, listener: &Process) {
    for (bytes, reason) in garbage() {
        let stranger = connect(address);
        let origin =
            stranger.local_addr().unwrap().as_socket().map_or("this host".into(), |own| own.to_string());
        assert_eq!(stranger.send(&bytes).unwrap(), bytes.len());
        // This fails if the node has reset the connection already.
        let _ = stranger.shutdown(Shutdown::Write);
        listener.expect_line(&[&reason, &format!("warning: closed a connection from {origin}: ")]);
    }
}

fn garbage_on_any_nodes_socket_costs_one_line(transport: Transport) {
    if transport.is_zmq() {
        return crate::zmq::malformed_messages_cost_one_line_each(transport);
    }
    let [server_port, worker_port] = [(); 2].map(|()| ReservedPort::on_loopback());
    let mut job = Plan::new(transport, 1, 1, "round_trips_on_cue")
        .set_on(Server(0), "DMLC_PORT", server_port.port())
        .set_on(Worker(0), "PORT", worker_port.port())
        .start()
        .joined();
    let mut sockets: Vec<(Node, SockAddr)> = vec![(Scheduler, job.plan.root.address().into())];
    for (node, port) in [(Server(0), &server_port), (Worker(0), &worker_port)] {
        let is_tcp = !matches!(transport, Transport::ShmDirect | Transport::ShmRing);
        sockets.push((node, if is_tcp { port.address().into() } else { local_address_of(&job[node]) }));
    }
    // These strangers say nothing, and must hold up neither the other strangers nor the job's end.
    let _mute: Vec<_> = sockets.iter().map(|(_, address)| connect(address)).collect();
    for (node, address) in &sockets {
        send_garbage(address, &job[*node]);
    }
    job[Worker(0)].cue();
    job.expect_success();
    for (node, _) in sockets {
        assert_eq!(job[node].lines_with("a connection").len(), garbage().len(), "on {node}");
    }
}

#[test]
fn a_scheduler_of_another_version_is_refused_with_both_versions() {
    let scheduler = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let plan = Plan::new(Transport::Tcp, 1, 1, "says_why_it_cannot_start");
    let worker = plan.set("DMLC_PS_ROOT_PORT", scheduler.local_addr().unwrap().port()).spawn(Worker(0));
    let mut connection = scheduler.accept().unwrap().0;
    connection.write_all(b"PSrs\x63\0\0\0\0\0\0\0").unwrap();
    worker.expect_line(&["Start threw", &other_version(99)]);
}
