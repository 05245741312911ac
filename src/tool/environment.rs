//! Reads variables: the job's settings by the library's rules, and those of other launchers as they are.

use std::sync::OnceLock;

use crate::Config;

use crate::tool::error::{Error, Result};

static ADOPTED_TOKEN: OnceLock<String> = OnceLock::new();

/// A variable of the environment. Space around its value does not count, and empty is unset.
pub fn text(name: &str) -> Option<String> {
    let value = std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned();
    if value.is_empty() {
        ADOPTED_TOKEN.get().filter(|_| name == "PS_JOB_TOKEN").cloned()
    } else {
        Some(value)
    }
}

/// Has this token stand in for an unset `PS_JOB_TOKEN`, in this process alone.
pub fn adopt_token(token: &str) {
    ADOPTED_TOKEN.get_or_init(|| token.into());
}

pub fn has_adopted_token() -> bool {
    ADOPTED_TOKEN.get().is_some()
}

pub fn count(name: &str) -> Result<Option<u32>> {
    let parse = |text: String| {
        text.parse().map_err(|_| Error::usage(format!("{name}={text:?} is not a whole number")))
    };
    text(name).map(parse).transpose()
}

/// A setting of the library's, in its plain spelling.
pub fn setting(name: &str) -> Result<Option<String>> {
    Config::canonical(name, text).map_err(|error| Error::usage(error.problems().join("; ")))
}

pub fn root_host() -> Result<Option<String>> {
    setting("DMLC_PS_ROOT_URI")
}

pub fn root_port() -> Result<Option<u16>> {
    Ok(setting("DMLC_PS_ROOT_PORT")?.and_then(|port| port.parse().ok()))
}
