//! The headers that need no library: logging, the environment and the value types.

use std::iter;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use tempfile::TempDir;

use crate::tools::{run, source, strict_compiler};

fn compile(folder: &TempDir, sources: &[&str], options: &[&str]) -> PathBuf {
    let program = folder.path().join("program");
    let sources = sources.iter().map(|name| source(name));
    run(strict_compiler().arg("-std=c++11").args(options).args(sources).arg("-o").arg(&program));
    program
}

/// The message of each write to standard error, which must be one whole, stamped line.
fn logged_by(command: &mut Command) -> (ExitStatus, Vec<String>) {
    // A datagram socket keeps the writes apart.
    let (ours, theirs) = UnixDatagram::pair().unwrap();
    let status = command.stderr(OwnedFd::from(theirs)).status().unwrap();
    ours.set_nonblocking(true).unwrap();
    let mut buffer = vec![0; 1 << 16];
    let writes = iter::from_fn(|| {
        let length = ours.recv(&mut buffer).ok()?;
        Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
    });
    let messages = writes.map(|line| message_of(&line).unwrap_or_else(|| panic!("not a log line: {line:?}")));
    (status, messages.collect())
}

fn message_of(line: &str) -> Option<String> {
    let (time, rest) = line.strip_prefix('[')?.split_once("] ")?;
    let (number, message) = rest.split_once("logging.cc:")?.1.split_once(": ")?;
    let well_formed = time.len() == "hh:mm:ss".len() && number.parse::<u32>().is_ok();
    message.strip_suffix('\n').filter(|_| well_formed).map(str::to_owned)
}

fn expected_lines(debug: bool) -> Vec<String> {
    let long = "x".repeat(20_000);
    let failure = "Check failed: (1 + 1) == (3) why";
    let all = ["info 1 2.5", "warning", "error", "wanted", "debug", "errno kept: 1", &long, failure];
    all.into_iter().filter(|&line| debug || line != "debug").map(str::to_owned).collect()
}

#[test]
fn checks_throw_and_each_log_line_is_one_write() {
    for (option, debug) in [("-UNDEBUG", true), ("-DNDEBUG", false)] {
        let folder = tempfile::tempdir().unwrap();
        let program = compile(&folder, &["logging.cc"], &[option]);
        run(&mut Command::new(&program));
        let (status, lines) = logged_by(Command::new(&program).arg("print"));
        assert!(status.success(), "{status}");
        assert_eq!(lines, expected_lines(debug));
    }
}

#[test]
fn a_failed_check_aborts_if_the_program_asks_for_that() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile(&folder, &["logging.cc"], &["-DDMLC_LOG_FATAL_THROW=0"]);
    // Any core file goes with the folder.
    let (status, lines) = logged_by(Command::new(&program).arg("print").current_dir(&folder));
    assert_eq!(status.signal(), Some(libc::SIGABRT));
    assert_eq!(lines, expected_lines(true));
}

#[test]
fn settings_are_found_from_before_main_until_after_it() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile(&folder, &["environment.cc", "count_new.cc"], &[]);
    // glibc then overwrites freed memory, so reading a destroyed value fails.
    let variables = [("A_RATHER_LONG_VARIABLE_NAME", "outer"), ("MALLOC_PERTURB_", "85")];
    assert_eq!(run(Command::new(program).env_clear().envs(variables)), "found after main\n");
}

#[test]
fn arrays_ranges_and_messages_behave() {
    let folder = tempfile::tempdir().unwrap();
    run(&mut Command::new(compile(&folder, &["values.cc", "count_new.cc"], &[])));
}

#[test]
fn the_helper_headers_sort_match_and_queue() {
    let folder = tempfile::tempdir().unwrap();
    run(&mut Command::new(compile(&folder, &["helpers.cc"], &["-pthread"])));
}
