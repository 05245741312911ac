//! The life of a node's trace.

use std::sync::Arc;

use super::leaving::BRIEFLY;
use super::{Office, State, Way};
use crate::base::error::Result;
use crate::base::sync::wait_until;
use crate::wire::control::{Holder, Roster};

impl<W: Way> Office<W> {
    pub(super) fn start_trace(
        self: &Arc<Self>,
        state: &mut State<W>,
        me: Holder,
        roster: &Arc<Roster>,
    ) -> Result<()> {
        let (Some(trace), Some(file), roster) = (self.trace.clone(), state.trace_file.take(), roster.clone())
        else {
            return Ok(());
        };
        self.spawn(state, "ps-trace", move |office| {
            crate::diag::trace::write(&trace, file, me, &roster, &office.router.log)
        })
    }

    /// For when the process may be about to end without leaving.
    pub(super) fn flush_trace(&self) {
        if let Some(trace) = self.router.trace() {
            wait_until(Some(BRIEFLY), || trace.flush());
        }
    }
}
