//! Questions to a node.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use super::node::pslite_node;
use super::status::{guard, pslite_status};
use super::{c_text, null_argument, required, store};
use crate::{Error, LinkInfo, NodeId, Result, Role, Route, Target};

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
    /// The address that it goes by.
    pub host: [c_char; 256],
}

/// A node's totals since it started. Bytes are those of keys, values, lengths and bodies.
#[repr(C)]
pub struct pslite_statistics {
    /// Requests and replies given to links.
    pub messages_sent: u64,
    /// Requests and replies that have arrived whole.
    pub messages_received: u64,
    /// The bytes of the messages sent.
    pub bytes_sent: u64,
    /// The bytes of the messages received.
    pub bytes_received: u64,
    /// The address space of the node's pool, in use or not.
    pub pool_bytes: u64,
    /// How often a pool, queue or table has grown. It stands still once the node is warm.
    pub growths: u64,
}

/// One data link. A text that does not apply is empty.
#[repr(C)]
pub struct pslite_link {
    /// The id of the node at the other end.
    pub peer: i32,
    /// The peer's process id, as it reports it.
    pub peer_pid: i32,
    /// The peer's host name, as it reports it.
    pub peer_host: *const c_char,
    /// "tcp" or "shm".
    pub transport: *const c_char,
    /// For shared memory, how large values go to the peer: "direct" or "ring".
    pub path: *const c_char,
    /// The network interface that has this end's address.
    pub interface: *const c_char,
    /// This end's address and port.
    pub local_address: *const c_char,
    /// The peer's address and port.
    pub peer_address: *const c_char,
    /// The interface's speed in Mbit/s, or 0 if its driver reports none.
    pub rated_mbps: u32,
    /// As in `pslite_statistics`.
    pub bytes_sent: u64,
    /// As in `pslite_statistics`.
    pub bytes_received: u64,
}

/// Is shown one link, which is valid during the call.
pub type pslite_link_visitor = Option<unsafe extern "C" fn(context: *mut c_void, link: *const pslite_link)>;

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
        host[..255].iter_mut().zip(name.bytes()).for_each(|(letter, byte)| *letter = byte as c_char);
        let (id, rank, workers, servers) =
            (place.id.number(), place.id.rank() as i32, place.workers as i32, place.servers as i32);
        // SAFETY: the pointer is writable.
        unsafe {
            store(
                identity,
                pslite_identity { id, role, rank, workers, servers, instances, port: port.into(), host },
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

/// The node's totals, which are 0 before it starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_statistics(
    node: *const pslite_node,
    statistics: *mut pslite_statistics,
) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live.
        let crate::Statistics {
            messages_sent,
            messages_received,
            bytes_sent,
            bytes_received,
            pool_bytes,
            growths,
        } = unsafe { required(node, "node") }?.node.statistics();
        let totals = pslite_statistics {
            messages_sent,
            messages_received,
            bytes_sent,
            bytes_received,
            pool_bytes,
            growths,
        };
        // SAFETY: the pointer is writable.
        unsafe { store(statistics, totals) };
        Ok(())
    })
}

fn show(info: &LinkInfo, visit: impl FnOnce(&pslite_link)) {
    let (transport, path, local, peer) = match info.route {
        Route::Tcp { local, peer } => (c"tcp", c"", local.to_string(), peer.to_string()),
        Route::Shm { direct } => {
            (c"shm", if direct { c"direct" } else { c"ring" }, String::new(), String::new())
        }
    };
    let [host, interface, local, peer] =
        [&info.peer_host, info.interface.as_deref().unwrap_or_default(), &local, &peer].map(c_text);
    visit(&pslite_link {
        peer: info.peer.number(),
        peer_pid: info.peer_pid as i32,
        peer_host: host.as_ptr(),
        transport: transport.as_ptr(),
        path: path.as_ptr(),
        interface: interface.as_ptr(),
        local_address: local.as_ptr(),
        peer_address: peer.as_ptr(),
        rated_mbps: info.rated_mbps.unwrap_or(0),
        bytes_sent: info.bytes_sent,
        bytes_received: info.bytes_received,
    });
}

/// Shows each of the node's data links to `visit`, by peer, on the calling thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_links(
    node: *const pslite_node,
    visit: pslite_link_visitor,
    context: *mut c_void,
) -> pslite_status {
    guard(|| {
        let visit = visit.ok_or_else(|| null_argument("visit"))?;
        // SAFETY: the handle is live, and the visitor takes its context.
        unsafe {
            required(node, "node")?
                .node
                .links()
                .iter()
                .for_each(|info| show(info, |link| visit(context, link)))
        };
        Ok(())
    })
}
