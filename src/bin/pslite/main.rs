//! The operator's tool.

use clap::Parser;

/// The operator's tool of pslite_rs.
#[derive(Parser)]
#[command(name = "pslite", version, arg_required_else_help = true)]
struct Arguments {}

fn main() {
    Arguments::parse();
}
