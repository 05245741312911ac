//! Reads variables by the library's rules: space around a value does not count, and empty is unset.

use std::str::FromStr;

use crate::error::{Error, Result};

pub fn text(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

pub fn parsed<T: FromStr>(name: &str, expected: &str) -> Result<Option<T>> {
    let parse =
        |text: String| text.parse().map_err(|_| Error::usage(format!("{name}={text:?} is not {expected}")));
    text(name).map(parse).transpose()
}

pub fn count(name: &str) -> Result<Option<u32>> {
    parsed(name, "a whole number")
}

pub fn root_port() -> Result<Option<u16>> {
    Ok(parsed::<std::num::NonZeroU16>("DMLC_PS_ROOT_PORT", "a port from 1 to 65535")?.map(u16::from))
}
