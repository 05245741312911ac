//! `pslite serve`: a server of tables, or the scheduler.

use std::ffi::OsString;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{AccessFlags, access};

use super::environment;
use super::error::{Error, Result};
use crate::base::config::size_from;
use crate::base::sync::{self, Mutex};
use crate::base::sys::wait_readable;
use crate::table::{LAST_CHECKPOINT, Server, ServerOptions};
use crate::{Config, Node, Role};

/// As a shell reports a process that SIGTERM has ended. With 0, a supervisor would not start the node again.
const TERMINATED: u8 = 128 + Signal::SIGTERM as u8;

#[derive(Args)]
#[group(id = "serving")]
pub struct Arguments {
    /// The folder of checkpoints, which all servers must share [default: checkpoints]
    #[arg(long, value_name = "DIR")]
    checkpoints: Option<PathBuf>,

    /// The memory that each server's rows may take, such as 16G [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = size_from)]
    memory_limit: Option<u64>,

    /// How many threads each server's requests may use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    threads: Option<NonZeroUsize>,

    /// On how many servers each row is kept, so that a lost server's replacement gets its rows back [default: 1]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    replicas: Option<NonZeroUsize>,

    /// When rows are gone, go back to the job's last checkpoint instead of failing
    #[arg(long)]
    fall_back: bool,
}

fn at_least_one(text: &str) -> std::result::Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected a whole number of 1 or more")
}

impl Arguments {
    /// The words after the program's name that run `serve` with these options.
    pub fn command_line(&self) -> Vec<OsString> {
        let option = |name: &str, value: Option<OsString>| {
            Some([format!("--{name}=").into(), value?].into_iter().collect())
        };
        let options = [
            option("checkpoints", self.checkpoints.clone().map(Into::into)),
            option("memory-limit", self.memory_limit.map(|bytes| bytes.to_string().into())),
            option("threads", self.threads.map(|threads| threads.to_string().into())),
            option("replicas", self.replicas.map(|replicas| replicas.to_string().into())),
            self.fall_back.then(|| "--fall-back".into()),
        ];
        [Some("serve".into())].into_iter().chain(options).flatten().collect()
    }

    fn options(&self) -> ServerOptions {
        let defaults = ServerOptions::default();
        ServerOptions {
            checkpoints: self.checkpoints.clone().unwrap_or(defaults.checkpoints),
            memory_limit: self.memory_limit,
            threads: self.threads,
            replicas: self.replicas.unwrap_or(defaults.replicas),
            fall_back: self.fall_back,
        }
    }
}

/// A node that serves until its job ends, or until SIGTERM.
struct Service {
    node: Node,
    /// It is never read, so the signal stays pending for every thread to see.
    sigterm: SignalFd,
    /// Locked while its last checkpoint is written.
    tables: Mutex<Option<Server>>,
}

impl Service {
    /// Call it before any thread starts.
    fn new() -> nix::Result<Self> {
        let set = SigSet::from(Signal::SIGTERM);
        set.thread_block()?;
        Ok(Self {
            node: Node::new(),
            sigterm: SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC)?,
            tables: Mutex::default(),
        })
    }

    fn is_terminated(&self, patience: Option<Duration>) -> bool {
        wait_readable([self.sigterm.as_fd()], patience) == [true]
    }

    fn write_last_checkpoint(&self) {
        let (mut tables, log) = (self.tables.lock(), self.node.log());
        match tables.take().filter(|_| self.node.closed().is_none()).map(|tables| tables.retire()) {
            Some(Ok(true)) => {
                log.info(format_args!("ending on SIGTERM, with all tables in checkpoint {LAST_CHECKPOINT:?}"))
            }
            Some(Ok(false)) => {
                log.info("ending on SIGTERM, without a checkpoint, since no table has been written to")
            }
            Some(Err(error)) => {
                log.warn(format_args!("ending on SIGTERM, without a checkpoint of its own: {error}"))
            }
            None => {}
        }
    }

    fn await_sigterm(&self) {
        while !self.is_terminated(None) {}
        if self.node.identity().is_err() {
            // Nothing interrupts the wait for a place, and the job does not count on this node yet.
            std::process::exit(TERMINATED.into());
        }
        self.write_last_checkpoint();
        // A failure of the job has been logged.
        let _ = self.node.step_down("it was sent SIGTERM");
    }

    fn serve(&self, config: &Config, options: &ServerOptions) -> crate::Result<()> {
        self.node.start(config)?;
        if config.role() == Role::Server {
            let tables =
                Server::new(&self.node, options).inspect_err(|error| self.node.fail(error.message()))?;
            *self.tables.lock() = Some(tables);
            if let Err(cause) = check_writable(&options.checkpoints) {
                let folder = &options.checkpoints;
                self.node.log().warn(format_args!(
                    "no checkpoint can be saved to {folder:?}, also not on SIGTERM: {cause}"
                ));
            }
        }
        // Workers that get the signal too may leave, and so end the job, before the checkpoint has been written.
        self.node.finalize_after(|| {
            if self.is_terminated(Some(Duration::ZERO)) {
                self.write_last_checkpoint();
            }
        })
    }
}

/// The folder is made only by the first save, so its nearest ancestor may have to answer for it.
fn check_writable(folder: &Path) -> io::Result<()> {
    let folder = path::absolute(folder)?;
    let nearest = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&folder);
    Ok(access(&nearest.join("."), AccessFlags::W_OK)?)
}

/// Returns the exit status.
pub fn run(arguments: &Arguments) -> Result<u8> {
    if environment::setting("DMLC_ROLE")?.is_none_or(|role| role == Role::Worker.to_string()) {
        return Err(Error::usage(
            "serve needs DMLC_ROLE=server or DMLC_ROLE=scheduler. For a whole job on this host, run \
             `pslite launch -s 2 -w 4 --serve -- PROGRAM`",
        ));
    }
    let config = Config::from_env().map_err(Error::usage)?;
    let service = Arc::new(Service::new().map_err(|cause| Error::system("receive signals", cause))?);
    let waiting = service.clone();
    let waiter = sync::spawn("ps-signal", move || waiting.await_sigterm());
    let outcome = waiter.and_then(|waiter| {
        let served = service.serve(&config, &arguments.options());
        if service.is_terminated(Some(Duration::ZERO)) {
            sync::join(waiter);
            return Ok(TERMINATED);
        }
        let tables = service.tables.lock().take();
        tables.into_iter().for_each(Server::close);
        served.map(|()| 0)
    });
    outcome.map_err(|error| Error { status: 1, message: error.to_string() })
}
