//! What a node asks of the protocol that it speaks.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use super::{ControlSink, Handled, Placement, Pressure, SmallLink, Urgency};
use crate::base::error::Result;
use crate::base::id::{ConnectionId, NodeId};
use crate::base::sys::Ready;
use crate::message::Payload;
use crate::transport::Break;
use crate::wire::control::{Answer, ControlMessage, Holder, ToScheduler};
use crate::wire::frame::{Meta, Stream};
use crate::wire::status::{LinkInfo, Statistics};

/// How many connections are accepted or messages read in one turn, so that none keeps the others waiting.
pub(crate) const TURN: usize = 64;

/// One try at a connection to the scheduler.
pub(crate) struct SchedulerDial<'a> {
    /// The job in which this node has its place already. `None` asks for a place.
    pub job: Option<u64>,
    /// Whether the scheduler has been lost, so that its name may now lead to another address.
    pub may_have_moved: bool,
    /// When the tries began.
    pub began: Instant,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

/// Ends a dial under the control plane's lock, so that no control message can come between the greeting and the news of
/// it. Returns whether there is a connection now.
pub(crate) type Greeter<'a> = Box<dyn FnOnce(&mut dyn ControlSink) -> bool + 'a>;

/// What the scheduler's node must do with one of its connections.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Output {
    Send(ConnectionId, Answer),
    HangUp(ConnectionId),
    /// This new connection takes the place, and the id, of a member's.
    Rebind {
        new: ConnectionId,
        member: ConnectionId,
    },
}

/// What starting and leaving wait for on one link.
pub(crate) struct LinkStatus {
    pub peer: NodeId,
    /// Whether the link has worked in both directions, or has ended.
    pub is_settled: bool,
    /// Whether the link has a connection and has not ended. After this node's goodbye, that lasts until the peer has it.
    pub is_connected: bool,
    /// Whether a live link has something that is not yet written, fetched or acknowledged.
    pub has_backlog: bool,
    /// Whether a message may not have reached the peer yet. Some protocols cannot see that in the backlog.
    pub may_be_sending: bool,
    /// Whether `Finalize` must still wait for the peer to handle this node's requests.
    pub owes_fence: bool,
    /// The requests that were never sent, because the link ended first.
    pub dropped_requests: usize,
    /// Whether a thread is in the middle of reading or writing the link.
    pub is_in_use: bool,
}

/// Carries a node's control messages, and its requests and replies. It delivers the latter to the [`Sink`](super::Sink) `S`, which is a
/// parameter so that delivery is dispatched statically.
///
/// The control plane's lock comes before a backend's locks, and a backend never takes it. A method that is given a
/// [`ControlSink`] runs under that lock and does not block. Elsewhere a backend reports through the node's
/// [`EventQueue`](super::EventQueue). A method with a default concerns something that a protocol may lack.
pub(crate) trait Backend<S>: Send + Sync {
    // Control messages.

    /// Gets ready to join. It may block until the scheduler is there.
    fn start(&self, _sink: &Arc<S>) -> Result<()> {
        Ok(())
    }

