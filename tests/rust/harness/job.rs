//! The running nodes of a job, and what holds for all of them.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::plan::{Node, Plan};
use super::process::Process;
use super::transport::Transport;

/// Index it by [`Node`] to get a process. The checks of links rely on what the conformance cases print.
pub struct Job {
    processes: BTreeMap<Node, Process>,
    pub plan: Plan,
}

impl Job {
    pub(super) fn start(plan: Plan, nodes: Vec<Node>) -> Self {
        Self { processes: nodes.into_iter().map(|node| (node, plan.spawn(node))).collect(), plan }
    }

    /// Starts a node. Returns the process that was this node before, if there is one.
    pub fn add(&mut self, node: Node) -> Option<Process> {
        self.processes.insert(node, self.plan.spawn(node))
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.processes.keys().copied().collect()
    }

    /// How the library's messages end a node's description.
    pub fn pid_of(&self, node: Node) -> String {
        format!("pid {})", self[node].pid())
    }

    #[track_caller]
    fn expect_transport(&self) {
        if self.plan.transport == Transport::Auto {
            return;
        }
        for (node, process) in self.processes.iter().filter(|(node, _)| **node != Node::Scheduler) {
            let mut reports = process.lines_with("linked by ");
            reports.dedup();
            // The two nodes of one process share memory, unless another transport is named.
            let is_joint = !process.lines_with("pslite server").is_empty() && matches!(node, Node::Worker(_));
            if is_joint && self.plan.transport == Transport::RdmaEnabled {
                reports.retain(|report| !report.contains("shm"));
                reports.dedup();
            }
            assert_eq!(reports, [self.plan.transport.report()], "on {node}");
        }
    }

    /// The paths for which some node has said that its statistics count GPU bytes.
    pub fn gpu_paths(&self) -> Vec<&'static str> {
        let is_said = |path: &&str| {
            self.processes
                .values()
                .any(|process| !process.lines_with(&format!("GPU bytes went by {path}")).is_empty())
        };
        ["ipc", "rdma", "staging"].into_iter().filter(is_said).collect()
    }

    #[track_caller]
    pub fn await_all(&self, text: &str) {
        for process in self.processes.values() {
            process.await_line(text);
        }
    }

    /// Waits until every node is past the barrier of its start, so that a disturbance finds it in its case.
    #[track_caller]
    pub fn joined(self) -> Self {
        self.await_all("joined");
        self.expect_transport();
        self
    }

    /// Every node must exit with `code`.
    #[track_caller]
    pub fn expect_exit(&mut self, code: i32) {
        for process in self.processes.values_mut() {
            process.expect_exit(code);
        }
    }

    /// Every node must exit with 0, without an error in its log.
    #[track_caller]
    pub fn expect_no_failure(&mut self) {
        for (node, process) in &mut self.processes {
            process.expect_exit(0);
            assert_eq!(process.errors(), [""; 0], "on {node}");
        }
    }

    /// As `expect_no_failure`, and they must have used the planned transport.
    #[track_caller]
    pub fn expect_success(&mut self) {
        self.expect_no_failure();
        self.expect_transport();
    }

    /// The nodes must exit with these codes, and each log one error, which holds every text.
    #[track_caller]
    pub fn expect_failure(&mut self, codes: &[(Node, i32)], texts: &[&str]) {
        for &(node, code) in codes {
            self[node].expect_exit(code);
            let errors = self[node].errors();
            assert_eq!(errors.len(), 1, "on {node}: {errors:?}");
            let headlines = ["error: the job has failed: ", "error: this node cannot go on: "];
            assert!(headlines.iter().any(|headline| errors[0].contains(headline)), "on {node}: {errors:?}");
            for text in texts {
                assert!(errors[0].contains(text), "on {node}: {:?} lacks {text:?}", errors[0]);
            }
        }
    }

    /// The nodes must exit with these codes, and each log one error, which begins by naming `culprit` and holds `why`.
    #[track_caller]
    pub fn expect_blame(&mut self, codes: &[(Node, i32)], culprit: Node, why: &str) {
        self.expect_failure(codes, &[&format!("has failed: {culprit} (host "), &self.pid_of(culprit), why]);
    }
}

/// However a job with GPU values has ended, some must have moved, and only by paths that its links have.
impl Drop for Job {
    fn drop(&mut self) {
        if !self.plan.has_gpu_values || std::thread::panicking() {
            return;
        }
        let direct = match self.plan.transport {
            Transport::Tcp | Transport::Zmq => "",
            Transport::ShmDirect | Transport::ShmRing => "ipc",
            _ => "rdma",
        };
        let paths = self.gpu_paths();
        assert!(!paths.is_empty(), "no node has counted any GPU bytes");
        assert!(paths.iter().all(|&path| path == direct || path == "staging"), "{paths:?}");
    }
}

impl Index<Node> for Job {
    type Output = Process;

    fn index(&self, node: Node) -> &Process {
        &self.processes[&node]
    }
}

impl IndexMut<Node> for Job {
    fn index_mut(&mut self, node: Node) -> &mut Process {
        self.processes.get_mut(&node).unwrap()
    }
}
