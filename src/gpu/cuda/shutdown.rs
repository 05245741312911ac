//! The end of the driver. `cuInit` registers an exit hook that shuts it down, often before the nodes have left.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::error::{Error, Result};
use crate::base::sys::{Birth, exit};

static LAST_USE: OnceLock<fn()> = OnceLock::new();
static HAS_SHUT_DOWN: AtomicBool = AtomicBool::new(false);
static FIRST_PER_THREAD_STREAM: OnceLock<Birth> = OnceLock::new();

/// Has an exit with status 0 call this while the driver still works, if the library has loaded it.
pub(crate) fn before_shutdown(last_use: fn()) {
    LAST_USE.get_or_init(|| last_use);
}

/// Call it after `cuInit`, since the newest exit hook runs first.
pub(super) fn hook_exit() {
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        if FIRST_PER_THREAD_STREAM.get().is_some_and(|birth| birth.is_inherited()) {
            exit::skip_foreign_hooks(status);
        }
        if let Some(last_use) = LAST_USE.get().filter(|_| status & 0xff == 0) {
            last_use();
        }
    }
    exit::hook(at_exit);
}

/// Naming a per-thread default stream makes it. The driver destroys such streams at the exit, also in a forked child,
/// which lacks their memory and crashes. So the child's exit must end before that.
pub(super) fn note_per_thread_stream() {
    FIRST_PER_THREAD_STREAM.get_or_init(Birth::now);
}

/// For a call that has found the driver gone.
pub(super) fn note_shutdown() -> Error {
    HAS_SHUT_DOWN.store(true, Relaxed);
    Error::misuse("CUDA's driver has shut down, since this process is exiting")
}

/// For a write of arriving values to a GPU. After the shutdown nothing can read that memory, so no write is missed, and
/// a late reply must not fail the job.
pub(crate) fn unless_shut_down<T: Default>(written: Result<T>) -> Result<T> {
    written.or_else(|error| if HAS_SHUT_DOWN.load(Relaxed) { Ok(T::default()) } else { Err(error) })
}
