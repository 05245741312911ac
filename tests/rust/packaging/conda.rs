//! Old toolchains from conda-forge, kept in cargo's target folder.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::harness::skip;
use crate::tools::{ROOT, run};

/// Says that the test is skipped if they cannot be had here.
pub fn is_available() -> bool {
    let why = if !cfg!(target_arch = "x86_64") {
        "conda-forge has the old toolchains for x86-64 only"
    } else if env!("CARGO_TARGET_TMPDIR").contains(' ') {
        "conda-forge's old GCC cannot link from a folder with a space in its path"
    } else if Command::new("micromamba").arg("--version").output().is_err() {
        "micromamba is not on the PATH"
    } else {
        return true;
    };
    skip(why);
    false
}

/// The folder that has the packages. `make dist` keeps its sysroot in the same place.
pub fn install(name: &str, packages: &[&str]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("conda").join(name);
    run(Command::new(format!("{ROOT}/scripts/conda-install.sh"))
        .arg(&folder)
        .args(packages)
        .stdout(std::io::stderr())
        .stderr(Stdio::inherit()));
    folder
}
