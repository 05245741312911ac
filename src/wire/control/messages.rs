//! What a member and the scheduler tell each other.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};

use super::record::{Record, Rounds, Snapshot, StoredValue};
use super::roster::{Holder, Roster, Slot};
use crate::base::id::{Group, NodeId};
use crate::wire::status::NodeReport;

/// What a node is doing, by which the scheduler sees a job that can never move again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Activity {
    /// Changes whenever the node's links move bytes.
    pub movement: u64,
    pub awaits_reply: bool,
    /// The first key of the request that has waited longest.
    pub awaited_key: Option<u64>,
    /// Whether any unanswered request is a command, which every node can be sent.
    pub awaits_command: bool,
    /// Whether a thread is in `Wait`, or a callback is pending.
    pub is_waiting: bool,
    pub runs_user_code: bool,
    /// Whether the node has ever sent a message to a peer.
    pub has_sent: bool,
    /// Whether the node has `PS_STALL_TIMEOUT=0`.
    pub stall_rule_is_off: bool,
    /// Only while the scheduler asks for it, and if the kernel tells.
    pub usage: Option<Usage>,
}

/// What the kernel shows of the program's own threads, in the process of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Usage {
    /// For how long they and their child processes have used neither CPU nor disk.
    pub idle_ms: u64,
    /// For how long all of them have slept in waits that only another thread of the process can end.
    pub asleep_ms: u64,
    /// Whether a peer's message could wake the program, and not only the end of this node's barrier.
    pub is_wakeable: bool,
}

/// The call by which a node has entered a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum BarrierKind {
    Plain,
    /// That of C++'s `Start`.
    Start,
    /// A barrier of all nodes with which a C or Rust node begins. It is that of `Start`, if the job has one.
    Opening,
    /// That of `Finalize`, at which a node that has left counts as present.
    Final,
}

impl BarrierKind {
    #[cfg(any(test, feature = "zmq"))]
    pub fn final_if(is_final: bool) -> Self {
        if is_final { Self::Final } else { Self::Plain }
    }

    pub fn is_final(self) -> bool {
        self == Self::Final
    }
}

/// A message between a member and the scheduler, which outlives the connection that it is first sent on.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct ControlMessage<T> {
    /// Rises from 1. A message that may be lost has 0.
    pub number: u64,
    /// The highest number that its sender has received.
    pub heard: u64,
    pub message: T,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum ToScheduler {
    Heartbeat(Activity),
    /// Only acknowledges what the sender has received.
    Ack,
    /// Answers a roll call.
    Present {
        call: u64,
    },
    /// Another customer of this process takes a slot, or shares the process's if the job is complete.
    AddSlot,
    /// One of its further customers is done, and takes part in no more barriers.
    LeaveSlot,
    Barrier {
        ticket: u64,
        group: Group,
        kind: BarrierKind,
    },
    /// The barrier of `Start`, if the job has one, need not wait for this C or Rust node.
    SkipStartBarrier,
    /// Asks whom the barrier still waits for.
    Explain {
        ticket: u64,
        group: Group,
    },
    /// Asks which workers wait for a reply about this key, and which do not.
    ExplainKey {
        key: u64,
    },
    AwaitsKey {
        key: u64,
        is_awaited: bool,
    },
    Report(Box<NodeReport>),
    /// Asks `peer` to dial the sender: for the first time, or because this connection has broken.
    Introduce {
        peer: NodeId,
        broken: Option<u64>,
    },
    /// The sender has no link to this peer. Unless the peer has died, the job fails for this cause.
    Accuse {
        peer: Holder,
        cause: String,
    },
    /// The sender's kernel shows that this peer's process has ended.
    Ended {
        peer: Holder,
    },
    Goodbye,
    /// The sender is of no more use. The job goes on if it may be replaced.
    Died {
        cause: String,
    },
    Failed {
        cause: String,
    },
    /// Asks how often a barrier has ended. From now on it waits for the sender, even if a predecessor had entered it.
    CountRounds {
        ticket: u64,
        group: Group,
    },
    Store {
        ticket: u64,
        name: String,
        bytes: Vec<u8>,
    },
    /// For every node's log.
    Warning {
        text: String,
    },
    /// Answers [`Answer::Restarted`](super::Answer::Restarted).
    Snapshot(Box<Snapshot>),
    /// The goodbye that follows is forced on the sender, and does not say that the work is done.
    SteppingDown,
    /// This peer has said goodbye on its link, and perhaps to no scheduler.
    Departed {
        peer: Holder,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum ToMember {
    /// The node has no rank yet. It answers a join, and each heartbeat until the roster.
    Waiting {
        heartbeat_ms: u32,
        reason: String,
    },
    RollCall {
        call: u64,
    },
    Roster {
        you: NodeId,
        heartbeat_ms: u32,
        roster: Arc<Roster>,
    },
    Ack,
    /// Answers a heartbeat in the running job.
    Heartbeat {
        /// Whether the next one is to have the node's [`Usage`].
        wants_usage: bool,
        /// A sentence that names the nodes which have missed their heartbeats.
        silence: Option<String>,
    },
    Released {
        ticket: u64,
    },
    /// The barrier needs a node that has left, or the value cannot be stored.
    Broken {
        ticket: u64,
        reason: String,
    },
    Explanation {
        ticket: u64,
        waited_ms: u64,
        text: String,
    },
    AskKey {
        key: u64,
    },
    KeyExplanation {
        key: u64,
        text: String,
    },
    AskReport,
    Dial {
        peer: NodeId,
        broken: Option<u64>,
    },
    Left {
        peer: NodeId,
    },
    /// A process has joined, fallen silent, come back or died.
    Changed {
        slot: Box<Slot>,
        text: String,
    },
    Warning {
        text: String,
    },
    Failed {
        cause: String,
    },
    /// Comes before the roster, to a node that joins late.
    Record(Box<Record>),
    /// A barrier's count, with the tickets that it releases or answers. One message has both, since a scheduler may die
    /// between two.
    Rounds {
        group: Group,
        rounds: Rounds,
        tickets: Vec<u64>,
    },
    Stored {
        name: String,
        value: StoredValue,
    },
    /// A restarted scheduler has rebuilt the job. The member enters its barriers again.
    Resumed {
        roster: Arc<Roster>,
        record: Box<Record>,
    },
}
