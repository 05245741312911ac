//! How far a link has got with its work.

use crate::base::id::NodeId;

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
