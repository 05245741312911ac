//! A server of tables.

use std::ffi::{CStr, OsStr, c_char};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;

use crate::ffi::node::pslite_node;
use crate::ffi::status::pslite_status;
use crate::table::{Server, ServerOptions};

/// The options of `pslite serve`. Zeros give the defaults.
#[repr(C)]
pub struct pslite_serve_options {
    /// The folder of checkpoints, which all servers must share. Null stands for "checkpoints".
    pub checkpoints: *const c_char,
    /// The bytes that this server's rows may take. 0 is no limit.
    pub memory_limit: u64,
    /// How many threads its requests may use. 0 is one for each core.
    pub threads: usize,
    /// On how many servers each row is kept. 0 stands for 1. Only that of server 0 counts, as for `fall_back`.
    pub replicas: usize,
    /// Whether the job goes back to its last checkpoint when rows are gone, instead of failing.
    pub fall_back: bool,
}

impl pslite_serve_options {
    /// # Safety
    /// `checkpoints` is null or a C string.
    unsafe fn read(&self) -> ServerOptions {
        let mut options = ServerOptions {
            memory_limit: Some(self.memory_limit).filter(|&bytes| bytes > 0),
            threads: NonZeroUsize::new(self.threads),
            replicas: NonZeroUsize::new(self.replicas).unwrap_or(NonZeroUsize::MIN),
            fall_back: self.fall_back,
            ..ServerOptions::default()
        };
        if !self.checkpoints.is_null() {
            // SAFETY: as the caller promises.
            options.checkpoints =
                OsStr::from_bytes(unsafe { CStr::from_ptr(self.checkpoints) }.to_bytes()).into();
        }
        options
    }
}

/// Has a server that has started keep tables, as `pslite serve` does, until its node is freed. Null `options` are the defaults.
/// In a replacement, it returns once the rows are back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_tables_serve(
    node: *mut pslite_node,
    options: *const pslite_serve_options,
) -> pslite_status {
    // SAFETY: the handle is live, and the options are null or readable, with a path that is null or a C string.
    unsafe {
        pslite_node::call(node, |shared| {
            let options = options.as_ref().map(|options| options.read()).unwrap_or_default();
            Server::new(&shared.node, &options).map(drop)
        })
    }
}
