//! The encodings of BytePS: a C struct as a 64-bit host lays it out, then the body, the arrays' types and the nodes. The
//! extension comes last, where ps-lite does not look.
//!
//! The structs are described in parts, since `byteps-master` has added fields in their middles. A field whose name starts
//! with an underscore is padding, or is used only over RDMA and UCX.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::extension::Extension;
use super::header::{Control, ControlFields, Entry, Header, checked_types, empty, role_number};
use crate::base::config::ZmqWire;
use crate::wire::frame::TargetDevice;
use crate::wire::{Malformed, packet};

pub(super) const HOST_BYTES: usize = 64;
/// ps-lite's `DeviceType`.
const CPU: i32 = 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct HeaderFront {
    head: i32,
    body_bytes: i32,
    control_command: i32,
    entry_count: i32,
    group: i32,
    _padding: i32,
    signature: u64,
    request: u8,
    _request_padding: [u8; 3],
    app: i32,
    timestamp: i32,
    type_count: i32,
}

/// In `byteps-master`, it follows [`HeaderFront`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Devices {
    source_type: i32,
    source_id: i32,
    target_type: i32,
    target_id: i32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct HeaderBack {
    customer: i32,
    push: u8,
    command: u8,
    _padding: [u8; 2],
    data_bytes: i32,
    _key_and_address: [u8; 20],
    value_count: i32,
    _option: i32,
}

/// In `byteps-master`, it follows [`HeaderBack`]. Nothing in it is used over ZeroMQ.
type Sequence = [u8; 8];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EntryFront {
    role: i32,
    id: i32,
    host: [u8; HOST_BYTES],
}

/// In `byteps`, it follows [`EntryFront`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EntryBack {
    port: i32,
    is_recovery: u8,
    _padding: [u8; 3],
    customer: i32,
    _endpoint: [u8; 76],
    /// Always -1: only `byteps-master` lets a node ask for a rank.
    rank: i32,
    _end_padding: i32,
}

/// In `byteps-master`, it follows [`EntryFront`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct MasterEntryBack {
    port_count: i32,
    ports: [i32; 32],
    port: i32,
    device_types: [i32; 32],
    _device_ids: [i32; 32],
    is_recovery: u8,
    _padding: [u8; 3],
    customer: i32,
    _endpoint: [u8; 72],
    /// -1 for none.
    rank: i32,
    _end_padding: i32,
}

// The sizes of the C structs.
const _: () = {
    let header = size_of::<HeaderFront>() + size_of::<HeaderBack>();
    assert!(header == 88 && header + size_of::<Devices>() + size_of::<Sequence>() == 112);
    assert!(size_of::<EntryFront>() + size_of::<EntryBack>() == 168);
    assert!(size_of::<EntryFront>() + size_of::<MasterEntryBack>() == 552);
};

pub(super) fn encode(wire: ZmqWire, header: &Header, body: &[u8]) -> Vec<u8> {
    let control = header.control.as_ref().map(Control::fields).unwrap_or_default();
    let front = HeaderFront {
        head: header.head,
        body_bytes: body.len() as i32,
        control_command: control.command,
        entry_count: control.entries.len() as i32,
        group: control.group,
        signature: control.signature,
        request: header.request.into(),
        app: header.app,
        timestamp: header.timestamp,
        type_count: header.types.len() as i32,
        ..Zeroable::zeroed()
    };
    let back = HeaderBack {
        customer: header.customer,
        push: header.push.into(),
        command: header.command.into(),
        data_bytes: header.data_bytes,
        value_count: header.value_count,
        ..Zeroable::zeroed()
    };
    let mut out = Vec::with_capacity(192 + body.len());
    out.extend(bytes_of(&front));
    if wire == ZmqWire::BytepsMaster {
        let (target_type, target_id) =
            (CPU.max(header.target_device.kind.into()), header.target_device.id.into());
        out.extend(bytes_of(&Devices { source_type: CPU, source_id: 0, target_type, target_id }));
        out.extend(bytes_of(&back));
        out.extend(Sequence::zeroed());
    } else {
        out.extend(bytes_of(&back));
    }
    out.extend(body);
    out.extend(header.types.iter().flat_map(|&kind| i32::from(kind).to_ne_bytes()));
    for entry in control.entries {
        encode_entry(wire, entry, &mut out);
    }
    if let Some(extension) = &header.extension {
        packet::encode(extension, &mut out);
    }
    out
}

