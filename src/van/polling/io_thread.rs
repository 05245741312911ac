//! Waking the I/O thread, and its sleep. It stands by while a waiting thread polls, and takes over when none does.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::backoff::YieldBackoff;
use super::election::Election;
use super::pacing::Pacing;
use crate::base::sync::Mutex;
use crate::base::sys::{Doorbell, Timer, wait_readable};

/// How long the I/O thread sleeps to give way, on a host that is too busy for yields.
const BRIEF_SLEEP: Duration = Duration::from_micros(20);
/// How long deferred output, or a sleeper whose poller has left, waits for the I/O thread.
const DEFERRAL: Duration = Duration::from_micros(50);
/// How long output waits that closely follows deferred output. Its sender is in a burst, which each wake-up interrupts.
/// There is one timer, so others may then wait as long.
const DEFERRAL_IN_BURST: Duration = Duration::from_micros(200);
/// A node that sends this many messages during one standby is streaming. Its next send or poll is then closer than any
/// timer, and the tick sees to the stream's last messages.
const STREAMING_MESSAGES: u64 = 64;

/// What has ended the I/O thread's sleep.
#[derive(Default)]
pub(crate) struct Wakeup {
    rang: bool,
    expired: bool,
    /// Whether a link had something to do.
    pub has_work: bool,
}

pub(crate) struct IoThread {
    pub election: Election,
    pub yields: YieldBackoff,
    pub pacing: Pacing,
    doorbell: Doorbell,
    timer: Timer,
    /// When the latest deferral of output ends.
    deferred_until: Mutex<Option<Instant>>,
    is_streaming: AtomicBool,
}

impl IoThread {
    /// How often the I/O thread checks that the threads which it stands by for are still polling.
    pub const STANDBY_TICK: Duration = Duration::from_millis(1);

    pub fn new() -> io::Result<Self> {
        Ok(Self {
            election: Election::default(),
            yields: YieldBackoff::new(),
            pacing: Pacing::default(),
            doorbell: Doorbell::new()?,
            timer: Timer::new()?,
            deferred_until: Mutex::default(),
            is_streaming: false.into(),
        })
    }

    pub fn wake_now(&self) {
        self.doorbell.ring();
    }

    pub fn wake_soon(&self) {
        if self.election.claim_timer() {
            self.timer.ring_after(DEFERRAL);
        }
    }

    /// Has the I/O thread share a long fetch. One that stands by would otherwise sleep through a chunk or two.
    pub fn call_to_fetch(&self) {
        if self.election.stands_by() { self.wake_now() } else { self.wake_soon() }
    }

    /// Makes sure that some thread polls soon. A spinner looks for work once more as it leaves.
    pub fn ensure_poll(&self) {
        if self.election.lacks_poller() && self.election.claim_timer() {
            let (mut until, now) = (self.deferred_until.lock(), Instant::now());
            let is_burst = until.is_some_and(|until| now < until + DEFERRAL_IN_BURST);
            let deferral = if is_burst { DEFERRAL_IN_BURST } else { DEFERRAL };
            *until = Some(now + deferral);
            drop(until);
            self.timer.ring_after(deferral);
        }
    }

    pub fn is_streaming(&self) -> bool {
        self.is_streaming.load(Relaxed)
    }

    /// Has the I/O thread watch the links, although a spinner has been here lately.
    pub fn expect_bulk(&self) {
        if self.election.uncover() {
            self.wake_now();
        }
    }

    /// For an I/O thread that has seen work and could not take it. Another thread is in the middle of that work, and may
    /// need this core to finish it.
    pub fn give_way(&self) {
        match self.yields.try_yield() {
            Some(yielded) => self.yields.judge(yielded),
            None => std::thread::sleep(BRIEF_SLEEP),
        }
    }

    /// Sleeps for a tick without watching the links, unless no spinner covers them or it `has_work` of its own.
    pub fn stand_by(
        &self,
        has_work: impl FnOnce() -> bool,
        messages_sent: impl Fn() -> u64,
    ) -> Option<Wakeup> {
        if !self.election.begin_standby() {
            self.election.end_standby(false);
            return None;
        }
        let has_work = has_work();
        let limit = if has_work { Duration::ZERO } else { Self::STANDBY_TICK };
        let sent_before = messages_sent();
        let [rang, expired] = wait_readable([self.doorbell.as_fd(), self.timer.as_fd()], Some(limit));
        if !has_work {
            self.is_streaming.store(messages_sent() >= sent_before + STREAMING_MESSAGES, Relaxed);
        }
        self.election.end_standby(!(has_work || rang || expired));
        Some(Wakeup { rang, expired, has_work })
    }

    /// Sleeps until it is woken or either poller has an event, unless there is work already.
    pub fn watch(&self, sockets: BorrowedFd<'_>, doorbells: BorrowedFd<'_>, has_work: bool) -> Wakeup {
        let limit = if has_work { Some(Duration::ZERO) } else { None };
        let [rang, expired, has_socket, _] =
            wait_readable([self.doorbell.as_fd(), self.timer.as_fd(), sockets, doorbells], limit);
        Wakeup { rang, expired, has_work: has_work || has_socket }
    }

    /// Lets the doorbell and the timer wake it again.
    pub fn reset(&self, wakeup: &Wakeup) {
        if wakeup.rang {
            self.doorbell.silence();
        }
        if wakeup.expired {
            self.timer.silence();
            self.election.note_expiry();
        }
    }
}
