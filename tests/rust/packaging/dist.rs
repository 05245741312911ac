//! The archives of `make dist`, on machines that have no network, no Rust, or nothing recent.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::conda;
use crate::examples::{assert_regression_converges, assert_sum_adds};
use crate::job::assert_job_sums;
use crate::libraries::assert_imports_no_cxx;
use crate::tools::{QUICK_CARGO, ROOT, STRICT, defined_symbols, make, refusal, run, source};
use crate::zmq::{assert_libzmq_closes_on_exec, assert_sum_adds_over_zmq, run_zmq_job};

const NAME: &str = concat!("pslite_rs-", env!("CARGO_PKG_VERSION"));

/// The folder into which `target` has packed.
fn pack(target: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(target);
    run(Command::new("rm").arg("-rf").arg(&folder));
    run(make().arg(target).arg(format!("DIST_DIR={}", folder.display())));
    folder
}

/// Moved to where a consumer keeps it, below a folder with a space in its name.
fn unpack(folder: &Path, name: &str, into: &Path) -> PathBuf {
    run(Command::new("tar").arg("-xf").arg(folder.join(format!("{name}.tar.gz"))).current_dir(into));
    let root = into.join("third party/ps-lite");
    fs::create_dir_all(root.parent().unwrap()).unwrap();
    fs::rename(into.join(name), &root).unwrap();
    root
}

pub fn unpack_source(into: &Path) -> PathBuf {
    static PACKED: LazyLock<PathBuf> = LazyLock::new(|| pack("dist-source"));
    unpack(&PACKED, NAME, into)
}

fn unpack_binary(into: &Path) -> PathBuf {
    static PACKED: LazyLock<PathBuf> = LazyLock::new(|| pack("dist"));
    unpack(&PACKED, &format!("{NAME}-linux-x86_64"), into)
}

/// With none of the settings of the make that runs the tests.
pub fn make_in(root: &Path) -> Command {
    let mut command = Command::new("make");
    command.current_dir(root).env_clear().env("PATH", env::var_os("PATH").unwrap());
    command
}

/// `toolchain` has `bin/cargo` and `bin/rustc`.
fn assert_source_archive_builds_offline(toolchain: &Path, profile: &str) {
    let folder = tempfile::tempdir().unwrap();
    let root = unpack_source(folder.path());
    run(make_in(&root)
        .args(["build/examples/sum", &format!("PROFILE={profile}")])
        .envs([("CARGO", toolchain.join("bin/cargo")), ("RUSTC", toolchain.join("bin/rustc"))])
        .env("CARGO_HOME", folder.path().join("empty"))
        .env("CARGO_NET_OFFLINE", "true")
        .env("USE_ZMQ", if cfg!(feature = "zmq") { "1" } else { "0" })
        .envs([("CXXFLAGS", "-flto"), ("HOST_CXXFLAGS", "-DANOTHER_CRATE")])
        .envs(QUICK_CARGO));
    assert_sum_adds(&root.join("build/examples/sum"));
    assert_sum_adds_over_zmq(&root.join("build/examples/sum"));
    assert_libzmq_closes_on_exec(&root.join("build/libpslite_rs.a"));
    assert_imports_no_cxx(&root.join("build/libpslite_rs.a"));
}

#[test]
#[ignore = "packing and building take minutes: run `make test-dist`"]
fn the_source_archive_builds_offline() {
    let toolchain = run(Command::new("rustc").args(["--print", "sysroot"]));
    assert_source_archive_builds_offline(Path::new(toolchain.trim()), "dev");
}

#[test]
#[ignore = "fetches a second Rust and makes an optimised build: run `make test-dist`"]
fn the_source_archive_builds_offline_with_the_oldest_rust() {
    if conda::is_available() {
        let toolchain = conda::install("rust", &[concat!("rust=", env!("CARGO_PKG_RUST_VERSION"))]);
        assert_source_archive_builds_offline(&toolchain, "release");
    }
}