fn encode_entry(wire: ZmqWire, entry: &Entry, out: &mut Vec<u8>) {
    let mut host = [0; HOST_BYTES];
    let len = entry.host.len().min(HOST_BYTES - 1);
    host[..len].copy_from_slice(&entry.host.as_bytes()[..len]);
    out.extend(bytes_of(&EntryFront {
        role: role_number(entry.role),
        id: entry.id.unwrap_or(empty(wire)),
        host,
    }));

    let (port, is_recovery, customer) = (entry.port.into(), entry.is_recovery.into(), entry.customer);
    if wire == ZmqWire::BytepsMaster {
        let rank = entry.rank.map_or(-1, |rank| rank as i32);
        let mut back =
            MasterEntryBack { port_count: 1, port, is_recovery, customer, rank, ..Zeroable::zeroed() };
        back.ports[0] = port;
        back.device_types[0] = CPU;
        out.extend(bytes_of(&back));
    } else {
        out.extend(bytes_of(&EntryBack { port, is_recovery, customer, rank: -1, ..Zeroable::zeroed() }));
    }
}

/// A frame that is read from its start.
struct Input<'a> {
    rest: &'a [u8],
    frame_bytes: usize,
}

impl<'a> Input<'a> {
    /// Takes `count` items of `size` bytes each. The count is the sender's, and may be anything.
    fn take(&mut self, count: i32, size: usize) -> Result<&'a [u8], Malformed> {
        let bytes = usize::try_from(count).ok().and_then(|count| self.rest.split_off(..count * size));
        bytes
            .ok_or_else(|| Malformed(format!("its {} bytes do not hold what it announces", self.frame_bytes)))
    }

    fn read<T: Pod>(&mut self) -> Result<T, Malformed> {
        self.take(1, size_of::<T>()).map(pod_read_unaligned)
    }
}

pub(super) fn decode(wire: ZmqWire, bytes: &[u8]) -> Result<(Header, &[u8]), Malformed> {
    let (mut input, is_master) =
        (Input { rest: bytes, frame_bytes: bytes.len() }, wire == ZmqWire::BytepsMaster);
    let front: HeaderFront = input.read()?;
    let devices = if is_master { input.read()? } else { Devices::zeroed() };
    let back: HeaderBack = input.read()?;
    if is_master {
        input.read::<Sequence>()?;
    }
    let body = input.take(front.body_bytes, 1)?;
    let types = input.take(front.type_count, size_of::<i32>())?;
    // A negative count becomes one that no frame holds.
    let entries =
        (0..front.entry_count as u32).map(|_| decode_entry(wire, &mut input)).collect::<Result<_, _>>()?;
    let HeaderFront { control_command: command, group, signature, .. } = front;
    let control = Control::from_fields(ControlFields { command, entries, group, signature })?;
    let header = Header {
        head: front.head,
        app: front.app,
        customer: back.customer,
        timestamp: front.timestamp,
        request: front.request != 0,
        push: back.push != 0,
        pull: control.is_none() && back.push == 0 && back.command == 0,
        priority: 0,
        command: back.command != 0,
        types: checked_types(types.chunks(size_of::<i32>()).map(pod_read_unaligned))?,
        data_bytes: back.data_bytes,
        value_count: back.value_count,
        target_device: TargetDevice { kind: devices.target_type as u8, id: devices.target_id as i8 },
        control,
        extension: Extension::decode(input.rest)?,
    };
    Ok((header, body))
}

fn decode_entry(wire: ZmqWire, input: &mut Input<'_>) -> Result<Entry, Malformed> {
    let front: EntryFront = input.read()?;
    let host = front.host.split(|&byte| byte == 0).next().unwrap_or_default();
    let id = Some(front.id).filter(|&id| id != empty(wire));
    if wire == ZmqWire::BytepsMaster {
        let MasterEntryBack { port, is_recovery, customer, rank, .. } = input.read()?;
        let rank = rank.try_into().ok();
        Ok(Entry {
            id,
            is_recovery: is_recovery != 0,
            customer,
            rank,
            ..Entry::checked(front.role, host, port)?
        })
    } else {
        let EntryBack { port, is_recovery, customer, .. } = input.read()?;
        Ok(Entry { id, is_recovery: is_recovery != 0, customer, ..Entry::checked(front.role, host, port)? })
    }
}
