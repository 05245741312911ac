//! The one handler that hears the errors of all nodes which govern the process.

use std::ffi::c_void;

use super::context::Context;
use super::status::{pslite_status, report};
use crate::base::error::Error;
use crate::base::sync::Mutex;

/// Hears of an error. `pslite_last_error` has the message.
pub type pslite_error_handler = Option<unsafe extern "C" fn(context: *mut c_void, status: pslite_status)>;

static HANDLER: Mutex<(pslite_error_handler, Context)> = Mutex::new((None, Context(std::ptr::null_mut())));

/// Sets, or with null removes, what hears of the errors of each node that governs the process: once of the
/// job's failure, and of each other failed request that has a callback. It runs on a thread of the library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_set_process_error_handler(
    handler: pslite_error_handler,
    context: *mut c_void,
) {
    *HANDLER.lock() = (handler, Context(context));
}

pub(super) fn is_set() -> bool {
    HANDLER.lock().0.is_some()
}

/// Gives the error to the program's handler, and returns whether there is one.
pub(super) fn tell(error: &Error) -> bool {
    let (Some(handler), context) = *HANDLER.lock() else { return false };
    // SAFETY: the handler takes its context.
    unsafe { handler(context.get(), report(error)) };
    true
}
