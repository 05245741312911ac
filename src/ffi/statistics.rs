//! A node's counters, links and pending requests.

use std::ffi::{c_char, c_void};

use super::arguments::{c_text, null_argument, numbers_of, store};
use super::node::pslite_node;
use super::status::{guard, pslite_status};
use crate::wire::status::{LinkInfo, Route};

/// A node's counters. Totals run from its start, and bytes are those of keys, values, lengths and bodies.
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
    /// The memory that the node's pool holds, in use or not.
    pub pool_bytes: u64,
    /// How much of the pool is in use, by the library or in arrays that the program keeps.
    pub pool_used_bytes: u64,
    /// How often a pool, queue or table has grown. It stands still once the node is warm.
    pub growths: u64,
    /// This node's requests that have not finished.
    pub requests_pending: u64,
    /// Requests that have arrived and wait for a handler.
    pub requests_queued: u64,
    /// How often a link's TCP connection has broken and been made again.
    pub reconnections: u64,
    /// The memory that is registered with RDMA devices, counted once for each. Their queues take some more.
    pub registered_bytes: u64,
    /// How often memory has been registered besides the staging memory. It stands still once the node is warm.
    pub registrations: u64,
    /// The bytes that RDMA links have copied to or from staging memory, frames too. The others moved in place.
    pub rdma_staged_bytes: u64,
    /// The values that have left or reached this node's GPU memory by CUDA IPC. `pslite_node_gpu_paths` says why.
    pub gpu_ipc_bytes: u64,
    /// The same for those that an RDMA adapter has read or written in place.
    pub gpu_rdma_bytes: u64,
    /// The same for those that have passed through host memory.
    pub gpu_staged_bytes: u64,
    /// The host memory that this process has pinned for that.
    pub gpu_pinned_bytes: u64,
    /// The memory of this node's tensors that peers on its host can map.
    pub tensor_shared_bytes: u64,
    /// The values that such peers have been given to copy from there.
    pub tensor_copied_bytes: u64,
    /// Room for the counters of later releases.
    pub reserved: [u64; 13],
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
    /// "tcp", "rdma", "shm" or "zmq".
    pub transport: *const c_char,
    /// For shared memory, how large values go to the peer: "direct" or "ring". For RDMA, this end's ports, such as
    /// "mlx5_0:1,mlx5_1:1".
    pub path: *const c_char,
    /// The network interface that has this end's address.
    pub interface: *const c_char,
    /// This end's address and port.
    pub local_address: *const c_char,
    /// The peer's address and port.
    pub peer_address: *const c_char,
    /// The interface's speed in Mbit/s, or 0 if its driver reports none.
    pub rated_mbps: u32,
    /// How many TCP connections carry it side by side. 1 for any other transport.
    pub flows: u32,
    /// The bytes of keys, values, lengths and bodies sent over this link.
    pub bytes_sent: u64,
    /// The bytes of keys, values, lengths and bodies received over this link.
    pub bytes_received: u64,
    /// Messages that wait to be sent or fetched.
    pub backlog: u64,
    /// How often its TCP connection has broken and been made again.
    pub reconnections: u64,
    /// Whether its connection has broken, and is being made again.
    pub is_broken: bool,
}

/// Is shown one link, which is valid during the call.
pub type pslite_link_visitor = Option<unsafe extern "C" fn(context: *mut c_void, link: *const pslite_link)>;

/// A request that waits for replies.
#[repr(C)]
pub struct pslite_pending {
    /// The id of the app that has made it.
    pub app: i32,
    /// The customer id of the app that has made it.
    pub customer: i32,
    /// The number by which its app can wait for it.
    pub timestamp: i32,
    /// The request in words, such as "the push of key 7".
    pub description: *const c_char,
    /// How long it has waited, short by up to a second.
    pub waited_ms: u64,
    /// The ids of the nodes that owe a reply.
    pub awaited: *const i32,
    /// The length of `awaited`.
    pub awaited_count: usize,
}

