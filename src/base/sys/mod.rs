//! What the library needs from the process and the host.

mod abstract_name;
mod altname;
mod cache;
mod clock;
mod copy;
pub(crate) mod exit;
mod file_lock;
mod fork;
pub(crate) mod huge_pages;
pub(crate) mod interfaces;
mod kernel;
mod limits;
pub(crate) mod locked;
mod mappings;
mod passing;
mod poll;
mod slice;
pub(crate) mod sockets;
mod standard;
mod tcp;
mod userfault;

use nix::sys::signal::{SigSet, Signal};

pub(crate) use abstract_name::AbstractName;
pub(crate) use cache::{CachePadded, LINE_BYTES, prefetch, prefetch_to_write};
pub(crate) use clock::coarse_clock;
pub(crate) use copy::{Stores, copy_bytes, copy_raw, is_slow_copy};
pub(crate) use file_lock::FileLock;
pub(crate) use fork::{Birth, Guarded};
pub(crate) use kernel::kernel_text;
pub(crate) use limits::{advice_for_descriptors, descriptor_limits, naming_the_limit, open_descriptors};
pub(crate) use mappings::Mapped;
pub(crate) use passing::{receive_bytes, receive_descriptor, send_descriptor};
pub(crate) use poll::{Doorbell, Poller, Ready, Timer, wait_readable, wait_writable};
pub(crate) use slice::ask_for_short_slices;
pub(crate) use standard::{OutputState, reserve_standard_descriptors, state_of_output, write_output};
pub(crate) use tcp::{pace_of, silence_of};
pub(crate) use userfault::Userfault;

/// Leaves the process's signals to other threads. A handler that calls `exit` would wait for this one.
pub(crate) fn decline_signals() {
    use Signal::{SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP};
    let mut declined = SigSet::all();
    // These concern the thread itself, and crash reporters and profilers need them.
    for own in [SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP] {
        declined.remove(own);
    }
    // It fails only for an invalid argument.
    let _ = declined.thread_block();
}

/// A number that nobody can guess.
pub(crate) fn random() -> std::io::Result<u64> {
    Ok(getrandom::u64()?)
}

/// Bytes that nobody can guess, for a challenge.
pub(crate) fn nonce() -> std::io::Result<[u8; 16]> {
    let mut nonce = [0; 16];
    getrandom::fill(&mut nonce)?;
    Ok(nonce)
}
