//! The alternative names of network interfaces, as `ip link` shows them. Only netlink takes the long ones.

use std::io::Read;

use nix::net::if_::if_indextoname;
use socket2::{Domain, Protocol, Socket, Type};

const IFLA_ALT_IFNAME: u16 = 53;
/// An `nlmsghdr` and an `ifinfomsg`, with which the request and its answer start.
const HEADER_BYTES: usize = 32;

fn request_for(name: &str) -> Vec<u8> {
    let attribute_bytes = 4 + name.len() + 1;
    let total_bytes = HEADER_BYTES + attribute_bytes.next_multiple_of(4);
    let mut request = Vec::from((total_bytes as u32).to_ne_bytes());
    request.extend([libc::RTM_GETLINK, libc::NLM_F_REQUEST as u16].map(u16::to_ne_bytes).as_flattened());
    request.resize(HEADER_BYTES, 0);
    request.extend([attribute_bytes as u16, IFLA_ALT_IFNAME].map(u16::to_ne_bytes).as_flattened());
    request.extend(name.as_bytes());
    request.resize(total_bytes, 0);
    request
}

/// The main name of the interface that has this name too. Linux has had such names since 5.5.
pub(super) fn main_name_of(name: &str) -> Option<String> {
    let route = Some(Protocol::from(libc::NETLINK_ROUTE));
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM.nonblocking(), route).ok()?;
    // The kernel answers during the send, and a short read drops the rest of the answer.
    socket.send(&request_for(name)).ok()?;
    let mut answer = [0; HEADER_BYTES];
    socket.read_exact(&mut answer).ok()?;
    if answer[4..6] != libc::RTM_NEWLINK.to_ne_bytes() {
        return None;
    }
    let index = u32::from_ne_bytes(answer[20..24].try_into().ok()?);
    if_indextoname(index).ok()?.into_string().ok()
}
