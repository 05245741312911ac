//! Strikes one of the test's own children from outside.

use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use socket2::{SockFilter, Socket};

use crate::harness::{Namespace, Process, skip, state_of};
use crate::scenario::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    /// The victim had ended, or had no connection.
    Missed,
    Survivable,
    /// It fails the job, unless the victim is replaced or the job needs nothing more of it.
    Fatal,
}

fn owned(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: both callers pass a new descriptor, or -1.
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// Copies of the descriptors of the victim's connections.
fn connections_of(victim: &Process) -> Vec<Socket> {
    // SAFETY: `pidfd_open` takes only numbers.
    let process = owned(unsafe { libc::syscall(libc::SYS_pidfd_open, victim.pid().as_raw(), 0) });
    let copy = |fd: RawFd| {
        let process = process.as_ref().map_err(|&errno| errno)?.as_raw_fd();
        // SAFETY: `pidfd_getfd` takes only numbers.
        owned(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process, fd, 0) })
    };
    if let Err(errno @ (Errno::EPERM | Errno::ENOSYS)) = copy(0) {
        skip(&format!("no connection is cut, since pidfd_getfd fails with {errno}"));
    }
    let entries = fs::read_dir(format!("/proc/{}/fd", victim.pid())).into_iter().flatten().flatten();
    let copies = entries.filter_map(|entry| copy(entry.file_name().to_str()?.parse().ok()?).ok());
    copies.map(Socket::from).filter(|socket| socket.peer_addr().is_ok()).collect()
}

/// A filter of `ss` that matches the socket's two ports. `None` for a Unix socket.
fn tcp_ports(socket: &Socket) -> Option<String> {
    let [own, peer] = [socket.local_addr(), socket.peer_addr()].map(|end| end.ok()?.as_socket());
    Some(format!("( sport = :{} and dport = :{} )", own?.port(), peer?.port()))
}

pub fn strike(host: &Namespace, victim: &Process, fault: Fault, pick: usize) -> Blow {
    let one_of = |mut sockets: Vec<Socket>| Some(sockets.swap_remove(pick.checked_rem(sockets.len())?));
    if state_of(victim.pid()).is_none() {
        return Blow::Missed;
    }
    match fault {
        Fault::Kill => victim.signal(Signal::SIGKILL),
        Fault::ShortFreeze | Fault::LongFreeze => victim.signal(Signal::SIGSTOP),
        // A tool takes longer to start than the job has left, so the victim waits for it.
        Fault::Outage => {
            victim.signal(Signal::SIGSTOP);
            host.shell("ip link set lo down").unwrap();
            victim.signal(Signal::SIGCONT);
        }
        Fault::Close => {
            let Some(socket) = one_of(connections_of(victim)) else { return Blow::Missed };
            if socket.shutdown(std::net::Shutdown::Both).is_err() {
                return Blow::Missed;
            }
            // A link over shared memory is never made again.
            if socket.local_addr().unwrap().is_unix() {
                return Blow::Fatal;
            }
        }
        Fault::Reset => {
            let ports: Vec<_> = connections_of(victim).iter().filter_map(tcp_ports).collect();
            let script = format!("ss -HKtn state established '{}'", ports.join(" or "));
            victim.signal(Signal::SIGSTOP);
            if ports.is_empty() || host.shell(&script).unwrap().is_empty() {
                return Blow::Missed;
            }
        }
        Fault::Silence => {
            let mut sockets = connections_of(victim);
            sockets.retain(|socket| tcp_ports(socket).is_some());
            let Some(socket) = one_of(sockets) else { return Blow::Missed };
            let drop_everything = SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);
            socket.attach_filter(&[drop_everything]).unwrap();
        }
    }
    if fault.is_lasting() { Blow::Fatal } else { Blow::Survivable }
}
