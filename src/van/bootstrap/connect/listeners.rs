//! The sockets on which a node accepts links: one for each kind of connection that its settings allow.

use std::io;
use std::net::IpAddr;

use super::shm;
use crate::backend::listen::{Listener, Listeners, TcpBinding};
use crate::base::config::{Config, Role, TransportChoice};
use crate::base::error::{Error, Result};
use crate::diag::log::Log;
use crate::wire::control::{ListenAddresses, UnixAddress};

pub(crate) struct LinkListeners {
    pub sockets: Vec<Listener>,
    pub tcp: TcpBinding,
    pub same_host: Option<UnixAddress>,
}

impl LinkListeners {
    pub fn open(config: &Config, fixed: Option<IpAddr>, log: &Log) -> Result<Self> {
        if config.role == Role::Scheduler {
            let Listeners { sockets, binding } = Listeners::for_scheduler(config)?;
            return Ok(Self { sockets, tcp: binding, same_host: None });
        }
        let tcp = if config.transport.needs_tcp_port() {
            Listeners::open(config, fixed, log)?
        } else {
            Listeners { sockets: Vec::new(), binding: TcpBinding::before_listening(config, fixed) }
        };
        Self::beside(tcp, config, log)
    }

    /// Listens on every address, in place of these listeners, which have been closed.
    pub fn widened(&self, config: &Config, log: &Log) -> Result<Self> {
        Self::beside(Listeners::widened(self.tcp, config, log)?, config, log)
    }

    /// Adds the listeners of the transports that are not set up over TCP.
    fn beside(Listeners { sockets, binding }: Listeners, config: &Config, log: &Log) -> Result<Self> {
        let mut listeners = Self { sockets, tcp: binding, same_host: None };
        if config.allows_shm {
            match listeners.add_shm() {
                Err(cause) if config.transport == TransportChoice::Auto => {
                    log.warn(format_args!("shared memory is off, since there is no Unix socket: {cause}"));
                }
                added => added.map_err(|cause| Error::system("listen on a Unix socket", cause))?,
            }
        }
        Ok(listeners)
    }

    fn add_shm(&mut self) -> io::Result<()> {
        let (listener, address) = shm::listen()?;
        self.sockets.push(listener);
        self.same_host = Some(address);
        Ok(())
    }

    /// What peers may dial, given this node's address on its connection to the scheduler.
    pub fn addresses(&self, towards_scheduler: IpAddr) -> ListenAddresses {
        ListenAddresses { same_host: self.same_host, ..self.tcp.listen_addresses(towards_scheduler) }
    }
}
