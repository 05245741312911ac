//! The operator's tool. It is in the library, since both the program `pslite` and the Python package run it.

mod doctor;
mod environment;
mod error;
mod launch;
mod monitor;
mod output;
mod root;
mod serve;
mod status;
mod words;

use std::ffi::OsString;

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
    /// Be a server of parameter tables, or the scheduler, by DMLC_ROLE
    Serve(serve::Arguments),
    /// Check this host and its settings before a job
    Doctor(doctor::Arguments),
    /// Ask a running job about its nodes, its links, and who waits for whom
    Status(status::Arguments),
    /// Serve a running job's metrics to Prometheus
    Monitor(monitor::Arguments),
}

/// Runs the tool in a process that has no other thread, and returns the exit status. `this_program` is the command that starts
/// the tool again, and `arguments` are the words after it.
pub fn run(this_program: &[OsString], arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let outcome = match Arguments::parse_from(["pslite".into()].into_iter().chain(arguments)).action {
        Action::Launch(arguments) => launch::run(&arguments, this_program),
        Action::Serve(arguments) => serve::run(&arguments),
        Action::Doctor(arguments) => doctor::run(&arguments),
        Action::Status(arguments) => status::run(&arguments),
        Action::Monitor(arguments) => monitor::run(arguments),
    };
    outcome.unwrap_or_else(|error| error.report())
}
