//! A link's socket, which can be closed or exchanged while other threads use the link. Over TCP there is one for
//! each flow.

use crate::base::sys::Poller;
use std::net::Shutdown;
use std::os::fd::AsFd;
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

    /// Calls with the first flow. `None` while there is no socket.
    pub fn with<R>(&self, call: impl FnOnce(&Socket) -> R) -> Option<R> {
        self.with_flows(|flows| call(&flows[0]))
    }

    /// `None` while there is no socket.
    pub fn with_flows<R>(&self, call: impl FnOnce(&[Guarded<Socket>]) -> R) -> Option<R> {
        let flows = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if flows.is_empty() { None } else { Some(call(&flows)) }
    }

    pub fn unwatch(&self, poller: &Poller) {
        self.with_flows(|flows| flows.iter().for_each(|flow| poller.remove(flow.as_fd())));
    }

    pub fn shut_down(&self, how: Shutdown) {
        self.with_flows(|flows| shut_down(flows, how));
    }

    /// Closes the sockets that there were, once no thread is in a call on them.
    pub fn set(&self, flows: Vec<Guarded<Socket>>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = flows;
    }
}

pub(super) fn shut_down(flows: &[Guarded<Socket>], how: Shutdown) {
    for flow in flows {
        // Fails only if the flow has ended already.
        let _ = flow.shutdown(how);
    }
}
