//! Waiting for descriptors, other threads and short delays.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::{Guarded, reserve_standard_descriptors};

/// Sleeps until a descriptor is readable, the limit passes or a signal arrives. Says which are readable.
pub(crate) fn wait_readable<const N: usize>(
    descriptors: [BorrowedFd<'_>; N],
    limit: Option<Duration>,
) -> [bool; N] {
    let mut watched = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
    // Callers look again after any return, so an interruption needs no handling.
    let _ = ppoll(&mut watched, limit.map(Into::into), None);
    watched.map(|entry| entry.any().unwrap_or(true))
}

/// Sleeps until a descriptor is writable, the limit passes or a signal arrives. Says whether it is writable.
pub(crate) fn wait_writable(descriptor: BorrowedFd<'_>, limit: Duration) -> bool {
    ppoll(&mut [PollFd::new(descriptor, PollFlags::POLLOUT)], Some(limit.into()), None) == Ok(1)
}

struct EpollFd(Epoll);

impl AsFd for EpollFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let descriptor: &OwnedFd = &self.0.0;
        descriptor.as_fd()
    }
}

/// A descriptor that can make progress.
#[derive(Clone, Copy)]
pub(crate) struct Ready {
    pub token: u64,
    /// Set for input, and for an end of file or an error, which a read reports.
    pub readable: bool,
    pub writable: bool,
}

/// A level-triggered set of descriptors. It is itself readable while any of them is ready.
pub(crate) struct Poller(Guarded<EpollFd>);

impl Poller {
    pub fn new() -> io::Result<Self> {
        reserve_standard_descriptors();
        Ok(Self(Guarded::new(EpollFd(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?))))
    }

    fn epoll(&self) -> &Epoll {
        &self.0.0
    }

    pub fn add(&self, descriptor: BorrowedFd<'_>, token: u64) -> io::Result<()> {
        Ok(self.epoll().add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, token))?)
    }

    /// Reports when an added descriptor is readable, and if `wanted` also when it is writable.
    pub fn watch_writable(&self, descriptor: BorrowedFd<'_>, token: u64, wanted: bool) {
        self.watch(descriptor, token, true, wanted);
    }

    /// Chooses what is reported of an added descriptor. With neither, an error or a hang-up is reported once.
    pub fn watch(&self, descriptor: BorrowedFd<'_>, token: u64, input: bool, output: bool) {
        let mut flags = EpollFlags::empty();
        flags.set(EpollFlags::EPOLLIN, input);
        flags.set(EpollFlags::EPOLLOUT, output);
        flags.set(EpollFlags::EPOLLET, !input && !output);
        // Fails only for a descriptor that was removed, which nobody waits for any more.
        let _ = self.epoll().modify(descriptor, &mut EpollEvent::new(flags, token));
    }

    pub fn remove(&self, descriptor: BorrowedFd<'_>) {
        // Removing twice is harmless.
        let _ = self.epoll().delete(descriptor);
    }

    /// Some of the descriptors that are ready now. The kernel takes turns among them.
    pub fn ready(&self) -> impl Iterator<Item = Ready> + use<> {
        let mut events = [EpollEvent::empty(); 32];
        let count = self.epoll().wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        events.into_iter().take(count).map(|event| Ready {
            token: event.data(),
            readable: event.events() != EpollFlags::EPOLLOUT,
            writable: event.events().contains(EpollFlags::EPOLLOUT),
        })
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Wakes a thread that waits for descriptors.
pub(crate) struct Doorbell(Guarded<EventFd>);

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        reserve_standard_descriptors();
        Ok(Self(Guarded::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?)))
    }

    pub fn ring(&self) {
        // Fails only when the counter is full, and then the doorbell is ringing already.
        let _ = self.0.write(1);
    }

    pub fn silence(&self) {
        let _ = self.0.read();
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A doorbell that rings after a delay.
pub(crate) struct Timer(Guarded<TimerFd>);

impl Timer {
    pub fn new() -> io::Result<Self> {
        reserve_standard_descriptors();
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        Ok(Self(Guarded::new(TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?)))
    }

    pub fn ring_after(&self, delay: Duration) {
        self.0
            .set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty())
            .expect("the delay is valid");
    }

    pub fn silence(&self) {
        let _ = self.0.wait();
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
