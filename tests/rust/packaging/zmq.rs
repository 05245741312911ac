//! The libzmq inside the libraries: that nobody sees it, and leaving it out.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::job::{output_of, start_job};
use crate::parent::Parent;
use crate::tools::{ROOT, built, imported_symbols, make, refusal, run};

/// What the nodes print in a job over ZeroMQ, with one server and one worker.
#[track_caller]
pub fn run_zmq_job(program: &Path) -> String {
    let mut job = start_job(program, 1, 1, &[("PS_TRANSPORT", "zmq")]);
    let output = output_of(&mut job);
    for node in job.nodes() {
        job[node].stderr().expect("; zmq");
    }
    output
}

/// For a build of `sum.c` or `sum.rs`.
#[track_caller]
pub fn assert_sum_adds_over_zmq(program: &Path) {
    if cfg!(feature = "zmq") {
        assert_eq!(run_zmq_job(program), "total 1\n");
    }
}

#[track_caller]
pub fn assert_has_no_libzmq(program: &Path, library: &Path) {
    let symbols = run(Command::new("nm").arg(library));
    assert!(symbols.contains(" pslite_") && !symbols.contains(" zmq_ctx_new"), "{library:?}");
    let mut job = start_job(program, 1, 1, &[("PS_TRANSPORT", "zmq")]);
    for node in job.nodes() {
        assert!(!job[node].await_end().success(), "on {node}");
        job[node].stderr().expect("USE_ZMQ=0");
    }
}

/// libzmq calls these unless the defines in `.cargo/config.toml` have reached it.
#[track_caller]
pub fn assert_libzmq_closes_on_exec(library: &Path) {
    let imports = imported_symbols(library);
    assert_eq!(imports.iter().find(|name| ["accept", "epoll_create"].contains(&name.as_str())), None);
}

/// Has every cargo below `folder` link the one libzmq that make compiles.
pub fn share_libzmq(folder: &Path) {
    if cfg!(feature = "zmq") {
        run(make().arg("libzmq"));
        let config = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("make/libzmq.toml");
        fs::create_dir_all(folder.join(".cargo")).unwrap();
        fs::copy(config, folder.join(".cargo/config.toml")).unwrap();
    }
}

#[cfg(feature = "zmq")]
#[test]
fn a_program_keeps_its_own_libzmq_during_a_job_over_ours() {
    use crate::tools::{compiler, source, strict_compiler};

    let folder = tempfile::tempdir().unwrap();
    let [object, program] = ["job.o", "job"].map(|name| folder.path().join(name));
    let about = |options: &[&str]| run(Command::new("pkg-config").args(options).arg("libzmq"));
    run(strict_compiler().arg("-c").arg(source("own_zmq.cc")).arg("-o").arg(&object));
    // The versions may be the same, but ours has no encryption.
    let expected = format!("{} curve 1 hello 7\n", about(&["--modversion"]).trim());
    let dependencies = about(&["--static", "--libs-only-l"]);

    for ours in ["-l:libpslite_rs.a", "-l:libpslite_rs.so"] {
        for theirs in ["-l:libzmq.a", "-l:libzmq.so"] {
            let build = built("build/libpslite_rs.so.0").with_file_name("");
            for libraries in [[ours, theirs], [theirs, ours]] {
                run(compiler()
                    .arg(&object)
                    .args([format!("-L{}", build.display()), format!("-Wl,-rpath,{}", build.display())])
                    .args(libraries)
                    .arg("-Wl,--as-needed")
                    .args(dependencies.split_whitespace().filter(|flag| *flag != "-lzmq"))
                    .args(["-pthread", "-ldl", "-o"])
                    .arg(&program));
                assert_eq!(run_zmq_job(&program), expected, "{libraries:?}");
            }
        }
    }
}

#[test]
fn the_c_example_needs_no_cxx_runtime_for_a_job_over_zmq() {
    let program = built("build/examples/sum");
    assert!(!run(Command::new("readelf").arg("--dynamic").arg(&program)).contains("libstdc++"));
    assert_sum_adds_over_zmq(&program);
    assert_libzmq_closes_on_exec(&built("build/libpslite_rs.a"));
}

#[test]
fn the_source_archive_keeps_the_defines_for_libzmq() {
    let folder = tempfile::tempdir().unwrap();
    let config = |root: &Path| fs::read_to_string(root.join(".cargo/config.toml")).unwrap();
    let ours = config(Path::new(ROOT));
    assert!(ours.contains("CLOEXEC"));
    assert!(config(&crate::dist::unpack_source(folder.path())).starts_with(&ours));
}

/// A cargo that builds nothing, and notes each build that it is asked for in `cargo.log`.
fn idle_cargo(parent: &Parent) -> PathBuf {
    let cargo = parent.path("cargo");
    let script = r#"#!/bin/sh
        [ "$1" = --version ] && exec echo cargo 999.0.0
        echo "$* [$CPPFLAGS$CXXFLAGS]" >>"$0.log""#;
    fs::write(&cargo, script).unwrap();
    fs::set_permissions(&cargo, fs::Permissions::from_mode(0o755)).unwrap();
    cargo
}

#[test]
fn make_builds_again_when_use_zmq_changes_and_keeps_the_programs_flags_from_libzmq() {
    let parent = Parent::new();
    let cargo = idle_cargo(&parent);
    for use_zmq in ["1", "1", "0", "0", "1"] {
        run(parent
            .make_in_ps_lite()
            .args(["target/make/release/stamp", "CXXFLAGS=-flto"])
            .envs([("USE_ZMQ", use_zmq), ("CPPFLAGS", "-DNDEBUG")])
            .env("CARGO", &cargo));
    }
    let log = fs::read_to_string(parent.path("cargo.log")).unwrap();
    let left_out: Vec<_> = log.lines().map(|build| build.contains("--no-default-features")).collect();
    assert_eq!(left_out, [false, true, false], "{log}");
    assert!(log.lines().all(|build| build.ends_with("[]")), "{log}");
}

#[test]
fn make_gives_one_reason_why_it_cannot_build_libzmq() {
    let parent = Parent::new();
    let cargo = idle_cargo(&parent);
    let make = |setting: &str| {
        let mut make = parent.make_in_ps_lite();
        make.args(["target/make/release/stamp", setting]).env("USE_ZMQ", "1").env("CARGO", &cargo);
        make
    };
    for value in ["", "2", "off", "0 1", "%"] {
        let complaint = refusal(&mut make(&format!("USE_ZMQ={value}")));
        assert!(complaint.contains(&format!("USE_ZMQ is \"{value}\", but must be 0 or 1")), "{complaint}");
    }
    for (setting, reason) in [("CXX=/no/c++", "'/no/c++' does not run"), ("CXX=true", "has no libstdc++.a")] {
        let complaint = refusal(&mut make(setting));
        assert!(complaint.contains(reason) && complaint.contains("USE_ZMQ=0"), "{complaint}");
        run(make(setting).arg("USE_ZMQ=0"));
    }
}
