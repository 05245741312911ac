//! Questions about a node and its job.

use std::ffi::c_char;
use std::time::Duration;

use super::arguments::{numbers_of, store, store_ids, target_of};
use super::node::pslite_node;
use super::shared_node::SharedNode;
use super::status::{guard, pslite_status};
use crate::api::key_range;
use crate::base::config::Role;
use crate::base::error::{Error, Result};

/// A server. Roles are numbered as in ps-lite.
pub const PSLITE_ROLE_SERVER: i32 = 0;
/// A worker.
pub const PSLITE_ROLE_WORKER: i32 = 1;
/// The scheduler.
pub const PSLITE_ROLE_SCHEDULER: i32 = 2;

pub(super) fn role_number(role: Role) -> i32 {
    match role {
        Role::Server => PSLITE_ROLE_SERVER,
        Role::Worker => PSLITE_ROLE_WORKER,
        Role::Scheduler => PSLITE_ROLE_SCHEDULER,
    }
}

/// A node's place in its job.
#[repr(C)]
pub struct pslite_identity {
    /// 1 for the scheduler, `8 + 2 * rank` for a server and `9 + 2 * rank` for a worker.
    pub id: i32,
    /// `PSLITE_ROLE_SERVER`, `PSLITE_ROLE_WORKER` or `PSLITE_ROLE_SCHEDULER`.
    pub role: i32,
    /// Counts from 0 among the nodes of its role.
    pub rank: i32,
    /// The number of workers that the job has started with.
    pub workers: i32,
    /// The number of servers in the job.
    pub servers: i32,
    /// `DMLC_GROUP_SIZE`.
    pub instances: i32,
    /// The TCP port that the node listens on, or 0.
    pub port: i32,
    /// Whether it has come to a running job, as a replacement or as a further worker. The others are then past their first
    /// barriers.
    pub is_recovery: bool,
    /// The address that it goes by.
    pub host: [c_char; 256],
}

impl pslite_identity {
    pub(super) fn of(shared: &SharedNode) -> Result<Self> {
        let identity = shared.node.identity()?;
        let (address, port) = shared.node.address().unwrap_or_default();
        let mut host = [0; 256];
        for (character, byte) in host[..255].iter_mut().zip(address.bytes()) {
            *character = byte as c_char;
        }
        Ok(Self {
            id: identity.id.number(),
            role: role_number(identity.id.role()),
            rank: identity.id.rank() as i32,
            workers: identity.workers as i32,
            servers: identity.servers as i32,
            instances: shared.group_size().into(),
            port: port.into(),
            is_recovery: identity.is_recovery,
            host,
        })
    }
}

/// The place of a node that has started. The node keeps it after it has left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_identity(
    node: *const pslite_node,
    identity: *mut pslite_identity,
) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live, and the output is null or writable.
        unsafe { store(identity, pslite_identity::of(pslite_node::get(node)?)?) };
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
        let range = key_range(rank as u32, servers as u32);
        // SAFETY: the pointers are writable.
        unsafe {
            store(begin, range.start);
            store(end, range.end);
        }
        Ok(())
    })
}

/// The ids that `target`, an id or a group, stands for. Writes up to `capacity` of them, and counts all. Of an elastic
/// job's workers, a group has the current ones.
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
            store_ids(
                &numbers_of(&pslite_node::get(node)?.node.members(target_of(target)?)?),
                ids,
                capacity,
                count,
            )
        };
        Ok(())
    })
}

/// The nodes that have been silent for some seconds. Writes up to `capacity` ids, and counts all. The scheduler
/// watches all others, and they watch it.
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
        unsafe {
            store_ids(&numbers_of(&pslite_node::get(node)?.node.silent_nodes(limit)), ids, capacity, count)
        };
        Ok(())
    })
}