    /// Blocks for one try at reaching the scheduler.
    fn dial_scheduler(&self, dial: SchedulerDial<'_>) -> Greeter<'_>;

    /// Whether a running job's connection to the scheduler comes back without another dial.
    fn reconnects_by_itself(&self) -> bool {
        false
    }

    /// Sends a control message to the scheduler. If that is on this node, it has the message already.
    fn post(&self, control: &mut dyn ControlSink, message: ControlMessage<ToScheduler>);

    /// Gives up the connection to the scheduler.
    fn hang_up(&self, control: &dyn ControlSink);

    /// On the scheduler: sends on, closes or rebinds a client's connection.
    fn serve(&self, control: &mut dyn ControlSink, output: Output);

    /// Takes one step with a descriptor of the node's poller that is ready. Returns whether it may have more to give.
    fn poll(&self, sink: &Arc<S>, control: &mut dyn ControlSink, ready: Ready) -> bool;

    /// When `tick` must be called, if that may be before the next heartbeat.
    fn due(&self) -> Option<Duration> {
        None
    }

    fn tick(&self, control: &mut dyn ControlSink);

    /// The nodes that have been silent for `limit`, although the state machines hear from them through an adapter.
    fn silent_nodes(&self, _limit: Duration) -> Vec<NodeId> {
        Vec::new()
    }

    // Making and ending links.

    /// Makes room for links to all peers, once their table has been extended.
    fn extend(&self) {}

    /// Begins the links that the node has from the start.
    fn link_up(self: Arc<Self>, sink: &Arc<S>, placement: &Arc<Placement>) -> Result<()>;

    /// Has a link made for the messages that wait for this peer.
    fn provide_link(&self, _sink: &Arc<S>, _control: &mut dyn ControlSink, _peer: NodeId) {}

    /// Dials a peer that has asked for it: for the first time, or because it has found this connection broken.
    fn dial_back(&self, _sink: &Arc<S>, _peer: NodeId, _broken: Option<u64>) {}

    /// Has a broken connection made again. Returns false if its link has ended or been mended meanwhile.
    fn mend(&self, _sink: &Arc<S>, _peer: Holder, _broken: &Break) -> bool {
        false
    }

    /// Ends the link to a peer that has left, once all that it sent has been delivered. `is_expected` says that the job is
    /// past its final barrier.
    fn forget(&self, sink: &Arc<S>, peer: Holder, is_expected: bool);

    /// Drops the link to a peer that has been written off, which then counts as having left.
    fn cut(&self, _sink: &S, _peer: Holder) {}

    /// Drops the link to an earlier process of this rank, with all that is on its way. Messages then wait for `peer`. Only
    /// one thread may call it.
    fn renew(&self, sink: &S, peer: Holder);

    /// Follows `renew` once the roster has changed, and links to the rank's new process if there is one.
    fn relink(&self, sink: &Arc<S>, control: &mut dyn ControlSink, peer: NodeId) -> Result<()>;

    // Requests and replies.

    fn send(&self, sink: &S, to: NodeId, meta: Meta, payload: Payload<'_>, urgency: Urgency) -> Result<()>;

    /// The link to a peer, if it takes small messages in two steps.
    fn small_link(&self, _peer: NodeId) -> Option<&dyn SmallLink<S>> {
        None
    }

    /// The count of what all queued messages keep alive.
    fn queued_bytes(&self) -> Arc<AtomicU64>;

    /// The queued bytes that a message of this priority would overtake, and those that it would follow.
    fn queued_around(&self, priority: i32) -> (u64, u64);

    /// The queue that this message would join.
    fn pressure(&self, peer: NodeId, meta: &Meta) -> Option<Pressure>;

    /// Gives the credit of requests back to their sender.
    fn count_handled(&self, _sink: &S, _handled: Handled, _urgency: Urgency) {}

    /// Forgets what is kept for an app that has been deleted.
    fn close_stream(&self, stream: Stream);

    /// Whether the peer reads this node's memory in place, without any thread of this node.
    fn reads_in_place(&self, _peer: NodeId) -> bool {
        false
    }

    /// Has each link ask its peer to acknowledge what it still keeps for sending again.
    fn ask_for_acknowledgements(&self, _sink: &S) {}

    /// Withdraws from peers the GPU memory that the program has freed.
    fn forget_freed_gpu_memory(&self, _sink: &S) {}

    // Polling by the program's threads.

    /// Polls the links until `is_done`, or for as long as that pays. Returns `is_done`.
    fn spin(&self, _sink: &S, _is_done: &dyn Fn() -> bool) -> bool {
        false
    }

    /// Says that a message is awaited, for which a thread may soon poll. `expect_less` takes it back.
    fn expect_more(&self) {}

    /// Says that a message is awaited by a thread that is about to sleep. `expect_less` takes it back.
    fn expect_more_now(&self) {}

    fn expect_less(&self) {}

    /// Has the I/O thread poll even while another thread spins. A signal handler may call `exit` on top of a spinner.
    fn rely_on_io_thread(&self) {}

    // Reports.

    fn link_statuses(&self) -> Vec<LinkStatus>;

    /// Changes whenever a link moves bytes.
    fn movement(&self) -> u64;

    /// All counters but those of requests.
    fn statistics(&self) -> Statistics;

    /// The connected links, by peer.
    fn links(&self) -> Vec<LinkInfo>;

    /// The routes in use and their peers, for the line that announces the start.
    fn summary(&self) -> String;

    /// Where this node's messages to a peer are, for a report about a stall.
    fn whereabouts(&self, peer: NodeId) -> String;

    // Leaving, in the order of the calls.

    /// Asks each peer that owes a reply to say when it has handled every request sent so far.
    fn send_fences(&self, sink: &S) -> Result<()>;

    /// Makes no more links. Returns the peers whose links are half made: dropping one would look like a crash.
    fn stop_linking(&self) -> Vec<NodeId> {
        Vec::new()
    }

    /// Makes a goodbye the last message of every link, with the job's failure if there is one.
    fn say_goodbye(&self, sink: &S, failure: Option<&str>);

    /// Tells the backend's threads to end.
    fn stop(&self);

    /// Closes the remaining connections, once the node's threads have ended.
    fn close(&self);
}
