//! The ids that the C++ API gives to instances.
//!
//! Under `DMLC_GROUP_SIZE`, each instance of a server or worker has an id of its own there, as if it were a node of rank
//! `rank * group_size + instance`. The rest of the library counts nodes, and carries the instance beside the id.

use crate::base::config::Role;
use crate::base::id::NodeId;

/// Converts between the ids of nodes and of instances. The scheduler's id, groups and numbers that are no id stay as
/// they are.
#[derive(Clone, Copy)]
pub(super) struct Numbering {
    /// At least 1.
    pub group_size: u8,
}

impl Numbering {
    pub fn instance_id(self, node: NodeId, instance: u8) -> i32 {
        let rank = node.rank().saturating_mul(self.group_size.into()).saturating_add(instance.into());
        NodeId::new(node.role(), rank).number()
    }

    /// The ids of all instances of these nodes. The scheduler has only one.
    pub fn instance_ids(self, nodes: &[NodeId]) -> Vec<i32> {
        let mut ids = Vec::new();
        for &node in nodes {
            let instances = if node == NodeId::SCHEDULER { 1 } else { self.group_size };
            ids.extend((0..instances).map(|instance| self.instance_id(node, instance)));
        }
        ids
    }

    /// The node and the index of an instance of a server or worker. `None` for any other number.
    pub fn locate(self, id: i32) -> Option<(NodeId, u8)> {
        let id = NodeId::from_number(id).filter(|id| id.role() != Role::Scheduler)?;
        let group_size = u32::from(self.group_size);
        Some((NodeId::new(id.role(), id.rank() / group_size), (id.rank() % group_size) as u8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_are_numbered_as_in_ps_lite() {
        let nodes = [
            NodeId::new(Role::Worker, 0),
            NodeId::new(Role::Worker, 1),
            NodeId::new(Role::Server, 1),
            NodeId::SCHEDULER,
        ];
        assert_eq!(Numbering { group_size: 1 }.instance_ids(&nodes), [9, 11, 10, 1]);
        assert_eq!(Numbering { group_size: 3 }.instance_ids(&nodes), [9, 11, 13, 15, 17, 19, 14, 16, 18, 1]);
        assert_eq!(Numbering { group_size: 3 }.instance_id(NodeId::SCHEDULER, 2), 1);
    }

    #[test]
    fn an_id_leads_back_to_its_node_and_instance() {
        for group_size in [1, 2, 7, u8::MAX] {
            let numbering = Numbering { group_size };
            for node in
                [NodeId::new(Role::Server, 0), NodeId::new(Role::Worker, 0), NodeId::new(Role::Worker, 999)]
            {
                for instance in 0..group_size {
                    assert_eq!(
                        numbering.locate(numbering.instance_id(node, instance)),
                        Some((node, instance))
                    );
                }
            }
        }
    }

    #[test]
    fn groups_and_the_scheduler_have_no_instance() {
        for number in -1..8 {
            assert_eq!(Numbering { group_size: 2 }.locate(number), None);
        }
    }
}
