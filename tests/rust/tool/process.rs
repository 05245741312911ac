//! Runs a command and watches what it writes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Ample on a loaded host.
const PATIENCE: Duration = Duration::from_secs(55);

pub fn built(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("build").join(name);
    assert!(path.exists(), "{} is missing: run `make all test-programs`", path.display());
    path
}

/// With no input, and only `PATH` in its environment.
pub fn isolated(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).stdin(Stdio::null());
    command
}

pub fn pslite(words: &str) -> Command {
    let mut command = isolated(built("pslite"));
    command.args(words.split_whitespace());
    command
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The letter that `ps` shows, unless the process has ended.
pub fn state_of(pid: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !matches!(state, 'Z' | 'X'))
}

/// It runs in a folder of its own. Dropping it kills it, and shows its errors if the test has failed.
pub struct Process {
    pub child: Child,
    folder: TempDir,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_redirected(command, |_| ())
    }

    pub fn start_redirected(command: &mut Command, redirect: impl FnOnce(&mut Command)) -> Self {
        let folder = TempDir::new().unwrap();
        let file = |name| File::create(folder.path().join(name)).unwrap();
        command
            .current_dir(&folder)
            .env("TMPDIR", folder.path())
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        redirect(command);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        // The command would keep a pipe open.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Self { child, folder }
    }

    #[track_caller]
    pub fn run(command: &mut Command, status: i32) -> Self {
        let mut process = Self::start(command);
        process.expect_exit(status);
        process
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// After `SIGSTOP`, it returns only when every thread has stopped.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
        if signal == Signal::SIGSTOP {
            let status = waitpid(self.pid(), Some(WaitPidFlag::WUNTRACED));
            assert!(matches!(status, Ok(WaitStatus::Stopped(..))), "{status:?}");
        }
    }

    #[track_caller]
    pub fn expect_exit(&mut self, status: i32) {
        eventually("the command ends", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(status));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Of a file in its folder, such as `stdout`. One that does not exist yet is empty.
    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn sorted_lines(&self, name: &str) -> Vec<String> {
        let mut lines: Vec<_> = self.text(name).lines().map(String::from).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn await_text(&self, name: &str, text: &str, times: usize) {
        eventually(&format!("{name} has {text:?} {times} times"), || {
            self.text(name).matches(text).count() >= times
        });
    }

    /// Standard output has a line that holds all the texts.
    #[track_caller]
    pub fn expect_line(&self, texts: &[&str]) {
        let stdout = self.text("stdout");
        let has_all = |line: &str| texts.iter().all(|text| line.contains(text));
        assert!(stdout.lines().any(has_all), "no line has {texts:?}:\n{stdout}");
    }

    /// The tool has printed one error, which holds all the texts.
    #[track_caller]
    pub fn expect_error(&self, texts: &[&str]) {
        let stderr = self.text("stderr");
        let errors: Vec<_> = stderr.lines().filter(|line| line.starts_with("pslite: error: ")).collect();
        assert_eq!(errors.len(), 1);
        for text in texts {
            assert!(errors[0].contains(text), "the error lacks {text:?}");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- standard error\n{:.4000}", self.text("stderr"));
        }
    }
}
