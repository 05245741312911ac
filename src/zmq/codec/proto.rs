//! The `dmlc` encoding: three messages of Protocol Buffers. The extension is a field that ps-lite does not know.
//!
//! prost leaves out a plain field that is 0, and always writes one that is `required`, or `optional` and set.

use prost::Message;

use super::extension::Extension;
use super::header::{Control, ControlFields, Entry, Header, checked_types, role_number};
use crate::wire::{Malformed, packet};

const EMPTY: i32 = i32::MAX;

#[derive(Message)]
struct ProtoHeader {
    #[prost(int32, optional, tag = "1")]
    head: Option<i32>,
    #[prost(bytes = "vec", tag = "2")]
    body: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    control: Option<ProtoControl>,
    #[prost(bool, tag = "4")]
    request: bool,
    #[prost(bool, tag = "5")]
    push: bool,
    #[prost(bool, tag = "6")]
    command: bool,
    #[prost(int32, optional, tag = "7")]
    app: Option<i32>,
    #[prost(int32, optional, tag = "8")]
    timestamp: Option<i32>,
    #[prost(int32, repeated, tag = "9")]
    types: Vec<i32>,
    #[prost(int32, tag = "10")]
    customer: i32,
    #[prost(int32, tag = "11")]
    data_bytes: i32,
    #[prost(bool, tag = "12")]
    pull: bool,
    #[prost(int32, tag = "13")]
    priority: i32,
    #[prost(bytes = "vec", tag = "2000")]
    extension: Vec<u8>,
}

#[derive(Message)]
struct ProtoControl {
    #[prost(int32, required, tag = "1")]
    command: i32,
    #[prost(message, repeated, tag = "2")]
    entries: Vec<ProtoEntry>,
    #[prost(int32, required, tag = "3")]
    group: i32,
    #[prost(uint64, required, tag = "4")]
    signature: u64,
}

#[derive(Message)]
struct ProtoEntry {
    /// The default is no role, so an entry that lacks this field is refused.
    #[prost(int32, required, tag = "1", default = "-1")]
    role: i32,
    #[prost(int32, optional, tag = "2")]
    id: Option<i32>,
    #[prost(bytes = "vec", tag = "3")]
    host: Vec<u8>,
    #[prost(int32, tag = "4")]
    port: i32,
    #[prost(bool, required, tag = "5")]
    is_recovery: bool,
    #[prost(int32, required, tag = "10")]
    customer: i32,
}

pub(super) fn encode(header: &Header, body: &[u8]) -> Vec<u8> {
    let mut message = ProtoHeader {
        head: Some(header.head),
        body: body.into(),
        control: header.control.as_ref().map(encode_control),
        request: header.request,
        push: header.push,
        command: header.command,
        app: Some(header.app),
        timestamp: Some(header.timestamp),
        types: header.types.iter().map(|&kind| kind.into()).collect(),
        customer: header.customer,
        data_bytes: header.data_bytes,
        pull: header.pull,
        priority: header.priority,
        extension: Vec::new(),
    };
    if let Some(extension) = &header.extension {
        message.extension.reserve(64);
        packet::encode(extension, &mut message.extension);
    }
    message.encode_to_vec()
}

fn encode_control(control: &Control) -> ProtoControl {
    let ControlFields { command, entries, group, signature } = control.fields();
    let entries = entries.iter().map(|entry| ProtoEntry {
        role: role_number(entry.role),
        id: Some(entry.id.unwrap_or(EMPTY)),
        host: entry.host.clone().into(),
        port: entry.port.into(),
        is_recovery: entry.is_recovery,
        customer: entry.customer,
    });
    ProtoControl { command, entries: entries.collect(), group, signature }
}

pub(super) fn decode(bytes: &[u8]) -> Result<(Header, Vec<u8>), Malformed> {
    let message = ProtoHeader::decode(bytes).map_err(|fault| Malformed(fault.to_string()))?;
    let header = Header {
        // ps-lite always sends it, and without this check most short texts would pass.
        head: message.head.ok_or_else(|| Malformed("it has no head".into()))?,
        app: message.app.unwrap_or(EMPTY),
        customer: message.customer,
        timestamp: message.timestamp.unwrap_or(EMPTY),
        request: message.request,
        push: message.push,
        pull: message.pull,
        priority: message.priority,
        command: message.command,
        types: checked_types(message.types)?,
        data_bytes: message.data_bytes,
        control: message.control.map_or(Ok(None), decode_control)?,
        extension: Extension::decode(&message.extension)?,
        ..Header::default()
    };
    Ok((header, message.body))
}

fn decode_control(control: ProtoControl) -> Result<Option<Control>, Malformed> {
    let ProtoControl { command, entries, group, signature } = control;
    let entries = entries.into_iter().map(|ProtoEntry { role, id, host, port, is_recovery, customer }| {
        Ok(Entry {
            id: id.filter(|&id| id != EMPTY),
            is_recovery,
            customer,
            ..Entry::checked(role, &host, port)?
        })
    });
    Control::from_fields(ControlFields {
        command,
        entries: entries.collect::<Result<_, _>>()?,
        group,
        signature,
    })
}
