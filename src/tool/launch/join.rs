//! `pslite launch --join`: one more node for a local job that runs.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::job::{cannot_run, place_locally};
use crate::tool::environment;
use crate::tool::error::{Error, Result, say};
use crate::tool::root::{self, LOCAL_HOST, LaunchedJob};
use crate::{ErrorKind, JobPhase, JobStatus};

/// How long a launcher that was started just before may take to record its job.
const LAUNCHERS_START: Duration = Duration::from_secs(3);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const QUERY_LIMIT: Duration = Duration::from_secs(5);

/// Replaces this process with the program. `words` is not empty.
pub fn become_node(role: &str, port: Option<u16>, words: &[OsString]) -> Result<Infallible> {
    let job = find(root::named_port(None, port)?)?;
    if role == "worker" && job.settings.contains_key("PS_MAX_WORKERS") {
        await_start(&job)?;
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(&job.settings).env("DMLC_ROLE", role);
    place_locally(&mut command);
    Err(cannot_run(&words[0], role, command.exec()))
}

fn find(port: Option<u16>) -> Result<LaunchedJob> {
    let start = Instant::now();
    while start.elapsed() < LAUNCHERS_START {
        if let Some(job) = LaunchedJob::find(port)? {
            return Ok(job);
        }
        sleep(CHECK_INTERVAL);
    }
    let place = port.map(|port| format!(" at port {port}")).unwrap_or_default();
    Err(Error { status: 1, message: format!("no `pslite launch` of yours runs a job on this host{place}") })
}

/// Before the start, a further worker would take the rank of one of the launcher's own.
fn await_start(job: &LaunchedJob) -> Result<()> {
    let token = job.token().cloned().or_else(|| environment::text("PS_JOB_TOKEN"));
    let is_starting = || match JobStatus::query(LOCAL_HOST, job.port, token.as_deref(), QUERY_LIMIT) {
        Ok(status) => status.phase == JobPhase::Starting,
        // The program reports a refusal itself, as for a wrong token.
        Err(error) => error.kind() != ErrorKind::Config,
    };
    if is_starting() {
        say("waiting for the job to start");
        while is_starting() {
            sleep(CHECK_INTERVAL);
            find(Some(job.port))?;
        }
    }
    Ok(())
}
