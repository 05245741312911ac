//! One of the launcher's output streams. A thread of its own writes to it, so no reader can block another thread.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::mem;
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// With this much queued, the nodes wait for the reader.
const MAX_QUEUED_BYTES: usize = 256 << 10;
/// A reader that takes nothing for this long loses lines, since one waiting node holds up the whole job.
const PATIENCE: Duration = Duration::from_secs(10);

/// Tells the streams that share a sink apart.
pub type Source = usize;

#[derive(Default)]
struct State {
    queued: Vec<u8>,
    /// When the write in progress began.
    writing_since: Option<Instant>,
    /// Who sent the last line, if that ended in a carriage return.
    open_line: Option<Source>,
    has_dropped_lines: bool,
    error: Option<io::Error>,
}

impl State {
    fn patience_left(&self) -> Duration {
        PATIENCE.saturating_sub(self.writing_since.map_or(Duration::ZERO, |start| start.elapsed()))
    }

    fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.writing_since.is_none()
    }
}

pub struct Sink {
    name: &'static str,
    state: Mutex<State>,
    has_work: Condvar,
    has_room: Condvar,
}

impl Sink {
    pub fn start(name: &'static str, file: File) -> io::Result<Arc<Self>> {
        let (has_work, has_room) = Default::default();
        let sink = Arc::new(Self { name, state: Mutex::default(), has_work, has_room });
        let writer = sink.clone();
        thread::Builder::new().spawn(move || {
            let error = writer.write_until_error(&file);
            *writer.state() = State { error: Some(error), ..State::default() };
            writer.has_room.notify_all();
        })?;
        Ok(sink)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Queues whole lines, after waiting for room.
    pub fn send(&self, source: Source, lines: &[u8]) {
        let mut state = self.state();
        while state.queued.len() >= MAX_QUEUED_BYTES {
            let patience = state.patience_left();
            if patience.is_zero() {
                state.has_dropped_lines = true;
                return;
            }
            state = self.has_room.wait_timeout(state, patience).unwrap().0;
        }
        self.queue(&mut state, source, lines);
    }

    pub fn send_without_waiting(&self, source: Source, lines: &[u8]) {
        self.queue(&mut self.state(), source, lines);
    }

    fn queue(&self, state: &mut State, source: Source, mut lines: &[u8]) {
        if state.open_line != Some(source) {
            // This newline was to end a line that another source has ended meanwhile.
            lines = lines.strip_prefix(b"\n").unwrap_or(lines);
        }
        if lines.is_empty() || state.error.is_some() {
            return;
        }
        // Only its own source may draw over a progress bar.
        if state.open_line.is_some_and(|owner| owner != source) {
            state.queued.push(b'\n');
        }
        state.queued.extend_from_slice(lines);
        state.open_line = if lines.ends_with(b"\r") { Some(source) } else { None };
        self.has_work.notify_one();
    }

    /// Whether all is written, or waiting longer is of no use.
    pub fn has_settled(&self) -> bool {
        let state = self.state();
        state.is_idle() || state.patience_left().is_zero()
    }

    /// Says why output is missing, if the launcher were to exit now.
    pub fn loss(&self) -> Option<String> {
        let (name, state) = (self.name, self.state());
        match &state.error {
            Some(error) => Some(format!("lines were lost, because {name} could not be written: {error}")),
            None if state.has_dropped_lines || !state.is_idle() => {
                Some(format!("lines were lost, because {name} was not being read"))
            }
            None => None,
        }
    }

    fn write_until_error(&self, file: &File) -> io::Error {
        loop {
            let mut state = self.state();
            state.writing_since = None;
            state = self.has_work.wait_while(state, |state| state.queued.is_empty()).unwrap();
            state.writing_since = Some(Instant::now());
            let batch = mem::take(&mut state.queued);
            drop(state);
            self.has_room.notify_all();
            // In small pieces, so that a slow reader is seen to make progress.
            for piece in batch.chunks(libc::PIPE_BUF) {
                if let Err(error) = write_all(file, piece) {
                    return error;
                }
                self.state().writing_since = Some(Instant::now());
            }
        }
    }
}

/// Another process that shares the stream may have made it non-blocking.
fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
