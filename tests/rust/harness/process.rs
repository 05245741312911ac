//! One child process: what it has printed, signals, and how it ends.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::{fs, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgid};
use tempfile::TempDir;

use super::output::{Output, Printed, Text};
use super::waiting::eventually;

/// How many of a process's last lines a failed test shows.
const SHOWN_LINES: usize = 1000;

/// A child that leads a process group, as a shell's command does. Dropping it kills the group, and shows the output
/// if the test has failed.
pub struct Process {
    name: String,
    child: Child,
    output: Arc<Output>,
    folder: Option<TempDir>,
}

/// Has the child die with the thread that starts it, leave no core file, and inherit only the standard descriptors.
fn confine() -> io::Result<()> {
    // SAFETY: these system calls change only the calling process, and may be made after a fork.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
    }
    Ok(())
}

/// The letter that `ps` shows for a process, unless it has ended.
pub fn state_of(pid: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !matches!(state, 'Z' | 'X'))
}

impl Process {
    /// A command that names no working folder gets a temporary one.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self::start_redirected(command, |_| ())
    }

    /// Runs a command to its end, which must come with this exit code.
    #[track_caller]
    pub fn run(command: &mut Command, code: i32) -> Self {
        let mut process = Self::start(command);
        process.expect_exit(code);
        process
    }

    /// Starts a command once `redirect` has replaced some of its standard streams.
    #[track_caller]
    pub fn start_redirected(command: &mut Command, redirect: impl FnOnce(&mut Command)) -> Self {
        match Self::try_start(command, redirect) {
            Ok(process) => process,
            Err(error) => panic!("cannot run {command:?}: {error}"),
        }
    }

    /// Starts a command that the host may forbid. `redirect` may replace some of the standard streams.
    pub fn try_start(command: &mut Command, redirect: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let mut folder = None;
        if command.get_current_dir().is_none() {
            let path = folder.insert(TempDir::new()?).path();
            command.current_dir(path).env("TMPDIR", path);
        }
        let (output, [stdout, stderr]) = Output::new();
        redirect(command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).process_group(0));
        // SAFETY: `confine` makes only system calls.
        let child = unsafe { command.pre_exec(confine) }.spawn();
        // Otherwise the command would keep the pipes open.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let name = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        Ok(Self { name, child: child?, output, folder })
    }

    /// Replaces the command line as its name in a failed test's messages.
    pub fn named(mut self, name: String) -> Self {
        self.name = name;
        self
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// The path of a file in its temporary folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.as_ref().expect("the command has named its own folder").path().join(name)
    }

    pub fn stdout(&self) -> Text {
        self.output.printed().stdout.text()
    }

    pub fn stdout_bytes(&self) -> Vec<u8> {
        self.output.printed().stdout.bytes.clone()
    }

    pub fn stderr(&self) -> Text {
        self.output.printed().stderr.text()
    }

    /// The lines so far, of either stream, that hold `text`.
    pub fn lines_with(&self, text: &str) -> Vec<String> {
        self.output.printed().lines.iter().filter(|line| line.contains(text)).cloned().collect()
    }

    /// The errors that the library has logged so far.
    pub fn errors(&self) -> Vec<String> {
        self.lines_with("] error: ")
    }

    /// Waits for the first line, of either stream, that holds `text`.
    #[track_caller]
    pub fn await_line(&self, text: &str) -> String {
        self.await_match(&format!("{text:?}"), |line| line.contains(text))
    }

    /// Waits for the first line that holds the first text, and expects it to hold the other texts too.
    #[track_caller]
    pub fn expect_line(&self, texts: &[&str]) {
        let line = self.await_line(texts[0]);
        for text in texts {
            assert!(line.contains(text), "{line:?} lacks {text:?}");
        }
    }

    /// Waits for the first line that `matches`. `wanted` describes it, in case it never comes.
    #[track_caller]
    pub fn await_match(&self, wanted: &str, matches: impl Fn(&str) -> bool) -> String {
        let find = |printed: &Printed| printed.lines.iter().find(|line| matches(line)).cloned();
        self.await_printed(wanted, |printed| find(printed).is_some());
        find(&self.output.printed()).unwrap()
    }

    /// Waits until standard output has `text` so many times, whether or not in whole lines.
    #[track_caller]
    pub fn await_stdout(&self, text: &str, times: usize) {
        let wanted = format!("{text:?} {times} times on standard output");
        self.await_printed(&wanted, |printed| printed.stdout.text().matches(text).count() >= times);
    }

    /// Waits until standard error has `text` so many times, whether or not in whole lines.
    #[track_caller]
    pub fn await_stderr(&self, text: &str, times: usize) {
        let wanted = format!("{text:?} {times} times on standard error");
        self.await_printed(&wanted, |printed| printed.stderr.text().matches(text).count() >= times);
    }

    #[track_caller]
    fn await_printed(&self, wanted: &str, is_enough: impl Fn(&Printed) -> bool) {
        assert!(self.output.wait_until(is_enough), "{} has not printed {wanted}", self.name);
    }

    /// Sends it an empty line, which lets one `AwaitCue` of a conformance case return.
    #[track_caller]
    pub fn cue(&self) {
        let sent = self.child.stdin.as_ref().unwrap().write_all(b"\n");
        assert!(sent.is_ok(), "{} has ended before its cue", self.name);
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Kills the process, and spares the rest of its group.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
    }

    /// Stops the process, and returns when every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        let status = waitpid(self.pid(), Some(WaitPidFlag::WUNTRACED));
        assert!(matches!(status, Ok(WaitStatus::Stopped(..))), "{} has not stopped: {status:?}", self.name);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// The other living processes of its group.
    pub fn followers(&self) -> Vec<Pid> {
        if killpg(self.pid(), None).is_err() {
            return Vec::new();
        }
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
        pids.filter(|&pid| {
            pid != self.pid() && getpgid(Some(pid)) == Ok(self.pid()) && state_of(pid).is_some()
        })
        .collect()
    }

    /// Waits for the process alone, so that a test can see what it has left behind at that moment.
    #[track_caller]
    pub fn await_own_exit(&mut self) -> ExitStatus {
        eventually(&format!("{} exits", self.name), || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Waits until the process has exited, its output has ended and its group is empty.
    #[track_caller]
    pub fn await_end(&mut self) -> ExitStatus {
        assert!(self.output.wait_until(Printed::has_ended), "{} has not ended", self.name);
        let status = self.await_own_exit();
        eventually(&format!("the children of {} end", self.name), || self.followers().is_empty());
        status
    }

    #[track_caller]
    pub fn expect_exit(&mut self, code: i32) -> &Self {
        let status = self.await_end();
        assert_eq!(status.code(), Some(code), "{} ended with {status}", self.name);
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let status = self.child.try_wait();
        // The id of a group that has ended may be another's by now.
        if matches!(status, Ok(None)) || !self.followers().is_empty() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
        if thread::panicking() {
            let state = status.ok().flatten().map_or("still running".into(), |status| status.to_string());
            let lines = self.lines_with("");
            let shown = lines[lines.len().saturating_sub(SHOWN_LINES)..].iter();
            let shown: String = shown.map(|line| format!("{line:.2000}\n")).collect();
            eprint!("--- {} (pid {}, {state})\n{shown}", self.name, self.pid());
        }
    }
}
