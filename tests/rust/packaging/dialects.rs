//! Jobs of programs that are older than customer ids, or built without exceptions.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::harness::Node;
use crate::job::{assert_job_sums, output_of, start_job};
use crate::tools::{built, run, source, strict_compiler};

pub fn build(folder: &TempDir, name: &str, options: &[&str]) -> PathBuf {
    let program = folder.path().join("program");
    run(strict_compiler()
        .arg("-std=c++11")
        .args(options)
        .args([source(name), built("build/libpslite_rs.a")])
        .args(["-pthread", "-ldl", "-o"])
        .arg(&program));
    program
}

#[test]
fn a_program_without_customer_ids_knows_its_role_before_its_start_and_finalizes() {
    let folder = tempfile::tempdir().unwrap();
    let program = build(&folder, "no_customer_ids.cc", &[]);
    for (ending, is_async) in [("bool", "0"), ("atomic", "1"), ("default", "0"), ("postoffice", "1")] {
        let settings = [("ENDING", ending), ("IS_ASYNC", is_async), ("DMLC_NUM_WORKER", " '3.0' # all")];
        assert_eq!(output_of(&mut start_job(&program, 2, 3, &settings)), "sums 3 30\n".repeat(3));
    }
}

#[test]
fn a_job_without_exceptions_sums() {
    let folder = tempfile::tempdir().unwrap();
    assert_job_sums(&build(&folder, "consumer/job.cc", &["-fno-exceptions", "-fno-rtti"]));
}

#[test]
fn without_exceptions_an_error_is_logged_and_aborts() {
    let folder = tempfile::tempdir().unwrap();
    let program = build(&folder, "no_exceptions.cc", &["-fno-exceptions", "-DDMLC_LOG_FATAL_THROW=0"]);
    let mut job = start_job(&program, 1, 1, &[]);
    assert_eq!(job[Node::Worker(0)].await_end().signal(), Some(libc::SIGABRT));
    job[Node::Worker(0)].expect_line(&["pslite worker 0] error: the push of key 1 failed", "not today"]);
    job[Node::Server(0)].expect_exit(1);
}
