//! Finding the programs that the tests run.

use std::env;
use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};
use std::process::Command;

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A product of make, by its path in the project. `PSLITE_TEST_ROOT` names another tree to take it from.
#[track_caller]
pub fn built(path: &str) -> PathBuf {
    let root = env::var_os("PSLITE_TEST_ROOT").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let path = path::absolute(root).unwrap().join(path);
    assert!(path.exists(), "{} is missing: run `make all test-programs`", path.display());
    path
}

/// A command that inherits no variable but `PATH`, so that the developer's settings cannot reach it.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command
}
