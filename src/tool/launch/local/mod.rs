//! A whole job on this host.
//!
//! The launcher is two processes, so that either can end the job if the other is killed. The guard is the one
//! that the user started. Its child, the supervisor, is the parent of the nodes and adopts their orphans.

mod access;
mod family;
mod guard;
mod lines;
mod output;
mod resilience;
mod signals;
mod sink;
mod supervisor;
mod sys;
mod verdict;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

use super::Arguments;
use super::job::{Commands, Job};
use crate::tool::environment;
use crate::tool::error::{Error, Result};
use crate::tool::root::LOCAL_HOST;
use resilience::Resilience;
use signals::Signals;
use supervisor::Supervisor;

/// Returns the exit status.
pub fn run(arguments: &Arguments, commands: &Commands) -> Result<u8> {
    if arguments.root.is_some() {
        return Err(Error::usage(
            "--root is for a rank of mpirun, srun or an indexed Kubernetes job, and this process is none; \
             a local job runs on 127.0.0.1, and takes --port",
        ));
    }
    let workers = arguments.workers.ok_or_else(|| Error::usage("a local job needs --workers"))?;
    let Resilience { awaits_replacements, is_elastic, .. } = Resilience::from_env()?;
    if arguments.restarts > 0 && !awaits_replacements && !is_elastic {
        return Err(Error::usage(
            "--restarts needs PS_RECOVERY_TIMEOUT or PS_HEARTBEAT_TIMEOUT, \
             or the job fails before a replacement can join",
        ));
    }
    let (_reservation, root_port) = reserve_root_port(arguments)?;
    let token = if arguments.no_token { None } else { access::make_token()? };
    let job = Job {
        servers: arguments.servers(),
        workers,
        root_host: LOCAL_HOST.into(),
        root_port,
        token,
        commands,
    };

    let signals = Signals::take_over().map_err(|cause| Error::system("receive signals", cause))?;
    // Both processes hold the record, so whichever outlives the other removes it.
    let record = access::record(&job);
    guard::run(&signals, |guard| {
        Ok(Supervisor::new(&job, arguments, &signals, guard)?.run(record.as_ref().err()))
    })
}

fn reserve_root_port(arguments: &Arguments) -> Result<(Socket, u16)> {
    let (port, name) = match arguments.port {
        Some(port) => (port, format!("port {port}, which --port names,")),
        None => match environment::root_port()? {
            Some(port) => (port, format!("port {port}, which DMLC_PS_ROOT_PORT names,")),
            None => (0, "a free port".into()),
        },
    };
    reserve(port).map_err(|cause| Error::system(format!("get {name} for the scheduler"), cause))
}

/// Binds without listening. The kernel then gives the port to nobody who asks for any port, and still lets the
/// scheduler, which names it, listen there.
fn reserve(port: u16) -> io::Result<(Socket, u16)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
    let port = socket.local_addr()?.as_socket().expect("the socket is an IPv4 one").port();
    Ok((socket, port))
}
