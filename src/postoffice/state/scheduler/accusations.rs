//! Members that have no link to another. If the accused answers a roll call, it is not dead, and the accusation is upheld.

use super::members::Members;
use crate::base::id::ConnectionId;

struct Accusation {
    accuser: ConnectionId,
    accused: ConnectionId,
    roll_call: u64,
    cause: String,
}

#[derive(Default)]
pub(super) struct Accusations(Vec<Accusation>);

impl Accusations {
    pub fn add(
        &mut self,
        members: &mut Members,
        accuser: ConnectionId,
        accused: ConnectionId,
        cause: String,
    ) {
        let roll_call = members.call_roll(&[accused]);
        self.0.push(Accusation { accuser, accused, roll_call, cause });
    }

    /// A member is back after a long silence, which explains the links that have failed meanwhile.
    pub fn acquit(&mut self, who: ConnectionId) {
        self.0.retain(|open| open.accused != who);
    }

    /// A member has just answered a roll call. Returns the accuser and the cause, if that upholds an accusation.
    pub fn judge(&mut self, members: &Members, who: ConnectionId) -> Option<(ConnectionId, String)> {
        self.0.retain(|open| members.is_present(open.accuser) && members.is_present(open.accused));
        let upheld =
            self.0.iter().find(|open| open.accused == who && open.roll_call <= members[who].answered)?;
        Some((upheld.accuser, upheld.cause.clone()))
    }
}
