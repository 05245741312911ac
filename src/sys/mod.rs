//! What the library needs from the process and the host.

pub(crate) mod exit;
mod fork;
pub(crate) mod interfaces;
mod passing;
mod poll;

pub(crate) use fork::{Birth, Guarded};
pub(crate) use passing::{receive_descriptor, send_descriptor};
pub(crate) use poll::{Doorbell, Poller, Ready, Timer, wait_readable, wait_writable};

/// A number that nobody can guess.
pub(crate) fn random() -> std::io::Result<u64> {
    Ok(getrandom::u64()?)
}
