//! The threads that a node starts for itself, and joins when it leaves.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::JoinHandle;

use crate::base::error::{Result, panic_text};
use crate::base::sync::Mutex;
use crate::base::{sync, sys};

thread_local! {
    static IS_IO_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Says that the calling thread reads the links, so that its node cannot leave without it.
pub(super) fn become_io_thread() {
    IS_IO_THREAD.set(true);
}

pub(crate) fn is_io_thread() -> bool {
    IS_IO_THREAD.get()
}

/// Holds `None` once the node is stopping.
pub(crate) struct Threads(Mutex<Option<Vec<JoinHandle<()>>>>);

impl Threads {
    pub fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    /// Starts a thread, unless the node is stopping. A panic there would be a bug, and must not become a silent hang, so
    /// `on_panic` is told of it.
    pub fn spawn(
        &self,
        name: &'static str,
        run: impl FnOnce() + Send + 'static,
        on_panic: impl FnOnce(String) + Send + 'static,
    ) -> Result<()> {
        let Some(threads) = &mut *self.0.lock() else { return Ok(()) };
        threads.retain(|thread| !thread.is_finished());
        threads.push(sync::spawn(name, move || {
            sys::decline_signals();
            if let Err(panic) = catch_unwind(AssertUnwindSafe(run)) {
                on_panic(format!("the thread {name} panicked: {}", panic_text(&*panic)));
            }
        })?);
        Ok(())
    }

    pub fn is_stopping(&self) -> bool {
        self.0.lock().is_none()
    }

    /// Starts no more threads, has `wake` tell those that run to end, and waits for them.
    pub fn stop(&self, wake: impl FnOnce()) {
        let threads = self.0.lock().take();
        wake();
        threads.into_iter().flatten().for_each(sync::join);
    }
}
