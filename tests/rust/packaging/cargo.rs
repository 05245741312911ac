//! The crate as another crate's dependency, and a cargo that cannot build it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::dist::{make_in, unpack_source};
use crate::examples::{assert_sum_adds, assert_sum_adds_beside_cxx};
use crate::tools::{QUICK_CARGO, ROOT, refusal, run};
use crate::zmq::{assert_sum_adds_over_zmq, share_libzmq};

const FINDS_THE_HEADERS: &str = r#"
    fn main() {
        let include = std::env::var("DEP_PSLITE_RS_INCLUDE").unwrap();
        assert!(std::path::Path::new(&include).join("ps/c_api.h").is_file(), "{include}");
    }
"#;

#[test]
fn the_rust_example_builds_with_the_crate_as_a_git_dependency() {
    let folder = tempfile::tempdir().unwrap();
    let (repository, user) = (unpack_source(folder.path()), folder.path().join("user"));
    for arguments in
        [&["init"][..], &["add", ":!vendor", ":!.cargo"], &["commit", "--no-gpg-sign", "--message=Start"]]
    {
        run(Command::new("git")
            .args(["-c", "user.name=test", "-c", "user.email=test@localhost"])
            .args(arguments)
            .current_dir(&repository));
    }

    let manifest = format!(
        r#"package = {{ name = "user", edition = "2024" }}
           lib.crate-type = ["cdylib"]
           dependencies.pslite_rs.git = "file://{}"
           dependencies.pslite_rs.default-features = {}"#,
        repository.display().to_string().replace(' ', "%20"),
        cfg!(feature = "zmq")
    );
    fs::create_dir_all(user.join("src")).unwrap();
    fs::write(user.join("Cargo.toml"), manifest).unwrap();
    fs::write(user.join("src/lib.rs"), "pub use pslite_rs::Node;").unwrap();
    fs::copy(Path::new(ROOT).join("examples/sum.rs"), user.join("src/main.rs")).unwrap();
    fs::write(user.join("build.rs"), FINDS_THE_HEADERS).unwrap();
    share_libzmq(&user);
    // With the vendored crates and a home of its own, it needs no network and leaves no clone behind.
    run(Command::new(env!("CARGO"))
        .args(["build", "--target-dir=target", "--config"])
        .arg(repository.join(".cargo/config.toml"))
        .env("CARGO_HOME", folder.path().join("home"))
        .envs(QUICK_CARGO)
        .current_dir(&user));

    assert_sum_adds(&user.join("target/debug/user"));
    assert_sum_adds_beside_cxx(&user.join("target/debug/user"));
    assert_sum_adds_over_zmq(&user.join("target/debug/user"));
    let dynamic = run(Command::new("readelf").arg("--dynamic").arg(user.join("target/debug/libuser.so")));
    assert!(!dynamic.contains("libpslite_rs"), "the user's library has our link options: {dynamic}");
}

#[test]
fn a_missing_broken_or_old_cargo_is_one_message() {
    let folder = tempfile::tempdir().unwrap();
    let root = unpack_source(folder.path());
    let cargo = root.join("cargo");
    for (script, cause) in [
        (None, "is not on the PATH"),
        (Some("echo 'error: rustup could not choose a version' >&2; exit 1"), "--version' fails"),
        (Some("echo 'cargo 1.87.0 (99624be96 2025-05-06)'"), "is version 1.87.0, which is too old"),
        (Some("echo 'cargo 1.9.0'"), "is version 1.9.0, which is too old"),
    ] {
        if let Some(script) = script {
            fs::write(&cargo, format!("#!/bin/sh\n{script}\n")).unwrap();
            fs::set_permissions(&cargo, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let complaint = refusal(make_in(&root).args(["-j", "libs", "CARGO=./cargo"]));
        let lines: Vec<_> = complaint.lines().filter(|line| !line.starts_with("make")).collect();
        let advice = concat!("Install Rust ", env!("CARGO_PKG_RUST_VERSION"), " or later");
        assert!(matches!(lines[..], [line] if line.contains(cause) && line.contains(advice)), "{complaint}");
    }
}
