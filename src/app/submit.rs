//! Sending one push or pull.

use super::slice::{Share, Slice, slice};
use super::value_type::ValueType;
use crate::config::Role;
use crate::cuda::Events;
use crate::customer::{Customer, Part, Purpose, Request, Room, Task};
use crate::error::{Error, Result};
use crate::id::NodeId;
use crate::memory::Few;
use crate::wire::frame::Meta;

/// What a request asks of the servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Sends values.
    Push,
    /// Asks for values.
    Pull,
    /// Sends values, and gets values in reply.
    PushPull,
}

impl Operation {
    pub(crate) fn pushes(self) -> bool {
        self != Self::Pull
    }

    pub(crate) fn pulls(self) -> bool {
        self != Self::Push
    }
}

/// What a request may say besides its data. The default is 0 for both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Any number, for the server's handler.
    pub cmd: i32,
    /// A higher one overtakes lower ones that are still queued, and so does its reply.
    pub priority: i32,
}

impl Options {
    /// The same with this `cmd`.
    pub fn cmd(self, cmd: i32) -> Self {
        Self { cmd, ..self }
    }

    /// The same with this priority.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }
}

pub(crate) struct Order<'a> {
    pub operation: Operation,
    pub options: Options,
    /// A pull has keys only.
    pub pairs: Share<'a>,
    pub value_type: ValueType,
    /// As in [`Meta`].
    pub bound_for: (u8, i8),
    /// What a program's own slicer has made of the pairs.
    pub slices: Option<&'a [Slice<'a>]>,
    /// The output as it is now, if it is not empty.
    pub room: Option<Room>,
    /// The size of the output for lengths, if there is one. 0 if it is to grow.
    pub lens_room: Option<usize>,
    pub has_callback: bool,
}

impl Order<'_> {
    fn check(&self, role: Role) -> Result<()> {
        if role != Role::Worker {
            return Err(Error::misuse(format_args!(
                "only a worker can push or pull, and this node is a {role}"
            )));
        }
        if self.value_type.bytes == 0 {
            return Err(Error::misuse("a value cannot have a size of 0 bytes"));
        }
        match (self.lens_room, self.pairs.keys.len()) {
            (Some(room @ 1..), keys) if room != keys => {
                Err(Error::misuse(format_args!("the output for lens has {room} elements for {keys} keys")))
            }
            _ => Ok(()),
        }
    }
}

/// Sends a request, and returns its timestamp. On an error nothing is sent, and no callback runs.
///
/// # Safety
/// The order's arrays and events stay valid until the task is dropped or, if that is earlier, the request has finished.
pub(crate) unsafe fn submit(customer: &Customer, order: &Order<'_>, mut task: impl Task) -> Result<i32> {
    let (pool, wiring) = (&customer.exchange.pool, customer.exchange.ready()?);
    let (push, pull, servers) =
        (order.operation.pushes(), order.operation.pulls(), wiring.roster.servers.len() as u32);
    order.check(wiring.me.role())?;
    let by_range;
    let slices = match order.slices {
        Some(slices) => slices,
        None => {
            by_range = slice(pool, order.pairs, order.value_type.bytes, servers)?;
            &*by_range
        }
    };
    let events_of = |share: Share<'_>| Events([share.ready, order.room.and_then(|room| room.ready)]);
    for &(rank, share) in slices {
        wiring.roster.owner_of(NodeId::new(Role::Server, rank))?;
        wiring.check_size(share.content().total() as u64)?;
        // An event that cannot be used is an error now, before anything is sent.
        events_of(share).pending()?;
    }

    let purpose = Purpose::Data {
        push,
        pull,
        first_key: order.pairs.keys.first().copied(),
        keys: order.pairs.keys.len(),
    };
    if slices.is_empty() {
        // As in ps-lite, a request that reaches no server completes in the caller.
        let timestamp =
            customer.issue(Request::new(pool, purpose, Few::One(None), None, false, ())?)?.timestamp;
        if order.has_callback {
            task.call_back(Ok(()));
        }
        return Ok(timestamp);
    }

    let parts =
        slices.iter().map(|&(rank, share)| Part::new(NodeId::new(Role::Server, rank), share.content()));
    let (parts, room) =
        (Few::collect(pool, slices.len(), parts)?, order.room.filter(|_| order.slices.is_none()));
    let issue = customer.issue(Request::new(pool, purpose, parts, room, order.has_callback, task)?)?;
    let Options { cmd: head, priority } = order.options;
    let room = order.room.filter(|_| slices.len() == 1).map_or(0, |room| room.len() as u64);
    for &(rank, share) in slices {
        let meta = Meta {
            head,
            priority,
            push,
            pull,
            arrays: share.arrays(),
            types: order.value_type.tags(),
            bound_for: order.bound_for,
            room,
            ..Meta::default()
        };
        let events = events_of(share).pending().unwrap_or(events_of(share));
        // SAFETY: as the caller promises.
        unsafe { issue.send(NodeId::new(Role::Server, rank), meta, share.content(), events) };
    }
    Ok(issue.timestamp)
}
