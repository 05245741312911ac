//! The operator's tool.

use std::process::ExitCode;

fn main() -> ExitCode {
    let this_program = std::env::current_exe().map_or("pslite".into(), Into::into);
    pslite_rs::tool::run(&[this_program], std::env::args_os().skip(1)).into()
}
