//! Polling the links, and the I/O thread. That stands by while a waiting thread polls, and takes over when none does.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::Van;
use super::backoff::{SpinBackoff, YieldBackoff};
use super::crew::Workload;
use super::duty::Duty;
use crate::backend::Sink;
use crate::base::sync::Mutex;
use crate::base::sys::{Doorbell, Timer, ask_for_short_slices, wait_readable};
use crate::transport::pipe::Pipe;
use crate::transport::rdma::{Fabric, NoRdma};
use crate::transport::tcp::IDLE_FLOW;

/// How long the I/O thread sleeps to give way, on a host that is too busy for yields.
const BRIEF_SLEEP: Duration = Duration::from_micros(20);
/// How long deferred output, or a sleeper whose poller has left, waits for the I/O thread.
const DEFERRAL: Duration = Duration::from_micros(50);
/// The same for output that closely follows deferred output. Its sender is in a burst, which each wake-up interrupts.
/// There is one timer, so others may then wait as long.
const DEFERRAL_IN_BURST: Duration = Duration::from_micros(200);
/// How often the I/O thread checks that the threads which it stands by for are still polling.
const STANDBY_TICK: Duration = Duration::from_millis(1);
/// A node that sends this many messages during one standby is streaming. Its next send or poll is then closer than any
/// timer, and the tick sees to the stream's last messages.
const STREAMING_MESSAGES: u64 = 64;
/// The I/O thread fetches beside a spinning thread while this much is waiting.
const SHARED_FETCH_BYTES: usize = 512 << 10;

/// The bells of RDMA devices have the tokens from here on, and those of links the ids of their peers.
const FIRST_DEVICE_BELL: u64 = 1 << 32;

/// What has ended the I/O thread's sleep.
#[derive(Default)]
struct Waking {
    rang: bool,
    expired: bool,
    /// Whether a link had something to do.
    has_work: bool,
}

pub(super) struct Driver {
    pub duty: Duty,
    pub spins: SpinBackoff,
    pub follows: SpinBackoff,
    pub yields: YieldBackoff,
    doorbell: Doorbell,
    timer: Timer,
    /// When the latest deferral of output ends.
    deferred_until: Mutex<Option<Instant>>,
    is_streaming: AtomicBool,
    is_stopped: AtomicBool,
}

impl Driver {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            duty: Duty::default(),
            spins: SpinBackoff::default(),
            follows: SpinBackoff::default(),
            yields: YieldBackoff::new(),
            doorbell: Doorbell::new()?,
            timer: Timer::new()?,
            deferred_until: Mutex::default(),
            is_streaming: false.into(),
            is_stopped: false.into(),
        })
    }

    /// Wakes the I/O thread now.
    pub fn kick(&self) {
        self.doorbell.ring();
    }

    /// Wakes the I/O thread shortly.
    pub fn nudge(&self) {
        if self.duty.claim_timer() {
            self.timer.ring_after(DEFERRAL);
        }
    }

    /// Makes sure that some thread polls soon. A spinner looks for work once more as it leaves.
    pub fn see_to_it(&self) {
        if self.duty.lacks_poller() && self.duty.claim_timer() {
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
        if self.duty.uncover() {
            self.kick();
        }
    }

    pub fn ignore_spinners(&self) {
        self.duty.ignore_spinners();
        self.kick();
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.kick();
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(SeqCst)
    }

    /// For an I/O thread that has seen work and could not take it. Another thread is in the middle of that work, and may
    /// need this core to finish it.
    fn give_way(&self) {
        match self.yields.try_yield() {
            Some(yielded) => self.yields.judge(yielded),
            None => std::thread::sleep(BRIEF_SLEEP),
        }
    }
}

impl Van {
    pub(super) fn fabric(&self) -> Option<&Fabric> {
        self.fabric.get()?.as_ref().ok()
    }

    /// Calls `open` the first time, and has the I/O thread watch those devices.
    pub(super) fn open_fabric(
        &self,
        open: impl FnOnce() -> Result<Fabric, NoRdma>,
    ) -> Result<&Fabric, &NoRdma> {
        let watched = self.fabric.get_or_init(|| {
            let fabric = open()?;
            let watching = fabric
                .bells()
                .zip(FIRST_DEVICE_BELL..)
                .try_for_each(|(bell, token)| self.bells.add(bell, token));
            watching.map_err(|cause| NoRdma {
                why: format!("its devices cannot be watched: {cause}"),
                is_absent: false,
            })?;
            Ok(fabric)
        });
        watched.as_ref()
    }

