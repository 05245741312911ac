//! The layer above a backend, which gets its messages and hears of its links.

use arrayvec::ArrayVec;

use super::{Recent, SmallBatch};
use crate::base::error::Result;
use crate::base::id::NodeId;
use crate::message::{Message, OutputBuffer};
use crate::transport::{Break, End};
use crate::wire::control::Holder;
use crate::wire::frame::Envelope;

/// What deliveries have finished with, until their link is unlocked.
pub(crate) type SpentList<T> = ArrayVec<T, 64>;

/// `output_buffer` and the deliveries run under a link's lock, so they must be quick, run no user code,
/// and send only with `Urgency::Locked`.
pub(crate) trait Sink: Send + Sync + 'static {
    /// What a delivery has finished with. It is dropped outside the lock, so it may run deleters.
    type Spent;

    /// The caller's memory into which the values of this message may go.
    fn output_buffer(&self, from: NodeId, envelope: &Envelope) -> Option<OutputBuffer>;

    /// Puts a request in line for its receive buffer, once its keys have come. If `may_move`, the values are still to be read, and every earlier request
    /// that is yet to be delivered is in line for a buffer.
    fn prepare(&self, _message: &mut Message, _may_move: bool) {}

    fn deliver(&self, message: Message) -> Option<Self::Spent>;

    /// Takes as many messages off the front of a batch as it likes. The next is then given to `deliver`.
    fn deliver_small(
        &self,
        _batch: &mut SmallBatch<'_>,
        _recent: &mut Recent,
        _spent: &mut SpentList<Self::Spent>,
    ) -> Result<()> {
        Ok(())
    }

    /// Sends what has waited for a GPU and is ready now, and returns whether there was any. No lock may be held.
    fn send_deferred(&self) -> bool {
        false
    }

    /// Nothing more arrives from the peer, and what is sent to it is dropped.
    fn link_ended(&self, peer: Holder, end: End);

    /// Runs under the link's lock.
    fn link_broke(&self, peer: Holder, broken: Break);

    /// Something for the log, as the rest of a sentence that starts with the peer's name. Runs under the link's lock.
    fn remark(&self, _peer: NodeId, _text: &str) {}

    /// A message waits for a peer to which there is no link yet.
    fn needs_link(&self, peer: NodeId);
}
