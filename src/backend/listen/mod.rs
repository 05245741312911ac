//! The TCP port on which a node accepts connections, and the addresses that it offers for it.

mod address;
mod confinement;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{SockAddr, Socket};

#[cfg(feature = "zmq")]
pub(crate) use self::address::LOOPBACK_ADVICE;
pub(crate) use self::address::{dial_advice, fixed_address, isolation_warning};
use self::confinement::{is_marked, mark};
use crate::base::config::Config;
use crate::base::error::{Error, Result};
use crate::base::sys::sockets::{new_socket, own_users_pid, plain, tune_tcp};
use crate::base::sys::{AbstractName, Guarded, interfaces, reserve_standard_descriptors};
use crate::diag::log::Log;
use crate::wire::control::ListenAddresses;

/// How many connections may wait to be accepted. The kernel lowers it to its own limit.
const BACKLOG: i32 = 65_535;

pub(crate) struct Listener {
    /// Marks the port of a scheduler that keeps to loopback. It is dropped first, so that the port's next owner can set its own.
    _mark: Option<AbstractName>,
    socket: Guarded<Socket>,
}

impl Listener {
    pub fn on(address: &SockAddr) -> io::Result<Self> {
        let socket = new_socket(address.domain())?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        if address.as_socket().is_some() {
            socket.set_reuse_address(true)?;
            tune_tcp(&socket)?;
        }
        socket.bind(address)?;
        socket.listen(BACKLOG)?;
        Ok(Self { _mark: None, socket })
    }

    /// Listens on one address, or on all of both families.
    pub fn tcp(only: Option<IpAddr>, port: u16) -> io::Result<Self> {
        let on = |address: IpAddr| Self::on(&SocketAddr::new(address, port).into());
        match on(only.unwrap_or(Ipv6Addr::UNSPECIFIED.into())) {
            Err(cause) if only.is_none() && cause.kind() != ErrorKind::AddrInUse => {
                on(Ipv4Addr::UNSPECIFIED.into())
            }
            other => other,
        }
    }

    pub fn for_scheduler(config: &Config) -> Result<Self> {
        let only = config.loopback_root();
        if config.max_workers.is_some() && only.is_none() && config.token.is_none() {
            return Err(Error::new(
                crate::base::error::ErrorKind::Config,
                "PS_MAX_WORKERS lets workers join at any time, and the scheduler listens beyond loopback, so the job needs a \
                 PS_JOB_TOKEN. Give every node the same secret, or keep to this host with DMLC_PS_ROOT_URI=127.0.0.1",
            ));
        }
        // Without the mark the job still runs, with its workers and servers listening on every address.
        let mark = only.and_then(|only| mark(SocketAddr::new(only, config.root_port)).ok());
        let listener = Self::tcp(only, config.root_port).map_err(|cause| {
            let hint = if cause.kind() == ErrorKind::AddrInUse {
                ". Is another job's scheduler using it? Stop that, or give this job another port"
            } else {
                ""
            };
            let doing = format!("listen on DMLC_PS_ROOT_PORT={}", config.root_port);
            Error::system(doing, format_args!("{cause}{hint}"))
        })?;
        Ok(Self { _mark: mark, ..listener })
    }

    pub fn port(&self) -> Option<u16> {
        Some(self.socket.local_addr().ok()?.as_socket()?.port())
    }

    /// Listens on the port that a worker's or server's settings ask for. On the scheduler's host, that may not be the
    /// scheduler's, even if the scheduler has yet to start.
    pub fn on_asked_port(only: Option<IpAddr>, port: u16, config: &Config) -> io::Result<Self> {
        let roots = || (config.root_host.as_str(), port).to_socket_addrs().into_iter().flatten();
        if port == config.root_port && roots().any(|root| interfaces::is_own(root.ip())) {
            return Err(io::Error::other("it is DMLC_PS_ROOT_PORT, and DMLC_PS_ROOT_URI leads to this host"));
        }
        Self::tcp(only, port)
    }

    /// Listens on a free port that the settings allow. Never on the scheduler's, which may start on this host later.
    fn anywhere(only: Option<IpAddr>, config: &Config) -> io::Result<Self> {
        let Some(range) = &config.port_range else {
            let first = Self::tcp(only, 0)?;
            return if first.port() == Some(config.root_port) { Self::tcp(only, 0) } else { Ok(first) };
        };
        let mut last = io::Error::other("it is the scheduler's");
        for port in range.clone().filter(|&port| port != config.root_port) {
            match Self::tcp(only, port) {
                Ok(listener) => return Ok(listener),
                Err(cause) => last = cause,
            }
        }
        Err(io::Error::other(format!(
            "no port of PS_PORT_RANGE={}-{} is free: {last}. Widen it: it needs a port for each worker and server on \
             this host, besides DMLC_PS_ROOT_PORT",
            range.start(),
            range.end()
        )))
    }

