//! Questions about a node and its job.

use std::ffi::c_char;
use std::time::Duration;

use super::node::pslite_node;
use super::status::{guard, pslite_status};
use super::{required, store};
use crate::{Error, NodeId, Result, Role, Target};

/// A role, numbered as in ps-lite.
pub const PSLITE_ROLE_SERVER: i32 = 0;
/// A role, numbered as in ps-lite.
pub const PSLITE_ROLE_WORKER: i32 = 1;
/// A role, numbered as in ps-lite.
pub const PSLITE_ROLE_SCHEDULER: i32 = 2;

/// A node's place in its job.
#[repr(C)]
pub struct pslite_identity {
    /// 1 for the scheduler, `8 + 2 * rank` for a server and `9 + 2 * rank` for a worker.
    pub id: i32,
    /// A `PSLITE_ROLE_*`.
    pub role: i32,
    /// Among the nodes of that role.
    pub rank: i32,
    /// The number of workers in the job.
    pub workers: i32,
    /// The number of servers in the job.
    pub servers: i32,
    /// `DMLC_GROUP_SIZE`.
    pub instances: i32,
    /// The TCP port that the node listens on, or 0.
    pub port: i32,
    /// Whether it replaces an earlier process of its rank. The others are then past their first barriers.
    pub is_recovery: bool,
    /// The address that it goes by.
    pub host: [c_char; 256],
}

pub(super) fn node_of(number: i32) -> Result<NodeId> {
    NodeId::from_number(number).ok_or_else(|| Error::misuse(format_args!("{number} is not a node's id")))
}

pub(super) fn target_of(number: i32) -> Result<Target> {
    Target::from_number(number)
        .ok_or_else(|| Error::misuse(format_args!("{number} is neither a node's id nor a group")))
}

/// # Safety
/// `into` has room for `capacity` ids, and `count` is null or writable.
unsafe fn store_ids(ids: &[NodeId], into: *mut i32, capacity: usize, count: *mut usize) {
    // SAFETY: as the caller promises.
    unsafe {
        ids.iter()
            .take(if into.is_null() { 0 } else { capacity })
            .enumerate()
            .for_each(|(at, id)| into.add(at).write(id.number()));
        store(count, ids.len());
    }
}

/// The place of a node that has started. It keeps it after it has left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_identity(
    node: *const pslite_node,
    identity: *mut pslite_identity,
) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live.
        let node = &unsafe { required(node, "node") }?.node;
        let (place, (name, port)) = (node.identity()?, node.address().unwrap_or_default());
        let role = match place.id.role() {
            Role::Server => PSLITE_ROLE_SERVER,
            Role::Worker => PSLITE_ROLE_WORKER,
            Role::Scheduler => PSLITE_ROLE_SCHEDULER,
        };
        let instances = node.config().map_or(1, |config| config.group_size.into());
        let mut host = [0; 256];
        host[..255]
            .iter_mut()
            .zip(name.bytes())
            .for_each(|(control_message, byte)| *control_message = byte as c_char);
        let (id, rank, workers, servers) =
            (place.id.number(), place.id.rank() as i32, place.workers as i32, place.servers as i32);
        // SAFETY: the pointer is writable.
        unsafe {
            store(
                identity,
                pslite_identity {
                    id,
                    role,
                    rank,
                    workers,
                    servers,
                    instances,
                    port: port.into(),
                    is_recovery: place.is_recovery,
                    host,
                },
            )
        };
        Ok(())
    })
}

/// The keys that server `rank` of `servers` owns: from `begin` up to, and without, `end`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_key_range(
    rank: i32,
    servers: i32,
    begin: *mut u64,
    end: *mut u64,
) -> pslite_status {
    guard(|| {
        if !(0..servers).contains(&rank) {
            return Err(Error::misuse(format_args!("there is no server {rank} among {servers}")));
        }
        let range = crate::key_range(rank as u32, servers as u32);
        // SAFETY: the pointers are writable.
        unsafe { (store(begin, range.start), store(end, range.end)) };
        Ok(())
    })
}

/// The ids that `target`, an id or a group, stands for. Writes up to `capacity` of them, and counts all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_members(
    node: *const pslite_node,
    target: i32,
    ids: *mut i32,
    capacity: usize,
    count: *mut usize,
) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live, and the outputs are writable.
        unsafe {
            store_ids(&required(node, "node")?.node.members(target_of(target)?)?, ids, capacity, count)
        };
        Ok(())
    })
}

/// The nodes that have been silent for some seconds, written as by `pslite_node_members`. The scheduler watches
/// all others, and they watch it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_silent(
    node: *const pslite_node,
    seconds: u32,
    ids: *mut i32,
    capacity: usize,
    count: *mut usize,
) -> pslite_status {
    guard(|| {
        let limit = Duration::from_secs(seconds.into());
        // SAFETY: the handle is live, and the outputs are writable.
        unsafe { store_ids(&required(node, "node")?.node.silent_nodes(limit), ids, capacity, count) };
        Ok(())
    })
}
