//! Asking the kernel whether a peer on this host still runs.
//!
//! Names, addresses and even boot ids can be the same on two hosts. So a sign counts only if this node has seen it while
//! the peer was known to live, and sees it gone now.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use socket2::Domain;

use super::procfs::{self, Stat};
use crate::base::id::NodeId;
use crate::base::sys::sockets::new_socket;
use crate::base::sys::{AbstractName, random};
use crate::wire::control::{Fingerprint, Process, Slot};

/// Something that the kernel keeps for as long as a process runs.
#[derive(Clone, Copy)]
enum Sign {
    /// Seen from the same pid namespace.
    Pid { pid: u32, started: u64 },
    /// Seen from the same network namespace.
    Socket(u64),
    /// The listener of a node that has no fingerprint, as under ps-lite's protocol.
    Port(SocketAddr),
}

impl Sign {
    /// `None` if the kernel does not say.
    fn is_there(self) -> Option<bool> {
        match self {
            Self::Pid { pid, started } => is_pid_running(pid, started),
            Self::Socket(number) => AbstractName::is_held(&socket_name(number)),
            Self::Port(address) => is_port_taken(address),
        }
    }
}

fn is_pid_running(pid: u32, started: u64) -> Option<bool> {
    match Stat::read(&Path::new("/proc").join(pid.to_string())) {
        // A main thread that has ended shows as a zombie, while the others run on.
        Ok(stat) => Some(stat.started == started && !(stat.has_exited() && stat.threads <= 1)),
        // `/proc` may hide a process that has changed its user.
        Err(_) if kill(Pid::from_raw(pid as i32), None) == Err(Errno::ESRCH) => Some(false),
        Err(_) => None,
    }
}

/// Binding with `SO_REUSEADDR` fails only for a listener, and keeps no replacement from taking the port.
fn is_port_taken(address: SocketAddr) -> Option<bool> {
    let socket = new_socket(Domain::for_address(address)).ok()?;
    socket.set_reuse_address(true).ok()?;
    match socket.bind(&address.into()) {
        Ok(()) => Some(false),
        Err(cause) if cause.kind() == ErrorKind::AddrInUse => Some(true),
        Err(_) => None,
    }
}

fn socket_name(number: u64) -> String {
    format!("pslite-alive-{number:016x}")
}

fn own_fingerprint() -> Option<Fingerprint> {
    let boot = procfs::read(Path::new("/proc/sys/kernel/random"), "boot_id").ok()?.replace('-', "");
    Some(Fingerprint {
        boot: u64::from_str_radix(boot.get(..16)?, 16).ok()?,
        pid_namespace: std::fs::metadata("/proc/self/ns/pid").ok()?.ino(),
        started: Stat::read(Path::new("/proc/self")).ok()?.started,
        socket: random().ok()?,
    })
}

/// The peers whose end this host's kernel would show.
pub(crate) struct Neighbours {
    /// `None` without `/proc`. Deaths then show only by a timeout.
    own: Option<Fingerprint>,
    _own_socket: Option<AbstractName>,
    signs: BTreeMap<NodeId, Vec<Sign>>,
}

impl Neighbours {
    pub(super) fn new() -> Self {
        let own = own_fingerprint();
        Self {
            own,
            _own_socket: own.and_then(|own| AbstractName::hold(&socket_name(own.socket)).ok()),
            signs: BTreeMap::new(),
        }
    }

    pub(super) fn fingerprint(&self) -> Option<Fingerprint> {
        self.own
    }

    fn possible_signs(&self, id: NodeId, process: &Process) -> Vec<Sign> {
        match (self.own, process.fingerprint) {
            (Some(own), Some(its)) if own.boot == its.boot => {
                let mut signs = vec![Sign::Socket(its.socket)];
                if own.pid_namespace == its.pid_namespace {
                    signs.push(Sign::Pid { pid: process.pid, started: its.started });
                }
                signs
            }
            // The scheduler's port may be a proxy's.
            (_, None) if process.pid == 0 && id != NodeId::SCHEDULER => {
                // A node that goes by a name has no address here.
                let addresses =
                    process.listen.addresses.iter().filter(|address| !address.ip().is_unspecified());
                addresses.copied().map(Sign::Port).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Looks for the signs of a process that has just got its slot.
    pub(super) fn meet(&mut self, slot: &Slot) {
        let mut signs = self.possible_signs(slot.owner, &slot.process);
        signs.retain(|sign| sign.is_there() == Some(true));
        if signs.is_empty() {
            self.signs.remove(&slot.owner);
        } else {
            self.signs.insert(slot.owner, signs);
        }
    }

    /// Whether the peer's process runs. `None` if this host cannot tell.
    pub fn is_running(&self, peer: NodeId) -> Option<bool> {
        self.signs.get(&peer)?.iter().filter_map(|sign| sign.is_there()).min()
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::process::{Command, Stdio};

    use super::*;
    use crate::base::config::Role;
    use crate::base::sync::wait_until;
    use crate::wire::control::ListenAddresses;

    fn server() -> NodeId {
        NodeId::new(Role::Server, 0)
    }

    fn watching(process: Process) -> Neighbours {
        let mut neighbours = Neighbours::new();
        neighbours.meet(&Slot::first(server(), process));
        neighbours
    }

    #[track_caller]
    fn expect_end(neighbours: &Neighbours) {
        let limit = Some(std::time::Duration::from_secs(30));
        assert!(wait_until(limit, || neighbours.is_running(server()) == Some(false)));
    }

    #[test]
    fn a_pid_counts_only_with_its_start_time_and_namespace() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let started = Stat::read(&Path::new("/proc").join(child.id().to_string())).unwrap().started;
        let its = Fingerprint { started, ..own_fingerprint().unwrap() };
        let [right, others @ ..] = [
            its,
            Fingerprint { started: started + 1, ..its },
            Fingerprint { pid_namespace: 1, ..its },
            Fingerprint { boot: 1, ..its },
        ]
        .map(|its| watching(Process { pid: child.id(), fingerprint: Some(its), ..Process::default() }));
        assert_eq!(right.is_running(server()), Some(true));
        child.kill().unwrap();
        // As a zombie, and then with its pid gone.
        expect_end(&right);
        child.wait().unwrap();
        expect_end(&right);
        assert_eq!(others.map(|other| other.is_running(server())), [None; 3]);
    }

    #[test]
    fn a_socket_shows_the_end_of_a_node_in_another_pid_namespace() {
        let peer = Neighbours::new();
        let fingerprint = peer.fingerprint().map(|its| Fingerprint { pid_namespace: 1, ..its });
        let neighbours = watching(Process { pid: 1, fingerprint, ..Process::default() });
        assert_eq!(neighbours.is_running(server()), Some(true));
        drop(peer);
        expect_end(&neighbours);
    }

    #[test]
    fn a_port_shows_the_end_of_a_stock_node() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let listen =
            ListenAddresses { addresses: vec![listener.local_addr().unwrap()], ..ListenAddresses::default() };
        let neighbours = watching(Process { listen, ..Process::default() });
        assert_eq!(neighbours.is_running(server()), Some(true));
        drop(listener);
        expect_end(&neighbours);
    }
}
