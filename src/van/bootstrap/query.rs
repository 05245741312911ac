//! Asking a job about itself, from outside.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use super::connect::channel::Channel;
use super::connect::handshake::{TcpDial, reach};
use super::connect::{DialError, alien_of, out_of_place};
use crate::backend::dial::WaitLimit;
use crate::base::config::Token;
use crate::base::error::{Error, ErrorKind, Result};
use crate::wire::control::{Answer, Greeting};
use crate::wire::packet::Alien;

/// The status of the largest job.
const STATUS_BYTES: usize = 1 << 30;

/// Asks the scheduler for the job's status, which comes encoded. Errors call the scheduler "it". `on_connect` sees a
/// connection that has passed the handshake.
pub(crate) fn ask_status(
    host: &str,
    port: u16,
    token: Option<&Token>,
    limit: Duration,
    on_connect: impl Fn(&Channel),
) -> Result<Vec<u8>> {
    let wait = WaitLimit { limit: Some(limit), is_cancelled: &|| false };
    let ask = |address| {
        let tcp_dial = TcpDial { address, source: None, token, connect_limit: limit, wait };
        let mut channel = tcp_dial.open_tested()?;
        on_connect(&channel);
        match channel.ask(&Greeting::Status, STATUS_BYTES, wait)? {
            Answer::Status(status) => Ok(status),
            _ => Err(out_of_place()),
        }
    };
    let (is_closed, may_listen) = (Cell::new(false), Cell::new(false));
    let try_address = |address| {
        let error = match ask(address) {
            Ok(status) => return Ok(status),
            Err(DialError::Failed(cause)) if alien_of(&cause) == Some(Alien::ZeroMq) => {
                DialError::Unfit("it speaks ZeroMQ, and ps-lite's own protocol has no status".into())
            }
            Err(error) => error,
        };
        match &error {
            DialError::Failed(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => {
                is_closed.set(true)
            }
            // A name can have an address of a family that this host lacks.
            DialError::Failed(cause) if is_unroutable(cause) => {}
            _ => may_listen.set(true),
        }
        Err(error)
    };
    reach(host, port, try_address).map_err(|error| {
        let kind = match error {
            DialError::Refused(_) | DialError::Unfit(_) => ErrorKind::Config,
            _ if is_closed.get() && !may_listen.get() => ErrorKind::PeerLeft,
            _ => ErrorKind::System,
        };
        Error::new(kind, error)
    })
}

fn is_unroutable(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL | libc::ENETUNREACH))
}
