//! A server of tables.

use std::ffi::{CStr, OsStr, c_char};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;

use crate::ffi::node::pslite_node;
use crate::ffi::status::pslite_status;
use crate::table::{Server, ServerOptions};

/// Has a server that has started keep tables, as `pslite serve` does, until its node is freed. All servers must share the folder
/// `checkpoints`, and null stands for "checkpoints". A `memory_limit` of 0 is none, and 0 `threads` are one for each core.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tables_serve(
    node: *mut pslite_node,
    checkpoints: *const c_char,
    memory_limit: u64,
    threads: usize,
) -> pslite_status {
    let (memory_limit, threads) = (Some(memory_limit).filter(|&bytes| bytes > 0), NonZeroUsize::new(threads));
    let mut options = ServerOptions { memory_limit, threads, ..ServerOptions::default() };
    // SAFETY: the handle is live, and the path is null or a C string.
    unsafe {
        if !checkpoints.is_null() {
            options.checkpoints = OsStr::from_bytes(CStr::from_ptr(checkpoints).to_bytes()).into();
        }
        pslite_node::call(node, |shared| Server::new(&shared.node, &options).map(drop))
    }
}
