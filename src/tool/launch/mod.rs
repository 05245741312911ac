//! `pslite launch`: a whole job on this host, or the one node that another launcher's rank stands for.

mod arguments;
mod job;
mod local;
mod placement;
mod ranked;

use std::ffi::OsString;

use crate::tool::error::Result;
use placement::Placement;

pub use arguments::Arguments;

/// Returns the exit status.
pub fn run(arguments: &Arguments, this_program: &[OsString]) -> Result<u8> {
    let commands = arguments.commands(this_program);
    let placement = if arguments.local { None } else { Placement::from_env()? };
    match placement {
        Some(placement) => match ranked::become_node(arguments, &commands, &placement)? {},
        None => local::run(arguments, &commands),
    }
}
