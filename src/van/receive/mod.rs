//! The receiving half of a link: from bytes to frames, and from frames to whole messages in their order.

mod arrivals;
mod inbox;
mod rendezvous;
mod turn;

pub(super) use turn::{Leftovers, Phase, Receiver, Turn};
