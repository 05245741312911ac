//! The progress engine: one pass over the links, and the loops of the threads that make such passes.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::link::Link;
use super::link_table::LinkTable;
use super::polling::{IoPool, IoThread, Placement, Pollable, Spinning, Wakeup, Workload};
use crate::backend::Sink;
use crate::base::sys::ask_for_short_slices;
use crate::transport::Transport;

/// The I/O thread fetches beside a spinning thread while this much is waiting.
const SHARED_FETCH_BYTES: usize = 512 << 10;
/// A pass looks at this many links whether they are active or not, and at one more for each `BYTES_PER_SWEPT_LINK` that it
/// has moved. So one of 64 links that wakes up waits for at most 16 passes, and less behind large ones.
const SWEPT_LINKS: usize = 4;
const BYTES_PER_SWEPT_LINK: u64 = 1 << 10;

/// Which of the links that are not active a pass looks at.
#[derive(Clone, Copy, PartialEq)]
enum Sweep {
    /// For a thread that makes another pass at once.
    Few,
    /// For one that may sleep if the pass finds nothing.
    All,
}

/// What a pass has done, in a form that is returned in registers. Copying the whole [`Pass`] would stall the processor.
struct Polled {
    has_moved: bool,
    has_bulk: bool,
}

/// What a pass has done so far.
#[derive(Default)]
struct Pass {
    workload: Workload,
    has_moved: bool,
}

pub(crate) struct ProgressEngine {
    links: Arc<LinkTable>,
    spinning: Spinning,
    placement: Placement,
    pub(super) io_pool: IoPool,
    is_stopped: AtomicBool,
}

/// An engine with the layer that it delivers to.
struct Delivering<'a, S>(&'a ProgressEngine, &'a S);

impl<S: Sink> Pollable for Delivering<'_, S> {
    fn poll(&self) -> bool {
        let pass = self.0.poll(self.1, Sweep::Few);
        if pass.has_bulk {
            self.0.placement.note_spinner();
        }
        pass.has_moved
    }

    fn has_unannounced_work(&self) -> bool {
        self.0.has_unannounced_work()
    }
}

fn unfetched_bytes(link: &Link) -> usize {
    link.state.unfetched_bytes.load(SeqCst)
}

impl ProgressEngine {
    pub fn new(links: Arc<LinkTable>) -> Self {
        let (spinning, placement, io_pool) = Default::default();
        Self { links, spinning, placement, io_pool, is_stopped: false.into() }
    }

    fn io_thread(&self) -> &IoThread {
        &self.links.context.io_thread
    }

    /// Gives the links a turn. Several threads may do so at once.
    fn poll(&self, sink: &impl Sink, sweep: Sweep) -> Polled {
        let swept = if sweep == Sweep::All { usize::MAX } else { SWEPT_LINKS };
        let (links, count, mut pass) = (&*self.links, self.links.len(), Pass::default());
        pass.has_moved = sink.send_deferred();
        links.devices().for_each(|device| device.poll());
        if count <= swept {
            for link in links.iter() {
                self.turn(sink, link, &mut pass);
            }
        } else {
            let active = &links.context.active_links;
            for link in active.positions(count).filter_map(|position| links.nth(position)) {
                self.turn(sink, link, &mut pass);
            }
            let swept = swept + (pass.workload.bytes() / BYTES_PER_SWEPT_LINK) as usize;
            for link in active.sweep(count, swept).filter_map(|position| links.nth(position)) {
                if !self.turn(sink, link, &mut pass) {
                    link.state.activity.note_idle();
                }
            }
        }
        if links.context.has_sockets() {
            self.poll_sockets(sink, &mut pass);
        }
        self.io_pool.share(pass.workload);
        Polled { has_moved: pass.has_moved, has_bulk: pass.workload.has_bulk() }
    }

    /// Does what a link has to do, apart from reading a socket. Returns whether it had anything.
    #[inline(always)]
    fn turn(&self, sink: &impl Sink, link: &Link, pass: &mut Pass) -> bool {
        let Some(transport) = link.live_transport() else { return false };
        let has_input = transport.has_input();
        if !has_input && !link.sender.has_output() && unfetched_bytes(link) == 0 {
            return false;
        }
        self.work_on(sink, link, transport, has_input, pass);
        true
    }

    fn work_on(
        &self,
        sink: &impl Sink,
        link: &Link,
        transport: &dyn Transport,
        has_input: bool,
        pass: &mut Pass,
    ) {
        let Pass { workload, has_moved } = pass;
        link.state.activity.note_active();
        *has_moved |=
            link.sender.has_output() && workload.weigh(&link.sender.bytes, || link.flush(sink, transport));
        if has_input && let bytes @ 1.. = link.receive_small(sink, transport) {
            workload.note(bytes as u64);
            *has_moved = true;
            return;
        }
        *has_moved |= has_input && workload.weigh(&link.state.bytes_read, || link.receive(sink));
        if unfetched_bytes(link) > 0 {
            if unfetched_bytes(link) > 2 * SHARED_FETCH_BYTES {
                self.io_thread().call_to_fetch();
            }
            *has_moved |= workload.weigh(&link.state.bytes_read, || link.fetch(sink));
            workload.note(unfetched_bytes(link) as u64);
            link.flush(sink, transport);
        }
    }

