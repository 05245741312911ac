//! The process's limit of descriptors.

use std::{fs, io};

use nix::sys::resource::{Resource, getrlimit};

/// The soft and the hard limit on open descriptors.
pub(crate) fn descriptor_limits() -> (u64, u64) {
    getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((u64::MAX, u64::MAX))
}

/// The descriptors that count towards the limit. Without `/proc`, it takes the standard streams for all.
pub(crate) fn open_descriptors() -> u64 {
    let (limit, _) = descriptor_limits();
    match fs::read_dir("/proc/self/fd") {
        Ok(entries) => {
            let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u64>().ok());
            // One is the listing's own.
            (numbers.filter(|&number| number < limit).count() as u64).saturating_sub(1)
        }
        Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => limit,
        Err(_) => 3,
    }
}

/// How to let the process have this many descriptors.
pub(crate) fn advice_for_descriptors(wanted: u64) -> String {
    match descriptor_limits() {
        (_, hard) if hard >= wanted => format!("ulimit -n {}", hard.min(wanted.max(1 << 20))),
        _ => format!(
            "raise the hard limit of ulimit -n to {wanted} or more, in limits.conf, LimitNOFILE= or docker run --ulimit \
             nofile="
        ),
    }
}

/// Names the limit on descriptors in an error that it has caused.
pub(crate) fn naming_the_limit(cause: io::Error) -> io::Error {
    if cause.raw_os_error() != Some(libc::EMFILE) {
        return cause;
    }
    let (limit, _) = descriptor_limits();
    io::Error::other(format!("the process has used up its {limit} descriptors; raise ulimit -n"))
}
