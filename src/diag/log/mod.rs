//! A node's lines, for standard error or the program's callback.

mod backlog;
mod destination;
mod panics;
mod record;
mod writer;

use std::fmt::{Display, Write as _};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use arrayvec::ArrayString;

use self::writer::Writer;
use crate::base::config::LogFormat;
use crate::base::sys::Birth;

pub(crate) use destination::Callback;
pub use record::{Level, Record};

/// Writes lines labelled with the node they come from. No state of standard error holds its caller up for long.
pub(crate) struct Log {
    writer: Arc<Writer>,
    verbosity: AtomicU8,
    birth: Birth,
}

impl Default for Log {
    fn default() -> Self {
        Self { writer: Writer::new(std::io::stderr()), verbosity: AtomicU8::new(0), birth: Birth::now() }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            // The handle of a thread that this process lacks must not be dropped.
            std::mem::forget(self.writer.clone());
        }
        self.close();
    }
}

impl Log {
    /// Keeps the writer's thread until `close`, so that a line costs no allocation. Otherwise each line starts one.
    pub fn open(&self) {
        panics::wrap_hook();
        self.writer.open();
    }

    /// Flushes, and ends the writer's thread.
    pub fn close(&self) {
        if !self.birth.is_inherited() {
            self.writer.close();
        }
    }

    /// Waits until every line is written, for as long as standard error takes them at a fair pace.
    pub fn flush(&self) {
        if !self.birth.is_inherited() {
            self.writer.flush();
        }
    }

    pub fn redirect(&self, output: impl AsFd + Send + Sync + 'static) {
        if !self.birth.is_inherited() {
            self.writer.redirect(output);
        }
    }

    /// Flushes, and gives later lines to this callback, or without one to the output.
    pub fn set_callback(&self, callback: Option<Callback>) {
        if !self.birth.is_inherited() {
            self.writer.set_callback(callback);
        }
    }

    /// `label` is a role or a node's id.
    pub fn set_label(&self, label: impl Display) {
        let mut node = ArrayString::new();
        // The longest id fits.
        let _ = write!(node, "{label}");
        self.writer.change_heading(|heading| heading.node = Some(node));
    }

    /// A stock scheduler's job has no id, and 0 stands for that.
    pub fn set_job(&self, job: u64) {
        self.writer.change_heading(|heading| heading.job = Some(job).filter(|&job| job != 0));
    }

    pub fn set_format(&self, format: LogFormat) {
        self.writer.change_heading(|heading| heading.format = format);
    }

    pub fn set_verbosity(&self, verbosity: u8) {
        self.verbosity.store(verbosity, Relaxed);
    }

    pub fn info(&self, text: impl Display) {
        self.write(Level::Info, &text);
    }

    pub fn warn(&self, text: impl Display) {
        self.write(Level::Warning, &text);
    }

    pub fn error(&self, text: impl Display) {
        self.write(Level::Error, &text);
    }

    /// Whether `PS_VERBOSE` asks for lines of this level.
    pub fn shows(&self, level: u8) -> bool {
        self.verbosity.load(Relaxed) >= level
    }

    pub fn verbose(&self, level: u8, text: impl Display) {
        if self.shows(level) {
            self.info(text);
        }
    }

    fn write(&self, level: Level, text: &dyn Display) {
        // A forked child lacks the writer's thread, which may have held the lock.
        if !self.birth.is_inherited() {
            self.writer.write(level, text);
        }
    }
}

/// Keeps strangers from flooding the log. It does not allocate.
#[derive(Default)]
pub(crate) struct Throttle {
    /// When all the lines so far will have been paid for.
    paid: Duration,
    withheld: u64,
}

impl Throttle {
    /// A health check comes again and again. After this many lines, there is one in each `LINE_GAP`.
    const FREE_LINES: u32 = 20;
    const LINE_GAP: Duration = Duration::from_secs(60);

    pub fn warn(&mut self, log: &Log, now: Duration, text: impl Display) {
        if self.paid > now + Self::LINE_GAP * (Self::FREE_LINES - 1) {
            self.withheld += 1;
            return;
        }
        self.paid = self.paid.max(now) + Self::LINE_GAP;
        match std::mem::take(&mut self.withheld) {
            0 => log.warn(text),
            more => log.warn(format_args!("{text} ({more} more are not shown)")),
        }
    }
}
