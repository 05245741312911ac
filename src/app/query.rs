//! Asking a job about itself, from outside.

use std::time::Duration;

use crate::config::Token;
use crate::error::{Error, ErrorKind, Result};
use crate::status::JobStatus;
use crate::van::channel::Patience;
use crate::van::handshake::{Approach, Rebuff, out_of_place, reach};
use crate::wire::control::{Answer, Greeting};

/// The status of the largest job.
const STATUS_BYTES: usize = 1 << 30;

impl JobStatus {
    /// Asks the scheduler at this host and port, which gives the nodes a second to report. `token` is the job's
    /// `PS_JOB_TOKEN`, and `limit` bounds each step.
    ///
    /// # Errors
    ///
    /// Of the kind [`Config`](ErrorKind::Config) if what answers there refuses, and else [`System`](ErrorKind::System).
    pub fn query(host: &str, port: u16, token: Option<&str>, limit: Duration) -> Result<Self> {
        let (token, patience) =
            (token.and_then(Token::new), Patience { limit: Some(limit), is_cancelled: &|| false });
        let ask = |address| {
            let approach =
                Approach { address, source: None, token: token.as_ref(), connect_limit: limit, patience };
            match approach.open_tested()?.ask(&Greeting::Status, STATUS_BYTES, patience)? {
                Answer::Status(status) => Ok(*status),
                _ => Err(out_of_place()),
            }
        };
        reach(host, port, ask).map_err(|rebuff| {
            let is_refusal = matches!(rebuff, Rebuff::Refused(_) | Rebuff::Unfit(_));
            let kind = if is_refusal { ErrorKind::Config } else { ErrorKind::System };
            Error::new(kind, format_args!("cannot ask the scheduler at {host}, port {port}: {rebuff}"))
        })
    }
}
