//! `pslite status --check`: one line and an exit status, for a probe.

use std::time::Duration;

use crate::{JobPhase, JobStatus};

use super::{names, stall};
use crate::tool::words::duration;

const FAILED: u8 = 3;
const STALLED: u8 = 4;

/// The exit status, and the line that explains it.
pub fn judge(status: &JobStatus, limit: Duration) -> (u8, String) {
    let stall = stall::longest(status).filter(|stall| Duration::from_millis(stall.waited_ms) >= limit);
    if let Some(stall) = stall {
        return (STALLED, format!("stalled for {}: {}", duration(stall.waited_ms), stall.what));
    }
    let phase = names::phase(status.phase);
    let line = status.notes.first().map_or_else(|| phase.into(), |note| format!("{phase}: {note}"));
    (if status.phase == JobPhase::Failed { FAILED } else { 0 }, line)
}
