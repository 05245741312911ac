//! A message's metadata in the layout that C has been promised.

use super::arguments::node_of;
use crate::base::error::{Error, Result};
use crate::base::id::NodeId;
use crate::wire::frame::{Meta, Stream, TargetDevice, value_type};

/// Values of no stated type. Like any tag of ps-lite's `DataType` that is not listed here, they match every type.
pub const PSLITE_TYPE_BYTES: u8 = 0;
/// Values of type `int16_t`.
pub const PSLITE_TYPE_INT16: u8 = 2;
/// Values of type `int32_t`.
pub const PSLITE_TYPE_INT32: u8 = 3;
/// Values of type `int64_t`.
pub const PSLITE_TYPE_INT64: u8 = 4;
/// Values of type `uint16_t`.
pub const PSLITE_TYPE_UINT16: u8 = 6;
/// Values of type `uint32_t`.
pub const PSLITE_TYPE_UINT32: u8 = 7;
/// Values of type `uint64_t`.
pub const PSLITE_TYPE_UINT64: u8 = 8;
/// Values of type `float`.
pub const PSLITE_TYPE_FLOAT: u8 = 9;
/// Values of type `double`.
pub const PSLITE_TYPE_DOUBLE: u8 = 10;

static_assertions::const_assert!(
    PSLITE_TYPE_BYTES == value_type::CHAR
        && PSLITE_TYPE_INT16 == value_type::INT16
        && PSLITE_TYPE_INT32 == value_type::INT32
        && PSLITE_TYPE_INT64 == value_type::INT64
        && PSLITE_TYPE_UINT16 == value_type::UINT16
        && PSLITE_TYPE_UINT32 == value_type::UINT32
        && PSLITE_TYPE_UINT64 == value_type::UINT64
        && PSLITE_TYPE_FLOAT == value_type::FLOAT
        && PSLITE_TYPE_DOUBLE == value_type::DOUBLE
);

/// A message's metadata.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pslite_meta {
    /// The id of the other node: the sender of a received message, and the receiver of one to send.
    pub peer: i32,
    /// The app id.
    pub app: i32,
    /// The customer id of the app that has made the request.
    pub customer: i32,
    /// Which instance of the app has made the request. 0 without `DMLC_GROUP_SIZE`.
    pub instance: u8,
    /// Pairs a reply with its request.
    pub timestamp: i32,
    /// The `cmd` of a push or pull, or the `head` of a command.
    pub head: i32,
    /// A message of higher priority overtakes lower ones that are still queued.
    pub priority: i32,
    /// Whether it is a request, and not a reply.
    pub request: bool,
    /// Whether the request carries values.
    pub push: bool,
    /// Whether the request asks for values.
    pub pull: bool,
    /// Whether it is a command, or the reply to one.
    pub command: bool,
    /// How many of keys, values and lengths the sender names, empty or not. The library only carries it.
    pub arrays: u8,
    /// The `PSLITE_TYPE_*` of the keys, values and lengths. Only the values' type is checked.
    pub types: [u8; 3],
    /// ps-lite's `DeviceType` of the device that the sender means the values for, or 0. The library only carries it.
    pub dst_device_type: u8,
    /// The number of the device that the sender means the values for. The library only carries it.
    pub dst_device_id: i8,
    /// The bytes that a pull has room for if one server answers it, else 0.
    pub room: u64,
    /// Which of the processes that have held the sender's rank has sent it. A reply that gives it back is not
    /// delivered to a later one. 0 is any.
    pub incarnation: u32,
    /// 1 in a reply whose values the program keeps anyway. They then do not count against `PS_SEND_QUEUE_BYTES`.
    pub is_view: u8,
}

impl pslite_meta {
    #[inline(always)]
    pub(super) fn new(peer: NodeId, meta: &Meta) -> Self {
        Self {
            peer: peer.number(),
            app: meta.stream.app,
            customer: meta.stream.customer,
            instance: meta.stream.instance as u8,
            timestamp: meta.timestamp,
            head: meta.head,
            priority: meta.priority,
            request: meta.request,
            push: meta.push,
            pull: meta.pull,
            command: meta.command,
            arrays: meta.arrays,
            types: meta.types,
            dst_device_type: meta.target_device.kind,
            dst_device_id: meta.target_device.id,
            room: meta.output_bytes,
            incarnation: meta.incarnation,
            is_view: 0,
        }
    }

    /// The other node, and the library's form of the rest.
    #[inline(always)]
    pub(super) fn open(&self) -> Result<(NodeId, Meta)> {
        let peer = node_of(self.peer)?;
        if self.arrays > 3 {
            return Err(Error::misuse(format_args!("a message has at most 3 arrays, not {}", self.arrays)));
        }
        let meta = Meta {
            stream: Stream { app: self.app, customer: self.customer, instance: self.instance.into() },
            timestamp: self.timestamp,
            head: self.head,
            priority: self.priority,
            request: self.request,
            push: self.push,
            pull: self.pull,
            command: self.command,
            arrays: self.arrays,
            types: self.types,
            target_device: TargetDevice { kind: self.dst_device_type, id: self.dst_device_id },
            output_bytes: self.room,
            incarnation: self.incarnation,
            ..Meta::default()
        };
        Ok((peer, meta))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meta_comes_back_from_c_as_it_went() {
        let meta = Meta {
            stream: Stream { app: 1, customer: 2, instance: 3 },
            timestamp: 4,
            head: 5,
            priority: 6,
            request: true,
            push: false,
            pull: true,
            command: true,
            fence: false,
            error: false,
            arrays: 2,
            types: [7, 8, 9],
            target_device: TargetDevice { kind: 10, id: 11 },
            output_bytes: 12,
            incarnation: 13,
        };
        assert_eq!(pslite_meta::new(NodeId::SCHEDULER, &meta).open(), Ok((NodeId::SCHEDULER, meta)));
    }
}
