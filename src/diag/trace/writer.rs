//! The thread `ps-trace`. A trace that cannot be written ends, and the job goes on.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::file::{Author, TraceFile};
use super::queue::{Page, Trace};
use super::timeline::Timeline;
use crate::diag::log::Log;
use crate::wire::control::{Holder, Roster};

/// The bytes of events that are written at once, so that no node keeps the file's lock for long.
const TURN_BYTES: usize = 256 << 10;
/// A node that is leaving waits this long for the lock of a file that does not grow.
const PATIENCE: Duration = Duration::from_secs(3);

fn author_of(me: Holder, roster: &Roster) -> Author {
    if roster.job != 0 {
        return Author { job: roster.job, adopts: false };
    }
    // A stock scheduler gives a job no name, but its nodes pick their ports at random.
    let addresses = roster.all_slots().filter_map(|slot| slot.process.listen.addresses.first());
    let job =
        addresses.fold(0, |job: u64, address| job.wrapping_mul(65_599).wrapping_add(address.port().into()));
    Author { job, adopts: me.incarnation > 1 }
}

struct Writer<'a> {
    trace: &'a Trace,
    file: TraceFile,
    author: Author,
    timeline: Timeline,
}

impl Writer<'_> {
    fn append(&mut self) -> io::Result<()> {
        let (mut len, mut grown) = (0, Instant::now());
        loop {
            match self.file.append(self.author, &mut self.timeline.text) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            if std::mem::replace(&mut len, self.file.len()?) != len {
                grown = Instant::now();
            } else if grown.elapsed() > PATIENCE && self.trace.is_closed() {
                return Err(io::Error::other("another process keeps the file locked, and may be frozen"));
            }
            std::thread::sleep(
                (grown.elapsed() / 4).clamp(Duration::from_micros(200), Duration::from_millis(50)),
            );
        }
    }

    fn run(&mut self) -> io::Result<()> {
        let mut page = Page::new();
        self.timeline.text.reserve(2 * TURN_BYTES);
        self.append()?;
        while self.trace.turn(&mut page) {
            for &note in &page.notes {
                self.timeline.add(note);
                if self.timeline.text.len() >= TURN_BYTES {
                    self.append()?;
                }
            }
            if let Some(gap) = page.gap {
                self.timeline.skip(gap);
            }
            self.append()?;
        }
        Ok(())
    }
}

/// Writes the notes of the node `me`. Returns once the trace is closed and written, or cannot be written.
pub(crate) fn write(trace: &Trace, file: TraceFile, me: Holder, roster: &Roster, log: &Log) {
    let (author, timeline) = (author_of(me, roster), Timeline::new(me, &roster.describe(me.id)));
    let mut writer = Writer { trace, file, author, timeline };
    let result = writer.run();
    let (path, dropped) = (&writer.file.path, writer.timeline.dropped);
    if dropped > 0 {
        log.warn(format_args!(
                "PS_TRACE={path} lacks {dropped} events of this node, which came faster than they could be written"
            ));
    }
    if let Err(cause) = result {
        log.warn(format_args!("PS_TRACE={path} gets no more events of this node: {cause}"));
    }
    trace.abandon();
}
