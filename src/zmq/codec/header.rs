//! What the first frame of a ps-lite message says, whatever its encoding.

use arrayvec::ArrayVec;

use super::extension::Extension;
use crate::base::config::{Role, ZmqWire};
use crate::wire::Malformed;
use crate::wire::frame::TargetDevice;

/// A node, as joining and heartbeats describe it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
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
pub(crate) enum Control {
    /// To the scheduler, the node that joins. From it, all nodes or one replacement.
    AddNode(Vec<Entry>),
    /// `byteps-master` counts the barriers of `Start` and `Finalize` apart, as those of instances.
    Barrier { group: i32, of_instances: bool },
    /// Confirms a message under `PS_RESEND`.
    Ack(u64),
    /// Every stock node ignores one without entries, so that carries an extension which stands alone.
    Heartbeat(Vec<Entry>),
}

const ADD_NODE: i32 = 2;
const BARRIER: i32 = 3;
const ACK: i32 = 4;
const HEARTBEAT: i32 = 5;
const INSTANCE_BARRIER: i32 = 9;

/// A control message as all encodings lay it out.
#[derive(Default)]
pub(super) struct ControlFields<Entries> {
    pub command: i32,
    pub entries: Entries,
    pub group: i32,
    pub signature: u64,
}

impl Control {
    pub(super) fn fields(&self) -> ControlFields<&[Entry]> {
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

    pub(super) fn from_fields(fields: ControlFields<Vec<Entry>>) -> Result<Option<Self>, Malformed> {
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

/// In the order of ps-lite's numbers for them.
pub(super) const ROLES: [Role; 3] = [Role::Server, Role::Worker, Role::Scheduler];

pub(super) fn role_number(role: Role) -> i32 {
    ROLES.iter().position(|&known| known == role).expect("all are listed") as i32
}

impl Entry {
    /// With the defaults for the fields that need no check.
    pub(super) fn checked(role: i32, host: &[u8], port: i32) -> Result<Self, Malformed> {
        // Anything else could change the meaning of the endpoint that is made from it.
        let is_plain = |&byte: &u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte);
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

/// ps-lite's `Meta`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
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
    pub target_device: TargetDevice,
    pub control: Option<Control>,
    pub extension: Option<Extension>,
}

/// Checks the data types that a frame lists.
pub(super) fn checked_types(numbers: impl IntoIterator<Item = i32>) -> Result<ArrayVec<u8, 3>, Malformed> {
    let mut types = ArrayVec::new();
    for number in numbers {
        let number =
            u8::try_from(number).map_err(|_| Malformed(format!("it names the data type {number}")))?;
        types.try_push(number).map_err(|_| Malformed("it has more than 3 arrays".into()))?;
    }
    Ok(types)
}

/// ps-lite's `kEmpty`, which stands for no value.
pub(crate) fn empty(wire: ZmqWire) -> i32 {
    if wire == ZmqWire::BytepsMaster { i16::MAX.into() } else { i32::MAX }
}
