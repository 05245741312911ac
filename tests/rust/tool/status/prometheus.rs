//! `pslite status --prometheus`.

use std::fs::{self, File};

use pslite_rs::metrics::Gauge;
use pslite_rs::{Key, Options, Pairs};

use super::text_of;
use crate::harness::Node::{Scheduler, Server, Worker};
use crate::harness::{Plan, Process, eventually, in_repository, isolated, skip};
use crate::metrics::{metrics_of, value};
use crate::program::{ExpectError, plan_of, pslite, pslite_for, start_here};

const SERVER: &str = r#"role="server",rank="0""#;
const WORKER: &str = r#"role="worker",rank="0""#;

/// A job of two servers, whose worker has pushed 40,000 keys to the first three times, and whose text needs escapes.
fn used_job() -> (Plan, Vec<pslite_rs::Node>, Gauge) {
    let plan = plan_of(1, 2);
    let nodes = start_here(&plan, [Scheduler, Server(0), Server(1), Worker(0)]);
    let server = pslite_rs::Server::<u8>::new(&nodes[1], 0).unwrap();
    server.set_handler(|request, responder| responder.respond(&request.origin(), Pairs::default()).unwrap());
    let (worker, keys) =
        (pslite_rs::Worker::<u8>::new(&nodes[3], 0, 0).unwrap(), Vec::<Key>::from_iter(0..40_000));
    (0..3).for_each(|_| worker.push(Pairs::new(&keys, &[1; 40_000]), Options::default()).unwrap());
    eventually("each call has returned", || nodes[1].metrics().handler_time.count() == 3);
    let rows =
        Gauge::new(&nodes[1], "pslite_table_rows", "Rows\\\n\"here\".", &[("table", "a\"} 1\n\\\x1bé")])
            .unwrap();
    rows.set(42);
    (plan, nodes, rows)
}

#[test]
fn the_metrics_count_what_the_job_has_done() {
    let (plan, _nodes, _rows) = used_job();
    let metrics = metrics_of(&plan);
    let to_server = format!(r#"{WORKER},peer_role="server",peer_rank="0""#);
    let from_worker = format!(r#"{SERVER},peer_role="worker",peer_rank="0""#);
    for (series, expected) in [
        ("pslite_up".into(), 1),
        (r#"pslite_job_phase{phase="running"}"#.into(), 1),
        (r#"pslite_job_members{role="server",state="running"}"#.into(), 2),
        (r#"pslite_job_members{role="worker",state="dead"}"#.into(), 0),
        ("pslite_links_omitted".into(), 0),
        (format!("pslite_link_sent_requests_total{{{to_server}}}"), 3),
        (format!("pslite_link_sent_bytes_total{{{to_server}}}"), 1_080_000),
        (format!("pslite_link_received_requests_total{{{from_worker}}}"), 3),
        (format!("pslite_link_received_bytes_total{{{from_worker}}}"), 1_080_000),
        (format!("pslite_node_received_keys_total{{{SERVER}}}"), 120_000),
        (format!("pslite_node_backlog_messages{{{WORKER}}}"), 0),
        (format!("pslite_request_duration_seconds_count{{{WORKER}}}"), 3),
        (format!(r#"pslite_request_duration_seconds_bucket{{{WORKER},le="100"}}"#), 3),
        (format!(r#"pslite_handler_duration_seconds_bucket{{{SERVER},le="+Inf"}}"#), 3),
        (format!(r#"pslite_table_rows{{{SERVER},table="a\"}} 1\n\\\\u{{1b}}é"}}"#), 42),
    ] {
        assert_eq!(value(&metrics, &series), f64::from(expected), "{series}");
    }
    for name in ["pslite_handler_duration_seconds_sum", "pslite_node_resident_memory_bytes"] {
        assert!(value(&metrics, &format!("{name}{{{SERVER}}}")) > 0.0, "{name}");
    }

    let page = fs::read_to_string(in_repository("docs/monitoring.md")).unwrap();
    let names = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_eq!(Vec::from_iter(names.filter(|name| !page.contains(&format!("`{name}`")))), [""; 0]);
}

#[test]
fn promtool_accepts_the_metrics() {
    let unpacked = Some(in_repository("build/promtool")).filter(|path| path.exists());
    let promtool = unpacked.unwrap_or("promtool".into());
    if isolated(&promtool).arg("--version").output().is_err() {
        return skip("promtool is neither on the PATH nor in build/, where `scripts/setup.sh test` puts it");
    }
    let ((plan, _nodes, _rows), file) = (used_job(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, metrics_of(&plan)).unwrap();
    let from_file = |command: &mut std::process::Command| _ = command.stdin(File::open(&file).unwrap());
    Process::start_redirected(isolated(promtool).args(["check", "metrics"]), from_file).expect_exit(0);
}

#[test]
fn a_job_with_too_many_links_keeps_only_the_totals_of_its_nodes() {
    let (plan, _nodes, _rows) = used_job();
    for (limit, omitted) in [(4, 0.0), (3, 4.0)] {
        let metrics =
            Process::run(&mut pslite_for(&plan, &format!("status --prometheus --max-links {limit}")), 0)
                .stdout();
        assert_eq!(value(&metrics, "pslite_links_omitted"), omitted);
        assert_eq!(metrics.contains("peer_rank"), omitted == 0.0);
        assert_eq!(value(&metrics, &format!("pslite_node_sent_bytes_total{{{WORKER}}}")), 1_080_000.0);
    }
}

#[test]
fn the_other_reports_name_a_server_with_too_many_keys() {
    let (plan, _nodes, _rows) = used_job();
    text_of(&plan)
        .stdout()
        .expect_together(&["warning: server 0 gets far more than its share", "100.0% of 120000"]);
    let status = Process::run(&mut pslite_for(&plan, "status --json --interval 0.01"), 0).stdout().json();
    assert_eq!(
        status["skew"],
        serde_json::json!({"server": "server 0", "keys": 120_000, "all_keys": 120_000})
    );
}

#[test]
fn a_missing_job_is_down_and_options_that_do_not_fit_are_refused() {
    let status = Process::run(&mut pslite_for(&plan_of(1, 1), "status --prometheus"), 1);
    status.expect_error(&["refused"]);
    assert_eq!(value(&status.stdout(), "pslite_up"), 0.0);
    for words in
        ["--prometheus --json", "--prometheus --check", "--check --watch", "--max-links 1", "--stall-after 9"]
    {
        Process::run(&mut pslite(&format!("status --port 1 {words}")), 2);
    }
}
