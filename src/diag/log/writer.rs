//! The thread `ps-log`, which alone passes on a node's lines. A write can block for ever or raise SIGPIPE, and a program's
//! callback can do anything. That must stop neither the node nor the process.
//!
//! Whoever logs waits briefly for its line. While the output is healthy, a line is therefore out before the program
//! prints its next or crashes.

use std::fmt::Display;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, Batch, Heading, RESERVED_BYTES};
use super::destination::{Callback, Destination};
use super::record::Level;
use crate::base::sync::{Condvar, Mutex, MutexGuard, ThreadId};
use crate::base::{sync, sys};

/// The longest wait for a line, and for an error, which may be the process's last words.
const LINE_WAIT: Duration = Duration::from_millis(100);
const ERROR_WAIT: Duration = Duration::from_millis(500);
/// Waits for lines take at most one part in this many of the time, so that a slow reader cannot starve heartbeats.
const WAIT_SHARE: u32 = 10;
/// How long `flush` waits for one write, and for all of them.
const FLUSH_WRITE_WAIT: Duration = Duration::from_secs(1);
const FLUSH_WAIT: Duration = Duration::from_secs(10);
/// Room for the lines of one write, and then for one whose message has grown by its escapes.
const BUFFER_BYTES: usize = libc::PIPE_BUF + 2 * RESERVED_BYTES;

#[derive(Default)]
struct State {
    backlog: Backlog,
    /// The lines being passed on, and their spelling for one write, while no thread has them.
    buffers: (Batch, Vec<u8>),
    written_lines: u64,
    /// When the write or call that is under way began.
    writing_since: Option<Instant>,
    /// When the waits so far will be within their share of the time.
    waits_paid: Option<Instant>,
    /// Whether the thread stays when it has nothing to write.
    is_open: bool,
    is_running: bool,
    thread: Option<JoinHandle<()>>,
}

impl State {
    /// Whether the caller is the writer's thread, and so the program's callback.
    fn is_in_callback(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| ThreadId::of(thread) == ThreadId::current())
    }
}

pub(super) struct Writer {
    destination: Mutex<Destination>,
    state: Mutex<State>,
    has_work: Condvar,
    has_written: Condvar,
}

impl Writer {
    pub fn new(output: impl AsFd + Send + Sync + 'static) -> Arc<Self> {
        let (has_work, has_written) = Default::default();
        Arc::new(Self {
            destination: Mutex::new(Destination { output: Arc::new(output), callback: None }),
            state: Mutex::default(),
            has_work,
            has_written,
        })
    }

    /// Flushes, and writes later lines to this output.
    pub fn redirect(&self, output: impl AsFd + Send + Sync + 'static) {
        self.flush();
        let new = Destination { output: Arc::new(output), callback: None };
        // The destructors are the program's, so they run after the lock is free.
        let _replaced = std::mem::replace(&mut *self.destination.lock(), new);
    }

    /// Flushes, and gives later lines to this callback, or without one to the output.
    pub fn set_callback(&self, callback: Option<Callback>) {
        if callback.is_some() || self.has_callback() {
            self.flush();
            let _replaced = std::mem::replace(&mut self.destination.lock().callback, callback);
        }
    }

    fn has_callback(&self) -> bool {
        self.destination.lock().callback.is_some()
    }

    fn destination(&self) -> Destination {
        self.destination.lock().clone()
    }

    pub fn change_heading(&self, change: impl FnOnce(&mut Heading)) {
        change(&mut self.state.lock().backlog.heading);
    }

    pub fn open(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.is_open = true;
        state.backlog.reserve();
        state.buffers.0.reserve();
        state.buffers.1.reserve(BUFFER_BYTES);
        self.wake(&mut state);
    }

    pub fn close(&self) {
        self.state.lock().is_open = false;
        self.has_work.notify_one();
        self.flush();
    }

