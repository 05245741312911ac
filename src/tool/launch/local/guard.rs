//! The process that the user started. It passes signals on, and ends the job if the supervisor is killed.

use std::process::ExitStatus;
use std::thread;
use std::time::Instant;

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::{ForkResult, Pid, setsid};

use super::family::{KILL_INTERVAL, KILL_PATIENCE, descendants};
use super::signals::Signals;
use super::{sys, verdict};
use crate::tool::error::{Error, Result};

/// Calls `supervise` in a child, with the guard's pid. Both processes return the job's exit status.
pub fn run(signals: &Signals, supervise: impl FnOnce(Pid) -> Result<u8>) -> Result<u8> {
    let refused = |cause| Error::system("start the job's supervisor", cause);
    // A shell may have left children here before its exec, such as the `tee` of `> >(tee log)`.
    let inherited: Vec<_> = descendants(&[]).iter().map(|process| process.pid).collect();
    let guard = Pid::this();
    prctl::set_child_subreaper(true).map_err(refused)?;
    match sys::fork().map_err(refused)? {
        ForkResult::Child => {
            // So a signal to the guard's group arrives once, through the guard, and SIGKILL does not hit both.
            setsid().map_err(refused)?;
            prctl::set_child_subreaper(true).map_err(refused)?;
            // The supervisor looks at its parent whenever it wakes.
            prctl::set_pdeathsig(Signal::SIGCHLD).map_err(refused)?;
            supervise(guard)
        }
        ForkResult::Parent { child } => {
            let status = pass_signals_until_end(signals, child);
            if status.code().is_some() {
                return Ok(verdict::as_a_shell_reports(status));
            }
            kill_descendants(&inherited);
            Err(verdict::blame(format_args!("the job's supervisor (pid {child})"), status))
        }
    }
}

fn pass_signals_until_end(signals: &Signals, supervisor: Pid) -> ExitStatus {
    loop {
        match signals.next(None) {
            None | Some((Signal::SIGCHLD, _)) => {
                while let Ok(Some((pid, status))) = sys::reap(None) {
                    if pid == supervisor {
                        return status;
                    }
                }
            }
            Some((signal, _)) => {
                let _ = kill(supervisor, signal);
                if signal == Signal::SIGTSTP {
                    let _ = raise(Signal::SIGSTOP);
                }
            }
        }
    }
}

fn kill_descendants(spared: &[Pid]) {
    let deadline = Instant::now() + KILL_PATIENCE;
    loop {
        while let Ok(Some(_)) = sys::reap(None) {}
        let left = descendants(spared);
        if left.is_empty() || Instant::now() > deadline {
            return;
        }
        for process in left {
            let _ = kill(process.pid, Signal::SIGKILL);
        }
        thread::sleep(KILL_INTERVAL);
    }
}
