//! A link's socket, which can be closed or exchanged while other threads use the link. Over TCP there is one for
//! each flow.

use std::sync::{PoisonError, RwLock};

use socket2::Socket;

use crate::base::sys::Guarded;

pub(crate) struct LinkSocket(RwLock<Vec<Guarded<Socket>>>);

impl LinkSocket {
    pub fn new(socket: Guarded<Socket>) -> Self {
        Self::of_flows(vec![socket])
    }

    pub fn of_flows(flows: Vec<Guarded<Socket>>) -> Self {
        Self(RwLock::new(flows))
    }

    /// `None` while there is no socket.
    pub fn with<R>(&self, call: impl FnOnce(&Socket) -> R) -> Option<R> {
        self.with_flows(|flows| call(&flows[0]))
    }

    /// `None` while there is no socket.
    pub fn with_flows<R>(&self, call: impl FnOnce(&[Guarded<Socket>]) -> R) -> Option<R> {
        let flows = self.0.read().unwrap_or_else(PoisonError::into_inner);
        (!flows.is_empty()).then(|| call(&flows))
    }

    /// Closes the sockets that there were, once no thread is in a call on them.
    pub fn set(&self, flows: Vec<Guarded<Socket>>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = flows;
    }
}
