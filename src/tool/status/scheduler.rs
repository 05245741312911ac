//! Finding a job's scheduler, and asking it.

use std::time::Duration;

use crate::JobStatus;
use clap::{Args, value_parser};

use crate::tool::environment;
use crate::tool::error::{Error, Result};
use crate::tool::root::{self, Root};

/// The options that name a job.
#[derive(Args)]
pub struct Address {
    /// Where the scheduler runs [default: DMLC_PS_ROOT_URI, or 127.0.0.1]
    #[arg(long, value_name = "HOST[:PORT]")]
    root: Option<Root>,

    /// The scheduler's port [default: DMLC_PS_ROOT_PORT]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    port: Option<u16>,
}

pub struct Scheduler {
    host: String,
    port: u16,
    token: Option<String>,
    timeout: Duration,
}

impl Scheduler {
    pub fn find(address: &Address, timeout: Duration) -> Result<Self> {
        let port = root::port(address.root.as_ref(), address.port)?.ok_or_else(|| {
            Error::usage(
                "the scheduler's port is not known, and no job of your `pslite launch` was found: pass --port or \
                 --root HOST:PORT, or set DMLC_PS_ROOT_PORT",
            )
        })?;
        Ok(Self {
            host: root::host(address.root.as_ref())?.unwrap_or_else(|| "127.0.0.1".into()),
            port,
            token: environment::text("PS_JOB_TOKEN"),
            timeout,
        })
    }

    pub fn ask(&self) -> crate::Result<JobStatus> {
        JobStatus::query(&self.host, self.port, self.token.as_deref(), self.timeout)
    }
}
