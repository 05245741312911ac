//! With `PS_RESEND`, a stock node sends each message again until it is confirmed.

use std::collections::{HashSet, VecDeque};

use crate::base::id::NodeId;
use crate::zmq::codec::Header;

/// How many signatures are kept. A repetition follows within some seconds.
const REMEMBERED: usize = 1 << 16;

/// The number by which the sender knows a message. As in ps-lite, a negative timestamp spills over the other fields.
pub(super) fn signature(header: &Header, from: NodeId, to: NodeId) -> u64 {
    let ends = u64::from(from.number() as u8) << 40 | u64::from(to.number() as u8) << 32;
    u64::from(header.app as u16) << 48
        | ends
        | i64::from(header.timestamp << 1) as u64
        | u64::from(header.request)
}

#[derive(Default)]
pub(super) struct Seen {
    signatures: HashSet<u64>,
    order: VecDeque<u64>,
}

impl Seen {
    pub fn is_new(&mut self, signature: u64) -> bool {
        let is_new = self.signatures.insert(signature);
        if is_new {
            self.order.push_back(signature);
        }
        if self.order.len() > REMEMBERED {
            self.signatures.remove(&self.order.pop_front().expect("it is not empty"));
        }
        is_new
    }
}
