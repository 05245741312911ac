//! The thread `ps-log`, which alone writes a node's lines. A write can block for ever or raise SIGPIPE, and that must
//! stop neither the node nor the process.
//!
//! Whoever logs waits briefly for its line. While the output is healthy, a line is therefore out before the program
//! prints its next or crashes.

use std::fmt::Display;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, RESERVED_BYTES, Severity};
use crate::base::sync::{Condvar, Mutex, MutexGuard};
use crate::base::sys::OutputState;
use crate::base::{sync, sys};

/// The longest wait for a line, and for an error, which may be the process's last words.
const LINE_WAIT: Duration = Duration::from_millis(100);
const ERROR_WAIT: Duration = Duration::from_millis(500);
/// Waits for lines take at most one part in this many of the time, so that a slow reader cannot starve heartbeats.
const WAIT_SHARE: u32 = 10;
/// How long `flush` waits for one write, and for all of them.
const FLUSH_WRITE_WAIT: Duration = Duration::from_secs(1);
const FLUSH_WAIT: Duration = Duration::from_secs(10);

type Output = Arc<dyn AsFd + Send + Sync>;

#[derive(Default)]
struct State {
    backlog: Backlog,
    /// The second buffer, while no thread has it.
    batch: String,
    written_bytes: u64,
    /// When the write that is under way began.
    writing_since: Option<Instant>,
    /// When the waits so far will be within their share of the time.
    waits_paid: Option<Instant>,
    /// Whether the thread stays when it has nothing to write.
    is_open: bool,
    is_running: bool,
    thread: Option<JoinHandle<()>>,
}

pub(super) struct Writer {
    output: Mutex<Output>,
    state: Mutex<State>,
    has_work: Condvar,
    has_written: Condvar,
}

/// Whole lines, few enough for a pipe to keep them apart from those of other processes. Or one long line.
fn first_lines(lines: &[u8]) -> &[u8] {
    let is_end = |&byte: &u8| byte == b'\n';
    let fitting = lines[..lines.len().min(libc::PIPE_BUF)].iter().rposition(is_end);
    fitting.or_else(|| lines.iter().position(is_end)).map_or(lines, |end| &lines[..=end])
}

impl Writer {
    pub fn new(output: impl AsFd + Send + Sync + 'static) -> Arc<Self> {
        let (has_work, has_written) = Default::default();
        Arc::new(Self {
            output: Mutex::new(Arc::new(output)),
            state: Mutex::default(),
            has_work,
            has_written,
        })
    }

    /// Flushes, and writes later lines to this output.
    pub fn redirect(&self, output: impl AsFd + Send + Sync + 'static) {
        self.flush();
        *self.output.lock() = Arc::new(output);
    }

    fn output(&self) -> Output {
        self.output.lock().clone()
    }

    pub fn set_label(&self, label: &dyn Display) {
        self.state.lock().backlog.set_label(label);
    }

    pub fn open(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.is_open = true;
        state.batch.reserve(RESERVED_BYTES);
        self.wake(&mut state);
    }

    pub fn close(&self) {
        self.state.lock().is_open = false;
        self.has_work.notify_one();
        self.flush();
    }

    pub fn write(self: &Arc<Self>, severity: Severity, text: &dyn Display) {
        let mut state = self.state.lock();
        state.backlog.push(severity, text);
        self.wake(&mut state);

        let (now, patience) =
            (Instant::now(), if severity == Severity::Error { ERROR_WAIT } else { LINE_WAIT });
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
        let wanted = state.backlog.total_bytes();
        while state.is_running && (state.written_bytes < wanted || !state.is_open) {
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
        if !state.is_running && sys::state_of_output(self.output().as_fd()) == OutputState::Ready {
            state.backlog.take(&mut state.batch);
            sys::write_output(self.output().as_fd(), state.batch.as_bytes());
            state.written_bytes = state.backlog.total_bytes();
        }
    }

    fn run(&self) {
        sys::decline_signals();
        let mut state = self.state.lock();
        let mut batch = std::mem::take(&mut state.batch);
        while state.is_open || !state.backlog.is_empty() {
            if state.backlog.is_empty() {
                state = self.has_work.wait(state);
                continue;
            }
            state.backlog.take(&mut batch);
            let mut rest = batch.as_bytes();
            while !rest.is_empty() {
                let lines = first_lines(rest);
                state.writing_since = Some(Instant::now());
                drop(state);
                sys::write_output(self.output().as_fd(), lines);
                state = self.state.lock();
                state.writing_since = None;
                state.written_bytes += lines.len() as u64;
                self.has_written.notify_all();
                rest = &rest[lines.len()..];
            }
        }
        (state.batch, state.is_running) = (batch, false);
        self.has_written.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Read, Write};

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
                writer.write(Severity::Info, &format_args!("{number} {filler}"));
            }
            writer.write(Severity::Error, &"the\ncause");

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
        writer.write(Severity::Error, &"unheard");
        writer.close();
        assert_eq!(writer.state.lock().written_bytes, 0);
    }

    #[test]
    fn the_thread_is_gone_whenever_the_log_is_closed_and_written() {
        let (reader, output) = io::pipe().unwrap();
        let writer = Writer::new(output);
        writer.write(Severity::Info, &"before");
        writer.flush();
        assert!(writer.state.lock().thread.is_none());
        writer.open();
        writer.write(Severity::Warning, &"during");
        assert!(writer.state.lock().thread.is_some());
        writer.close();
        assert!(writer.state.lock().thread.is_none());
        writer.write(Severity::Error, &"after");
        assert_eq!(drain(reader, writer), ["before", "warning: during", "error: after"]);
    }

    #[test]
    fn a_write_ends_with_a_line() {
        let [short, long] = [1000, 5000].map(|len| "x".repeat(len - 1) + "\n");
        assert_eq!(first_lines(short.repeat(5).as_bytes()).len(), 4000);
        assert_eq!(first_lines((long + &short).as_bytes()).len(), 5000);
    }
}
