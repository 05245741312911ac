//! Whether a job keeps to loopback.
//!
//! A scheduler whose `DMLC_PS_ROOT_URI` is a loopback address listens there alone, and then no node needs a port that
//! other hosts can reach. A worker or server cannot tell that from its own setting, since loopback also leads to a
//! scheduler that listens on every address, or to a tunnel. So a confined scheduler marks its port with an abstract Unix
//! socket, which exactly the processes that share its loopback can see.

use std::io;
use std::net::SocketAddr;

use crate::base::sys::AbstractName;

fn name_of(root: SocketAddr) -> String {
    format!("pslite-confined-{root}")
}

/// Says, for as long as the result exists, that the scheduler at an address listens only there.
pub(super) fn mark(root: SocketAddr) -> io::Result<AbstractName> {
    AbstractName::hold(&name_of(root))
}

/// A scheduler sets its mark before it listens. A process that cannot look for the mark takes it to be there.
pub(super) fn is_marked(root: SocketAddr) -> bool {
    AbstractName::is_held(&name_of(root)).unwrap_or(true)
}