/// Is shown one request, which is valid during the call.
pub type pslite_pending_visitor =
    Option<unsafe extern "C" fn(context: *mut c_void, request: *const pslite_pending)>;

/// The node's counters, which are 0 before it starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_statistics(
    node: *const pslite_node,
    statistics: *mut pslite_statistics,
) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live.
        let own = unsafe { pslite_node::get(node) }?.node.statistics();
        let totals = pslite_statistics {
            messages_sent: own.messages_sent,
            messages_received: own.messages_received,
            bytes_sent: own.bytes_sent,
            bytes_received: own.bytes_received,
            pool_bytes: own.pool_bytes,
            pool_used_bytes: own.pool_used_bytes,
            growths: own.growths,
            requests_pending: own.requests_pending,
            requests_queued: own.requests_queued,
            reconnections: own.reconnections,
            registered_bytes: own.registered_bytes,
            registrations: own.registrations,
            rdma_staged_bytes: own.rdma_staged_bytes,
            gpu_ipc_bytes: own.gpu_ipc_bytes,
            gpu_rdma_bytes: own.gpu_rdma_bytes,
            gpu_staged_bytes: own.gpu_staged_bytes,
            gpu_pinned_bytes: own.gpu_pinned_bytes,
            tensor_shared_bytes: own.tensor_shared_bytes,
            tensor_copied_bytes: own.tensor_copied_bytes,
            reserved: Default::default(),
        };
        // SAFETY: the pointer is writable.
        unsafe { store(statistics, totals) };
        Ok(())
    })
}

fn show(info: &LinkInfo, visit: impl FnOnce(&pslite_link)) {
    let (transport, path) = match info.route {
        Route::Tcp { .. } => (c"tcp", c_text("")),
        Route::Rdma { .. } => (c"rdma", c_text(&info.devices.join(","))),
        Route::Shm { direct } => (c"shm", c_text(if direct { "direct" } else { "ring" })),
        Route::Zmq => (c"zmq", c_text("")),
    };
    let [local, peer] = match info.route {
        Route::Tcp { local, peer } | Route::Rdma { local, peer } => {
            [local, peer].map(|end| c_text(&end.to_string()))
        }
        Route::Shm { .. } | Route::Zmq => Default::default(),
    };
    let host = c_text(&info.peer_host);
    let interface = c_text(info.interface.as_deref().unwrap_or_default());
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
        flows: info.flows.into(),
        bytes_sent: info.bytes_sent,
        bytes_received: info.bytes_received,
        backlog: info.backlog,
        reconnections: info.reconnections,
        is_broken: info.is_broken,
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
        // SAFETY: the handle is live.
        for info in unsafe { pslite_node::get(node) }?.node.links() {
            // SAFETY: the visitor takes its context.
            show(&info, |link| unsafe { visit(context, link) });
        }
        Ok(())
    })
}

/// Shows up to `limit` of the node's unanswered requests to `visit`, the oldest first, on the calling thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_pending(
    node: *const pslite_node,
    limit: usize,
    visit: pslite_pending_visitor,
    context: *mut c_void,
) -> pslite_status {
    guard(|| {
        let visit = visit.ok_or_else(|| null_argument("visit"))?;
        // SAFETY: the handle is live.
        for request in unsafe { pslite_node::get(node) }?.node.pending_requests(limit) {
            let description = c_text(&request.description);
            let awaited = numbers_of(&request.awaited);
            let shown = pslite_pending {
                app: request.app,
                customer: request.customer,
                timestamp: request.timestamp,
                description: description.as_ptr(),
                waited_ms: request.waited_ms,
                awaited: awaited.as_ptr(),
                awaited_count: awaited.len(),
            };
            // SAFETY: the visitor takes its context.
            unsafe { visit(context, &shown) };
        }
        Ok(())
    })
}
