//! The file that the nodes of a job share: a JSON array with an event on each line. They take turns under its lock,
//! and each leaves it a whole array.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use crate::base::error::{self, Error};
use crate::base::sys::{FileLock, Guarded};

const END: &[u8] = b"\n]\n";
/// A browser opens little more, and a forgotten setting must not fill the disk.
const MOST_BYTES: u64 = 1 << 30;
/// No event is longer than this.
const LINE_BYTES: usize = 8 << 10;

fn heading_of(job: u64) -> Vec<u8> {
    format!("[\n{{\"ph\":\"M\",\"name\":\"job\",\"pid\":1,\"args\":{{\"id\":\"{job:016x}\"}}}}").into()
}

pub(crate) struct TraceFile {
    pub(super) path: String,
    file: Guarded<File>,
    /// What this job's file starts with, once this node has written to it.
    heading: Option<Vec<u8>>,
}

/// The job that a node writes for.
#[derive(Clone, Copy)]
pub(super) struct Author {
    pub job: u64,
    /// Whether it goes on with the trace of any job. Under a stock scheduler, a replacement cannot tell its own.
    pub adopts: bool,
}

impl TraceFile {
    /// Leaves an earlier job's trace alone, since this node may yet be refused.
    pub fn open(path: &str) -> error::Result<Self> {
        let open = || -> io::Result<_> {
            let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
            let file = Guarded::new(file);
            if !file.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            FileLock::try_new(file.as_fd())
                .map_err(|cause| io::Error::other(format!("it cannot be locked: {cause}")))?;
            Ok(Self { path: path.into(), file, heading: None })
        };
        open().map_err(|cause| {
            let text = format!(
                "cannot write the trace to PS_TRACE={path:?}: {cause}. Name another file, or unset it"
            );
            Error::new(error::ErrorKind::Config, text)
        })
    }

    pub(super) fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Where the last whole event ends. A node may have been killed in the middle of a write.
    fn end_of_events(&self, heading_bytes: usize) -> io::Result<u64> {
        let (len, mut tail) = (self.len()?, [0; LINE_BYTES]);
        let start = len.saturating_sub(LINE_BYTES as u64);
        let tail = &mut tail[..(len - start) as usize];
        self.file.read_exact_at(tail, start)?;
        if tail.ends_with(END) {
            return Ok(len - END.len() as u64);
        }
        let last_line = tail.windows(2).rposition(|pair| pair == b",\n");
        let end = last_line.map_or(heading_bytes as u64, |at| start + at as u64);
        self.file.set_len(end).map(|()| end)
    }

    /// The heading of the job's trace, with which the first node replaces whatever the file held.
    fn begin(&self, author: Author) -> io::Result<Vec<u8>> {
        let own = heading_of(author.job);
        let mut found = own.clone();
        let is_trace = self.file.read_exact_at(&mut found, 0).is_ok() && found[..24] == own[..24];
        if is_trace && (found == own || author.adopts) {
            return Ok(found);
        }
        self.file.set_len(0)?;
        self.file.write_all_at(&[&own, END].concat(), 0).map(|()| own)
    }

    /// Adds events, and leaves `events` empty. The error is `WouldBlock` while another node has the lock.
    pub(super) fn append(&mut self, author: Author, events: &mut String) -> io::Result<()> {
        let _lock = FileLock::try_new(self.file.as_fd())?.ok_or(ErrorKind::WouldBlock)?;
        if self.heading.is_none() {
            self.heading = Some(self.begin(author)?);
        }
        let (heading, mut found) = (self.heading.as_deref().expect("it has begun"), [0; 128]);
        let found = &mut found[..heading.len()];
        if self.file.read_exact_at(found, 0).is_err() || found != heading {
            return Err(io::Error::other("another job or program has taken the file"));
        }
        let at = self.end_of_events(heading.len())?;
        let end = at + events.len() as u64;
        if end > MOST_BYTES {
            self.file.write_all_at(END, at)?;
            return Err(io::Error::other(format!("the file has reached {} GiB", MOST_BYTES >> 30)));
        }
        let written =
            self.file.write_all_at(events.as_bytes(), at).and_then(|()| self.file.write_all_at(END, end));
        events.clear();
        // The bracket goes back first: a node that may not write so far has not touched it, and could not put it back.
        if written.is_err() && self.file.write_all_at(END, at).is_ok() {
            let _ = self.file.set_len(at + END.len() as u64);
        }
        written
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::fd::AsRawFd;

    use nix::fcntl::{FcntlArg, SealFlag, fcntl};
    use nix::sys::memfd::{MFdFlags, memfd_create};

    use super::*;

    fn append(file: &mut TraceFile, job: u64, number: u32) -> io::Result<()> {
        file.append(Author { job, adopts: false }, &mut format!(",\n{{\"n\":{number}}}"))
    }

    fn numbers(path: &str) -> Vec<u64> {
        let events: Vec<serde_json::Value> = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        events.iter().filter_map(|event| event["n"].as_u64()).collect()
    }

    #[test]
    fn a_write_that_was_cut_anywhere_is_mended_by_the_next() {
        let place = tempfile::NamedTempFile::new().unwrap();
        let path = place.path().to_str().unwrap();
        let [mut killed, mut survivor] = [(); 2].map(|()| TraceFile::open(path).unwrap());
        (1..=2).for_each(|number| append(&mut survivor, 7, number).unwrap());
        let before = fs::read(path).unwrap();
        append(&mut killed, 7, 3).unwrap();
        let after = fs::read(path).unwrap();
        for cut in before.len() - END.len()..after.len() {
            fs::write(path, [&after[..cut], before.get(cut..).unwrap_or_default()].concat()).unwrap();
            append(&mut survivor, 7, 4).unwrap();
            assert!(matches!(numbers(path)[..], [1, 4] | [1, 2, 4]), "cut at {cut}: {:?}", numbers(path));
        }
    }

    #[test]
    fn a_file_that_cannot_grow_stays_a_whole_array() {
        let place = memfd_create(c"trace", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING).unwrap();
        let path = format!("/proc/self/fd/{}", place.as_raw_fd());
        let mut file = TraceFile::open(&path).unwrap();
        append(&mut file, 7, 1).unwrap();
        fcntl(&place, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_GROW)).unwrap();
        assert!(append(&mut file, 7, 2).is_err());
        assert_eq!(numbers(&path), [1]);
    }

    #[test]
    fn a_later_job_takes_the_file_and_the_earlier_one_stops() {
        let place = tempfile::NamedTempFile::new().unwrap();
        let path = place.path().to_str().unwrap();
        let [mut earlier, mut later] = [(); 2].map(|()| TraceFile::open(path).unwrap());
        append(&mut earlier, 7, 1).unwrap();
        let lock = FileLock::try_new(earlier.file.as_fd()).unwrap();
        assert_eq!(append(&mut later, 8, 2).unwrap_err().kind(), ErrorKind::WouldBlock);
        drop(lock);
        append(&mut later, 8, 2).unwrap();
        assert!(append(&mut earlier, 7, 3).unwrap_err().to_string().contains("another job"));
        assert_eq!(numbers(path), [2]);
    }
}
