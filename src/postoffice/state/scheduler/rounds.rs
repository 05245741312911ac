//! Counting the rounds of a barrier, and telling the members in a way that outlives the scheduler.

use std::collections::BTreeMap;

use super::entries::Entry;
use super::members::Members;
use crate::base::id::{ConnectionId, Group};
use crate::wire::control::{BarrierKind, Rounds, ToMember};

/// Counts the round that has released these entries.
pub(super) fn count(rounds: &mut Rounds, released: &[(ConnectionId, Entry)]) {
    let has = |kind| released.iter().any(|(_, entry)| entry.kind == kind);
    rounds.all += 1;
    rounds.plain += u64::from(!has(BarrierKind::Start) && !has(BarrierKind::Final));
    rounds.has_passed_finalize |= has(BarrierKind::Final);
}

/// Tells every member of the round, with its own tickets. If only some hear, the others learn from the next scheduler
/// that the round has ended, and whether it has released them.
pub(super) fn announce(
    members: &mut Members,
    group: Group,
    rounds: &mut Rounds,
    released: &[(ConnectionId, Entry)],
) {
    let mut tickets = BTreeMap::<_, Vec<_>>::new();
    for (who, ticket) in released.iter().filter_map(|(who, entry)| Some((*who, entry.ticket?))) {
        tickets.entry(who).or_default().push(ticket);
    }
    let passed_over = members.of_group(group).filter(|(who, _)| !tickets.contains_key(who));
    rounds.passed_over = passed_over.map(|(_, peer)| peer.id).collect();
    for who in members.present().map(|(who, _)| who).collect::<Vec<_>>() {
        let tickets = tickets.remove(&who).unwrap_or_default();
        if let Some(woken) = members.get_mut(who).filter(|_| !tickets.is_empty()) {
            woken.activity.usage = None;
        }
        members.send(who, ToMember::Rounds { group, rounds: rounds.clone(), tickets });
    }
}
