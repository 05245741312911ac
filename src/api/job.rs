//! What a node knows of its job as a whole: the members, the barriers that have passed, and the values stored with it.

use std::sync::Arc;

use crate::base::error::Result;
use crate::base::id::Group;
use crate::postoffice::{Change, Changes, ControlPlane, Member};

/// The job of a node that has started, from [`Node::job`](crate::Node::job). Any number of threads may have one.
///
/// # Examples
///
/// A worker that may join late, or replace another, goes on from the epoch that the job is in:
///
/// ```
/// use pslite_rs::{Group, Node, Result};
///
/// fn work(node: &Node) -> Result<()> {
///     let job = node.job()?;
///     job.on_change(|change| println!("{}: {:?}", change.node, change.kind))?;
///     for epoch in job.barriers_passed(Group::WORKERS)?..3 {
///         let workers = node.members(Group::WORKERS)?;
///         println!("epoch {epoch} has {} workers", workers.len());
///         job.store("note", format!("in epoch {epoch}").as_bytes())?;
///         node.barrier(Group::WORKERS)?;
///     }
///     assert_eq!(job.stored("note")?.unwrap(), b"in epoch 2");
///     node.finalize()
/// }
/// # mod job { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rust/doc_job.rs")); }
/// # job::run_job(job::serve_rows, work);
/// ```
#[derive(Clone)]
pub struct Job(pub(super) Arc<ControlPlane>);

impl Job {
    /// The latest process of each rank that has had one, by id.
    ///
    /// # Errors
    ///
    /// In a forked child.
    pub fn membership(&self) -> Result<Vec<Member>> {
        self.0.membership()
    }

    /// The changes of the membership from now on, up to the barrier of `Finalize`.
    ///
    /// # Errors
    ///
    /// In a forked child.
    pub fn changes(&self) -> Result<Changes> {
        self.0.changes()
    }

    /// Has `hear` called for each of those changes, on a thread of its own. Each call of this adds one. The node's end waits for
    /// a call that is under way, and a panic fails the job.
    ///
    /// # Errors
    ///
    /// If no thread can be started.
    pub fn on_change(&self, hear: impl FnMut(Change) + Send + 'static) -> Result<()> {
        self.0.on_change(hear)
    }

    /// How many barriers of this group have ended, without those of C++'s `Start` and of `Finalize`. The next one waits for
    /// this node if it is in the group, even if a process that it replaces had entered it. So the count stays true until then.
    ///
    /// # Errors
    ///
    /// Over ZeroMQ, if the scheduler has left, or if the job has failed.
    pub fn barriers_passed(&self, group: Group) -> Result<u64> {
        self.0.barriers_passed(group)
    }

    /// Stores a small value with the job, in place of any of this name. It returns once the scheduler has it. Other nodes see
    /// it after their next barrier with this one at the latest, and those that join later see it from their start.
    ///
    /// # Errors
    ///
    /// If the job's values and their names would take over 64 KiB, and as for [`barriers_passed`](Self::barriers_passed).
    pub fn store(&self, name: &str, value: &[u8]) -> Result<()> {
        self.0.store(name, value)
    }

    /// The value of this name, if a node has stored one.
    ///
    /// # Errors
    ///
    /// In a forked child.
    pub fn stored(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.0.stored(name)
    }

    /// Whether the job has ended for all its nodes: it has passed the barrier of `Finalize`, or has failed.
    pub fn is_over(&self) -> bool {
        self.0.is_job_over()
    }

    /// Writes a warning to the log of every node. It does not wait for that.
    pub fn warn_all(&self, text: &str) {
        self.0.warn_all(text);
    }
}
