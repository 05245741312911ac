//! A member of a job. The calls that wait cannot be interrupted, so the package makes them on a thread of its own.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use pslite_rs::table::{Server, ServerOptions};
use pslite_rs::{Config, Group, Identity};
use pyo3::prelude::*;

use crate::errors::{OrRaise, UsageError};
use crate::log::LogLines;

#[pyclass(frozen)]
pub struct Node(pub pslite_rs::Node, Settings);

struct Settings {
    config: Config,
    logs_json: bool,
}

#[derive(IntoPyObject)]
struct Place {
    rank: u32,
    workers: u32,
    max_workers: u32,
    servers: u32,
    is_elastic: bool,
    is_recovery: bool,
}

pub fn group_of(number: i32) -> PyResult<Group> {
    Group::from_number(number).ok_or_else(|| UsageError::new_err("there is no such group"))
}

#[pymethods]
impl Node {
    /// `settings` take the place of the environment's.
    #[new]
    fn new(settings: HashMap<String, String>) -> PyResult<Self> {
        let from_environment = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let lookup = |name: &str| settings.get(name).cloned().or_else(|| from_environment(name));
        let config = Config::from_lookup(lookup).map_err(Into::into).or_raise()?;
        let logs_json =
            Config::canonical("PS_LOG_FORMAT", lookup).is_ok_and(|format| format.as_deref() == Some("json"));
        Ok(Self(pslite_rs::Node::new(), Settings { config, logs_json }))
    }

    #[getter]
    fn role(&self) -> String {
        self.1.config.role().to_string()
    }

    fn start(&self, py: Python<'_>) -> PyResult<Place> {
        let Identity { id, workers, max_workers, servers, is_elastic, is_recovery, .. } =
            py.detach(|| self.0.start(&self.1.config)).or_raise()?;
        Ok(Place { rank: id.rank(), workers, max_workers, servers, is_elastic, is_recovery })
    }

    /// The ranks of the current workers.
    fn workers(&self, py: Python<'_>) -> PyResult<Vec<u32>> {
        Ok(py.detach(|| self.0.members(Group::WORKERS)).or_raise()?.iter().map(|id| id.rank()).collect())
    }

    fn barrier(&self, py: Python<'_>, group: i32) -> PyResult<()> {
        let group = group_of(group)?;
        py.detach(|| self.0.barrier(group)).or_raise()
    }

    fn finalize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.finalize()).or_raise()
    }

    fn leave(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.leave()).or_raise()
    }

    fn step_down(&self, py: Python<'_>, reason: &str) -> PyResult<()> {
        py.detach(|| self.0.step_down(reason)).or_raise()
    }

    fn die(&self, py: Python<'_>, reason: &str) {
        py.detach(|| self.0.die(reason));
    }

    #[getter]
    fn logs_json(&self) -> bool {
        self.1.logs_json
    }

    /// Takes the log away from standard error.
    fn log_lines(&self, py: Python<'_>) -> LogLines {
        py.detach(|| LogLines::of(&self.0))
    }

    fn log_to_stderr(&self, py: Python<'_>) {
        py.detach(|| self.0.log_to(io::stderr()));
    }

    fn serve_tables(
        &self,
        py: Python<'_>,
        checkpoints: PathBuf,
        memory_limit: Option<u64>,
        threads: Option<NonZeroUsize>,
        replicas: NonZeroUsize,
        fall_back: bool,
    ) -> PyResult<()> {
        let mut options = ServerOptions::default();
        (options.checkpoints, options.memory_limit, options.threads) = (checkpoints, memory_limit, threads);
        (options.replicas, options.fall_back) = (replicas, fall_back);
        py.detach(|| Server::new(&self.0, &options).map(drop)).or_raise()
    }
}
