//! The C ABI, from C.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use crate::port::ReservedPort;
use crate::tools::{ROOT, STRICT, built, compiler, refusal, run, source};

#[test]
fn a_c_program_runs_a_whole_job_and_is_handed_every_error() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("job");
    run(Command::new("gcc")
        .args(STRICT)
        .args(["-std=c99", &format!("-I{ROOT}/include")])
        .args([source("c_job.c"), built("build/libpslite_rs.a")])
        .args(["-pthread", "-ldl", "-o"])
        .arg(&program));
    let root = ReservedPort::on(Ipv4Addr::LOCALHOST);
    let port = root.address().port();
    let expected = "a later header: 2\n\
                    pulled 100000 values, the last 42\n\
                    null keys: 2 `keys` cannot be an array of 1 elements at 0x0\n\
                    null handle: 2 the argument `customer` is null\n\
                    released 2 times\n\
                    failed: 3 3 enough\n";
    assert_eq!(
        run(Command::new("timeout").args(["--signal=KILL", "60"]).arg(program).arg(port.to_string())),
        expected
    );
}

#[test]
fn headers_of_another_version_are_refused_with_both_versions() {
    let folder = tempfile::tempdir().unwrap();
    let header = fs::read_to_string(format!("{ROOT}/include/ps/c_api.h")).unwrap();
    fs::create_dir(folder.path().join("ps")).unwrap();
    fs::write(
        folder.path().join("ps/c_api.h"),
        header.replace("PSLITE_ABI_VERSION 1\n", "PSLITE_ABI_VERSION 99\n"),
    )
    .unwrap();
    let program = folder.path().join("job");
    run(compiler()
        .arg("-I")
        .arg(folder.path())
        .arg(format!("-I{ROOT}/include"))
        .args([source("consumer/job.cc"), built("build/libpslite_rs.a")])
        .args(["-pthread", "-ldl", "-o"])
        .arg(&program));
    let complaint = refusal(Command::new(program).env_clear().current_dir(&folder));
    assert!(
        complaint.contains("headers of ABI version 99") && complaint.contains("has version 1;"),
        "{complaint}"
    );
}
