//! What the scheduler asks of the backend that carries its connections.

use crate::base::id::ConnectionId;
use crate::wire::control::Answer;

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
