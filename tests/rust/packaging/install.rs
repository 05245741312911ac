//! `make install`, and programs outside the checkout that build against what it installs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::conda;
use crate::examples::assert_sum_adds;
use crate::job::assert_job_sums;
use crate::tools::{ROOT, STRICT, compiler, make, refusal, run, source};

/// A consumer's sources, beside a prefix that is no longer where it was installed.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        run(make()
            .arg("install")
            .arg(format!("DESTDIR={}", site.path("stage").display()))
            .arg(format!("PREFIX={}", site.path("first place").display())));
        assert!(!site.path("first place").exists(), "DESTDIR was ignored");
        let staged = site.path("stage").join(site.path("first place").strip_prefix("/").unwrap());
        fs::rename(staged, site.path("prefix")).unwrap();
        for name in ["CMakeLists.txt", "job.cc"] {
            fs::copy(source("consumer").join(name), site.path(name)).unwrap();
        }
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn configure(&self, cmake: &Path, version: &str) -> Command {
        // An old CMake has no -S and -B.
        fs::create_dir_all(self.path("build")).unwrap();
        let mut cmake = Command::new(cmake);
        cmake.arg("..").current_dir(self.path("build"));
        cmake.arg(format!("-DCMAKE_PREFIX_PATH={}", self.path("prefix").display()));
        cmake.arg(format!("-DWANTED_VERSION={version}"));
        cmake
    }

    fn pkg_config(&self, options: &[&str]) -> String {
        let folder = self.path("prefix/lib/pkgconfig");
        run(Command::new("pkg-config").env("PKG_CONFIG_PATH", folder).args(options).arg("pslite_rs"))
    }

    fn needs_shared_library(&self, program: &str) -> bool {
        run(Command::new("readelf").arg("--dynamic").arg(self.path(program))).contains("[libpslite_rs.so.0]")
    }
}

fn assert_find_package_builds_jobs(cmake: &Path) {
    let site = Site::new();
    run(&mut site.configure(cmake, env!("CARGO_PKG_VERSION")));
    run(Command::new(cmake).arg("--build").arg(site.path("build")));
    for (program, shared) in [("build/static_job", false), ("build/shared_job", true)] {
        assert_eq!(site.needs_shared_library(program), shared, "{program}");
        assert_job_sums(&site.path(program));
    }
}

#[test]
fn find_package_builds_a_job_statically_and_shared() {
    assert_find_package_builds_jobs(Path::new("cmake"));
}

#[test]
fn find_package_works_with_the_oldest_cmake() {
    if conda::is_available() {
        assert_find_package_builds_jobs(&conda::install("cmake", &["cmake=3.10.2"]).join("bin/cmake"));
    }
}

#[test]
fn find_package_refuses_another_series() {
    let site = Site::new();
    for version in ["0.0.1", "999"] {
        let complaint = refusal(&mut site.configure(Path::new("cmake"), version));
        assert!(complaint.contains(concat!("version: ", env!("CARGO_PKG_VERSION"))), "{complaint}");
    }
}

#[test]
fn pkg_config_builds_a_job() {
    let site = Site::new();
    assert_eq!(site.pkg_config(&["--modversion"]).trim(), env!("CARGO_PKG_VERSION"));
    run(compiler()
        .arg("-std=c++11")
        .arg(site.path("job.cc"))
        .args(site.pkg_config(&["--cflags", "--libs"]).split_whitespace())
        .arg("-o")
        .arg(site.path("job")));
    assert!(site.needs_shared_library("job"));
    assert_job_sums(&site.path("job"));
}

#[test]
fn pkg_config_builds_a_c_program_statically_and_shared() {
    let site = Site::new();
    fs::copy(Path::new(ROOT).join("examples/sum.c"), site.path("sum.c")).unwrap();
    let shared_flags = site.pkg_config(&["--cflags", "--libs"]);
    let static_flags =
        site.pkg_config(&["--cflags", "--libs", "--static"]).replace("-lpslite_rs", "-l:libpslite_rs.a");
    for (flags, shared) in [(shared_flags, true), (static_flags, false)] {
        run(Command::new("gcc")
            .args(STRICT)
            .args(["-std=c99", "-pedantic", "sum.c", "-o", "sum"])
            .args(flags.split_whitespace())
            .current_dir(site.path("")));
        assert_eq!(site.needs_shared_library("sum"), shared);
        assert_sum_adds(&site.path("sum"));
    }
}

#[test]
fn installing_again_replaces_our_dmlc_headers_but_not_dmlc_cores() {
    let site = Site::new();
    let header = site.path("prefix/include/dmlc/logging.h");
    let ours = fs::read_to_string(&header).unwrap();
    let theirs = "// dmlc-core\n";
    for (before, after) in [(format!("{ours}// older\n"), ours.as_str()), (theirs.to_owned(), theirs)] {
        fs::write(&header, before).unwrap();
        run(make().arg("install").arg(format!("PREFIX={}", site.path("prefix").display())));
        assert_eq!(fs::read_to_string(&header).unwrap(), after);
    }
}
