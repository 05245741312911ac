//! The options of `pslite launch`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, value_parser};

use super::job::{Commands, MAX_NODES_OF_A_ROLE};
use crate::tool::root::Root;
use crate::tool::serve;
use crate::tool::words::seconds_from;

#[derive(Args)]
#[command(mut_group("serving", |group| group.requires("serve")))]
pub struct Arguments {
    /// The number of servers
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(..=i64::from(MAX_NODES_OF_A_ROLE)))]
    #[arg(required_unless_present = "join")]
    servers: Option<u32>,

    /// The number of workers [default under mpirun and srun: the ranks that are left]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_NODES_OF_A_ROLE)))]
    pub workers: Option<u32>,

    /// The scheduler's port [default: DMLC_PS_ROOT_PORT, or one is chosen]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    pub port: Option<u16>,

    /// Where rank 0 runs, under another launcher [default: DMLC_PS_ROOT_URI, or derived]
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with = "local")]
    pub root: Option<Root>,

    /// Run the whole job on this host, even under another launcher
    #[arg(long)]
    pub local: bool,

    /// How often each failed node of a local job is started again
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub restarts: u32,

    /// How long the nodes of a local job get from a failure to SIGTERM, and from SIGTERM to SIGKILL
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = seconds_from(0.0))]
    pub grace: Duration,

    /// Make no PS_JOB_TOKEN for a local job, which any user of this host can then join
    #[arg(long)]
    pub no_token: bool,

    /// Start no job, but run the program as one more node of a local job of yours. --port chooses among several
    #[arg(long, value_name = "ROLE", value_parser = ["worker", "server", "scheduler"])]
    #[arg(conflicts_with_all = ["servers", "workers", "root", "local", "restarts", "grace", "no_token", "serve", "serving"])]
    pub join: Option<String>,

    /// Run `pslite serve` as the servers and the scheduler, and the program only as the workers
    #[arg(long)]
    pub serve: bool,

    #[command(flatten)]
    serving: serve::Arguments,

    /// The program that every node runs, and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Arguments {
    pub(super) fn servers(&self) -> u32 {
        self.servers.expect("only --join goes without it")
    }

    pub(super) fn commands(&self, this_program: &[OsString]) -> Commands {
        let others = if self.serve {
            [this_program, &self.serving.command_line()].concat()
        } else {
            self.command.clone()
        };
        Commands { workers: self.command.clone(), others }
    }
}
