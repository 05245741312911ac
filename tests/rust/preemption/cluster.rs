//! A job whose scheduler and servers are processes of `pslite serve`, and whose workers are nodes of the test's own.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use pslite_rs::table::{Client, Optimizer, Spec, Table};
use pslite_rs::{Config, JobStatus, Result};

use crate::harness::{Job, Node, Plan, Transport, built, eventually};

/// Enough for every server to have some.
pub const IDS: std::ops::Range<i64> = 0..60;

/// A plan in which all nodes but the workers run `pslite serve` with these options.
pub fn serving(transport: Transport, workers: u32, servers: u32, options: &str) -> Plan {
    let plan = Plan::new(transport, workers, servers, "");
    Node::all(0, servers)
        .fold(plan, |plan, node| plan.program_of(node, built("build/pslite"), &format!("serve {options}")))
}

pub fn recovering(transport: Transport, workers: u32, servers: u32, options: &str) -> Plan {
    serving(transport, workers, servers, options).set("PS_RECOVERY_TIMEOUT", 50)
}

/// The messages that a node has logged.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    #[track_caller]
    pub fn await_line(&self, text: &str) {
        eventually(&format!("a worker logs {text:?}"), || {
            self.0.lock().unwrap().iter().any(|line| line.contains(text))
        });
    }
}

pub struct Worker {
    pub node: pslite_rs::Node,
    pub client: Client,
    log: Log,
}

impl Worker {
    /// Without a rank, it takes any.
    pub fn join(plan: &Plan, rank: Option<u32>) -> Result<Self> {
        Self::join_with(plan, rank, &[], Log::default())
    }

    pub fn join_with(
        plan: &Plan,
        rank: Option<u32>,
        more: &[(&'static str, &str)],
        log: Log,
    ) -> Result<Self> {
        let mut settings = plan.settings_of(Node::Worker(0));
        settings.extend(more.iter().map(|&(name, value)| (name, value.into())));
        settings.insert("DMLC_RANK", rank.map(|rank| rank.to_string()).unwrap_or_default());
        // A test that goes wrong fails, and does not hang.
        settings.insert("PS_STALL_TIMEOUT", "50".into());
        let (node, lines) = (pslite_rs::Node::new(), log.0.clone());
        node.on_log(move |record| lines.lock().unwrap().push(record.message.into()));
        node.start(&Config::from_pairs(settings)?)?;
        Ok(Self { client: Client::new(&node)?, node, log })
    }

    pub fn sums(&self, name: &str, staleness: Option<u32>) -> Table {
        let mut spec = Spec::new(1, Optimizer::Sum);
        spec.staleness = staleness;
        self.client.table(name, &spec).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        self.log.await_line(text);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Otherwise the node would outlast its test, and could change the exit status.
        self.node.die("its test is over");
    }
}

pub fn start<const WORKERS: usize>(plan: Plan) -> (Job, [Worker; WORKERS]) {
    let job = (0..WORKERS as u32).fold(plan, |plan, rank| plan.without(Node::Worker(rank))).start();
    let plan = &job.plan;
    let workers = thread::scope(|scope| {
        let starts: [_; WORKERS] =
            std::array::from_fn(|rank| scope.spawn(move || Worker::join(plan, Some(rank as u32))));
        starts.map(|start| start.join().unwrap().unwrap())
    });
    (job, workers)
}

/// Ends the job in order.
#[track_caller]
pub fn finish<'a>(job: &mut Job, workers: impl IntoIterator<Item = &'a Worker>) {
    thread::scope(|scope| {
        for worker in workers {
            scope.spawn(|| worker.client.close().and_then(|()| worker.node.finalize()).unwrap());
        }
    });
    job.expect_exit(0);
}

/// Kills a node, and starts it again at once.
pub fn restart(job: &mut Job, node: Node) {
    job[node].kill();
    job[node].await_own_exit();
    job.add(node);
}

pub fn status_at(port: u16) -> JobStatus {
    JobStatus::query("127.0.0.1", port, None, Duration::from_secs(30)).unwrap()
}

/// Waits until the coordinator has given an order that a frozen server does not answer.
pub fn await_order(job: &Job) {
    let is_waiting = || {
        status_at(job.plan.root.port()).nodes[1]
            .report
            .as_ref()
            .is_some_and(|own| own.statistics.requests_pending > 0)
    };
    eventually("server 0 waits for the others", is_waiting);
}

pub fn ids() -> Vec<i64> {
    IDS.collect()
}

#[track_caller]
pub fn add(table: &Table, value: f32) {
    table.push(&ids(), &vec![value; IDS.count()]).unwrap();
}

#[track_caller]
pub fn rows_of(table: &Table) -> Vec<f32> {
    let mut rows = vec![0.0; IDS.count() * table.spec().dim];
    table.pull(&ids(), &mut rows).unwrap();
    rows
}

#[track_caller]
pub fn expect_sums(table: &Table, sum: f32) {
    assert_eq!(rows_of(table), vec![sum; IDS.count()]);
}
