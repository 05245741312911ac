//! The sending half of a link: queues by priority, credit, batches of frames, and what is kept for the peer.

mod batch;
mod credit;
mod outbox;
mod queued;
mod rendezvous;
mod retransmit;
mod sender;

pub(super) use batch::MAX_UNFINISHED;
pub(super) use outbox::Outbox;
pub(super) use queued::Body;
pub(super) use rendezvous::{Exposed, Large, staging_reason};
pub(super) use retransmit::RetransmitBuffer;
pub(super) use sender::Sender;
