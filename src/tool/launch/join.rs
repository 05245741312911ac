//! `pslite launch --join`: one more node for a local job that runs.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::job::{cannot_run, place_locally};
use crate::tool::error::{Error, Result};
use crate::tool::root::{self, LaunchedJob};

/// Replaces this process with the program. `words` is not empty.
pub fn become_node(role: &str, port: Option<u16>, words: &[OsString]) -> Result<Infallible> {
    let port = root::named_port(None, port)?;
    let job = LaunchedJob::find(port)?.ok_or_else(|| {
        let place = port.map(|port| format!(" at port {port}")).unwrap_or_default();
        Error { status: 1, message: format!("no `pslite launch` of yours runs a job on this host{place}") }
    })?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(&job.settings).env("DMLC_ROLE", role);
    place_locally(&mut command);
    Err(cannot_run(&words[0], role, command.exec()))
}
