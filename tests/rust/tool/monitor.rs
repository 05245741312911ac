//! `pslite monitor`.

use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal;

use crate::harness::{Plan, Process};
use crate::metrics::value;
use crate::program::{ExpectError, lone_scheduler, plan_of, pslite, pslite_for};

const SCRAPE: &str = "GET /metrics HTTP/1.1\r\nHost: here\r\n\r\n";

/// Also returns its address.
fn start_monitor(plan: &Plan) -> (Process, String) {
    let monitor = Process::start(&mut pslite_for(plan, "monitor --listen 127.0.0.1:0 --timeout 2"));
    let address = monitor.await_line("serving http://").split('/').nth(2).unwrap().to_owned();
    (monitor, address)
}

fn ask(address: &str, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn it_serves_before_during_and_after_a_job_until_sigterm() {
    let plan = plan_of(1, 1).set("PS_JOB_TOKEN", "open sesame");
    let (mut monitor, address) = start_monitor(&plan);
    let is_up = || value(&ask(&address, SCRAPE), "pslite_up") == 1.0;
    assert!(!is_up() && !is_up());

    let scheduler = lone_scheduler(&plan);
    let answer = ask(&address, SCRAPE);
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4"), "{head}");
    assert!(head.contains(&format!("Content-Length: {}\r\n", body.len())), "{head}");
    assert_eq!(value(body, r#"pslite_job_phase{phase="starting"}"#), 1.0);

    scheduler.freeze();
    assert!(!is_up());
    drop(scheduler);
    assert!(!is_up());
    monitor.signal(Signal::SIGTERM);
    monitor.expect_exit(0);
    assert_eq!(monitor.lines_with("warning: cannot ask").len(), 2);
}

#[test]
fn clients_that_never_finish_keep_no_scrape_out() {
    let (mut monitor, address) = start_monitor(&plan_of(1, 1));
    let mut silent = Vec::from_iter((0..100).map(|_| TcpStream::connect(&address).unwrap()));
    let (start, end) = SCRAPE.split_at(20);
    let mut slow = silent.pop().unwrap();
    slow.write_all(start.as_bytes()).unwrap();
    assert_eq!(value(&ask(&address, SCRAPE), "pslite_up"), 0.0);
    // So the scrape has not waited for this client to be given up.
    let mut answer = String::new();
    slow.write_all(end.as_bytes()).and_then(|()| slow.read_to_string(&mut answer)).unwrap();
    assert_eq!(value(&answer, "pslite_up"), 0.0);
    monitor.signal(Signal::SIGINT);
    monitor.expect_exit(0);
}

#[test]
fn other_requests_get_their_status_codes() {
    let (_monitor, address) = start_monitor(&plan_of(1, 1));
    for (line, code, has_body) in [
        ("GET /metrics?x=1 HTTP/1.0", 200, true),
        ("HEAD /metrics HTTP/1.1", 200, false),
        ("GET / HTTP/1.1", 404, true),
        ("DELETE /metrics HTTP/1.1", 405, true),
        ("hello", 400, true),
    ] {
        let answer = ask(&address, &format!("{line}\r\n\r\n"));
        assert!(answer.starts_with(&format!("HTTP/1.1 {code} ")), "{answer}");
        assert_eq!(!answer.ends_with("\r\n\r\n"), has_body, "{answer}");
    }
}

#[test]
fn an_address_that_is_malformed_or_taken_is_an_error() {
    Process::run(&mut pslite("monitor --port 1 --listen 9464"), 2).expect_error(&["HOST:PORT"]);
    let (_monitor, address) = start_monitor(&plan_of(1, 1));
    Process::run(&mut pslite(&format!("monitor --port 1 --listen {address}")), 125).expect_error(&["in use"]);
}
