//! `pslite serve`: a server of tables, or the scheduler.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;

use super::environment;
use super::error::{Error, Result};
use crate::base::config::size_from;
use crate::table::{Server, ServerOptions};
use crate::{Config, Node, Role};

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
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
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
        ];
        [Some("serve".into())].into_iter().chain(options).flatten().collect()
    }
}

/// Returns the exit status.
pub fn run(arguments: &Arguments) -> Result<u8> {
    if environment::setting("DMLC_ROLE")?.is_none_or(|role| role == Role::Worker.to_string()) {
        return Err(Error::usage(
            "serve needs DMLC_ROLE=server or DMLC_ROLE=scheduler. For a whole job on this host, run \
             `pslite launch -s 2 -w 4 --serve -- PROGRAM`",
        ));
    }
    let (config, node) = (Config::from_env().map_err(Error::usage)?, Node::new());
    let mut options = ServerOptions {
        memory_limit: arguments.memory_limit,
        threads: arguments.threads,
        ..Default::default()
    };
    options.checkpoints = arguments.checkpoints.clone().unwrap_or(options.checkpoints);
    let serve = || {
        node.start(&config)?;
        let server = (config.role() == Role::Server).then(|| Server::new(&node, &options));
        let _server = server.transpose().inspect_err(|error| node.fail(error.message()))?;
        node.finalize()
    };
    serve().map(|()| 0).map_err(|error| Error { status: 1, message: error.to_string() })
}