/// GCC 7.3 and binutils 2.33, making programs that run on glibc 2.17 whatever this machine has.
struct OldToolchain {
    bin: PathBuf,
    sysroot: PathBuf,
}

impl OldToolchain {
    fn new() -> Self {
        // Apart, because this GCC's package rules out every sysroot but the 2.12 that it comes with.
        let bin = conda::install("gcc", &["gxx_impl_linux-64=7.3.0"]).join("bin");
        let glibc = conda::install("glibc", &["sysroot_linux-64=2.17"]);
        Self { bin, sysroot: glibc.join("x86_64-conda-linux-gnu/sysroot") }
    }

    fn command_line(&self, compiler: &str) -> [String; 4] {
        let sysroot = self.sysroot.display();
        [
            format!("{}/x86_64-conda_cos6-linux-gnu-{compiler}", self.bin.display()),
            format!("--sysroot={sysroot}"),
            format!("-Wl,--dynamic-linker={sysroot}/lib64/ld-2.17.so"),
            // Unlike the newer kind of run path, this one also holds for the libraries of libraries.
            format!("-Wl,--disable-new-dtags,-rpath,{sysroot}/lib64"),
        ]
    }

    fn compiler(&self) -> Command {
        let [program, arguments @ ..] = self.command_line("g++");
        let mut command = Command::new(program);
        command.args(arguments).args(STRICT);
        command
    }

    /// A make that has no other compiler, and no cargo.
    fn make(&self, root: &Path) -> Command {
        let quoted = |compiler| self.command_line(compiler).map(|word| format!("'{word}'")).join(" ");
        let mut command = make_in(root);
        command.args([format!("CC={}", quoted("gcc")), format!("CXX={}", quoted("g++"))]);
        command.args(["CARGO=/no/cargo", "CXXFLAGS=-O0"]);
        command
    }

    #[track_caller]
    fn assert_loads_old_glibc(&self, program: &Path) {
        let loaded = run(Command::new(program).env_clear().env("LD_TRACE_LOADED_OBJECTS", "1"));
        assert!(loaded.contains(&format!("{}/lib64/libc.so.6", self.sysroot.display())), "{loaded}");
    }
}

#[test]
#[ignore = "packing and building take minutes: run `make test-dist`"]
fn the_binary_archive_builds_and_runs_with_glibc_2_17_and_gcc_7() {
    if !conda::is_available() {
        return;
    }
    let (folder, old) = (tempfile::tempdir().unwrap(), OldToolchain::new());
    let root = unpack_binary(folder.path());
    run(old.make(&root).arg("ps"));
    run(old.make(&root).arg("clean"));
    assert!(!root.join("build").exists());
    run(&mut old.make(&root));
    run(old.make(&root).arg("examples"));

    let (benchmark, regression) =
        (root.join("tests/test_benchmark"), root.join("build/examples/logistic_regression"));
    old.assert_loads_old_glibc(&benchmark);
    old.assert_loads_old_glibc(&regression);
    assert_regression_converges(&regression);
    assert_sum_adds(&root.join("build/examples/sum"));
    assert_sum_adds_over_zmq(&root.join("build/examples/sum"));
    let report = run(Command::new("timeout")
        .args(["--signal=KILL", "120"])
        .arg(root.join("tests/test_ipc_benchmark"))
        .args(["100000", "1"])
        .env_clear());
    assert!(report.contains(" shm (") && report.contains("Verified goodput"), "{report}");

    // As BytePS links its plugins: before glibc 2.34 that takes libraries which it does not name.
    let (plugin, program) = (folder.path().join("plugin.so"), folder.path().join("job"));
    run(old
        .compiler()
        .args(["-std=c++11", "-Iinclude", "-fPIC", "-shared", "-Wl,-z,defs"])
        .arg(source("consumer/job.cc"))
        .args(["build/libps.a", "deps/lib/libzmq.a", "-o"])
        .arg(&plugin)
        .current_dir(&root));
    run(old.compiler().arg(&plugin).arg("-o").arg(&program));
    assert_job_sums(&program);
}

