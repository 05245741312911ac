//! Collecting what a child prints.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{fmt, thread};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde_json::Value;

use super::waiting::PATIENCE;

#[derive(Default)]
pub struct Stream {
    pub bytes: Vec<u8>,
    /// How many of the bytes have been made into lines.
    split: usize,
    is_closed: bool,
}

impl Stream {
    pub fn text(&self) -> Text {
        Text(String::from_utf8_lossy(&self.bytes).into_owned())
    }

    /// Takes what the pipe holds, and adds the lines that this completes.
    fn drain(&mut self, mut pipe: &PipeReader, lines: &mut Vec<String>) {
        match pipe.read_to_end(&mut self.bytes) {
            Ok(_) => self.is_closed = true,
            Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
        }
        for line in self.bytes[self.split..].split_inclusive(|&byte| byte == b'\n') {
            if line.ends_with(b"\n") || self.is_closed {
                lines.push(String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line)).into_owned());
                self.split += line.len();
            }
        }
    }
}

/// What a child has printed so far.
#[derive(Default)]
pub struct Printed {
    pub stdout: Stream,
    pub stderr: Stream,
    /// The whole lines of both streams, in the order in which they were read.
    pub lines: Vec<String>,
}

impl Printed {
    pub fn has_ended(&self) -> bool {
        self.stdout.is_closed && self.stderr.is_closed
    }
}

/// The reading ends of a child's two pipes. A thread keeps them empty, so that the child never blocks.
pub struct Output {
    stdout: PipeReader,
    stderr: PipeReader,
    printed: Mutex<Printed>,
    changed: Condvar,
}

impl Output {
    /// Makes the pipes, and returns the writing ends of standard output and of standard error.
    pub fn new() -> (Arc<Self>, [PipeWriter; 2]) {
        let [(stdout, stdout_writer), (stderr, stderr_writer)] = [(); 2].map(|()| io::pipe().unwrap());
        for reader in [&stdout, &stderr] {
            fcntl(reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        }
        let output = Arc::new(Self { stdout, stderr, printed: Mutex::default(), changed: Condvar::new() });
        let collector = output.clone();
        thread::spawn(move || collector.collect());
        (output, [stdout_writer, stderr_writer])
    }

    fn collect(&self) {
        loop {
            let printed = self.printed();
            let mut open = Vec::new();
            for (pipe, stream) in [(&self.stdout, &printed.stdout), (&self.stderr, &printed.stderr)] {
                if !stream.is_closed {
                    open.push(PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
                }
            }
            drop(printed);
            if open.is_empty() {
                return;
            }
            // An interrupted poll is just repeated.
            let _ = poll(&mut open, PollTimeout::NONE);
        }
    }

    /// Everything that the child has written before this call, even if the thread has not yet run.
    pub fn printed(&self) -> MutexGuard<'_, Printed> {
        let mut guard = self.printed.lock().unwrap_or_else(PoisonError::into_inner);
        let printed = &mut *guard;
        // Standard error goes first, since the library logs an event before the program reports it.
        printed.stderr.drain(&self.stderr, &mut printed.lines);
        printed.stdout.drain(&self.stdout, &mut printed.lines);
        self.changed.notify_all();
        guard
    }

    /// Waits until `is_enough` holds. Returns false if the output ends or the deadline passes first.
    pub fn wait_until(&self, is_enough: impl Fn(&Printed) -> bool) -> bool {
        let is_short = |printed: &mut Printed| !printed.has_ended() && !is_enough(printed);
        is_enough(&self.changed.wait_timeout_while(self.printed(), PATIENCE, is_short).unwrap().0)
    }
}

/// The text of one stream.
#[derive(Debug)]
pub struct Text(String);

impl Text {
    pub fn lines_with(&self, text: &str) -> Vec<String> {
        self.lines().filter(|line| line.contains(text)).map(String::from).collect()
    }

    pub fn sorted_lines(&self) -> Vec<String> {
        let mut lines = self.lines_with("");
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self).unwrap_or_else(|error| panic!("{error} in:\n{self}"))
    }

    #[track_caller]
    pub fn expect(&self, text: &str) {
        assert!(self.contains(text), "no {text:?} in:\n{self}");
    }

    /// Some line must hold all the texts.
    #[track_caller]
    pub fn expect_together(&self, texts: &[&str]) {
        let has_all = |line: &str| texts.iter().all(|text| line.contains(text));
        assert!(self.lines().any(has_all), "no line has {texts:?} in:\n{self}");
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<T: AsRef<str>> PartialEq<T> for Text {
    fn eq(&self, other: &T) -> bool {
        self.0 == other.as_ref()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
