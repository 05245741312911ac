//! The first frame of ps-lite's messages, in its three encodings, without I/O.
//!
//! Each encoding has a place that stock nodes skip. There one node of this library tells another what the protocol
//! has no words for: the annex.

mod proto;
mod raw;
#[cfg(test)]
mod tests;

use arrayvec::ArrayVec;
use borsh::{BorshDeserialize, BorshSerialize};

use crate::base::config::{Role, ZmqWire};
use crate::wire::control::{Answer, ControlMessage, Incarnation, Join, ToScheduler};
use crate::wire::{Malformed, packet};

/// A node, as joining and heartbeats describe it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub role: Role,
    /// `None` until the scheduler has given one.
    pub id: Option<i32>,
    pub host: String,
    pub port: u16,
    pub is_recovery: bool,
    pub customer: i32,
    /// The rank that it asks for. Only `byteps-master` carries it.
    pub rank: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Control {
    /// To the scheduler, the node that joins. From it, all nodes or one replacement.
    AddNode(Vec<Entry>),
    /// `byteps-master` counts the barriers of `Start` and `Finalize` apart, as those of instances.
    Barrier { group: i32, of_instances: bool },
    /// Confirms a message under `PS_RESEND`.
    Ack(u64),
    /// Every stock node ignores one without entries, so that carries an annex which stands alone.
    Heartbeat(Vec<Entry>),
}

const ADD_NODE: i32 = 2;
const BARRIER: i32 = 3;
const ACK: i32 = 4;
const HEARTBEAT: i32 = 5;
const INSTANCE_BARRIER: i32 = 9;

/// A control message as all encodings lay it out.
#[derive(Default)]
struct ControlFields<Entries> {
    command: i32,
    entries: Entries,
    group: i32,
    signature: u64,
}

impl Control {
    fn fields(&self) -> ControlFields<&[Entry]> {
        let of = |command| ControlFields { command, ..ControlFields::default() };
        match *self {
            Self::AddNode(ref entries) => ControlFields { entries, ..of(ADD_NODE) },
            Self::Heartbeat(ref entries) => ControlFields { entries, ..of(HEARTBEAT) },
            Self::Barrier { group, of_instances } => {
                ControlFields { group, ..of(if of_instances { INSTANCE_BARRIER } else { BARRIER }) }
            }
            Self::Ack(signature) => ControlFields { signature, ..of(ACK) },
        }
    }

    fn from_fields(fields: ControlFields<Vec<Entry>>) -> Result<Option<Self>, Malformed> {
        let ControlFields { command, entries, group, signature } = fields;
        Ok(Some(match command {
            0 => return Ok(None),
            ADD_NODE => Self::AddNode(entries),
            BARRIER | INSTANCE_BARRIER => Self::Barrier { group, of_instances: command == INSTANCE_BARRIER },
            ACK => Self::Ack(signature),
            HEARTBEAT => Self::Heartbeat(entries),
            _ => return Err(Malformed(format!("no node sends another the control command {command}"))),
        }))
    }
}

const ROLES: [Role; 3] = [Role::Server, Role::Worker, Role::Scheduler];

fn role_number(role: Role) -> i32 {
    ROLES.iter().position(|&known| known == role).expect("all are listed") as i32
}

impl Entry {
    /// With the defaults for the fields that need no check.
    fn checked(role: i32, host: &[u8], port: i32) -> Result<Self, Malformed> {
        // Anything else could change the meaning of the endpoint that is made from it.
        let is_plain = |&control_message: &u8| {
            control_message.is_ascii_alphanumeric() || b".-_:%".contains(&control_message)
        };
        let is_host = (1..=255).contains(&host.len()) && host.iter().all(is_plain);
        match (usize::try_from(role).ok().and_then(|role| ROLES.get(role)), u16::try_from(port)) {
            (Some(&role), Ok(port @ 1..)) if is_host => {
                let host = String::from_utf8_lossy(host).into_owned();
                Ok(Self { role, id: None, host, port, is_recovery: false, customer: 0, rank: None })
            }
            _ => {
                let host = host[..host.len().min(64)].escape_ascii();
                Err(Malformed(format!("it names a node of role {role} at host \"{host}\", port {port}")))
            }
        }
    }
}

