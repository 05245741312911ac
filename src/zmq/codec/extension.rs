//! What one node of this library tells another where ps-lite's protocol has no field for it. Each encoding carries it in
//! a place that stock nodes skip.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::wire::control::{Answer, ControlMessage, Incarnation, Join, ToScheduler};
use crate::wire::frame::TargetDevice;
use crate::wire::{Malformed, packet};

/// The order of variants and fields is the format. An extension of another version is skipped, as a stock node would.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Extension {
    /// From one node to a peer. Both are 0 under a stock scheduler, which does not count incarnations.
    Peer {
        from: Incarnation,
        /// A socket that has dialled a dead node may reach a replacement that has the same port.
        to: Incarnation,
        note: Note,
    },
    /// On the request to join. `call` names this attempt.
    Join {
        call: u64,
        join: Box<Join>,
    },
    /// On a further customer's request to join. A control message tells of that customer too.
    Slot,
    ControlMessage(ControlMessage<ToScheduler>),
    Answer {
        call: u64,
        answer: Answer,
    },
}

impl Extension {
    /// `None` if there are no bytes, or they are of another version.
    pub(super) fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        if bytes.is_empty() {
            return Ok(None);
        }
        match packet::missing(bytes, bytes.len()) {
            Ok(0) => Ok(Some(packet::decode(bytes)?)),
            Err(packet::Alien::Version(_)) => Ok(None),
            _ => Err(Malformed(format!("{} bytes follow its end", bytes.len()))),
        }
    }
}

/// What a message between peers is.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) enum Note {
    /// What one encoding or another lacks of a request or reply.
    Data {
        pull: bool,
        priority: i32,
        target_device: TargetDevice,
        output_bytes: u64,
    },
    /// The first message on each connection.
    Hello,
    /// A fence of the header's app and customer, or the answer to one.
    Fence,
    Goodbye {
        failure: Option<String>,
    },
    /// Answers a goodbye.
    Farewell,
    /// On a reply that rejects its request, for the reason in its body.
    Rejection,
}
