//! What the poller watches a link's flows for: input on the one that is next to read, room on the one that is next
//! to write, and a fault on any.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use socket2::Socket;

use crate::base::sys::{Guarded, Poller};

/// Marks the token of a flow that is not next to read. Such a flow is readable only by a fault.
pub(super) const IDLE_FLOW: u64 = crate::transport::TOKEN_FLAG;

pub(crate) struct Watch {
    poller: Arc<Poller>,
    token: u64,
    reading: usize,
    writing: Option<usize>,
}

impl Watch {
    pub fn start(poller: &Arc<Poller>, token: u64, flows: &[Guarded<Socket>]) -> io::Result<Self> {
        flows.iter().try_for_each(|flow| poller.add(flow.as_fd(), token))?;
        let watch = Self { poller: poller.clone(), token, reading: 0, writing: None };
        (1..flows.len()).for_each(|index| watch.update(flows, index));
        Ok(watch)
    }

    fn update(&self, flows: &[Guarded<Socket>], index: usize) {
        let (reads, writes) = (self.reading == index, self.writing == Some(index));
        let token = if reads { self.token } else { self.token | IDLE_FLOW };
        self.poller.watch(flows[index].as_fd(), token, reads, writes);
    }

    pub fn read_from(&mut self, flows: &[Guarded<Socket>], next: usize) {
        let last = std::mem::replace(&mut self.reading, next);
        [next, last].into_iter().for_each(|index| self.update(flows, index));
    }

    pub fn write_to(&mut self, flows: &[Guarded<Socket>], next: Option<usize>) {
        let last = std::mem::replace(&mut self.writing, next);
        next.into_iter().chain(last).for_each(|index| self.update(flows, index));
    }
}
