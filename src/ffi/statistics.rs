//! A node's counters, links and pending requests.

use std::ffi::{c_char, c_void};

use super::arguments::{c_text, null_argument, numbers_of, store};
use super::node::pslite_node;
use super::status::{guard, pslite_status};
use crate::wire::status::{LinkInfo, Statistics};

/// One data link. A text that does not apply is empty.
#[repr(C)]
pub struct pslite_link {
    /// The id of the node at the other end.
    pub peer: i32,
    /// The peer's process id, as it reports it.
    pub peer_pid: i32,
    /// The peer's host name, as it reports it.
    pub peer_host: *const c_char,
    /// The name of its transport, such as "tcp", "rdma", "shm" or "zmq".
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
    statistics: *mut Statistics,
) -> pslite_status {
    guard(|| {
        // SAFETY: the handle is live, and the output is null or writable.
        unsafe { store(statistics, pslite_node::get(node)?.node.statistics()) };
        Ok(())
    })
}

fn show(info: &LinkInfo, visit: impl FnOnce(&pslite_link)) {
    let transport = c_text(info.route.transport());
    let path = c_text(info.route.path().unwrap_or(&info.devices.join(",")));
    let (local, peer) = match info.route.addresses() {
        Some((local, peer)) => (c_text(&local.to_string()), c_text(&peer.to_string())),
        None => Default::default(),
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
