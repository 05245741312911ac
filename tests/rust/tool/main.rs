//! `build/pslite`, as an operator runs it.

mod launch;
mod process;
