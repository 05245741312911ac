//! Who is in a node's job, and the news of those who come and go.

use std::ffi::{c_char, c_void};

use super::arguments::{c_text, null_argument, store};
use super::context::{Owned, pslite_release};
use super::job::role_number;
use super::node::pslite_node;
use super::status::{guard, pslite_status};
use crate::postoffice::{Change, ChangeKind, MemberState};

/// A member's state: it is in the job, as far as is known.
pub const PSLITE_MEMBER_PRESENT: i32 = 0;
/// A member's state: it has died, and the job waits for its replacement.
pub const PSLITE_MEMBER_LOST: i32 = 1;
/// A member's state: it has left in order.
pub const PSLITE_MEMBER_LEFT: i32 = 2;
/// A member's state: it has died, and the elastic job goes on without it.
pub const PSLITE_MEMBER_WRITTEN_OFF: i32 = 3;

/// A change: a worker has joined an elastic job.
pub const PSLITE_CHANGE_JOINED: i32 = 0;
/// A change: a node has died, and the job waits for its replacement.
pub const PSLITE_CHANGE_LOST: i32 = 1;
/// A change: a node has left in order.
pub const PSLITE_CHANGE_LEFT: i32 = 2;
/// A change: a worker has died, and the elastic job goes on without it.
pub const PSLITE_CHANGE_WRITTEN_OFF: i32 = 3;
/// A change: a new process has taken a node's place. A server then starts empty, unless it serves tables.
pub const PSLITE_CHANGE_REPLACED: i32 = 4;

/// The latest process of one rank. It and its texts are valid during the visitor's call.
#[repr(C)]
pub struct pslite_member {
    /// The node's id.
    pub id: i32,
    /// A `PSLITE_ROLE_*`.
    pub role: i32,
    /// Counts from 0 among the nodes of its role.
    pub rank: i32,
    /// Counts the processes that have had this id, from 1 on.
    pub incarnation: u32,
    /// A `PSLITE_MEMBER_*`. Later releases may add states.
    pub state: i32,
    /// Its host's name.
    pub host: *const c_char,
    /// The address that it goes by. It is empty if there is none.
    pub address: *const c_char,
}

/// Is shown one member.
pub type pslite_member_visitor =
    Option<unsafe extern "C" fn(context: *mut c_void, member: *const pslite_member)>;

/// One change of a job's membership.
#[repr(C)]
pub struct pslite_change {
    /// A `PSLITE_CHANGE_*`. Later releases may add kinds.
    pub kind: i32,
    /// The id of the node that has come or gone.
    pub id: i32,
    /// Its `PSLITE_ROLE_*`.
    pub role: i32,
    /// Its rank.
    pub rank: i32,
    /// Counts the processes that have had this id, up to the one that has come or gone.
    pub incarnation: u32,
}

impl pslite_change {
    fn of(Change { kind, node, incarnation }: Change) -> Self {
        let kind = match kind {
            ChangeKind::Joined => PSLITE_CHANGE_JOINED,
            ChangeKind::Lost => PSLITE_CHANGE_LOST,
            ChangeKind::Left => PSLITE_CHANGE_LEFT,
            ChangeKind::WrittenOff => PSLITE_CHANGE_WRITTEN_OFF,
            ChangeKind::Replaced => PSLITE_CHANGE_REPLACED,
        };
        Self {
            kind,
            id: node.number(),
            role: role_number(node.role()),
            rank: node.rank() as i32,
            incarnation,
        }
    }
}

/// Hears of one change, which is valid during the call.
pub type pslite_change_handler =
    Option<unsafe extern "C" fn(context: *mut c_void, change: *const pslite_change)>;

/// Whether workers may join and leave the job of a node that has started. Every worker's rank is below `max_workers`, which is
/// `PS_MAX_WORKERS` in such a job. `pslite_node_members` gives the current workers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_elasticity(
    node: *const pslite_node,
    is_elastic: *mut bool,
    max_workers: *mut i32,
) -> pslite_status {
    // SAFETY: the handle is live, and the outputs are null or writable.
    guard(|| unsafe {
        let identity = pslite_node::get(node)?.node.identity()?;
        store(is_elastic, identity.is_elastic);
        store(max_workers, identity.max_workers as i32);
        Ok(())
    })
}

/// Shows `visit` the latest process of each rank that has had one, by id, before it returns. The node must have started.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_membership(
    node: *const pslite_node,
    visit: pslite_member_visitor,
    context: *mut c_void,
) -> pslite_status {
    guard(|| {
        let visit = visit.ok_or_else(|| null_argument("visit"))?;
        // SAFETY: the handle is live.
        for member in unsafe { pslite_node::get(node) }?.node.job()?.membership()? {
            let address = member.address.map(|address| address.to_string()).unwrap_or_default();
            let (host, address) = (c_text(&member.host), c_text(&address));
            let shown = pslite_member {
                id: member.id.number(),
                role: role_number(member.id.role()),
                rank: member.id.rank() as i32,
                incarnation: member.incarnation,
                state: match member.state {
                    MemberState::Present => PSLITE_MEMBER_PRESENT,
                    MemberState::Lost => PSLITE_MEMBER_LOST,
                    MemberState::Left => PSLITE_MEMBER_LEFT,
                    MemberState::WrittenOff => PSLITE_MEMBER_WRITTEN_OFF,
                },
                host: host.as_ptr(),
                address: address.as_ptr(),
            };
            // SAFETY: the visitor takes its context, and the member and its texts outlive the call.
            unsafe { visit(context, &raw const shown) };
        }
        Ok(())
    })
}

/// Adds a handler for each change of the membership from now on, up to the barrier of `pslite_node_finalize`. The node must have
/// started.
///
/// The handler is called in order, on a thread that does nothing else, and may call the library. The node's end waits for a call
/// that is under way. `release` says when the context is free, also after an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_node_on_change(
    node: *mut pslite_node,
    handler: pslite_change_handler,
    context: *mut c_void,
    release: pslite_release,
) -> pslite_status {
    guard(|| {
        // SAFETY: `release` takes the context, and the handle is live.
        let (owned, shared) = unsafe { (Owned::new(context, release), pslite_node::get(node)?) };
        let handler = handler.ok_or_else(|| null_argument("handler"))?;
        shared.node.job()?.on_change(move |change| {
            let change = pslite_change::of(change);
            // SAFETY: the context has not been released, and the change outlives the call.
            unsafe { handler(owned.context(), &raw const change) };
        })
    })
}