    #[inline(never)]
    fn poll_sockets(&self, sink: &impl Sink, Pass { workload, has_moved }: &mut Pass) {
        for ready in self.links.context.sockets.ready() {
            let Some(link) = self.links.handle_event(ready) else { continue };
            let Some(transport) = link.live_transport() else { continue };
            *has_moved |=
                ready.writable && workload.weigh(&link.sender.bytes, || link.flush(sink, transport));
            *has_moved |= ready.readable && workload.weigh(&link.state.bytes_read, || link.receive(sink));
        }
    }

    /// Whether there is something to do that no file descriptor will announce.
    #[inline]
    fn has_unannounced_work(&self) -> bool {
        self.links.context.active_links.may_have_work() && self.can_flush_or_fetch()
    }

    /// Out of line, to keep the walk over the links out of every spinner's exit.
    #[inline(never)]
    fn can_flush_or_fetch(&self) -> bool {
        self.links.iter().any(|link| {
            link.live_transport()
                .is_some_and(|transport| link.sender.can_flush(transport) || unfetched_bytes(link) > 0)
        })
    }

    /// Polls, or waits beside the thread that does, until `is_done` or for as long as that pays. Returns whether it is done.
    pub fn spin(&self, sink: &impl Sink, is_done: impl Fn() -> bool) -> bool {
        self.spinning.wait(self.io_thread(), &Delivering(self, sink), is_done)
    }

    /// Says that something waits for a message without polling. Undo it with `expect_less`.
    pub fn expect_more(&self) {
        if self.io_thread().election.expect_more() {
            self.io_thread().wake_soon();
        }
    }

    /// Says that a thread is about to sleep for a message, and so has nothing to gain from a delay. Undo it with
    /// `expect_less`.
    pub fn expect_more_now(&self) {
        if self.io_thread().election.expect_more() {
            self.io_thread().wake_now();
        }
    }

    pub fn expect_less(&self) {
        self.io_thread().election.expect_less();
    }

    /// Has the I/O thread poll even while another thread spins. A signal handler may call `exit` on top of a spinner.
    pub fn rely_on_io_thread(&self) {
        self.io_thread().election.ignore_spinners();
        self.io_thread().wake_now();
    }

    /// The body of the I/O thread. It returns after `stop`.
    pub fn serve(&self, sink: &impl Sink) {
        let io_thread = self.io_thread();
        let is_needed = || {
            !io_thread.election.is_spinning()
                || self.links.context.active_links.may_have_work()
                    && self.links.iter().any(|link| unfetched_bytes(link) >= SHARED_FETCH_BYTES)
        };
        let messages_sent = || self.links.iter().map(|link| link.state.counts.sent.messages()).sum();
        let (mut wakeup, mut move_due_at) = (Wakeup::default(), None);
        let mut poll = |sweep| {
            let pass = self.poll(sink, sweep);
            if pass.has_bulk {
                self.placement.avoid_spinner(&mut move_due_at, || 1 + self.links.local_peers());
            }
            pass.has_moved
        };
        ask_for_short_slices();
        while !self.is_stopped.load(SeqCst) {
            for ready in self.links.context.doorbells.ready() {
                self.links.handle_event(ready);
            }
            let until = Instant::now() + IoThread::STANDBY_TICK;
            let has_moved = is_needed() && poll(Sweep::All);
            while has_moved && Instant::now() < until && is_needed() && poll(Sweep::Few) {}
            if wakeup.has_work && !has_moved {
                io_thread.give_way();
            }
            let stood_by = io_thread.stand_by(|| is_needed() && self.has_unannounced_work(), messages_sent);
            wakeup = stood_by.unwrap_or_else(|| self.watch());
            io_thread.reset(&wakeup);
        }
    }

    /// Sleeps until a link has something to do.
    fn watch(&self) -> Wakeup {
        let (context, transports) =
            (&self.links.context, || self.links.iter().filter_map(Link::live_transport));
        transports().for_each(|transport| transport.arm());
        self.links.devices().for_each(|device| device.arm());
        let has_work = transports().any(|transport| transport.has_input()) || self.has_unannounced_work();
        self.io_thread().watch(context.sockets.as_fd(), context.doorbells.as_fd(), has_work)
    }

    /// The body of each further thread of the I/O thread pool. It returns after `stop`.
    pub fn assist(&self, sink: &impl Sink) {
        while self.io_pool.await_call() {
            while self.poll(sink, Sweep::All).has_moved {
                if self.is_stopped.load(SeqCst) {
                    break;
                }
            }
            // This thread may have made work, or taken the event that announced some, since the I/O thread last looked.
            self.io_thread().wake_now();
        }
    }

    /// Ends the I/O threads.
    pub fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.io_thread().wake_now();
        self.io_pool.dismiss();
    }
}
