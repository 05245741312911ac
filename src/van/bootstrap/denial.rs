//! Why a connection is turned away before it has said who it is, and the log lines about that. Nothing here allocates.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use crate::base::config::Role;
use crate::diag::log::{Log, Throttle};
use crate::wire::packet::Alien;

/// How long a connection has to say what it is for.
pub(super) const GREETING_LIMIT: Duration = Duration::from_secs(30);

/// The other end is "it".
#[derive(Clone, Copy)]
pub(super) enum Denial {
    Alien(Alien),
    Malformed,
    HungUp { is_mid_greeting: bool },
    Mute,
    Crowded,
    LacksToken,
    WrongToken,
    HasToken,
    NoScheduler(Role),
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SAME_TOKEN: &str = "Give every node of the job the same";
        match self {
            Self::Alien(alien) => alien.fmt(f),
            Self::Malformed => f.write_str("it sent a malformed control message"),
            Self::HungUp { is_mid_greeting: true } => f.write_str("it hung up in the middle of its greeting"),
            Self::HungUp { .. } => {
                f.write_str("it hung up without a greeting, as a health check or a port scan does")
            }
            Self::Mute => write!(f, "it sent no greeting in {} s", GREETING_LIMIT.as_secs()),
            Self::Crowded => {
                f.write_str("it has waited longest of too many that have not proved PS_JOB_TOKEN")
            }
            Self::LacksToken => {
                write!(f, "it has no PS_JOB_TOKEN, and the node that it dialled has one. {SAME_TOKEN}")
            }
            Self::WrongToken => {
                write!(f, "it has another PS_JOB_TOKEN than the node that it dialled. {SAME_TOKEN}")
            }
            Self::HasToken => {
                write!(f, "it has a PS_JOB_TOKEN, and the node that it dialled has none. {SAME_TOKEN}")
            }
            Self::NoScheduler(role) => {
                write!(
                    f,
                    "it looks for a scheduler, and this port belongs to a {role}. Check DMLC_PS_ROOT_PORT"
                )
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Complaints(Throttle);

impl Complaints {
    /// `origin` is `None` for a Unix socket.
    pub fn log(&mut self, log: &Log, origin: Option<SocketAddr>, denial: Denial, now: Duration) {
        let origin: &dyn fmt::Display = origin.as_ref().map_or(&"this host", |origin| origin);
        self.0.warn(log, now, format_args!("closed a connection from {origin}: {denial}"));
    }
}
