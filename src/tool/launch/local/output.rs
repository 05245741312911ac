//! Carries the nodes' output to the launcher's own, with a thread for each pipe.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use crate::base::config::LogFormat;
use crate::{Config, NodeId};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::lines::Labeller;
use super::sink::{Sink, Source};
use super::verdict::{accused_in, written_off_in};
use crate::base::sync::Mutex;
use crate::tool::error::own_line;

const LAUNCHER: Source = 0;

pub struct Output {
    stdout: Arc<Sink>,
    stderr: Arc<Sink>,
    relays: Vec<JoinHandle<()>>,
    last_source: Source,
    accused: Arc<OnceLock<NodeId>>,
    written_off: Arc<Mutex<Vec<NodeId>>>,
    /// The relays see this pipe close when the job is over.
    job_end: (Arc<PipeReader>, Option<PipeWriter>),
}

impl Output {
    pub fn start() -> io::Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let identity = |file: &File| file.metadata().map(|file| (file.dev(), file.ino()));
        // Two writers to one terminal, or after `2>&1`, would cut into each other's lines.
        let are_one = identity(&stdout)? == identity(&stderr)?;
        let stdout = Sink::start("standard output", stdout)?;
        let stderr = if are_one { stdout.clone() } else { Sink::start("standard error", stderr)? };
        let (reader, writer) = io::pipe()?;
        let job_end = (Arc::new(reader), Some(writer));
        Ok(Self {
            stdout,
            stderr,
            relays: Vec::new(),
            last_source: LAUNCHER,
            accused: Arc::default(),
            written_off: Arc::default(),
            job_end,
        })
    }

    pub fn capture(&mut self, node: NodeId, command: &mut Command) -> io::Result<()> {
        self.relays.retain(|relay| !relay.is_finished());
        // Standard output holds the program's results, and is no log.
        command
            .stdout(self.pipe_to(node, self.stdout.clone(), Labeller::new(node, LogFormat::Text))?)
            .stderr(self.pipe_to(
                node,
                self.stderr.clone(),
                Labeller::new(node, Config::log_format_from_env()),
            )?);
        Ok(())
    }

    fn pipe_to(&mut self, node: NodeId, sink: Arc<Sink>, mut labeller: Labeller) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        self.last_source += 1;
        let (source, accused, job_end) = (self.last_source, self.accused.clone(), self.job_end.0.clone());
        // Every node logs a write-off, and only one may be counted.
        let written_off = (node == NodeId::SCHEDULER).then(|| self.written_off.clone());
        self.relays.push(thread::Builder::new().spawn(move || {
            read_until_end(&reader, &job_end, |bytes| {
                let lines = labeller.feed(bytes);
                if let Some(node) = accused_in(&lines) {
                    accused.get_or_init(|| node);
                }
                if let Some(written_off) = &written_off {
                    written_off.lock().extend(written_off_in(&lines));
                }
                sink.send(source, &lines);
            });
            sink.send(source, &labeller.finish());
        })?);
        Ok(writer)
    }

    /// Never waits.
    pub fn say(&self, text: impl Display) {
        self.stderr.send_without_waiting(LAUNCHER, own_line(text).as_bytes());
    }

    /// The first node that the library has named as the cause of the job's failure.
    pub fn accused(&self) -> Option<NodeId> {
        self.accused.get().copied()
    }

    /// How often the scheduler has logged that the job goes on without a worker of this rank.
    pub fn write_offs(&self, worker: NodeId) -> usize {
        self.written_off.lock().iter().filter(|&&node| node == worker).count()
    }

    /// Lets the relays finish with what is in their pipes, whoever still holds those open.
    pub fn close(&mut self) {
        self.job_end.1 = None;
    }

    pub fn has_settled(&self) -> bool {
        self.relays.iter().all(JoinHandle::is_finished) && self.are_sinks_settled()
    }

    pub fn are_sinks_settled(&self) -> bool {
        self.stdout.has_settled() && self.stderr.has_settled()
    }

    pub fn report_losses(&self) {
        let of_stderr = self.stderr.loss().filter(|_| !Arc::ptr_eq(&self.stdout, &self.stderr));
        for loss in self.stdout.loss().into_iter().chain(of_stderr) {
            self.say(format_args!("warning: {loss}"));
        }
    }
}

fn read_until_end(mut pipe: &PipeReader, job_end: &PipeReader, mut take: impl FnMut(&[u8])) {
    // The most that a pipe holds by default. More comes only from a writer that has outlived the job.
    let mut allowance_after_end: usize = 1 << 20;
    let mut buffer = [0; 16 << 10];
    while allowance_after_end > 0 {
        let mut watched = [pipe, job_end].map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        if poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {
            continue;
        }
        let [is_readable, has_ended] = watched.map(|pipe| pipe.any() == Some(true));
        if !is_readable {
            return;
        }
        let Ok(length @ 1..) = pipe.read(&mut buffer) else { return };
        take(&buffer[..length]);
        if has_ended {
            allowance_after_end = allowance_after_end.saturating_sub(length);
        }
    }
}
