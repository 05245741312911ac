//! A link's socket, which can be closed or exchanged while other threads use the link.

use std::sync::{PoisonError, RwLock};

use socket2::Socket;

use crate::sys::Guarded;

pub(super) struct LinkSocket(RwLock<Option<Guarded<Socket>>>);

impl LinkSocket {
    pub fn new(socket: Guarded<Socket>) -> Self {
        Self(RwLock::new(Some(socket)))
    }

    /// `None` while there is no socket.
    pub fn with<R>(&self, call: impl FnOnce(&Socket) -> R) -> Option<R> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).as_deref().map(call)
    }

    /// Closes the socket that there was, once no thread is in a call on it.
    pub fn set(&self, socket: Option<Guarded<Socket>>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = socket;
    }
}
