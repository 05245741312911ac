//! How a node words its failure, for its program and in its goodbyes.

use std::fmt;

const JOB_FAILED: &str = "the job has failed: ";
const NODE_FAILED: &str = "this node cannot go on: ";

/// Each has its cause.
pub(super) enum Failure<'a> {
    OfJob(&'a str),
    /// The node is refused, gives up its start, or can be replaced or done without.
    OfNode(&'a str),
}

impl<'a> Failure<'a> {
    /// From a peer's goodbye. Without a scheduler, nothing else would tell the two apart.
    pub fn parse(text: &'a str) -> Self {
        text.strip_prefix(JOB_FAILED)
            .map_or(Self::OfNode(text.strip_prefix(NODE_FAILED).unwrap_or(text)), Self::OfJob)
    }
}

impl fmt::Display for Failure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OfJob(cause) => write!(f, "{JOB_FAILED}{cause}"),
            Self::OfNode(cause) => write!(f, "{NODE_FAILED}{cause}"),
        }
    }
}
