//! The encodings of BytePS: a C struct as a 64-bit little-endian host lays it out, then the body, the arrays' types and
//! the nodes. The annex comes last, where ps-lite does not look.

use super::{Control, ControlFields, Entry, Header, role_number};
use crate::base::config::ZmqWire;
use crate::wire::{Malformed, packet};

pub(super) const HOST_BYTES: usize = 64;
/// ps-lite's `DeviceType`.
const CPU: i32 = 1;

// The offsets that both versions share.
const HEAD: usize = 0;
const BODY_BYTES: usize = 4;
const CONTROL_COMMAND: usize = 8;
const NODE_COUNT: usize = 12;
const GROUP: usize = 16;
const SIGNATURE: usize = 24;
const REQUEST: usize = 32;
const APP: usize = 36;
const TIMESTAMP: usize = 40;
const TYPE_COUNT: usize = 44;
const NODE_ROLE: usize = 0;
const NODE_ID: usize = 4;
const NODE_HOST: usize = 8;

// Those of the fields that only `byteps-master` has.
const SOURCE_TYPE: usize = 48;
const TARGET_TYPE: usize = 56;
const TARGET_ID: usize = 60;
const NODE_PORT_COUNT: usize = 72;
const NODE_FIRST_PORT: usize = 76;
const NODE_FIRST_DEVICE_TYPE: usize = 208;

/// The offsets that differ, and the sizes.
pub(super) struct Layout {
    wire: ZmqWire,
    customer: usize,
    push: usize,
    command: usize,
    data_bytes: usize,
    value_count: usize,
    bytes: usize,
    node_port: usize,
    node_is_recovery: usize,
    node_customer: usize,
    node_rank: usize,
    node_bytes: usize,
}

const BYTEPS: Layout = Layout {
    wire: ZmqWire::Byteps,
    customer: 48,
    push: 52,
    command: 53,
    data_bytes: 56,
    value_count: 80,
    bytes: 88,
    node_port: 72,
    node_is_recovery: 76,
    node_customer: 80,
    node_rank: 160,
    node_bytes: 168,
};

const MASTER: Layout = Layout {
    wire: ZmqWire::BytepsMaster,
    customer: 64,
    push: 68,
    command: 69,
    data_bytes: 72,
    value_count: 96,
    bytes: 112,
    node_port: 204,
    node_is_recovery: 464,
    node_customer: 468,
    node_rank: 544,
    node_bytes: 552,
};

fn append_zeros(out: &mut Vec<u8>, len: usize) -> &mut [u8] {
    let start = out.len();
    out.resize(start + len, 0);
    &mut out[start..]
}

