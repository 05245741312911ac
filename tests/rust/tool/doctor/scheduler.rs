//! Reaching a scheduler, real or not.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use super::{Report, doctor_of};
use crate::harness::Node::{Scheduler, Worker};
use crate::harness::{Process, eventually};
use crate::program::{lone_scheduler, plan_of, pslite_for, start_here};

#[test]
fn a_scheduler_checks_its_port_and_a_worker_the_handshake_and_the_counts() {
    let plan = plan_of(2, 1).set("PS_JOB_TOKEN", "sesame");
    Report::of(&mut doctor_of(&plan, "scheduler"), 0).expect("scheduler.port", "ok", &["is free"]);
    Report::of(&mut doctor_of(&plan, "worker"), 0).expect(
        "scheduler.handshake",
        "note",
        &["nothing listens"],
    );

    let scheduler = lone_scheduler(&plan);
    Report::of(&mut doctor_of(&plan, "scheduler"), 1).expect("scheduler.port", "error", &["in use"]);
    Report::of(&mut doctor_of(&plan, "worker"), 0)
        .expect("scheduler.handshake", "ok", &["shares PS_JOB_TOKEN"])
        .expect("scheduler.job", "ok", &["waits for nodes"])
        .expect("network.choice", "ok", &["127.0.0.1 (lo)"]);
    Report::of(doctor_of(&plan, "worker").env("DMLC_NUM_WORKER", "3"), 1).expect(
        "scheduler.job",
        "error",
        &["DMLC_NUM_WORKER is 3 here and 2 on the scheduler"],
    );
    assert!(!scheduler.stderr().contains("closed a connection"));
    Report::of(doctor_of(&plan, "worker").env("PS_JOB_TOKEN", "barley"), 1).expect(
        "scheduler.handshake",
        "error",
        &["another PS_JOB_TOKEN"],
    );
}

#[test]
fn a_job_that_holds_the_port_is_a_warning_and_is_left_alone() {
    let plan = plan_of(1, 0);
    let nodes = start_here(&plan, [Scheduler, Worker(0)]);
    Report::of(&mut doctor_of(&plan, "worker"), 0).expect(
        "scheduler.job",
        "warning",
        &["no place for this node"],
    );
    assert!(nodes.iter().all(|node| node.failure().is_none()));
}

#[test]
fn another_version_and_another_program_are_named() {
    for (answer, text) in [
        (&b"PSrs\x63\0\0\0\0\0\0\0"[..], "protocol version 99"),
        (b"HTTP/1.1 400 Bad Request\r\n", "not a pslite_rs node"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let plan = plan_of(1, 1).set("DMLC_PS_ROOT_PORT", listener.local_addr().unwrap().port());
        thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            stream.write_all(answer).unwrap();
            let _ = stream.read_to_end(&mut Vec::new());
        });
        Report::of(&mut doctor_of(&plan, "worker"), 1).expect("scheduler.handshake", "error", &[text]);
    }
}

#[test]
fn a_scheduler_is_checked_for_zeromq_if_the_settings_choose_it() {
    let (zmq, native) = (plan_of(1, 1).set("PS_TRANSPORT", "zmq"), plan_of(1, 1));
    Report::of(&mut doctor_of(&zmq, "worker"), 0).expect("scheduler.handshake", "note", &["nothing listens"]);
    let schedulers = [zmq.spawn(Scheduler), lone_scheduler(&native)];
    eventually("the scheduler with ZeroMQ answers", || {
        let mut status = Process::start(&mut pslite_for(&zmq, "status"));
        status.await_end();
        status.stderr().contains("ps-lite's own protocol has no status")
    });
    Report::of(&mut doctor_of(&zmq, "worker"), 0).expect("scheduler.handshake", "ok", &["speaks ZeroMQ"]);
    for (plan, transport, text) in
        [(&zmq, "tcp", "it speaks ZeroMQ"), (&native, "zmq", "does not speak ZeroMQ")]
    {
        Report::of(doctor_of(plan, "worker").env("PS_TRANSPORT", transport), 1).expect(
            "scheduler.handshake",
            "error",
            &[text],
        );
    }
    assert!(!schedulers[0].stderr().contains("error"));
}
