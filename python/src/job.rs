//! A node's job: its members, its count of barriers, and the values stored with it.

use std::sync::Mutex;

use pslite_rs::{ChangeKind, MemberState};
use pyo3::prelude::*;

use crate::errors::OrRaise;
use crate::node::{Node, group_of};

/// The role, the rank, the incarnation, the state, the host and the address.
type Member = (String, u32, u32, &'static str, String, Option<String>);
/// The kind, the role, the rank and the incarnation.
type Change = (&'static str, String, u32, u32);

#[pyclass(frozen)]
pub struct Job(pslite_rs::Job);

#[pymethods]
impl Job {
    #[new]
    fn new(node: &Node) -> PyResult<Self> {
        node.0.job().map(Self).or_raise()
    }

    fn membership(&self, py: Python<'_>) -> PyResult<Vec<Member>> {
        let members = py.detach(|| self.0.membership()).or_raise()?.into_iter().map(|member| {
            let state = match member.state {
                MemberState::Present => "present",
                MemberState::Lost => "lost",
                MemberState::Left => "left",
                MemberState::WrittenOff => "written_off",
                other => unreachable!("the state {other:?} has no name in Python"),
            };
            let (id, address) = (member.id, member.address.map(|address| address.to_string()));
            (id.role().to_string(), id.rank(), member.incarnation, state, member.host, address)
        });
        Ok(members.collect())
    }

    fn changes(&self, py: Python<'_>) -> PyResult<Changes> {
        py.detach(|| self.0.changes()).map(|changes| Changes(Mutex::new(changes))).or_raise()
    }

    fn barriers_passed(&self, py: Python<'_>, group: i32) -> PyResult<u64> {
        let group = group_of(group)?;
        py.detach(|| self.0.barriers_passed(group)).or_raise()
    }

    fn store(&self, py: Python<'_>, name: &str, value: &[u8]) -> PyResult<()> {
        py.detach(|| self.0.store(name, value)).or_raise()
    }

    fn stored(&self, py: Python<'_>, name: &str) -> PyResult<Option<Vec<u8>>> {
        py.detach(|| self.0.stored(name)).or_raise()
    }
}

/// A queue that a thread of Python's reads, so that no thread of the library waits for the GIL.
#[pyclass(frozen)]
pub struct Changes(Mutex<pslite_rs::Changes>);

#[pymethods]
impl Changes {
    /// Waits for the next change. There is none once the node's part has ended.
    fn next(&self, py: Python<'_>) -> Option<Change> {
        let change = py.detach(|| self.0.lock().expect("nothing panics under it").next())?;
        let kind = match change.kind {
            ChangeKind::Joined => "joined",
            ChangeKind::Left => "left",
            ChangeKind::Lost => "lost",
            ChangeKind::Replaced => "replaced",
            ChangeKind::WrittenOff => "written_off",
            other => unreachable!("the change {other:?} has no name in Python"),
        };
        Some((kind, change.node.role().to_string(), change.node.rank(), change.incarnation))
    }
}