#[test]
#[ignore = "packing and building take minutes: run `make test-dist`"]
fn the_binary_archive_installs_a_shared_library_for_glibc_2_17() {
    if !conda::is_available() {
        return;
    }
    let (folder, old) = (tempfile::tempdir().unwrap(), OldToolchain::new());
    let (root, prefix) = (unpack_binary(folder.path()), folder.path().join("prefix"));
    run(old.make(&root).arg("install").arg(format!("PREFIX={}", prefix.display())));

    let library = prefix.join("lib/libpslite_rs.so");
    assert_eq!(defined_symbols(&library), defined_symbols(&Path::new(ROOT).join("build/libpslite_rs.so")));
    assert_imports_no_cxx(&library);
    assert_libzmq_closes_on_exec(&library);
    let dynamic = run(Command::new("readelf").arg("--dynamic").arg(&library));
    assert!(dynamic.contains("[libpslite_rs.so.0]") && dynamic.contains("NODELETE"), "{dynamic}");
    assert!(!dynamic.contains("PATH)"), "it names a folder of this machine: {dynamic}");

    let flags = run(Command::new("pkg-config").env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")).args([
        "--cflags",
        "--libs",
        concat!("pslite_rs = ", env!("CARGO_PKG_VERSION")),
    ]));
    let program = folder.path().join("job");
    run(old.compiler().arg(source("consumer/job.cc")).args(flags.split_whitespace()).arg("-o").arg(&program));
    old.assert_loads_old_glibc(&program);
    assert_job_sums(&program);
    if cfg!(feature = "zmq") {
        assert_eq!(run_zmq_job(&program), "11 22\n");
    }
}

#[test]
#[ignore = "packing and building take minutes: run `make test-dist`"]
fn the_binary_archive_links_with_this_machines_compiler_and_glibc() {
    if conda::is_available() {
        let folder = tempfile::tempdir().unwrap();
        let root = unpack_binary(folder.path());
        run(make_in(&root).arg("build/examples/sum"));
        assert_sum_adds(&root.join("build/examples/sum"));
        assert_sum_adds_over_zmq(&root.join("build/examples/sum"));
    }
}

#[test]
#[ignore = "packing and building take minutes: run `make test-dist`"]
fn the_binary_archive_has_the_licences_and_no_rust() {
    if !conda::is_available() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let root = unpack_binary(folder.path());
    let files = run(Command::new("find").arg(".").current_dir(&root));
    for part in ["./src\n", "./CMakeLists.txt", "./LICENSE", "/licenses/rust-std/", "/licenses/nix-"] {
        assert!(files.contains(part), "no {part} in {files}");
    }
    for part in ["COPYING", "COPYING.LESSER", "LICENSE-sha1", "NOTICE", "source.tar.gz"] {
        let part = format!("/licenses/libzmq/{part}\n");
        assert_eq!(files.contains(&part), cfg!(feature = "zmq"), "{part} in {files}");
    }
    if cfg!(feature = "zmq") {
        let mut cmake = Command::new("cmake");
        cmake.args(["-S", ".", "-B", "cmake-build", "-DPSLITE_USE_ZMQ=OFF"]).current_dir(&root);
        for complaint in [refusal(make_in(&root).arg("USE_ZMQ=0")), refusal(&mut cmake)] {
            assert!(complaint.contains("have libzmq in them"), "{complaint}");
        }
    }
    assert!(!files.contains(".rs\n") && !files.contains("Cargo."), "{files}");
    for target in ["test", "dist-source"] {
        let complaint = refusal(make_in(&root).arg(target));
        assert!(complaint.contains("Use the source archive"), "{complaint}");
    }
}

#[test]
fn packing_refuses_a_folder_that_is_no_sysroot() {
    let folder = tempfile::tempdir().unwrap();
    let complaint = refusal(
        Command::new(format!("{ROOT}/scripts/link-shared.sh"))
            .args(["libpslite_rs.a", ".", "out.so"])
            .current_dir(&folder),
    );
    assert!(complaint.contains("'.' is not a sysroot"), "{complaint}");
}
