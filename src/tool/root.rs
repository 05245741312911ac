//! The scheduler's address as a user writes it, or as a local `pslite launch` has recorded it.

mod held_file;
mod launched;

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::str::FromStr;

use crate::Config;

use crate::tool::environment;
use crate::tool::error::{self, Error};

pub use held_file::HeldFile;
pub use launched::{HOST as LOCAL_HOST, LaunchedJob};

#[derive(Clone)]
pub struct Root {
    pub host: String,
    pub port: Option<u16>,
}

impl FromStr for Root {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The whole text comes first: the last colon of a bare IPv6 address starts no port.
        if is_host(text) {
            return Ok(Self { host: text.into(), port: None });
        }
        let Some((host, port)) = text.rsplit_once(':').filter(|(host, _)| is_host(host)) else {
            return Err(
                "expected a host's name or address, such as gpu1, 10.0.0.1:9000 or [fd00::1]:9000".into()
            );
        };
        let port: NonZeroU16 = port.parse().map_err(|_| format!("{port:?} is not a port from 1 to 65535"))?;
        Ok(Self { host: host.into(), port: Some(port.get()) })
    }
}

/// Asks the library, so that the two cannot disagree.
fn is_host(text: &str) -> bool {
    // Unlike the scheduler's, a node's own host cannot come with a port.
    matches!(Config::canonical("DMLC_NODE_HOST", |_| Some(text.into())), Ok(Some(_)))
}

/// The host that `--root` or else `DMLC_PS_ROOT_URI` names, or that of the job which [`port`] has found.
pub fn host(root: Option<&Root>) -> error::Result<Option<String>> {
    // `localhost` may also stand for ::1, where another user could listen for a proof of the token.
    if environment::has_adopted_token() {
        return Ok(Some(LOCAL_HOST.into()));
    }
    root.map_or_else(environment::root_host, |root| Ok(Some(root.host.clone())))
}

/// The port of the running job to ask: the one that is named, or else that of this user's only local job.
///
/// If the launcher of that job has made its token, `PS_JOB_TOKEN` reads as that from now on, unless it is set.
pub fn port(root: Option<&Root>, port: Option<u16>) -> error::Result<Option<u16>> {
    let named = named_port(root, port)?;
    if host(root)?.is_some_and(|host| !launched::is_host(&host)) {
        return Ok(named);
    }
    let Some(job) = LaunchedJob::find(named)? else { return Ok(named) };
    if let Some(token) = job.token() {
        environment::adopt_token(token);
    }
    Ok(Some(job.port))
}

/// The token that this user's launcher has made for the job at this address, which is then at [`LOCAL_HOST`].
pub fn launchers_token(host: &str, port: u16) -> Option<String> {
    if launched::is_host(host) { LaunchedJob::find(Some(port)).ok()??.token().cloned() } else { None }
}

/// The port that `--root`, `--port` or else `DMLC_PS_ROOT_PORT` names.
pub fn named_port(root: Option<&Root>, port: Option<u16>) -> error::Result<Option<u16>> {
    match (root.and_then(|root| root.port), port) {
        (Some(root), Some(port)) if root != port => {
            Err(Error::usage(format!("--root names port {root}, but --port names {port}")))
        }
        (Some(port), _) | (_, Some(port)) => Ok(Some(port)),
        (None, None) => environment::root_port(),
    }
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
