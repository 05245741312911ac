//! What nodes measure, the gauges of a program, and the warning about a server with too many keys.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use pslite_rs::metrics::Gauge;
use pslite_rs::{
    Batch, ErrorKind, JobStatus, Key, Node, Operation, Options, Pairs, Server, Worker, key_range,
};

use crate::harness::eventually;
use crate::job::{Job, WAYS, ZMQ};

const PATIENCE: Duration = Duration::from_secs(55);

fn status_of(job: &Job) -> JobStatus {
    JobStatus::query("127.0.0.1", job.port, None, PATIENCE).unwrap()
}

fn push(worker: &Worker<u32>, keys: &[Key]) {
    worker.push(Pairs::new(keys, &vec![1; keys.len()]), Options::default()).unwrap();
}

/// So many keys of one of two servers.
fn keys_of(server: u32, count: usize) -> Vec<Key> {
    key_range(server, 2).take(count).collect()
}

#[test]
fn few_requests_are_all_counted_on_every_transport_and_outlast_their_app() {
    for way in WAYS.into_iter().chain([ZMQ]) {
        let job = Job::start(1, 2, way);
        let (_servers, worker) = (job.summing_servers(), Worker::<u32>::new(&job.workers[0], 0, 0).unwrap());
        (0..20).for_each(|_| push(&worker, &keys_of(0, 3)));
        push(&worker, &[keys_of(0, 10_000), keys_of(1, 5)].concat());
        let batch = Batch { keys: keys_of(1, 5), vals: vec![0; 5], lens: Vec::new() };
        worker.wait(worker.submit(Operation::Pull, batch, Options::default(), |_, _| ()).unwrap()).unwrap();
        drop(worker);
        // Enough deletions for the node to forget those apps.
        (1..20).for_each(|customer| drop(Worker::<u32>::new(&job.workers[0], 0, customer)));

        assert_eq!(job.workers[0].metrics().request_time.count(), 22);
        let sent =
            job.workers[0].links().into_iter().map(|link| (link.requests_sent, link.requests_received));
        assert_eq!(Vec::from_iter(sent), [(21, 0), (2, 0)]);
        for (server, requests) in job.servers.iter().zip([21, 2]) {
            assert_eq!(server.links()[0].requests_received, requests);
            eventually("each call has returned", || server.metrics().handler_time.count() == requests);
        }
        if way.0 != ZMQ.0 {
            let keys = status_of(&job).nodes.into_iter().map(|node| node.report.unwrap().keys_received);
            assert_eq!(Vec::from_iter(keys), [0, 10_060, 10, 0]);
        }
        job.finalize();
    }
}

#[test]
fn a_slow_handler_shows_in_its_own_time_and_in_its_requests() {
    const WORK: Duration = Duration::from_millis(20);
    let job = Job::start(1, 1, WAYS[1]);
    let server = Server::<u32>::new(&job.servers[0], 0).unwrap();
    server.set_handler(|request, responder| {
        thread::sleep(WORK);
        responder.respond(&request.origin(), Pairs::default()).unwrap();
    });
    let began = Instant::now();
    push(&Worker::new(&job.workers[0], 0, 0).unwrap(), &[7]);
    eventually("the call has returned", || job.servers[0].metrics().handler_time.count() == 1);
    for times in [job.workers[0].metrics().request_time, job.servers[0].metrics().handler_time] {
        assert!((WORK..began.elapsed()).contains(&Duration::from_secs_f64(times.seconds())), "{times:?}");
        assert!(times.buckets().all(|(bound, count)| bound >= WORK || count == 0), "{times:?}");
    }
    job.finalize();
}

#[test]
fn a_gauge_is_in_its_nodes_report_until_its_last_handle_is_dropped() {
    let job = Job::start(1, 1, WAYS[0]);
    let gauge =
        |table| Gauge::new(&job.servers[0], "pslite_table_rows", "Rows.", &[("table", table)]).unwrap();
    let reported = || {
        let gauges = status_of(&job).nodes.remove(1).report.unwrap().metrics.gauges;
        Vec::from_iter(gauges.iter().map(|its| format!("{} {:?} {}", its.name, its.labels, its.value)))
    };
    let (users, same, items) = (gauge("users"), gauge("users"), gauge("items"));
    users.set(10);
    same.add(-3);
    drop(users);
    let both = [r#"pslite_table_rows [("table", "items")] 0"#, r#"pslite_table_rows [("table", "users")] 7"#];
    assert_eq!(reported(), both);
    drop((same, items));
    assert_eq!(reported(), [""; 0]);
    job.finalize();
}

#[test]
fn a_gauge_that_would_spoil_the_metrics_is_refused() {
    let node = Node::new();
    let refuses = |name, help, labels: &[(&str, &str)], why| {
        let error = Gauge::new(&node, name, help, labels).unwrap_err();
        assert!(error.kind() == ErrorKind::Misuse && error.message().contains(why), "{error}");
    };
    refuses("two words", "Help.", &[], "must start with");
    refuses("rows", "Help.", &[("__name__", "")], "must start with");
    refuses("pslite_up", "Help.", &[], "the library's");
    refuses("rows_total", "Help.", &[], "counters");
    refuses("rows", "Help.", &[("rank", "1")], "the label rank");
    refuses("rows", "Help.", &[("a", "1"), ("b", "1"), ("a", "2")], "twice");
    refuses("rows", " ", &[], "empty");
    refuses("rows", "Help.", &[("table", &"x".repeat(4096))], "4096 bytes");
    let numbered =
        |number: u32| Gauge::new(&node, "rows", "Help.", &[("table", &number.to_string())]).unwrap();
    let mut gauges = Vec::from_iter((0..1024).map(numbered));
    refuses("rows", "Help.", &[], "1024 already");
    gauges.pop();
    numbered(1024);
}

/// A job of two servers, in which each worker has sent many keys to the server of this rank. Also gives the workers'
/// lines about shares.
fn job_that_favours(servers: &[u32], settings: &[(&'static str, &'static str)]) -> (Job, Receiver<String>) {
    let (job, (tell, told)) = (Job::start_with(servers.len(), 2, WAYS[0], settings), mpsc::channel());
    let _servers = job.summing_servers();
    for (node, &server) in job.workers.iter().zip(servers) {
        let tell = tell.clone();
        node.on_log(move |record| _ = record.message.contains("its share").then(|| tell.send(record.line())));
        push(&Worker::new(node, 0, 0).unwrap(), &keys_of(server, 100_000));
    }
    (job, told)
}

#[test]
fn a_worker_warns_of_a_server_with_too_many_keys_unless_others_make_up_for_it() {
    // It begins earlier and ticks more often, so its workers ask first.
    let (balanced, unwanted) = job_that_favours(&[0, 1], &[("PS_STALL_WARNING", "0.2")]);
    let (skewed, warnings) = job_that_favours(&[1], &[]);
    let warning = warnings.recv_timeout(PATIENCE).unwrap();
    let expected = "warning: server 1 gets far more than its share of the keys: 100.0% of 100000";
    assert!(warning.contains(expected), "{warning}");
    balanced.finalize();
    skewed.finalize();
    assert_eq!(Vec::from_iter(unwanted.try_iter().chain(warnings.try_iter())), [""; 0]);
}
