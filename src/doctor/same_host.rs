//! What a link within this host is made of, tried with a second process.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;

use socket2::Domain;

use super::findings::{Findings, Level};
use super::settings::Subject;
use crate::base::config::{ShmCopy, TransportChoice};
use crate::base::sys;
use crate::base::sys::sockets::new_socket;
use crate::base::sys::{kernel_text, receive_descriptor, send_descriptor};
use crate::memory::Segment;
use crate::transport::shm::{Remote, segment_bytes};
use crate::van::bootstrap::connect::{listen_on_unix_socket, unix_address};
use crate::wire::control::Witness;

// How the neighbour's answer starts if it has mapped the segment. Any other says why it has not.
const READS: &str = "reads";
const CANNOT_READ: &str = "cannot read: ";

/// What was being done, as the rest of "cannot ...", the cause, and the fix.
type Obstacle = (&'static str, String, &'static str);

pub(super) fn examine(subject: &Subject, neighbour: Command, findings: &mut Findings) {
    let config = &subject.config;
    if subject.is_scheduler() || !config.allows_shm {
        return findings.note("shared_memory", "not checked, since this node does not use it");
    }
    let level = |is_required| if is_required { Level::Error } else { Level::Warning };
    let refusal = match meet(neighbour) {
        Ok(refusal) => refusal,
        Err((doing, cause, fix)) => {
            let text = format!("no link can use shared memory: cannot {doing}: {cause}");
            return findings.add(level(config.transport == TransportChoice::Shm), "shared_memory", text, fix);
        }
    };
    findings.ok("shared_memory", "works between processes of this user in this network namespace");
    match refusal {
        _ if config.shm_copy == ShmCopy::Ring => {
            findings.note("direct_copy", "PS_SHM_COPY=ring has large values copied twice")
        }
        None => findings.ok("direct_copy", "processes can read each other, so large values are copied once"),
        Some(cause) => {
            let is_required = config.shm_copy == ShmCopy::Direct;
            let result =
                if is_required { "PS_SHM_COPY=direct fails" } else { "large values are copied twice" };
            let text = format!("{result}, since processes cannot read each other: {cause}");
            let fix = format!("{}. Or accept two copies with PS_SHM_COPY=ring", permission());
            findings.add(level(is_required), "direct_copy", text, fix);
        }
    }
}

fn permission() -> &'static str {
    match kernel_text("/proc/sys/kernel/yama/ptrace_scope").as_deref() {
        Some("1" | "2") => "sysctl kernel.yama.ptrace_scope=0, or give the nodes CAP_SYS_PTRACE",
        Some("3") => "boot with kernel.yama.ptrace_scope=0, since 3 cannot be undone",
        _ => {
            "allow process_vm_readv in the seccomp profile of the container or sandbox. Docker's default one does on \
             Linux 4.8 or later, and an older one with --cap-add SYS_PTRACE"
        }
    }
}

/// Shares a segment with the neighbour. Returns why that cannot read this process, if it cannot.
fn meet(mut neighbour: Command) -> Result<Option<String>, Obstacle> {
    const SOCKETS: &str = "allow abstract Unix sockets in the container or sandbox, and raise ulimit -n";
    const SEGMENTS: &str =
        "allow memfd_create in the container or sandbox, and raise ulimit -f and the memory limit";
    const PROCESSES: &str = "raise ulimit -u and the container's limit of processes, and check again";
    fn failing(doing: &'static str, fix: &'static str) -> impl Fn(io::Error) -> Obstacle {
        move |cause| (doing, cause.to_string(), fix)
    }

    let (accepted, dialled) = connect().map_err(failing("use a Unix socket", SOCKETS))?;
    let file = create_segment().map_err(failing("make a segment", SEGMENTS))?;
    send_descriptor(accepted.as_fd(), file.as_fd()).map_err(failing("pass a segment", SOCKETS))?;

    // The child reads its parent: Yama allows the reverse where it forbids nodes, which are siblings.
    let witness = std::hint::black_box(Box::new(sys::random().unwrap_or(1)));
    let address = (&raw const *witness).expose_provenance();
    neighbour.arg(format!("{},{address},{witness}", std::process::id())).stdin(dialled);
    let output = neighbour.output().map_err(failing("start a second process", PROCESSES))?;
    let answer = String::from_utf8_lossy(&output.stdout);
    match answer.strip_prefix(CANNOT_READ) {
        Some(cause) => Ok(Some(cause.into())),
        None if answer == READS => Ok(None),
        None if output.status.success() => Err(("map a segment", answer.into(), SEGMENTS)),
        None => Err((
            "run a second process",
            output.status.to_string(),
            "see what ends it, such as a seccomp filter",
        )),
    }
}

/// Both ends of a connection to a node's abstract socket.
fn connect() -> io::Result<(OwnedFd, OwnedFd)> {
    let (listener, address) = listen_on_unix_socket()?;
    let dialled = new_socket(Domain::UNIX)?;
    dialled.connect(&unix_address(address))?;
    let (accepted, _) = listener.accept()?.ok_or(io::ErrorKind::NotConnected)?;
    // Copies, since the library closes its own descriptors in a child.
    Ok((accepted.as_fd().try_clone_to_owned()?, dialled.as_fd().try_clone_to_owned()?))
}

/// The largest that a link has. As in a node, its thread takes no signals, so `ulimit -f` gives an error.
fn create_segment() -> io::Result<OwnedFd> {
    let creator = std::thread::Builder::new().spawn(|| {
        sys::decline_signals();
        Segment::create(segment_bytes(1))?.1.try_clone()
    });
    creator?.join().expect("it does not panic")
}

/// The second process's part: maps the segment that waits on standard input, and reads the process that `task` names.
pub(super) fn be_neighbour(task: &str) -> String {
    let [pid, address, value] = task.split(',').flat_map(str::parse).collect::<Vec<u64>>()[..] else {
        return "the task is malformed".into();
    };
    let mapped =
        receive_descriptor(io::stdin().as_fd()).and_then(|file| Segment::open(&file, segment_bytes(1)));
    match mapped.map(|_| Remote::probe(pid as libc::pid_t, Witness { address, value })) {
        Ok(Ok(_)) => READS.into(),
        Ok(Err(cause)) => format!("{CANNOT_READ}{cause}"),
        Err(cause) => cause.to_string(),
    }
}
