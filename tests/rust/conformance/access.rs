//! `PS_JOB_TOKEN`: who gets in, what is never shown, and what a stranger costs.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use crate::PROTOCOL_VERSION;
use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Plan, ReservedPort, Transport, built};

over_every_transport!(a_job_with_a_token_runs_and_never_logs_it);

const TOKEN: &str = "open-sesame";
const CANNOT_START: &str = "says_why_it_cannot_start";

fn a_job_with_a_token_runs_and_never_logs_it(transport: Transport) {
    if transport.lacks("a token") {
        return;
    }
    let plan = Plan::new(transport, 2, 2, "round_trips").set("PS_JOB_TOKEN", TOKEN).set("PS_VERBOSE", 2);
    let mut job = plan.set_on(Worker(0), "PS_JOB_TOKEN", format!(" {TOKEN}\r\n")).start();
    job.expect_success();
    job.nodes().into_iter().for_each(|node| assert_eq!(job[node].lines_with(TOKEN), [""; 0]));
}

#[test]
fn a_node_with_another_token_or_none_is_refused_and_the_job_goes_on() {
    for (ours, its, reason) in [
        (TOKEN, "open-barley", "it has another PS_JOB_TOKEN"),
        (TOKEN, "", "it has no PS_JOB_TOKEN"),
        ("", TOKEN, "it has a PS_JOB_TOKEN"),
    ] {
        let plan = Plan::new(Transport::Tcp, 1, 1, "round_trips").set("PS_JOB_TOKEN", ours);
        let mut job = plan.without(Worker(0)).start();
        let misfit = Plan::new(Transport::Tcp, 1, 1, CANNOT_START).set("PS_JOB_TOKEN", its);
        let misfit = misfit.set("DMLC_PS_ROOT_PORT", job.plan.root.port()).spawn(Worker(0));
        misfit.expect_line(&["Start threw", "has refused this node", reason]);
        job[Scheduler].expect_line(&["warning: closed a connection from 127.0.0.1:", reason]);
        job.add(Worker(0));
        job.expect_success();
    }
}

fn packet(body: &[u8]) -> Vec<u8> {
    [b"PSrs", &[PROTOCOL_VERSION, 0, 0, 0], &(body.len() as u32).to_le_bytes()[..], body].concat()
}

/// Two packets with these tags, which have the sizes of a challenge and of a proof.
fn guesses(tags: [u8; 2]) -> Vec<u8> {
    [packet(&[tags[0]; 17]), packet(&[tags[1]; 33])].concat()
}

#[test]
fn a_node_does_not_join_a_scheduler_that_cannot_prove_the_token() {
    let impostor = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let plan = Plan::new(Transport::Tcp, 1, 1, CANNOT_START).set("PS_JOB_TOKEN", TOKEN);
    let worker = plan.set("DMLC_PS_ROOT_PORT", impostor.local_addr().unwrap().port()).spawn(Worker(0));
    let mut connection = impostor.accept().unwrap().0;
    connection.write_all(&guesses([2, 3])).unwrap();
    worker.expect_line(&["Start threw", "it cannot prove that it knows"]);
}

/// Passes on the one connection that it accepts, and returns what was sent through it.
fn relay(listener: TcpListener, to: SocketAddr) -> mpsc::Receiver<Vec<u8>> {
    let (report, heard) = mpsc::channel();
    thread::spawn(move || {
        let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(to).unwrap());
        let pass = |mut from: &TcpStream, mut to: &TcpStream| {
            let (mut all, mut bytes) = (Vec::new(), [0; 4096]);
            while let Ok(len @ 1..) = from.read(&mut bytes) {
                all.extend(&bytes[..len]);
                let _ = to.write_all(&bytes[..len]);
            }
            let _ = to.shutdown(Shutdown::Write);
            all
        };
        thread::scope(|scope| {
            let back = scope.spawn(|| pass(&far, &near));
            report.send(pass(&near, &far)).unwrap();
            report.send(back.join().unwrap()).unwrap();
        });
    });
    heard
}

#[test]
fn the_token_is_never_sent_and_a_recorded_proof_is_useless() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let plan = Plan::new(Transport::Tcp, 1, 1, "round_trips").set("PS_JOB_TOKEN", TOKEN).set("PS_VERBOSE", 1);
    let plan = plan.set_on(Worker(0), "DMLC_PS_ROOT_PORT", listener.local_addr().unwrap().port());
    let mut job = plan.without(Worker(0)).start();
    job[Scheduler].await_line("asks to join");
    let heard = relay(listener, job.plan.root.address());
    job.add(Worker(0));
    job.expect_success();
    let [sent, answered] = [(); 2].map(|()| heard.recv().unwrap());
    for bytes in [&sent, &answered] {
        assert!(bytes.len() > 100 && bytes.windows(TOKEN.len()).all(|part| part != TOKEN.as_bytes()));
    }

    job.add(Scheduler);
    job.add(Server(0));
    job[Scheduler].await_line("asks to join");
    TcpStream::connect(job.plan.root.address()).unwrap().write_all(&sent).unwrap();
    job[Scheduler].await_line("it has another PS_JOB_TOKEN");
}

#[test]
fn strangers_make_a_node_with_a_token_allocate_nothing_and_do_not_flood_its_log() {
    let port = ReservedPort::on_loopback();
    let plan = Plan::new(Transport::Tcp, 1, 1, "idle")
        .program(built("build/tests/allocations"))
        .set("PS_JOB_TOKEN", TOKEN);
    let mut job = plan.set_on(Server(0), "DMLC_PORT", port.port()).start();
    job.await_all("counting");
    let greetings = [
        guesses([0, 1]),
        packet(&[6]),
        packet(&[2; 9000]),
        b"GET / HTTP/1.1\r\n\r\n".into(),
        b"PSrs\x07\0\0\0\0\0\0\0".into(),
        vec![],
    ];
    for (node, address) in [(Scheduler, job.plan.root.address()), (Server(0), port.address())] {
        // More mute connections than the node keeps pending handshakes.
        let _crowd: Vec<_> = (0..140).map(|_| TcpStream::connect(address).unwrap()).collect();
        for greeting in greetings.iter().cycle().take(60) {
            let mut stranger = TcpStream::connect(address).unwrap();
            // The write and the read fail if the node has reset the connection already.
            let _ = stranger.write_all(greeting).and_then(|()| stranger.shutdown(Shutdown::Write));
            let _ = stranger.read_to_end(&mut Vec::new());
        }
        job[node].cue();
        assert_eq!(job[node].await_line("allocations while idle"), "allocations while idle: 0", "on {node}");
        assert_eq!(job[node].lines_with("closed a connection").len(), 20, "on {node}");
    }
    job[Worker(0)].cue();
    job.nodes().into_iter().for_each(|node| job[node].cue());
    job.expect_exit(0);
}
