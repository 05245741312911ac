//! Build files that expect ps-lite to have built ZeroMQ and Protocol Buffers.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::hooks::MAKE_CARGO_FOLDER;
use crate::job::assert_job_sums;
use crate::parent::Parent;
use crate::tools::{ROOT, compiler, refusal, run, source};

#[test]
fn a_makefile_that_links_the_dependencies_by_path_builds_jobs_that_load_none() {
    let parent = Parent::new();
    let _cargo = parent.borrow_cargo_folder(MAKE_CARGO_FOLDER);
    run(parent
        .command("make")
        .env("PROFILE", "dev")
        .args(["-j2", "-f"])
        .arg(source("make_parent/with_deps.mk")));
    for program in ["static", "shared", "searched"].map(|name| parent.path(name)) {
        assert_job_sums(&program);
        let dynamic = run(Command::new("readelf").arg("--dynamic").arg(&program));
        assert!(!dynamic.contains("libzmq") && !dynamic.contains("libprotobuf"), "{dynamic}");
    }
}

/// Makes one of the variables of `deps.mk` in `folder/deps`.
fn make_dependency(folder: &Path, variable: &str) -> Command {
    fs::write(folder.join("Makefile"), format!("include {ROOT}/make/deps.mk\nall: $({variable})\n")).unwrap();
    let mut make = Command::new("make");
    make.current_dir(folder).env_remove("MAKEFLAGS");
    make
}

#[test]
fn a_program_that_uses_a_dependency_itself_gets_the_systems() {
    for (variable, name) in [("PROTOBUF", "protobuf"), ("LZ4", "lz4"), ("CITYHASH", "cityhash")] {
        let folder = tempfile::tempdir().unwrap();
        let compile = |arguments: &[&str]| run(compiler().current_dir(&folder).args(arguments));
        fs::create_dir(folder.path().join("system")).unwrap();
        fs::write(folder.path().join("library.cc"), "int Answer() { return 0; }").unwrap();
        fs::write(folder.path().join("main.cc"), "int Answer(); int main() { return Answer(); }").unwrap();
        compile(&["-shared", "-fPIC", "library.cc", "-o", &format!("system/lib{name}.so")]);
        run(make_dependency(folder.path(), variable).arg("CXX=g++ -B$(CURDIR)/system"));
        compile(&["main.cc", &format!("deps/lib/lib{name}.a")]);
        run(&mut Command::new(folder.path().join("a.out")));
    }
}

#[test]
fn a_dependency_that_nothing_can_stand_in_for_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let complaint = refusal(make_dependency(folder.path(), "CITYHASH").arg("CXX=echo"));
    assert!(complaint.contains("downloads no cityhash. Install"), "{complaint}");
}

#[test]
fn a_real_library_is_neither_replaced_nor_hidden() {
    let folder = tempfile::tempdir().unwrap();
    let libraries = folder.path().join("deps/lib");
    fs::create_dir_all(&libraries).unwrap();
    fs::write(libraries.join("libprotobuf.a"), "!<arch>\n").unwrap();
    symlink("libzmq.so.5", libraries.join("libzmq.so")).unwrap();
    run(&mut make_dependency(folder.path(), "PROTOBUF"));
    assert_eq!(fs::read_to_string(libraries.join("libprotobuf.a")).unwrap(), "!<arch>\n");
    assert!(fs::read_to_string(libraries.join("libprotobuf.so")).unwrap().contains("deps/lib/libprotobuf.a"));
    assert!(!libraries.join("libzmq.so.5").exists(), "it has written through a link");
}
