//! A job's nodes and instances, described once for each start so that the C++ API can answer without a call.

use std::ffi::c_void;

use crate::api::Identity;
use crate::base::error::Result;
use crate::base::id::Group;
use crate::ffi::job::pslite_identity;
use crate::ffi::numbering::Numbering;
use crate::ffi::shared_node::SharedNode;

/// A list of ids.
#[repr(C)]
pub struct pslite_ids {
    /// Not null.
    pub ids: *const i32,
    /// The length of `ids`.
    pub count: usize,
}

impl pslite_ids {
    fn of(ids: &[i32]) -> Self {
        Self { ids: ids.as_ptr(), count: ids.len() }
    }
}

/// The job as a node has found it. Its lists have the ids of instances.
#[repr(C)]
pub struct pslite_layout {
    /// The node's place.
    pub identity: pslite_identity,
    /// Whether workers may join and leave. `pslite_instance_members` then has the current ones, and `groups` does not.
    pub is_elastic: bool,
    /// Every worker's rank is below it.
    pub max_workers: i32,
    /// The id of each of the node's own instances.
    pub own: pslite_ids,
    /// The members of each group, by its number. The list for 0 is empty.
    pub groups: [pslite_ids; 8],
}

/// Is shown a node's layout, which is valid during the call, or null when a new start makes the last one stale. It runs
/// under a lock, so it must not call a `pslite_runtime_*` or `pslite_instance_*` function.
pub type pslite_layout_visitor =
    Option<unsafe extern "C" fn(context: *mut c_void, is_joint_worker: bool, layout: *const pslite_layout)>;

/// Shows the layout of a node's job to `visit`. Fails if the node has not started.
pub(super) fn describe(shared: &SharedNode, visit: impl FnOnce(&pslite_layout)) -> Result<()> {
    let Identity { id: me, is_elastic, max_workers, .. } = shared.node.identity()?;
    let numbering = Numbering { group_size: shared.group_size() };
    let own: Vec<_> = (0..numbering.group_size).map(|instance| numbering.instance_id(me, instance)).collect();
    let mut groups: [Vec<i32>; 8] = Default::default();
    for (number, ids) in (0..).zip(&mut groups) {
        if let Some(group) = Group::from_number(number) {
            *ids = numbering.instance_ids(&shared.node.members(group)?);
        }
    }
    visit(&pslite_layout {
        identity: pslite_identity::of(shared)?,
        is_elastic,
        max_workers: max_workers as i32,
        own: pslite_ids::of(&own),
        groups: groups.each_ref().map(|ids| pslite_ids::of(ids)),
    });
    Ok(())
}
