//! The status of a whole job, and asking for it from outside.

use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::base::config::{Role, Token};
use crate::base::error::{Error, ErrorKind, Result};
use crate::diag::metrics::Skew;
use crate::van::bootstrap::ask_status;
use crate::van::bootstrap::connect::channel::Channel;
use crate::wire::status::{BarrierStatus, JobPhase, NodeState, NodeStatus};

/// A whole job, as its scheduler and its nodes describe it.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// A number that the scheduler has drawn, and that tells jobs apart.
    pub job: u64,
    /// How far it has come.
    pub phase: JobPhase,
    /// The scheduler's `DMLC_NUM_WORKER`.
    pub workers: u32,
    /// The scheduler's `DMLC_NUM_SERVER`.
    pub servers: u32,
    /// The scheduler's `DMLC_GROUP_SIZE`.
    pub group_size: u8,
    /// The scheduler, the servers and the workers, in this order.
    pub nodes: Vec<NodeStatus>,
    /// The barriers that wait.
    pub barriers: Vec<BarrierStatus>,
    /// What holds the whole job up, in words: missing nodes, a replacement, or the cause of its failure.
    pub notes: Vec<String>,
    /// How many nodes the job awaits the replacement or return of. A shortage of workers counts as one.
    pub vacancies: u32,
}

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

    /// Asks the scheduler, which the errors call "it". `on_connect` sees a connection that has passed the handshake.
    pub(crate) fn inquire(
        host: &str,
        port: u16,
        token: Option<&Token>,
        limit: Duration,
        on_connect: impl Fn(&Channel),
    ) -> Result<Self> {
        borsh::from_slice(&ask_status(host, port, token, limit, on_connect)?).map_err(|cause| {
            Error::new(ErrorKind::System, format_args!("it sent a malformed status: {cause}"))
        })
    }

    /// The server that gets far more than its share of the keys, if one does. Replacements are left out of the comparison,
    /// since their counts began later. While another server is silent, there is no verdict.
    pub(crate) fn skew(&self) -> Option<Skew> {
        let servers = self.nodes.iter().filter(|node| {
            node.role == Role::Server && node.state == NodeState::Running && node.incarnation == 1
        });
        let counts = servers.map(|node| Some((node.id?, node.report.as_ref()?.keys_received)));
        Skew::among(counts.collect::<Option<Vec<_>>>()?)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        borsh::to_vec(self).expect("writing to a vector cannot fail")
    }
}
