//! An app object: its commands and, on a worker, its pushes and pulls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use pslite_rs::{NodeId, Operation, Options, Role, SimpleApp, Target};
use pyo3::prelude::*;

use crate::errors::{OrRaise, UsageError};
use crate::handlers::Command;
use crate::key_values::{Endpoint, Outgoing, endpoint};
use crate::memory::HostArray;
use crate::node::Node;
use crate::pending::Pending;

/// The replies to commands, by timestamp.
type Replies = Arc<Mutex<HashMap<i32, Vec<(NodeId, Vec<u8>)>>>>;

#[pyclass(frozen)]
pub struct App {
    /// `None` only while it is dropped.
    endpoint: Option<Box<dyn Endpoint>>,
    replies: Replies,
}

impl App {
    fn endpoint(&self) -> &dyn Endpoint {
        self.endpoint.as_deref().expect("it has not been dropped")
    }
}

impl Drop for App {
    fn drop(&mut self) {
        // Closing an app waits for its handlers, which may be waiting for the GIL.
        let endpoint = self.endpoint.take();
        Python::try_attach(|py| py.detach(|| drop(endpoint)));
    }
}

#[pymethods]
impl App {
    /// Without a type of value, it only has commands. Its customer id is its app id, as on any server, so that a server's
    /// commands reach it on a worker too.
    #[new]
    fn new(
        py: Python<'_>,
        node: &Node,
        app: i32,
        dtype: Option<&str>,
        handler: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let (node, replies) = (&node.0, Replies::default());
        let endpoint = py.detach(|| match dtype {
            Some(dtype) => endpoint(node, app, dtype, handler),
            None => Ok(Box::new(SimpleApp::new(node, app, app).or_raise()?) as _),
        })?;
        let inbox = replies.clone();
        endpoint.commands().set_response_handler(move |reply| {
            let mut inbox = inbox.lock().expect("nothing panics under it");
            inbox.entry(reply.timestamp()).or_default().push((reply.sender(), reply.body().into()));
        });
        Ok(Self { endpoint: Some(endpoint), replies })
    }

    /// `directions` says whether it pushes and whether it pulls, and `options` are its `cmd` and its priority.
    fn request(
        &self,
        directions: (bool, bool),
        keys: &Bound<'_, PyAny>,
        values: Option<Bound<'_, PyAny>>,
        lens: &Bound<'_, PyAny>,
        options: (i32, i32),
    ) -> PyResult<Pending> {
        self.endpoint().request(Outgoing {
            py: keys.py(),
            operation: match directions {
                (true, true) => Operation::PushPull,
                (true, false) => Operation::Push,
                (false, _) => Operation::Pull,
            },
            options: Options::default().cmd(options.0).priority(options.1),
            keys: HostArray::new(keys)?.as_slice().into(),
            values,
            lens: HostArray::new(lens)?.as_slice().into(),
        })
    }

    fn on_command(&self, py: Python<'_>, handler: Py<PyAny>) {
        py.detach(|| {
            self.endpoint().commands().set_request_handler(move |command| Command::deliver(command, &handler))
        });
    }

    /// Sends a command to a node's id or a group's, and returns its timestamp.
    fn command(&self, py: Python<'_>, head: i32, body: &[u8], target: i32) -> PyResult<i32> {
        let target =
            Target::from_number(target).ok_or_else(|| UsageError::new_err("there is no such node"))?;
        py.detach(|| self.endpoint().commands().request(head, body, target)).or_raise()
    }

    /// Waits for a command's replies, and gives them by role and rank. It cannot be interrupted.
    fn replies(&self, py: Python<'_>, timestamp: i32) -> PyResult<Vec<Vec<u8>>> {
        let waited = py.detach(|| self.endpoint().commands().wait(timestamp));
        let mut replies =
            self.replies.lock().expect("nothing panics under it").remove(&timestamp).unwrap_or_default();
        replies.sort_by_key(|(sender, _)| {
            (sender.role() == Role::Scheduler, sender.role() == Role::Server, sender.rank())
        });
        waited.map(|()| replies.into_iter().map(|(_, body)| body).collect()).or_raise()
    }
}
