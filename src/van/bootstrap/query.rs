//! Asking a job about itself, from outside.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use crate::base::config::Token;
use crate::base::error::{Error, ErrorKind, Result};
use crate::van::connect::channel::{Channel, Patience, alien_of};
use crate::van::connect::handshake::{Approach, Rebuff, out_of_place, reach};
use crate::wire::control::{Answer, Greeting};
use crate::wire::packet::Alien;
use crate::wire::status::JobStatus;

/// The status of the largest job.
const STATUS_BYTES: usize = 1 << 30;

impl JobStatus {
    /// Asks the scheduler at this host and port, which gives the nodes a second to report. `token` is the job's
    /// `PS_JOB_TOKEN`, and `limit` bounds each step, so it should be well above that second.
    ///
    /// # Errors
    ///
    /// Of the kind [`PeerLeft`](ErrorKind::PeerLeft) if nothing listens there, [`Config`](ErrorKind::Config) if what
    /// answers refuses, and else [`System`](ErrorKind::System).
    pub fn query(host: &str, port: u16, token: Option<&str>, limit: Duration) -> Result<Self> {
        let host = host.trim_matches(['[', ']']);
        Self::inquire(host, port, token.and_then(Token::new).as_ref(), limit, |_| ()).map_err(|error| {
            Error::new(error.kind(), format_args!("cannot ask the scheduler at {host}, port {port}: {error}"))
        })
    }

    /// The same, with errors that call the scheduler "it". `inspect` sees a connection that has passed the handshake.
    pub(crate) fn inquire(
        host: &str,
        port: u16,
        token: Option<&Token>,
        limit: Duration,
        inspect: impl Fn(&Channel),
    ) -> Result<Self> {
        let patience = Patience { limit: Some(limit), is_cancelled: &|| false };
        let ask = |address| {
            let approach = Approach { address, source: None, token, connect_limit: limit, patience };
            let mut channel = approach.open_tested()?;
            inspect(&channel);
            match channel.ask(&Greeting::Status, STATUS_BYTES, patience)? {
                Answer::Status(status) => Ok(*status),
                _ => Err(out_of_place()),
            }
        };
        let (is_closed, may_listen) = (Cell::new(false), Cell::new(false));
        let note = |rebuff: &Rebuff| match rebuff {
            Rebuff::Failed(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => is_closed.set(true),
            // A name can have an address of a family that this host lacks.
            Rebuff::Failed(cause) if is_unroutable(cause) => {}
            _ => may_listen.set(true),
        };
        let explain = |rebuff| match &rebuff {
            Rebuff::Failed(cause) if alien_of(cause) == Some(Alien::ZeroMq) => {
                Rebuff::Unfit("it speaks ZeroMQ, and ps-lite's own protocol has no status".into())
            }
            _ => rebuff,
        };
        reach(host, port, |address| ask(address).map_err(explain).inspect_err(note)).map_err(|rebuff| {
            let kind = match rebuff {
                Rebuff::Refused(_) | Rebuff::Unfit(_) => ErrorKind::Config,
                _ if is_closed.get() && !may_listen.get() => ErrorKind::PeerLeft,
                _ => ErrorKind::System,
            };
            Error::new(kind, rebuff)
        })
    }
}

fn is_unroutable(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL | libc::ENETUNREACH))
}
