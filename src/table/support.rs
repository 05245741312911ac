//! The tables' errors and locks.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Error, ErrorKind};

/// The caller's arguments are wrong, and nothing was sent.
pub(super) fn misuse(message: impl Display) -> Error {
    Error::new(ErrorKind::Misuse, message)
}

/// A server cannot do what it was asked, and carries on.
pub(super) fn refusal(message: impl Display) -> Error {
    Error::new(ErrorKind::Rejected, message)
}

/// Ignores poisoning: a panic in a handler has failed the job already.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
