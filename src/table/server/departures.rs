//! Tells the gate of the workers that die or go, so that nothing waits for them.

use std::sync::Arc;

use super::gate::Gate;
use crate::{ChangeKind, Job, MemberState, NodeId, Result, Role};

fn note(gate: &Gate, is_elastic: bool, id: NodeId, incarnation: u32, state: MemberState) {
    if id.role() != Role::Worker {
        return;
    }
    // In a fixed job, a replacement goes on with its predecessor's steps.
    let (earlier, earlier_gone) = (incarnation - 1, if is_elastic { incarnation - 1 } else { 0 });
    let (lost, gone) = match state {
        MemberState::Present => (earlier, earlier_gone),
        MemberState::Lost => (incarnation, earlier_gone),
        MemberState::Left => (earlier, incarnation),
        MemberState::WrittenOff => (incarnation, incarnation),
    };
    gate.note_end(id.rank() as usize, lost, gone);
}

pub(super) fn follow(job: &Job, is_elastic: bool, gate: &Arc<Gate>) -> Result<()> {
    // The server may be closed before its node ends.
    let weak = Arc::downgrade(gate);
    job.on_change(move |change| {
        let state = match change.kind {
            ChangeKind::Joined | ChangeKind::Replaced => MemberState::Present,
            ChangeKind::Lost => MemberState::Lost,
            ChangeKind::Left => MemberState::Left,
            ChangeKind::WrittenOff => MemberState::WrittenOff,
        };
        weak.upgrade().inspect(|gate| note(gate, is_elastic, change.node, change.incarnation, state));
    })?;
    job.membership()?
        .iter()
        .for_each(|member| note(gate, is_elastic, member.id, member.incarnation, member.state));
    Ok(())
}
