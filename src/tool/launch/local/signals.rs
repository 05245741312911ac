//! Signals as events to wait for.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{self, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::sys;

/// After a fork, each process reads its own signals from it.
pub struct Signals(SignalFd);

impl Signals {
    pub fn take_over() -> nix::Result<Self> {
        let mut set = SigSet::from_iter([SIGCHLD, SIGINT, SIGTERM, SIGQUIT, SIGTSTP, SIGCONT]);
        // `nohup` ignores it so that the job outlives the terminal.
        if !sys::is_ignored(SIGHUP) {
            set.add(SIGHUP);
        }
        sys::hear_of_ended_children()?;
        set.thread_block()?;
        SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).map(Self)
    }

    /// The next signal and its sender. May return `None` before the limit.
    pub fn next(&self, limit: Option<Duration>) -> Option<(Signal, Pid)> {
        // Rounded up, or the last millisecond would be spent spinning.
        let timeout = |limit: Duration| {
            PollTimeout::try_from(limit.as_nanos().div_ceil(1_000_000)).unwrap_or(PollTimeout::MAX)
        };
        let _ = poll(
            &mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)],
            limit.map_or(PollTimeout::NONE, timeout),
        );
        let info = self.0.read_signal().ok()??;
        Some((Signal::try_from(info.ssi_signo as i32).ok()?, Pid::from_raw(info.ssi_pid as i32)))
    }
}
