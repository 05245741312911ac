//! Between this library's terms and those of the wire: messages, nodes and rosters.

use std::net::{Ipv4Addr, SocketAddr};

use super::codec::{Entry, Header, Note};
use crate::base::config::{Config, Role};
use crate::base::id::NodeId;
use crate::wire::control::{ListenAddresses, Policy, Process, Roster, Slot};
use crate::wire::frame::{BODY, Meta, SECTIONS, Stream, VALS};

/// The size of one value, going by ps-lite's `DataType` of the values. An unknown type counts as bytes.
fn value_bytes(types: &[u8]) -> u64 {
    const SIZES: [u64; 11] = [1, 1, 2, 4, 8, 1, 2, 4, 8, 4, 8];
    types.get(VALS).and_then(|&kind| SIZES.get(usize::from(kind)).copied()).unwrap_or(1)
}

fn saturated(number: u64) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

/// A message's header, which has a type for each frame that is to follow. The note has what some encoding would lose.
pub(super) fn header_of(meta: &Meta, sizes: [usize; SECTIONS]) -> (Header, Note) {
    let Meta {
        stream,
        timestamp,
        head,
        priority,
        request,
        push,
        pull,
        command,
        target_device,
        output_bytes,
        ..
    } = *meta;
    // A program in C need not say how many arrays it has, and ps-lite never has keys without values.
    let filled = sizes[..BODY].iter().rposition(|&size| size > 0).map_or(0, |last| last.max(VALS) + 1);
    let arrays =
        if meta.arrays == 1 && sizes[VALS..BODY] == [0, 0] { 1 } else { filled.max(meta.arrays.into()) };
    let header = Header {
        head,
        app: stream.app,
        customer: stream.customer,
        timestamp,
        request,
        push,
        pull,
        priority,
        command,
        types: meta.types.into_iter().take(arrays).collect(),
        data_bytes: saturated(sizes[..BODY].iter().sum::<usize>() as u64),
        value_count: saturated(
            if push { sizes[VALS] as u64 } else { output_bytes } / value_bytes(&meta.types),
        ),
        target_device,
        control: None,
        extension: None,
    };
    (
        header,
        if meta.error { Note::Rejection } else { Note::Data { pull, priority, target_device, output_bytes } },
    )
}

pub(super) fn meta_of(header: &Header, note: Option<&Note>, arrays: usize) -> Meta {
    let Header { head, app, customer, timestamp, request, push, command, .. } = *header;
    let (pull, priority, target_device, output_bytes) = match note {
        Some(&Note::Data { pull, priority, target_device, output_bytes }) => {
            (pull, priority, target_device, output_bytes)
        }
        _ => {
            let values = if request && header.pull { header.value_count.max(0) as u64 } else { 0 };
            (header.pull, header.priority, header.target_device, values * value_bytes(&header.types))
        }
    };
    Meta {
        stream: Stream { app, customer, instance: 0 },
        timestamp,
        head,
        priority,
        request,
        push,
        pull,
        command,
        fence: note == Some(&Note::Fence),
        error: note == Some(&Note::Rejection),
        arrays: arrays as u8,
        types: std::array::from_fn(|index| header.types.get(index).copied().unwrap_or(0)),
        target_device,
        output_bytes,
        incarnation: 0,
    }
}

/// A process of which only the wire has told. It has no pid.
pub(super) fn process_at(host: &str, port: u16) -> Process {
    let address = host.parse().ok();
    let addresses = vec![SocketAddr::new(address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port)];
    let listen = ListenAddresses { addresses, is_fixed: true, ..ListenAddresses::default() };
    Process { host: host.into(), pid: 0, address, listen, ..Process::default() }
}

/// A slot as ps-lite lists it. A stock node finds itself by the very text that it has sent, so a name stays a name.
pub(super) fn entry_of(slot: &Slot, config: &Config) -> Entry {
    let (host, port) = match slot.process.listen.addresses.first() {
        Some(address) if slot.process.pid == 0 => (slot.process.host.clone(), address.port()),
        Some(address) => (address.ip().to_string(), address.port()),
        None => (config.root_host.clone(), config.root_port),
    };
    let (role, id) = (slot.owner.role(), Some(slot.owner.number()));
    Entry { role, id, host, port, is_recovery: slot.incarnation > 1, customer: 0, rank: None }
}

pub(super) fn slot_of(entry: &Entry) -> Result<Slot, String> {
    let owner = entry.id.and_then(NodeId::from_number).filter(|id| id.role() == entry.role);
    let owner = owner.ok_or_else(|| format!("a {} has the id {}", entry.role, entry.id.unwrap_or(-1)))?;
    let process = process_at(&entry.host, entry.port);
    Ok(Slot { incarnation: 1 + u32::from(entry.is_recovery), ..Slot::first(owner, process) })
}

/// A process with several customers is listed once for each, always under its first id.
fn slots_of(entries: &[Entry], role: Role, count: u32) -> Result<Vec<Slot>, String> {
    let (mut slots, mut further) = (vec![None; count as usize], Vec::new());
    for entry in entries.iter().filter(|entry| entry.role == role) {
        let slot = slot_of(entry)?;
        match slots.get_mut(slot.owner.rank() as usize) {
            Some(place @ None) => *place = Some(slot),
            Some(Some(_)) => further.push(slot),
            None => return Err(format!("it lists {}", slot.owner)),
        }
    }
    let mut further = further.into_iter();
    let slots = slots.into_iter().map(|slot| slot.or_else(|| further.next()));
    slots.collect::<Option<_>>().ok_or_else(|| format!("it lacks a {role}"))
}

/// The roster in a stock scheduler's list of nodes. The errors call this node "it".
pub(super) fn roster_of(entries: &[Entry], config: &Config) -> Result<Roster, String> {
    let counts = [
        (Role::Worker, "DMLC_NUM_WORKER", config.num_workers),
        (Role::Server, "DMLC_NUM_SERVER", config.num_servers),
    ];
    let [workers, servers] = counts.map(|(role, name, own)| {
        let listed = entries.iter().filter(|entry| entry.role == role).count();
        if listed != own as usize {
            return Err(format!(
                "it has {name}={own}, and the scheduler has {name}={listed}. Give every node the same"
            ));
        }
        slots_of(entries, role, own).map_err(|fault| format!("the list of nodes is malformed: {fault}"))
    });
    // Wherever the scheduler says that it is, this node has reached it at its own settings' address.
    let process = process_at(&config.root_host, config.root_port);
    let scheduler = Slot::first(NodeId::SCHEDULER, process);
    Ok(Roster { job: 0, policy: Policy::of(config), scheduler, servers: servers?, workers: workers? })
}
