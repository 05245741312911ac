//! A project outside the checkout, with a copy of the sources at `3rdparty/ps-lite`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::fcntl::{Flock, FlockArg};
use tempfile::TempDir;

use crate::tools::{QUICK_CARGO, ROOT, run, source};
use crate::zmq::share_libzmq;

pub struct Parent(TempDir);

impl Parent {
    /// The copy has nothing built in it, as in BytePS's source package.
    pub fn new() -> Self {
        let parent = Self(tempfile::Builder::new().prefix("a parent").tempdir().unwrap());
        fs::create_dir_all(parent.ps_lite()).unwrap();
        let left_out = [".git", "build", "deps", "target", env!("CARGO_TARGET_TMPDIR")];
        let sources = fs::read_dir(ROOT)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|entry| !left_out.iter().any(|path| Path::new(ROOT).join(path).starts_with(entry)));
        // With their times, so that cargo need not compile each copy.
        run(Command::new("cp").args(["-R", "--preserve=timestamps"]).args(sources).arg(parent.ps_lite()));
        run(parent.make_in_ps_lite().arg("clean"));
        let own = ["consumer/job.cc", "cmake_parent/CMakeLists.txt", "make_parent/Makefile"];
        run(Command::new("cp").args(own.map(source)).arg(parent.0.path()));
        parent
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn ps_lite(&self) -> PathBuf {
        self.path("3rdparty/ps-lite")
    }

    /// A program to run in the parent's folder, untouched by the make and cargo that run the tests.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).envs(QUICK_CARGO);
        for inherited in ["MAKEFLAGS", "MFLAGS", "MAKELEVEL", "CARGO_TARGET_DIR", "PROFILE"] {
            command.env_remove(inherited);
        }
        command
    }

    pub fn make_in_ps_lite(&self) -> Command {
        let mut make = self.command("make");
        make.current_dir(self.ps_lite());
        make
    }

    /// Links `folder` to the one in which cargo builds for all these tests, so that the dependencies are
    /// compiled once. It is this test's alone until the result is dropped.
    #[must_use]
    pub fn borrow_cargo_folder(&self, folder: &str) -> Flock<File> {
        let shared = Path::new(env!("CARGO_TARGET_TMPDIR")).join("parents");
        fs::create_dir_all(&shared).unwrap();
        let lock = Flock::lock(File::open(&shared).unwrap(), FlockArg::LockExclusive).unwrap();
        share_libzmq(self.0.path());
        fs::create_dir_all(self.path(folder).parent().unwrap()).unwrap();
        symlink(shared, self.path(folder)).unwrap();
        lock
    }

    /// Each file of the copy, with the time of its last change.
    pub fn ps_lite_files(&self) -> BTreeSet<String> {
        let listing =
            run(Command::new("find").arg(self.ps_lite()).args(["-type", "f", "-printf", "%P %T@\n"]));
        listing.lines().map(str::to_owned).collect()
    }
}
