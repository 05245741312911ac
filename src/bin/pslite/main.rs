//! The operator's tool.

mod error;
mod launch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The operator's tool of pslite_rs.
#[derive(Parser)]
#[command(name = "pslite", version, arg_required_else_help = true)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a job on this host, or one node of it under mpirun, srun or an indexed Kubernetes job
    Launch(launch::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().action {
        Action::Launch(arguments) => launch::run(&arguments),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| error.report()))
}