    /// Gives every link a turn, and returns whether bytes moved. Several threads may do so at once.
    pub(super) fn poll(&self, sink: &impl Sink) -> bool {
        let (mut moved, mut workload) = (false, Workload::default());
        self.fabric().inspect(|fabric| fabric.poll());
        for link in self.all_links() {
            let Some(pipe) = link.live_pipe() else { continue };
            moved |= workload.weigh(&link.sender.bytes, || self.flush(sink, link, pipe));
            let Some(memory) = pipe.in_memory() else { continue };
            moved |=
                memory.has_input() && workload.weigh(&link.bytes_read, || link.receive(self, sink, pipe));
            if link.unfetched_bytes() > 0 {
                if link.unfetched_bytes() > 2 * SHARED_FETCH_BYTES {
                    self.driver.nudge();
                }
                moved |= workload.weigh(&link.bytes_read, || link.fetch(self, sink));
                workload.note(link.unfetched_bytes() as u64);
                self.flush(sink, link, pipe);
            }
        }
        if self.has_sockets.load(Relaxed) {
            for ready in self.sockets.ready() {
                let Some(link) = self.link((ready.token & !IDLE_FLOW) as usize) else { continue };
                let Some(tcp) = link.pipe().and_then(Pipe::as_tcp) else { continue };
                if ready.readable && ready.token & IDLE_FLOW != 0 {
                    tcp.look_for_fault();
                }
                let Some(pipe) = link.live_pipe() else { continue };
                if ready.writable {
                    link.sender.unblock(|| tcp.watch_room(false));
                    moved |= workload.weigh(&link.sender.bytes, || self.flush(sink, link, pipe));
                }
                moved |=
                    ready.readable && workload.weigh(&link.bytes_read, || link.receive(self, sink, pipe));
            }
        }
        self.crew.share(workload);
        moved
    }

    /// Whether there is something to do that no descriptor will announce.
    pub(super) fn has_chores(&self) -> bool {
        self.all_links().any(|link| {
            link.live_pipe().is_some_and(|pipe| link.sender.can_flush(pipe) || link.unfetched_bytes() > 0)
        })
    }

    /// Says that something waits for a message without polling. Undo it with `expect_less`.
    pub fn expect_more(&self) {
        if self.driver.duty.expect_more() {
            self.driver.nudge();
        }
    }

    /// The same for a thread that is about to sleep, and so has nothing to gain from a delay.
    pub fn expect_more_now(&self) {
        if self.driver.duty.expect_more() {
            self.driver.kick();
        }
    }

    pub fn expect_less(&self) {
        self.driver.duty.expect_less();
    }

    /// The body of the I/O thread. It returns once the van is closed.
    pub fn serve(&self, sink: &impl Sink) {
        let driver = &self.driver;
        let is_needed = || {
            !driver.duty.is_spinning()
                || self.all_links().any(|link| link.unfetched_bytes() >= SHARED_FETCH_BYTES)
        };
        let mut waking = Waking::default();
        ask_for_short_slices();
        while !driver.is_stopped() {
            for ready in self.bells.ready() {
                if let Some((bell, fabric)) = ready.token.checked_sub(FIRST_DEVICE_BELL).zip(self.fabric()) {
                    fabric.silence(bell as usize);
                }
                let pipe = self.link(ready.token as usize).and_then(|link| link.pipe()?.in_memory());
                pipe.inspect(|pipe| pipe.silence());
            }
            let patience = Instant::now() + STANDBY_TICK;
            let has_moved = is_needed() && self.poll(sink);
            while has_moved && Instant::now() < patience && is_needed() && self.poll(sink) {}
            if waking.has_work && !has_moved {
                driver.give_way();
            }
            waking = self.stand_by().unwrap_or_else(|| self.watch());
            if waking.rang {
                driver.doorbell.silence();
            }
            if waking.expired {
                driver.timer.silence();
                driver.duty.note_expiry();
            }
        }
    }

    /// Sleeps for a tick without watching the links, unless no spinner covers them.
    fn stand_by(&self) -> Option<Waking> {
        let Driver { duty, doorbell, timer, is_streaming, .. } = &self.driver;
        if !duty.begin_standby() {
            duty.end_standby(false);
            return None;
        }
        let has_work = !duty.is_spinning() && self.has_chores();
        let limit = if has_work { Duration::ZERO } else { STANDBY_TICK };
        let sent_before = self.messages_sent();
        let [rang, expired] = wait_readable([doorbell.as_fd(), timer.as_fd()], Some(limit));
        if !has_work {
            is_streaming.store(self.messages_sent() >= sent_before + STREAMING_MESSAGES, Relaxed);
        }
        duty.end_standby(!(has_work || rang || expired));
        Some(Waking { rang, expired, has_work })
    }

    /// Sleeps until a link has something to do.
    fn watch(&self) -> Waking {
        let in_memory = || self.all_links().filter_map(|link| link.live_pipe()?.in_memory());
        in_memory().for_each(|pipe| pipe.arm());
        self.fabric().inspect(|fabric| fabric.arm());
        let has_work = in_memory().any(|pipe| pipe.has_input()) || self.has_chores();
        let Driver { doorbell, timer, .. } = &self.driver;
        let descriptors = [doorbell.as_fd(), timer.as_fd(), self.sockets.as_fd(), self.bells.as_fd()];
        let [rang, expired, has_socket, _] = wait_readable(descriptors, has_work.then_some(Duration::ZERO));
        Waking { rang, expired, has_work: has_work || has_socket }
    }
}