/// The order of variants and fields is the format. An annex of another version is skipped, as a stock node would.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(super) enum Annex {
    /// From one node to a peer. Both are 0 under a stock scheduler, which does not count incarnations.
    Peer {
        from: Incarnation,
        /// A line to a dead node may reach a replacement that has the same port.
        to: Incarnation,
        note: Note,
    },
    /// On the request to join. `call` names this attempt.
    Join {
        call: u64,
        join: Box<Join>,
    },
    /// On the same request of a further customer, of which a control message tells too.
    Slot,
    ControlMessage(ControlMessage<ToScheduler>),
    Answer {
        call: u64,
        answer: Answer,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(super) enum Note {
    /// What one encoding or another lacks of a request or reply.
    Data {
        pull: bool,
        priority: i32,
        bound_for: (u8, i8),
        room: u64,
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

/// ps-lite's `Meta`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    pub head: i32,
    pub app: i32,
    pub customer: i32,
    pub timestamp: i32,
    pub request: bool,
    pub push: bool,
    /// Only `dmlc` carries it, and the priority. Elsewhere all data that is no push is a pull.
    pub pull: bool,
    pub priority: i32,
    pub command: bool,
    /// The `DataType` of each frame that follows.
    pub types: ArrayVec<u8, 3>,
    pub data_bytes: i32,
    /// The values that are pushed, or that a pull has room for. `dmlc` lacks it.
    pub value_count: i32,
    /// Only `byteps-master` carries it.
    pub bound_for: (u8, i8),
    pub control: Option<Control>,
    pub annex: Option<Annex>,
}

impl Header {
    fn add_type(&mut self, number: i32) -> Result<(), Malformed> {
        let number =
            u8::try_from(number).map_err(|_| Malformed(format!("it names the data type {number}")))?;
        self.types.try_push(number).map_err(|_| Malformed("it has more than 3 arrays".into()))
    }

    fn add_annex(&mut self, bytes: &[u8]) -> Result<(), Malformed> {
        self.annex = match packet::missing(bytes, bytes.len()) {
            Ok(0) => Some(packet::decode(bytes)?),
            Err(packet::Alien::Version(_)) => None,
            _ => return Err(Malformed(format!("{} bytes follow its end", bytes.len()))),
        };
        Ok(())
    }
}

impl ZmqWire {
    /// ps-lite's `kEmpty`.
    pub(super) fn empty(self) -> i32 {
        if self == Self::BytepsMaster { i16::MAX.into() } else { i32::MAX }
    }

    /// The longest host name that it can carry.
    pub(super) fn host_bytes(self) -> usize {
        if self == Self::Dmlc { 255 } else { raw::HOST_BYTES - 1 }
    }

    /// The body has at most `i32::MAX` bytes.
    pub(super) fn encode(self, header: &Header, body: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(192 + body.len());
        match raw::Layout::of(self) {
            None => proto::encode(header, body, &mut out),
            Some(layout) => layout.encode(header, body, &mut out),
        }
        out
    }

    /// Also returns the body.
    pub(super) fn decode(self, bytes: &[u8]) -> Result<(Header, &[u8]), Malformed> {
        raw::Layout::of(self).map_or_else(|| proto::decode(bytes), |layout| layout.decode(bytes))
    }

    /// Another encoding in which these bytes make sense.
    pub(super) fn other_for(self, bytes: &[u8]) -> Option<(Self, Header)> {
        let mut others = Self::ALL.into_iter().filter(|&other| other != self);
        others.find_map(|other| Some((other, other.decode(bytes).ok()?.0)))
    }
}
