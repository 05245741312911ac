//! The operator's tool.

mod doctor;
mod environment;
mod error;
mod launch;
mod output;
mod root;
mod status;
mod words;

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
    /// Check this host and its settings before a job
    Doctor(doctor::Arguments),
    /// Ask a running job about its nodes, its links, and who waits for whom
    Status(status::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().action {
        Action::Launch(arguments) => launch::run(&arguments),
        Action::Doctor(arguments) => doctor::run(&arguments),
        Action::Status(arguments) => status::run(&arguments),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| error.report()))
}