    /// The next connection that waits, if there is one, and where it comes from unless that is a Unix socket.
    pub fn accept(&self) -> io::Result<Option<(Guarded<Socket>, Option<SocketAddr>)>> {
        reserve_standard_descriptors();
        match self.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
            // A node of another user finds that out by itself, and goes on to the network.
            Ok((socket, origin)) if origin.is_unix() && own_users_pid(&socket).is_err() => Ok(None),
            Ok((socket, origin)) => Ok(Some((Guarded::new(socket), plain(&origin)))),
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => {
                Ok(None)
            }
            Err(cause) => Err(cause),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Where a worker or server listens for TCP.
#[derive(Clone, Copy, Default)]
pub(crate) struct TcpBinding {
    /// The one address to listen on. `None` is every address.
    pub only: Option<IpAddr>,
    /// Whether `only` is merely the loopback address of `DMLC_PS_ROOT_URI`.
    follows_root: bool,
    /// The TCP port, if there is one.
    pub port: Option<u16>,
}

#[derive(Default)]
pub(crate) struct Listeners {
    pub sockets: Vec<Listener>,
    pub binding: TcpBinding,
}

impl Listeners {
    pub fn for_scheduler(config: &Config) -> Result<Self> {
        Ok(Self { sockets: vec![Listener::for_scheduler(config)?], binding: TcpBinding::default() })
    }

    /// A node whose scheduler is at a loopback address listens only there, until it is `widened`.
    pub fn open(config: &Config, fixed: Option<IpAddr>, log: &Log) -> Result<Self> {
        Self::open_at(TcpBinding::before_listening(config, fixed), config, log)
    }

    /// Listens on every address, in place of the closed listeners of `narrow`.
    pub fn widened(narrow: TcpBinding, config: &Config, log: &Log) -> Result<Self> {
        // A port that could not be had has been warned of.
        let port = config.port.filter(|&port| Some(port) == narrow.port);
        Self::open_at(TcpBinding::default(), &Config { port, ..config.clone() }, log)
    }

    fn open_at(binding: TcpBinding, config: &Config, log: &Log) -> Result<Self> {
        let mut listeners = Self { sockets: Vec::new(), binding };
        listeners.open_tcp(config, log).map_err(|cause| Error::system("listen for TCP", cause))?;
        Ok(listeners)
    }

    fn open_tcp(&mut self, config: &Config, log: &Log) -> io::Result<()> {
        let only = self.binding.only;
        let listener = match config.port.map(|port| (port, Listener::on_asked_port(only, port, config))) {
            Some((_, Ok(listener))) => listener,
            Some((port, Err(cause))) => {
                log.warn(format_args!(
                    "using another port than {port}, which DMLC_PORT or PORT asks for: {cause}"
                ));
                Listener::anywhere(only, config)?
            }
            None => Listener::anywhere(only, config)?,
        };
        self.binding.port = listener.port();
        self.sockets.push(listener);
        Ok(())
    }
}

impl TcpBinding {
    /// The address that the settings choose, without a port.
    pub fn before_listening(config: &Config, fixed: Option<IpAddr>) -> Self {
        let only = fixed.or(config.loopback_root());
        Self { only, follows_root: only != fixed, port: None }
    }

    /// The scheduler's address, if this node listens on loopback for its sake and no confined scheduler is there. If
    /// something answers at that address, the job may have nodes on other hosts.
    pub fn unconfined_root(&self, config: &Config) -> Option<SocketAddr> {
        let root = SocketAddr::new(self.only?, config.root_port);
        if self.follows_root && self.port.is_some() && !is_marked(root) { Some(root) } else { None }
    }

    /// The address that the node goes by. One that reaches the scheduler by loopback still needs one for other hosts.
    pub fn own_address(&self, towards_scheduler: IpAddr) -> IpAddr {
        match self.only {
            Some(only) => only,
            None if towards_scheduler.is_loopback() => {
                interfaces::outside_address().unwrap_or(towards_scheduler)
            }
            None => towards_scheduler,
        }
    }

    /// What peers may dial: first the address that reached the scheduler, bridges and loopback last.
    pub fn listen_addresses(&self, towards_scheduler: IpAddr) -> ListenAddresses {
        const MOST_ADDRESSES: usize = 16;
        let addresses = self.only.map_or_else(
            || {
                let mut others = interfaces::usable().unwrap_or_default();
                others.retain(|other| other.address != towards_scheduler);
                others.sort_by_cached_key(|other| {
                    (other.address.is_loopback(), interfaces::is_bridge(&other.name))
                });
                let others = others.into_iter().map(|other| other.address);
                std::iter::once(towards_scheduler).chain(others).take(MOST_ADDRESSES).collect()
            },
            |only| vec![only],
        );
        let addresses =
            addresses.into_iter().filter_map(|address| Some(SocketAddr::new(address, self.port?)));
        ListenAddresses {
            addresses: addresses.collect(),
            is_fixed: self.only.is_some(),
            ..ListenAddresses::default()
        }
    }
}
