//! `pslite launch`: a whole job on this host, one more node for it, or the node that another launcher's rank stands for.

mod arguments;
mod job;
mod join;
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
    if let Some(role) = &arguments.join {
        match join::become_node(role, arguments.port, &commands.workers)? {}
    }
    let placement = if arguments.local { None } else { Placement::from_env()? };
    match placement {
        Some(placement) => match ranked::become_node(arguments, &commands, &placement)? {},
        None => local::run(arguments, &commands),
    }
}
