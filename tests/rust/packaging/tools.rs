//! Running compilers, make and the programs that they build.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock, PoisonError};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const STRICT: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];
/// The environment for a build that is used once.
pub const QUICK_CARGO: [(&str, &str); 2] = [("CARGO_PROFILE_DEV_DEBUG", "0"), ("CARGO_INCREMENTAL", "0")];

/// The command's output. Panics, showing both streams, unless it succeeds.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} ended with {}\n{stdout}{stderr}", output.status);
    stdout
}

/// What the command complains of. Panics if it succeeds.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(!output.status.success(), "{command:?} succeeded");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// The C++ compiler, with no options.
pub fn compiler() -> Command {
    Command::new("g++")
}

/// The C++ compiler, with warnings as errors and the checkout's headers.
pub fn strict_compiler() -> Command {
    let mut command = compiler();
    command.args(STRICT).arg(format!("-I{ROOT}/include"));
    command
}

pub fn source(name: &str) -> PathBuf {
    Path::new(ROOT).join("tests/cpp/packaging").join(name)
}

/// make, with the libraries and pslite already built, so that tests running at once do not race to build them.
pub fn make() -> Command {
    static BUILT: OnceLock<String> = OnceLock::new();
    let make = || {
        let mut command = Command::new("make");
        command.current_dir(ROOT).env_remove("MAKEFLAGS");
        command
    };
    BUILT.get_or_init(|| run(make().args(["libzmq", "libs", "build/pslite"])));
    make()
}

/// The path of one of make's products, brought up to date.
pub fn built(path: &str) -> PathBuf {
    // A second make would write the same program while the first one's test runs it.
    static MAKING: Mutex<()> = Mutex::new(());
    let _making = MAKING.lock().unwrap_or_else(PoisonError::into_inner);
    run(make().arg(path));
    Path::new(ROOT).join(path)
}

/// The demangled names of the global symbols that a file defines.
pub fn defined_symbols(file: &Path) -> Vec<String> {
    let table = if file.extension().is_some_and(|end| end == "so") { "--dynamic" } else { "--extern-only" };
    run(Command::new("nm").args([table, "--defined-only", "--demangle"]).arg(file))
        .lines()
        .filter_map(|line| line.splitn(3, ' ').nth(2).map(str::to_owned))
        .collect()
}

/// The names, without versions, of the symbols that a file leaves to others.
pub fn imported_symbols(file: &Path) -> Vec<String> {
    let table = if file.extension().is_some_and(|end| end == "so") { "--dynamic" } else { "--extern-only" };
    let imports: Vec<_> = run(Command::new("nm").args([table, "--undefined-only"]).arg(file))
        .lines()
        .filter_map(|line| line.split_whitespace().nth(1)?.split('@').next().map(str::to_owned))
        .collect();
    assert!(imports.iter().any(|name| name == "malloc"), "{file:?} imports only {imports:?}");
    imports
}
