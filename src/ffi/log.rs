//! Log lines for a program's handler.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::arguments::{c_text, required_text};
use super::context::{Owned, pslite_release};
use super::node::pslite_node;
use super::shared_node::governing_node;
use super::status::{guard, pslite_status};
use crate::base::config::Config;
use crate::diag::log::{Callback, Level, Log, Record};

/// A line's level: the node's start, and whatever `PS_VERBOSE` adds.
pub const PSLITE_LOG_INFO: i32 = 0;
/// A line's level: the job goes on, but may be slow or about to fail.
pub const PSLITE_LOG_WARNING: i32 = 1;
/// A line's level: the job, the node or a request has failed.
pub const PSLITE_LOG_ERROR: i32 = 2;

/// One line of a node's log. It and its texts are valid during the handler's call.
#[repr(C)]
pub struct pslite_log_record {
    /// When it was logged, in milliseconds since 1970.
    pub time_ms: u64,
    /// The job's id, or 0 while that is not known.
    pub job: u64,
    /// A `PSLITE_LOG_*`.
    pub level: i32,
    /// Such as `worker 3`. Until the job is complete it is only the role, and before the start it is empty.
    pub node: *const c_char,
    /// The text, in UTF-8. Peers supply parts of it, so it may hold newlines and other control characters.
    pub message: *const c_char,
    /// The line as standard error would get it, in the node's `PS_LOG_FORMAT` and without the newline.
    pub line: *const c_char,
}

/// Takes one line.
pub type pslite_log_handler =
    Option<unsafe extern "C" fn(context: *mut c_void, record: *const pslite_log_record)>;

/// # Safety
/// The handler takes the context, on any thread, until `release` is called with it.
pub(super) unsafe fn callback_of(
    handler: pslite_log_handler,
    context: *mut c_void,
    release: pslite_release,
) -> Option<Callback> {
    // SAFETY: as the caller promises.
    let owned = unsafe { Owned::new(context, release) };
    let handler = handler?;
    Some(Arc::new(move |record: &Record<'_>| {
        let [node, message, line] =
            [record.node.unwrap_or_default(), record.message, &record.line()].map(c_text);
        let record = pslite_log_record {
            time_ms: record.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
            job: record.job.unwrap_or(0),
            level: match record.level {
                Level::Info => PSLITE_LOG_INFO,
                Level::Warning => PSLITE_LOG_WARNING,
                Level::Error => PSLITE_LOG_ERROR,
            },
            node: node.as_ptr(),
            message: message.as_ptr(),
            line: line.as_ptr(),
        };
        // SAFETY: the context has not been released, and the record and its texts outlive the call.
        unsafe { handler(owned.context(), &raw const record) };
    }))
}

/// Gives the node's later log lines to a handler in place of standard error, or with null stops that. Freeing the node
/// stops it too. A slow call may outlast either, and `release` says when the context is free.
///
/// The handler is called in order, on a thread that does nothing else, and may call the library. The lines that such a call
/// causes go to standard error. While the handler is slow, about 1 MiB of lines is kept, and further ones are dropped and
/// counted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_on_log(
    node: *mut pslite_node,
    handler: pslite_log_handler,
    context: *mut c_void,
    release: pslite_release,
) -> pslite_status {
    // SAFETY: the handle is live, and the handler takes its context until that is released.
    guard(|| unsafe {
        let callback = callback_of(handler, context, release);
        pslite_node::get(node)?.node.log().set_callback(callback);
        Ok(())
    })
}

/// For the C++ headers, before they abort: logs an error as a node that governs the process, or else as no node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_log_last_words(text: *const c_char) {
    guard(|| {
        // SAFETY: the text is a C string.
        let text = unsafe { required_text(text, "text") }?;
        let (shared, unowned) = (governing_node(), Log::default());
        unowned.set_format(Config::log_format_from_env());
        let log = shared.as_ref().map_or(&unowned, |shared| shared.node.log());
        log.error(text);
        log.flush();
        Ok(())
    });
}
