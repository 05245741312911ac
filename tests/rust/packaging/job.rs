//! Runs a build of `consumer/job.cc` as a scheduler, a server and a worker on loopback.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};

use socket2::{Domain, Socket, Type};

/// Bound but not listening: the kernel gives the port to nobody else, yet the scheduler can bind it.
pub fn reserve_port() -> (Socket, u16) {
    let reservation = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    reservation.set_reuse_address(true).unwrap();
    reservation.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let port = reservation.local_addr().unwrap().as_socket().unwrap().port();
    (reservation, port)
}

#[track_caller]
pub fn assert_job_sums(program: &Path) {
    let (_reservation, port) = reserve_port();
    let nodes = ["scheduler", "server", "worker"].map(|role| {
        // An empty environment, so that cargo's library path cannot stand in for a missing run path.
        Command::new("timeout")
            .args(["--signal=KILL", "60"])
            .arg(program)
            .env_clear()
            .envs([("DMLC_ROLE", role), ("DMLC_NUM_SERVER", "1"), ("DMLC_NUM_WORKER", "1")])
            .envs([("DMLC_PS_ROOT_URI", "127.0.0.1"), ("DMLC_PS_ROOT_PORT", &port.to_string())])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    });
    let outputs = nodes.map(|node| node.wait_with_output().unwrap());
    assert!(outputs.iter().all(|output| output.status.success()), "{program:?}: {outputs:#?}");
    assert_eq!(String::from_utf8_lossy(&outputs[2].stdout), "11 22\n");
}
