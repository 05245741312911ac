//! The ways in which BytePS, MXNet and other projects build `3rdparty/ps-lite` as a part of themselves.

use std::fs;
use std::process::Command;

use crate::job::assert_job_sums;
use crate::parent::Parent;
use crate::tools::{ROOT, built, compiler, defined_symbols, refusal, run, source, strict_compiler};
use crate::zmq::{assert_has_no_libzmq, run_zmq_job};

pub const MAKE_CARGO_FOLDER: &str = "3rdparty/ps-lite/target/make";

fn configure(parent: &Parent, generator: &str) -> Command {
    let mut cmake = parent.command("cmake");
    cmake.args(["-S", ".", "-B", "build", "-G", generator, "-DPSLITE_PROFILE=dev"]);
    if !cfg!(feature = "zmq") {
        cmake.arg("-DPSLITE_USE_ZMQ=OFF");
    }
    cmake
}

fn build(parent: &Parent) -> Command {
    let mut cmake = parent.command("cmake");
    cmake.args(["--build", "build"]);
    cmake
}

#[test]
fn byteps_arguments_to_make_build_all_that_it_links() {
    let parent = Parent::new();
    let _cargo = parent.borrow_cargo_folder(MAKE_CARGO_FOLDER);
    run(parent
        .make_in_ps_lite()
        .envs([("PROFILE", "dev"), ("CXXFLAGS", "-O0")])
        .args(["ADD_CFLAGS=-D_GLIBCXX_USE_CXX11_ABI=0 ", "-j", "USE_RDMA=1", "USE_UCX=1"])
        .args(["UCX_PATH=/nowhere", "WGET=false -O ", "ZMQ_URL=file:///nowhere/zeromq.tar.gz"]));
    run(compiler()
        .current_dir(parent.ps_lite())
        .args(["-std=c++11", "-D_GLIBCXX_USE_CXX11_ABI=0", "-Iinclude", "../../job.cc"])
        .args(["build/libps.a", "deps/lib/libzmq.a", "-o", "../../job"]));
    assert_job_sums(&parent.path("job"));
}

#[test]
fn each_byteps_plugin_has_a_private_copy_of_the_library() {
    let folder = tempfile::tempdir().unwrap();
    let [script, first, second, host] =
        ["exports", "first.so", "second.so", "host"].map(|name| folder.path().join(name));
    fs::write(&script, "{ global: *byteps*; *PyInit*; *initc_lib*; local: *; };").unwrap();
    run(strict_compiler()
        .args(["-std=c++11", "-fPIC", "-shared"])
        .arg(format!("-Wl,--version-script={}", script.display()))
        .args([source("plugins/plugin.cc"), built("build/libps.a"), built("deps/lib/libzmq.a")])
        .arg("-o")
        .arg(&first));
    assert_eq!(defined_symbols(&first), ["byteps_get", "byteps_set"]);

    fs::copy(&first, &second).unwrap();
    run(strict_compiler().arg(source("plugins/host.cc")).args(["-ldl", "-o"]).arg(&host));
    assert_eq!(run(Command::new(host).args([first, second])), "1\n2\n");
}

#[test]
fn a_makefile_like_mxnets_builds_a_job_and_cleans_up() {
    let parent = Parent::new();
    let _cargo = parent.borrow_cargo_folder(MAKE_CARGO_FOLDER);
    let sources = parent.ps_lite_files();
    // MXNet's own arguments reach our make too.
    run(parent.command("make").env("PROFILE", "dev").args([
        "-j2",
        "CXX=env g++",
        "USE_DIST_KVSTORE=1",
        "USE_KEY32=0",
        "USE_CUDA=1",
        "DEBUG=1",
    ]));
    assert_job_sums(&parent.path("job"));

    run(parent.make_in_ps_lite().arg("clean"));
    assert_eq!(parent.ps_lite_files(), sources);
}

/// make with nothing but `ps.mk`, and so nothing else of ours within reach.
fn make_with_ps_mk() -> Command {
    let mut make = Command::new("make");
    make.current_dir("/").env_remove("MAKEFLAGS").arg(format!("--file={ROOT}/make/ps.mk"));
    make
}

#[test]
fn ps_mk_names_the_system_libraries_and_no_target() {
    let show = "--eval=show: ; @echo $(PS_LDFLAGS_A), $(PS_LDFLAGS_SO)";
    let flags = run(make_with_ps_mk().args(["--silent", show, "show"]));
    // This glibc may link without them, but none before 2.34 does.
    assert_eq!(flags, "-lpthread -ldl -lrt -lm, -lpthread -ldl -lrt -lm\n");
    let complaint = refusal(make_with_ps_mk().env("LC_ALL", "C"));
    assert!(complaint.contains("No targets"), "{complaint}");
}

