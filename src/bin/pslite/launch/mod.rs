//! `pslite launch`: a whole job on this host, or the one node that another launcher's rank stands for.

mod arguments;
mod job;
mod local;
mod placement;
mod ranked;

use crate::error::Result;
use placement::Placement;

pub use arguments::Arguments;

/// Returns the exit status.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let placement = if arguments.local { None } else { Placement::from_env()? };
    match placement {
        Some(placement) => match ranked::become_node(arguments, &placement)? {},
        None => local::run(arguments),
    }
}