fn put_ints<const N: usize>(record: &mut [u8], fields: [(usize, i32); N]) {
    for (offset, value) in fields {
        record[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
    }
}

fn bytes_at<const N: usize>(record: &[u8], offset: usize) -> [u8; N] {
    *record[offset..].first_chunk().expect("the record is whole")
}

fn int_at(record: &[u8], offset: usize) -> i32 {
    i32::from_le_bytes(bytes_at(record, offset))
}

impl Layout {
    pub fn of(wire: ZmqWire) -> Option<&'static Self> {
        [&BYTEPS, &MASTER].into_iter().find(|layout| layout.wire == wire)
    }

    fn is_master(&self) -> bool {
        self.wire == ZmqWire::BytepsMaster
    }

    pub fn encode(&self, header: &Header, body: &[u8], out: &mut Vec<u8>) {
        let control = header.control.as_ref().map(Control::fields).unwrap_or_default();
        let record = append_zeros(out, self.bytes);
        let ints = [
            (HEAD, header.head),
            (BODY_BYTES, body.len() as i32),
            (CONTROL_COMMAND, control.command),
            (NODE_COUNT, control.entries.len() as i32),
            (GROUP, control.group),
            (APP, header.app),
            (TIMESTAMP, header.timestamp),
            (TYPE_COUNT, header.types.len() as i32),
            (self.customer, header.customer),
            (self.data_bytes, header.data_bytes),
            (self.value_count, header.value_count),
        ];
        put_ints(record, ints);
        record[SIGNATURE..SIGNATURE + 8].copy_from_slice(&control.signature.to_le_bytes());
        for (offset, flag) in
            [(REQUEST, header.request), (self.push, header.push), (self.command, header.command)]
        {
            record[offset] = flag.into();
        }
        if self.is_master() {
            let (kind, number) = header.bound_for;
            put_ints(
                record,
                [(SOURCE_TYPE, CPU), (TARGET_TYPE, CPU.max(kind.into())), (TARGET_ID, number.into())],
            );
        }
        out.extend_from_slice(body);
        out.extend(header.types.iter().flat_map(|&kind| i32::from(kind).to_le_bytes()));
        control.entries.iter().for_each(|entry| self.encode_entry(entry, append_zeros(out, self.node_bytes)));
        header.annex.iter().for_each(|annex| packet::encode(annex, out));
    }

    fn encode_entry(&self, entry: &Entry, record: &mut [u8]) {
        let ints = [
            (NODE_ROLE, role_number(entry.role)),
            (NODE_ID, entry.id.unwrap_or(self.wire.empty())),
            (self.node_port, entry.port.into()),
            (self.node_customer, entry.customer),
            (self.node_rank, entry.rank.filter(|_| self.is_master()).map_or(-1, |rank| rank as i32)),
        ];
        put_ints(record, ints);
        record[self.node_is_recovery] = entry.is_recovery.into();
        record[NODE_HOST..][..HOST_BYTES - 1]
            .iter_mut()
            .zip(entry.host.bytes())
            .for_each(|(to, from)| *to = from);
        if self.is_master() {
            put_ints(
                record,
                [(NODE_PORT_COUNT, 1), (NODE_FIRST_PORT, entry.port.into()), (NODE_FIRST_DEVICE_TYPE, CPU)],
            );
        }
    }

    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Result<(Header, &'a [u8]), Malformed> {
        let mut rest = bytes;
        let mut take = |count: i32, size: usize| {
            usize::try_from(count)
                .ok()
                .and_then(|count| rest.split_off(..count * size))
                .ok_or_else(|| Malformed(format!("its {} bytes do not hold what it announces", bytes.len())))
        };
        let record = take(1, self.bytes)?;
        let (int, flag) = (|offset| int_at(record, offset), |offset: usize| record[offset] != 0);
        let (body, types, nodes) =
            (take(int(BODY_BYTES), 1)?, take(int(TYPE_COUNT), 4)?, take(int(NODE_COUNT), self.node_bytes)?);
        let control = Control::from_fields(ControlFields {
            command: int(CONTROL_COMMAND),
            entries: nodes
                .chunks(self.node_bytes)
                .map(|node| self.decode_entry(node))
                .collect::<Result<_, _>>()?,
            group: int(GROUP),
            signature: u64::from_le_bytes(bytes_at(record, SIGNATURE)),
        })?;
        let mut header = Header {
            head: int(HEAD),
            app: int(APP),
            customer: int(self.customer),
            timestamp: int(TIMESTAMP),
            request: flag(REQUEST),
            push: flag(self.push),
            pull: control.is_none() && !flag(self.push) && !flag(self.command),
            command: flag(self.command),
            data_bytes: int(self.data_bytes),
            value_count: int(self.value_count),
            bound_for: if self.is_master() { (int(TARGET_TYPE) as u8, int(TARGET_ID) as i8) } else { (0, 0) },
            control,
            ..Header::default()
        };
        types.chunks(4).try_for_each(|kind| header.add_type(int_at(kind, 0)))?;
        if !rest.is_empty() {
            header.add_annex(rest)?;
        }
        Ok((header, body))
    }

    fn decode_entry(&self, record: &[u8]) -> Result<Entry, Malformed> {
        let int = |offset| int_at(record, offset);
        let host = record[NODE_HOST..][..HOST_BYTES].split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(Entry {
            id: Some(int(NODE_ID)).filter(|&id| id != self.wire.empty()),
            is_recovery: record[self.node_is_recovery] != 0,
            customer: int(self.node_customer),
            rank: u32::try_from(int(self.node_rank)).ok().filter(|_| self.is_master()),
            ..Entry::checked(int(NODE_ROLE), host, int(self.node_port))?
        })
    }
}
