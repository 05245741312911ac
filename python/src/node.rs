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

    /// Returns the rank, and the numbers of workers and servers.
    fn start(&self, py: Python<'_>) -> PyResult<(u32, u32, u32)> {
        let Identity { id, workers, servers, .. } = py.detach(|| self.0.start(&self.1.config)).or_raise()?;
        Ok((id.rank(), workers, servers))
    }

    fn barrier(&self, py: Python<'_>, group: i32) -> PyResult<()> {
        let group = Group::from_number(group).ok_or_else(|| UsageError::new_err("there is no such group"))?;
        py.detach(|| self.0.barrier(group)).or_raise()
    }

    fn finalize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.finalize()).or_raise()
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
    ) -> PyResult<()> {
        let mut options = ServerOptions::default();
        (options.checkpoints, options.memory_limit, options.threads) = (checkpoints, memory_limit, threads);
        py.detach(|| Server::new(&self.0, &options).map(drop)).or_raise()
    }
}
