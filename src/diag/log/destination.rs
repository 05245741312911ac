//! Where a node's lines go: to a descriptor, or to the program's callback.

use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::backlog::Batch;
use super::record::Record;
use crate::base::sys::{self, OutputState};

pub(crate) type Callback = Arc<dyn Fn(&Record<'_>) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Destination {
    /// With a callback, it gets only the lines that the callback cannot have.
    pub output: Arc<dyn AsFd + Send + Sync>,
    pub callback: Option<Callback>,
}

impl Destination {
    /// Passes on the line `first`, and maybe some after it. Returns how many. It may block for ever.
    pub fn deliver(&self, batch: &Batch, first: usize, buffer: &mut Vec<u8>) -> usize {
        let Some(callback) = &self.callback else {
            return self.write((first..batch.len()).map(|index| batch.record(index)), buffer);
        };
        let record = batch.record(first);
        // A callback that got its own lines could keep itself busy for ever.
        if batch.is_from_callback(first) || catch_unwind(AssertUnwindSafe(|| callback(&record))).is_err() {
            self.write([record], buffer);
        }
        1
    }

    pub fn is_output_ready(&self) -> bool {
        sys::state_of_output(self.output.as_fd()) == OutputState::Ready
    }

    /// Makes one write to the output, and returns how many of the lines it had.
    pub fn write<'a>(&self, records: impl IntoIterator<Item = Record<'a>>, buffer: &mut Vec<u8>) -> usize {
        let count = fill(buffer, records);
        sys::write_output(self.output.as_fd(), buffer);
        count
    }
}

/// Takes whole lines, few enough for a pipe to keep them apart from those of other processes. Or one long line.
fn fill<'a>(buffer: &mut Vec<u8>, records: impl IntoIterator<Item = Record<'a>>) -> usize {
    buffer.clear();
    let mut count = 0;
    for record in records {
        let before = buffer.len();
        record.append_line(buffer);
        if count > 0 && buffer.len() > libc::PIPE_BUF {
            buffer.truncate(before);
            break;
        }
        count += 1;
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::config::LogFormat;
    use crate::diag::log::Level;

    #[test]
    fn a_write_ends_with_a_line() {
        let record = |message| Record::now(LogFormat::Text, Level::Info, message);
        let [short, long] = [1000, 5000].map(|len| "x".repeat(len - record("").line().len() - 1));
        let mut buffer = Vec::new();
        assert_eq!((fill(&mut buffer, [record(&short); 5]), buffer.len()), (4, 4000));
        assert_eq!((fill(&mut buffer, [record(&long), record(&short)]), buffer.len()), (1, 5000));
    }
}