    pub fn write(self: &Arc<Self>, level: Level, text: &dyn Display) {
        let has_callback = self.has_callback();
        let mut state = self.state.lock();
        let is_in_callback = state.is_in_callback();
        state.backlog.push(level, text, is_in_callback);
        self.wake(&mut state);
        // The callback may need a lock that the caller holds, so only last words are worth the wait.
        if has_callback && level != Level::Error {
            return;
        }

        let (now, patience) = (Instant::now(), if level == Level::Error { ERROR_WAIT } else { LINE_WAIT });
        let paid = state.waits_paid.map_or(now, |paid| paid.max(now));
        let allowance = patience.saturating_sub((paid - now) / WAIT_SHARE);
        let mut state = self.await_output(state, patience, now + allowance);
        // Threads that have waited side by side pay only once.
        state.waits_paid = state.waits_paid.max(Some(paid + now.elapsed().min(allowance) * WAIT_SHARE));
    }

    pub fn flush(&self) {
        drop(self.await_output(self.state.lock(), FLUSH_WRITE_WAIT, Instant::now() + FLUSH_WAIT));
    }

    /// Waits until the lines so far are written and, unless the log is open, the thread has ended. It gives up at the
    /// deadline, or once a write has taken `patience`.
    fn await_output<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        patience: Duration,
        deadline: Instant,
    ) -> MutexGuard<'a, State> {
        if state.is_in_callback() {
            return state;
        }
        let wanted = state.backlog.total_lines();
        while state.is_running && (state.written_lines < wanted || !state.is_open) {
            let now = Instant::now();
            let limit = deadline.min(state.writing_since.unwrap_or(now) + patience);
            if now >= limit {
                return state;
            }
            state = self.has_written.wait_for(state, limit - now);
        }
        if !state.is_running
            && let Some(thread) = state.thread.take()
        {
            sync::join(thread);
        }
        state
    }

    fn wake(self: &Arc<Self>, state: &mut State) {
        if state.is_running {
            return self.has_work.notify_one();
        }
        if let Some(ended) = state.thread.take() {
            sync::join(ended);
        }
        let writer = self.clone();
        state.thread = sync::spawn("ps-log", move || writer.run()).ok();
        state.is_running = state.thread.is_some();
        // A process that has run out of threads still has to be able to say so.
        if !state.is_running {
            self.write_without_thread(state);
        }
    }

    /// The caller may hold any lock, so the callback is left out.
    fn write_without_thread(&self, state: &mut State) {
        let (destination, (batch, buffer)) = (self.destination.lock(), &mut state.buffers);
        if destination.is_output_ready() {
            state.backlog.take(batch);
            let mut next = 0;
            while next < batch.len() {
                next += destination.write((next..batch.len()).map(|index| batch.record(index)), buffer);
            }
            state.written_lines = state.backlog.total_lines();
        }
    }

    fn run(&self) {
        sys::decline_signals();
        let mut state = self.state.lock();
        let (mut batch, mut buffer) = std::mem::take(&mut state.buffers);
        while state.is_open || !state.backlog.is_empty() {
            if state.backlog.is_empty() {
                state = self.has_work.wait(state);
                continue;
            }
            state.backlog.take(&mut batch);
            let mut next = 0;
            while next < batch.len() {
                state.writing_since = Some(Instant::now());
                drop(state);
                let count = self.destination().deliver(&batch, next, &mut buffer);
                state = self.state.lock();
                state.writing_since = None;
                state.written_lines += count as u64;
                self.has_written.notify_all();
                next += count;
            }
        }
        (state.buffers, state.is_running) = ((batch, buffer), false);
        self.has_written.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Read, Write};
    use std::sync::mpsc;

    use nix::fcntl::{FcntlArg, OFlag, fcntl};

    use super::*;
    use crate::diag::log::backlog::MOST_BYTES;

    /// Everything that the writer writes until it is dropped, without the times.
    fn drain(mut reader: io::PipeReader, writer: Arc<Writer>) -> Vec<String> {
        let closer = std::thread::spawn(move || writer.close());
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        closer.join().unwrap();
        text.lines().map(|line| line.split_once("] ").expect(line).1.into()).collect()
    }

    #[test]
    fn a_full_output_loses_counted_lines_but_not_the_error_that_follows() {
        for flags in [OFlag::empty(), OFlag::O_NONBLOCK] {
            let (reader, output) = io::pipe().unwrap();
            fcntl(&output, FcntlArg::F_SETFL(flags)).unwrap();
            let (writer, filler, count) = (Writer::new(output), "x".repeat(1000), 4 * MOST_BYTES / 1000);
            writer.open();
            for number in 0..count {
                writer.write(Level::Info, &format_args!("{number} {filler}"));
            }
            writer.write(Level::Error, &"the\ncause");

            let lines = drain(reader, writer);
            let (last, lines) = lines.split_last().unwrap();
            assert_eq!(last, r"error: the\ncause");
            let (mut next, mut kept) = (0, 0);
            for line in lines {
                if let Some(notice) = line.strip_prefix("warning: ") {
                    next += notice.split_once(" lines were dropped").unwrap().0.parse::<usize>().unwrap();
                } else {
                    assert_eq!(*line, format!("{next} {filler}"));
                    (next, kept) = (next + 1, kept + line.len());
                }
            }
            assert_eq!(next, count);
            assert!((MOST_BYTES / 2..3 * MOST_BYTES).contains(&kept), "{kept} bytes were kept");
        }
    }

    #[test]
    fn closing_gives_up_on_an_output_that_takes_nothing() {
        let (_reader, mut output) = io::pipe().unwrap();
        let capacity = fcntl(&output, FcntlArg::F_GETPIPE_SZ).unwrap();
        output.write_all(&vec![0; capacity as usize]).unwrap();
        let writer = Writer::new(output);
        writer.write(Level::Error, &"unheard");
        writer.close();
        assert_eq!(writer.state.lock().written_lines, 0);
    }

    #[test]
    fn the_thread_is_gone_whenever_the_log_is_closed_and_written() {
        let (reader, output) = io::pipe().unwrap();
        let writer = Writer::new(output);
        writer.write(Level::Info, &"before");
        writer.flush();
        assert!(writer.state.lock().thread.is_none());
        writer.open();
        writer.write(Level::Warning, &"during");
        assert!(writer.state.lock().thread.is_some());
        writer.close();
        assert!(writer.state.lock().thread.is_none());
        writer.write(Level::Error, &"after");
        assert_eq!(drain(reader, writer), ["before", "warning: during", "error: after"]);
    }

    #[test]
    fn the_output_gets_the_lines_that_a_callback_panics_over_or_causes() {
        let (reader, output) = io::pipe().unwrap();
        let (writer, (tell, told)) = (Writer::new(output), mpsc::channel());
        let own = Arc::downgrade(&writer);
        writer.set_callback(Some(Arc::new(move |record| {
            assert_ne!(record.message, "fatal");
            let writer = own.upgrade().unwrap();
            writer.write(Level::Error, &format_args!("after {}", record.message));
            writer.close();
            tell.send(record.message.to_owned()).unwrap();
        })));
        writer.write(Level::Info, &"fatal");
        writer.write(Level::Info, &"harmless");
        assert_eq!(told.recv().unwrap(), "harmless");
        assert_eq!(drain(reader, writer), ["fatal", "error: after harmless"]);
        assert_eq!(told.try_iter().count(), 0);
    }

    #[test]
    fn a_callback_that_is_stuck_holds_up_neither_lines_nor_closing() {
        let (writer, (release, released)) = (Writer::new(io::stderr()), mpsc::channel::<()>());
        let released = Mutex::new(released);
        writer.set_callback(Some(Arc::new(move |_| _ = released.lock().recv())));
        writer.open();
        for level in [Level::Info, Level::Error] {
            writer.write(level, &"unheard");
        }
        writer.close();
        assert_eq!(writer.state.lock().written_lines, 0);
        drop(release);
    }
}