#[test]
fn narrow_keys_are_refused_unless_mxnet_leaves_the_library_out() {
    let parent = Parent::new();
    for complaint in [
        refusal(parent.make_in_ps_lite().args(["ps", "USE_KEY32=1"])),
        refusal(make_with_ps_mk().args(["--eval=all: ;", "USE_KEY32=1", "USE_DIST_KVSTORE=1"])),
        refusal(configure(&parent, "Ninja").arg("-DUSE_KEY32=1")),
    ] {
        assert!(complaint.contains("64-bit keys only"), "{complaint}");
    }
    run(make_with_ps_mk().args(["--eval=all: ;", "USE_KEY32=1", "USE_DIST_KVSTORE=0"]));
}

#[test]
fn add_subdirectory_builds_a_job_and_leaves_the_sources_alone() {
    let parent = Parent::new();
    let _cargo = parent.borrow_cargo_folder("build/3rdparty/ps-lite/cargo");
    let sources = parent.ps_lite_files();
    run(&mut configure(&parent, "Unix Makefiles"));
    assert!(run(build(&parent).args(["--target", "pslite"])).contains("with cargo"));
    assert!(!run(&mut build(&parent)).contains("with cargo"), "cargo ran again for nothing");
    assert_job_sums(&parent.path("build/job"));
    if cfg!(feature = "zmq") {
        assert_eq!(run_zmq_job(&parent.path("build/job")), "11 22\n");
    }
    assert_eq!(parent.ps_lite_files(), sources);

    fs::write(parent.ps_lite().join("src/lib.rs"), "compile_error!(\"the edit was seen\");").unwrap();
    let complaint = refusal(&mut build(&parent));
    assert!(complaint.contains("the edit was seen"), "{complaint}");
}

#[test]
fn fetch_content_builds_a_job_from_a_git_url_without_libzmq() {
    let parent = Parent::new();
    let git = || {
        let mut git = parent.command("git");
        git.current_dir(parent.ps_lite()).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.org"]);
        git
    };
    run(git().args(["init", "--initial-branch=main"]));
    run(git().args(["add", "."]));
    run(git().args(["commit", "--message=Sources"]));

    let _cargo = parent.borrow_cargo_folder("cargo");
    run(configure(&parent, "Ninja")
        .arg(format!("-DGIT_URL=file://{}", parent.ps_lite().display()))
        .args(["-DPSLITE_CARGO_TARGET_DIR=cargo", "-DPSLITE_USE_ZMQ=OFF"]));
    run(&mut build(&parent));
    assert_has_no_libzmq(&parent.path("build/job"), &parent.path("build/libjob_library.so"));
    assert_job_sums(&parent.path("build/job"));
    assert!(!run(&mut build(&parent)).contains("with cargo"), "cargo ran again for nothing");
    let clone = parent.path("build/_deps/pslite_rs-src");
    assert_eq!(run(git().current_dir(clone).args(["status", "--porcelain"])), "");
}

#[test]
fn cmake_needs_no_cargo_beside_a_prebuilt_library() {
    let parent = Parent::new();
    fs::remove_file(parent.ps_lite().join("Cargo.toml")).unwrap();
    fs::create_dir(parent.ps_lite().join("prebuilt")).unwrap();
    fs::copy(built("build/libpslite_rs.a"), parent.ps_lite().join("prebuilt/libpslite_rs.a")).unwrap();
    let files = parent.ps_lite_files();
    run(configure(&parent, "Ninja").env("CARGO", "no-such-cargo"));
    run(&mut build(&parent));
    assert_job_sums(&parent.path("build/job"));
    run(build(&parent).args(["--target", "clean"]));
    assert_eq!(parent.ps_lite_files(), files);
}

#[test]
fn cmake_gives_one_reason_for_what_it_cannot_build() {
    let cases: [(&[&str], &str); 5] = [
        (&["-DPSLITE_CARGO=no-such-cargo"], "'no-such-cargo' is not on the PATH"),
        (&["-DPSLITE_PROFILE=fast"], r#"PSLITE_PROFILE is "fast""#),
        (&["-DPSLITE_USE_ZMQ=maybe"], r#"PSLITE_USE_ZMQ is "maybe""#),
        (&["-DCMAKE_SYSTEM_NAME=FreeBSD"], "Linux only"),
        (
            &["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=m68k"],
            "cannot be cross-compiled for m68k",
        ),
    ];
    for (options, reason) in cases {
        let complaint = refusal(configure(&Parent::new(), "Ninja").args(options));
        assert!(complaint.contains(reason), "{complaint}");
        assert_eq!(complaint.matches("CMake Error").count(), 1, "{complaint}");
    }
}

#[test]
fn cmake_does_not_overwrite_the_makefile() {
    let parent = Parent::new();
    let sources = parent.ps_lite_files();
    let complaint = refusal(parent.command("cmake").arg("."));
    assert!(complaint.contains("a build folder apart from its sources"), "{complaint}");
    assert_eq!(parent.ps_lite_files(), sources);
}
