//! Errors as C sees them.

use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::arguments::c_text;
use super::last_error;
use crate::base::error::{Error, ErrorKind, Result, panic_text};

/// `PSLITE_OK`, or the kind of an error. Later releases may add kinds.
pub type pslite_status = i32;

/// The call has succeeded.
pub const PSLITE_OK: pslite_status = 0;
/// A setting is missing or has a value that is not allowed.
pub const PSLITE_ERROR_CONFIG: pslite_status = 1;
/// The call's arguments or its timing break the rules. Nothing was sent.
pub const PSLITE_ERROR_MISUSE: pslite_status = 2;
/// The job has failed, and the message names the first cause.
pub const PSLITE_ERROR_JOB_FAILED: pslite_status = 3;
/// The request or barrier needs a node that has left. The job goes on.
pub const PSLITE_ERROR_PEER_LEFT: pslite_status = 4;
/// A server's reply does not fit the request. The job goes on.
pub const PSLITE_ERROR_BAD_REPLY: pslite_status = 5;
/// The node left, or the customer was closed, before the answer came.
pub const PSLITE_ERROR_ABANDONED: pslite_status = 6;
/// The operating system refused memory, a thread or a descriptor.
pub const PSLITE_ERROR_SYSTEM: pslite_status = 7;
/// The node that was asked has answered with an error, and the message has its reason. The job goes on.
pub const PSLITE_ERROR_REJECTED: pslite_status = 8;

/// Keeps the message for `pslite_last_error`.
pub(super) fn report(error: &Error) -> pslite_status {
    last_error::set(&c_text(error.message()));
    match error.kind() {
        ErrorKind::Config => PSLITE_ERROR_CONFIG,
        ErrorKind::Misuse => PSLITE_ERROR_MISUSE,
        ErrorKind::JobFailed => PSLITE_ERROR_JOB_FAILED,
        ErrorKind::PeerLeft => PSLITE_ERROR_PEER_LEFT,
        ErrorKind::BadReply => PSLITE_ERROR_BAD_REPLY,
        ErrorKind::Abandoned => PSLITE_ERROR_ABANDONED,
        ErrorKind::System => PSLITE_ERROR_SYSTEM,
        ErrorKind::Rejected => PSLITE_ERROR_REJECTED,
    }
}

/// Turns a panic into an error.
#[inline(always)]
pub(super) fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        Err(Error::new(ErrorKind::System, format_args!("a bug in pslite_rs: {}", panic_text(&*panic))))
    })
}

/// Runs the body of a C function, and lets no panic out.
#[inline(always)]
pub(super) fn guard(body: impl FnOnce() -> Result<()>) -> pslite_status {
    match catch_panic(body) {
        Ok(()) => PSLITE_OK,
        Err(error) => report(&error),
    }
}

/// Runs the body of a C function that returns no status, and gives `fallback` for an error or a panic.
pub(super) fn guard_value<T>(fallback: T, body: impl FnOnce() -> Result<T>) -> T {
    catch_panic(body).unwrap_or_else(|error| {
        report(&error);
        fallback
    })
}

/// The message of the last error that this thread was given, by a call or in a callback. It is valid until
/// the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn pslite_last_error() -> *const c_char {
    last_error::get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(guard(|| panic!("a\0b")), PSLITE_ERROR_SYSTEM);
        // SAFETY: the pointer is to this thread's last error.
        assert_eq!(unsafe { std::ffi::CStr::from_ptr(pslite_last_error()) }, c"a bug in pslite_rs: a\\0b");
    }
}
