//! What a member asks of its node.

use std::sync::Arc;

use crate::base::id::NodeId;
use crate::wire::control::{ControlMessage, Roster, ToScheduler};

/// What the node must do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Send(ControlMessage<ToScheduler>),
    /// The connection to the scheduler is of no more use. Before the job has started, make another.
    HangUp,
    /// Dial the scheduler for as long as the member wants a connection.
    Redial,
    Started {
        me: NodeId,
        roster: Arc<Roster>,
    },
    /// The barrier or the question with this ticket has ended, or has failed for this reason.
    Released {
        ticket: u64,
        failure: Option<String>,
    },
    /// Dial this peer: for the first time, or because it has found this connection broken.
    Dial {
        peer: NodeId,
        broken: Option<u64>,
    },
    Left(NodeId),
    /// This peer has joined, died or been written off, as the new roster says.
    Changed {
        peer: NodeId,
        roster: Arc<Roster>,
    },
    /// Say whether a request waits for a reply about this key.
    AskKey(u64),
    AskReport,
    Warn(String),
    /// The job has failed for this cause.
    Fail(String),
    /// This node's part has ended for this cause, and the job may go on without it.
    Quit(String),
}
