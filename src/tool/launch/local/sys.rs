//! The calls that need `unsafe`.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::{mem, ptr};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{self, ForkResult, Pid};

/// Only for a process that has started no thread.
pub fn fork() -> nix::Result<ForkResult> {
    // SAFETY: the launcher forks before its first thread, so the child inherits no held lock.
    unsafe { unistd::fork() }
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// An inherited `SIG_IGN` would discard the children's statuses. A child that merely stops is no news.
pub fn hear_of_ended_children() -> nix::Result<()> {
    let action = SigAction::new(SigHandler::SigDfl, SaFlags::SA_NOCLDSTOP, SigSet::empty());
    // SAFETY: this installs no handler.
    unsafe { sigaction(Signal::SIGCHLD, &action) }.map(drop)
}

/// The command starts with no signal blocked, and is killed when the thread that spawns it ends.
pub fn tie_to_this_thread(command: &mut Command) {
    let parent = Pid::this();
    let prepare = move || -> io::Result<()> {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if Pid::parent() != parent {
            return Err(Errno::ESRCH.into());
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` makes only system calls, which are allowed between fork and exec.
    unsafe { command.pre_exec(prepare) };
}

/// Collects the given child or any, if it has ended. Unlike nix's `waitpid`, it knows real-time signals.
pub fn reap(child: Option<Pid>) -> nix::Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: the call writes only to `status`.
    let pid =
        Errno::result(unsafe { libc::waitpid(child.map_or(-1, Pid::as_raw), &mut status, libc::WNOHANG) })?;
    Ok(if pid == 0 { None } else { Some((Pid::from_raw(pid), ExitStatus::from_raw(status))) })
}
