//! What the control plane hears of, and the queue by which other threads tell it.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use crate::base::id::{ConnectionId, NodeId};
use crate::base::sync::Mutex;
use crate::base::sys::Doorbell;
use crate::transport::{Break, End};
use crate::wire::control::{Answer, ControlMessage, Holder, Join, Roster, ToScheduler};

/// The one input of the control plane, besides the time and the program's calls.
pub(crate) enum Event {
    /// On a worker or server: news of its connection to the scheduler.
    Uplink(UplinkEvent),
    /// On the scheduler: news of a connection from another process.
    Client(ConnectionId, ClientEvent),
    /// On the scheduler: a node has reached it at this address.
    ReachedAt(IpAddr),
    /// A member of a running job needs a new connection to the scheduler.
    NeedsUplink,

    /// A message waits for a peer to which there is no link yet.
    NeedsLink(NodeId),
    /// The scheduler is to ask this peer to dial this node.
    NeedsIntroduction(NodeId),
    /// A peer asks to be dialled: for the first time, or because it has found this connection broken.
    DialRequested {
        peer: NodeId,
        broken: Option<u64>,
    },
    LinkBroke(Holder, Break),
    /// A broken link goes on over the connection with this number.
    LinkMended(Holder, u64),
    /// A try at mending a link has failed for this reason, and another follows.
    CannotMend(Holder, String),
    LinkEnded(Holder, End),

    /// There is no link to this peer. Unless it has died and can be replaced, the job fails for this cause.
    PeerUnreachable(Holder, String),
    /// This host's kernel shows that the peer's process has ended.
    #[cfg_attr(not(feature = "zmq"), expect(dead_code, reason = "only ZeroMQ asks the kernel itself"))]
    PeerExited(Holder),
    PeerLeft(NodeId),
    /// A link to this process, which had left, is still to be ended. Another may have its rank by now.
    LinkOutlived(Holder),
    /// A peer has joined, died or been written off, as the new roster says.
    PeerChanged(NodeId, Arc<Roster>),
    /// A barrier has ended after those changes, or has failed for this reason.
    Released {
        ticket: u64,
        failure: Option<String>,
    },

    NeedsGpuThread,
    /// `PS_DROP_MSG` holds a message back.
    HeldBack,
    /// What went wrong on this node. A job that can replace the node goes on without it.
    Fail(String),
    /// The job has failed for this cause, and the peers and the program are yet to be told.
    JobFailed(String),
    /// This node's part has ended for this cause, and the job may go on without it.
    NodeFailed(String),
}

/// Unless a variant says otherwise, its text calls the scheduler "it".
pub(crate) enum UplinkEvent {
    /// A new connection has carried this node's greeting.
    Connected,
    Received(Answer),
    /// The connection has ended, and another may help.
    Lost(String),
    /// The scheduler has broken the protocol, so another connection would not help a running job.
    Violated(String),
    /// A try has not reached the scheduler.
    Unreached(String),
    /// The scheduler answers, but the network has this fault.
    PathFaulty(String),
    /// The scheduler will never have this node, which the text calls "it".
    Refused(String),
    /// This node will not have that scheduler.
    Unfit(String),
}

/// A variant's text calls the client "it".
pub(crate) enum ClientEvent {
    /// The client asks for a place, from this address if that is known.
    Join(Box<Join>, Option<IpAddr>),
    /// A member of a running job has a new connection.
    Rejoin {
        job: u64,
        key: u64,
    },
    AskStatus,
    Received(ControlMessage<ToScheduler>),
    /// The connection has ended, and the client may make another.
    Lost(String),
    /// The client is given up, and another connection would not help.
    Expelled(String),
}

/// The events that wait for the control thread. Its descriptor is readable once one has been added.
pub(crate) struct EventQueue {
    queue: Mutex<VecDeque<Event>>,
    pub doorbell: Doorbell,
}

impl EventQueue {
    pub fn new() -> io::Result<Self> {
        Ok(Self { queue: Mutex::default(), doorbell: Doorbell::new()? })
    }

    /// Any thread may call this, under any lock.
    pub fn push(&self, event: Event) {
        self.queue.lock().push_back(event);
        self.doorbell.ring();
    }

    pub fn pop(&self) -> Option<Event> {
        self.queue.lock().pop_front()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.lock().is_empty()
    }
}

impl AsFd for EventQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}

/// The control plane, as a backend sees it during a call that is made under the control plane's lock.
#[cfg_attr(not(feature = "zmq"), allow(dead_code, reason = "the van asks fewer questions"))]
pub(crate) trait ControlSink {
    /// Feeds the state machines at once. What they ask for in return is done after the backend's call has returned, so a
    /// backend may hold its own locks here.
    fn handle(&mut self, event: Event);

    fn is_joining(&self) -> bool;

    /// Whether the scheduler has left, and the job goes on without it.
    fn is_orphaned(&self) -> bool;

    fn has_passed_finalize(&self) -> bool;

    /// Whether a peer's process runs. `None` if this host's kernel cannot tell.
    fn is_running(&self, peer: NodeId) -> Option<bool>;

    /// On the scheduler: whether a member's next barrier of all nodes is that of `Finalize`, once that is known.
    fn is_next_barrier_final(&self, member: ConnectionId) -> Option<bool>;
}
