//! The C ABI, from C.

use std::fs;
use std::process::Command;

use crate::harness::{Process, ReservedPort};
use crate::tools::{ROOT, STRICT, built, compiler, refusal, run, source};

/// What a program in C prints. Its argument is a free port.
fn output_of(name: &str, flags: &[String]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("job");
    run(Command::new("gcc")
        .args(STRICT)
        .args(["-std=c99", &format!("-I{ROOT}/include")])
        .args([source(name), built("build/libpslite_rs.a")])
        .args(flags)
        .args(["-pthread", "-ldl", "-o"])
        .arg(&program));
    let root = ReservedPort::on_loopback();
    Process::run(Command::new(program).arg(root.port().to_string()), 0).stdout().to_string()
}

#[test]
fn a_c_program_runs_a_whole_job_and_is_handed_every_error() {
    let expected = "a later header: 2\n\
                    member 1: role 2, state 0\n\
                    member 8: role 0, state 0\n\
                    member 9: role 1, state 0\n\
                    elastic 0, at most 1, barriers 1\n\
                    stored 1: twe. of 6\n\
                    null value: 2 `value` cannot be an array of 1 elements at 0x0\n\
                    null handler: 2 the argument `handler` is null\n\
                    released 1 time\n\
                    pulled 100000 values, the last 42\n\
                    rejected: 8 the push-pull of key 3 failed: server 0 rejected it: no\n\
                    no type: 0 ok\n\
                    another type: 8 the push-pull of key 3 failed: server 0 rejected it: the worker's values are \
                    float (f32), and the server's are int32_t (i32)\n\
                    null keys: 2 `keys` cannot be an array of 1 elements at 0x0\n\
                    null handle: 2 the argument `customer` is null\n\
                    released 3 times\n\
                    failed: 3 3 enough\n\
                    the handler has heard 3\n";
    assert_eq!(output_of("c_job.c", &[]), expected);
}

#[test]
fn a_c_program_pushes_receives_answers_and_pulls_in_gpu_memory() {
    let double = built("build/tests/cuda").display().to_string();
    let flags = [
        format!("-isystem{ROOT}/build/cuda/include"),
        format!("{double}/libcuda.so"),
        format!("-Wl,-rpath,{double}"),
    ];
    let expected = "devices: 1 -1\n\
                    received on GPU: 1, device 1\n\
                    pulled 21\n\
                    server: ipc, 400000 bytes: both ends are on GPUs of one host\n\
                    server: staged, 400000 bytes: the call had to copy them\n\
                    a wrong device: 2 the output for vals cannot be on GPU 2: CUDA has no device 2: this process \
                    sees 2. CUDA_VISIBLE_DEVICES numbers them from 0\n";
    assert_eq!(output_of("c_gpu_job.c", &flags), expected);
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
