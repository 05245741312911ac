//! The sending half of a link: queues by priority, credit, batches of frames, and what is kept for the peer.

mod batch;
mod credit;
mod outbox;
mod rendezvous;
mod retransmit;
mod sender;

pub(super) use batch::MAX_UNFINISHED;
pub(super) use outbox::{Body, Outbox};
pub(super) use rendezvous::{Exposed, staging_reason};
pub(super) use retransmit::RetransmitBuffer;
pub(super) use sender::Sender;
