//! Tells an event loop which requests have finished, without the GIL.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::task::Wake;

use pyo3::prelude::*;

struct Channel {
    tokens: Mutex<Vec<u64>>,
    /// It has a byte to read while there are tokens.
    reader: UnixStream,
    writer: UnixStream,
}

/// Each event loop has one, and watches its descriptor.
#[pyclass(frozen)]
pub struct Notifier(Arc<Channel>);

#[pymethods]
impl Notifier {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        Ok(Self(Arc::new(Channel { tokens: Mutex::default(), reader, writer })))
    }

    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    /// The tokens of the requests that have finished since the last call.
    fn drain(&self) -> PyResult<Vec<u64>> {
        let mut tokens = self.0.tokens.lock().expect("nothing panics under it");
        if !tokens.is_empty() {
            (&self.0.reader).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut tokens))
    }
}

/// The tasks that await one request, which may be in several loops.
#[derive(Default)]
pub struct Listeners(Mutex<Vec<(Arc<Channel>, u64)>>);

impl Listeners {
    pub fn add(&self, notifier: &Notifier, token: u64) {
        self.0.lock().expect("nothing panics under it").push((notifier.0.clone(), token));
    }
}

impl Wake for Listeners {
    fn wake(self: Arc<Self>) {
        for (channel, token) in self.0.lock().expect("nothing panics under it").drain(..) {
            let mut tokens = channel.tokens.lock().expect("nothing panics under it");
            if tokens.is_empty() {
                (&channel.writer).write_all(&[0]).expect("the socket is empty, and its other end is open");
            }
            tokens.push(token);
        }
    }
}
