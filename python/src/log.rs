//! A node's log lines, queued for a thread of Python's, so that no thread of the library waits for the GIL.

use std::sync::{Mutex, mpsc};
use std::time::UNIX_EPOCH;

use pyo3::prelude::*;

/// While the queue is full, the library keeps further lines within its own bound.
const QUEUED_LINES: usize = 256;

/// The seconds since 1970, the level, the job, the node and the message.
type Line = (f64, String, Option<String>, Option<String>, String);

#[pyclass(frozen)]
pub struct LogLines(Mutex<mpsc::Receiver<Line>>);

impl LogLines {
    pub fn of(node: &pslite_rs::Node) -> Self {
        let (sender, receiver) = mpsc::sync_channel(QUEUED_LINES);
        node.on_log(move |record| {
            // It fails only once nobody wants the lines.
            let _ = sender.send((
                record.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
                record.level.to_string(),
                record.job.map(|job| format!("{job:016x}")),
                record.node.map(str::to_owned),
                record.escaped_message().to_string(),
            ));
        });
        Self(Mutex::new(receiver))
    }
}

#[pymethods]
impl LogLines {
    /// Waits for the next line. There is none once the node's log goes elsewhere.
    fn next(&self, py: Python<'_>) -> Option<Line> {
        py.detach(|| self.0.lock().expect("nothing panics under it").recv().ok())
    }
}
