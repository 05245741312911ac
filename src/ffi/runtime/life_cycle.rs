//! The node behind a `Postoffice`. It is made on demand, started by its first customer and ended by customer 0, and the next
//! start has a new one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicU32};

use super::layout::{self, pslite_layout};
use super::settings::{Overrides, Settings};
use crate::api::Identity;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::{Group, NodeId};
use crate::base::sync::Mutex;
use crate::diag::log::Callback;
use crate::ffi::arguments::group_of;
use crate::ffi::numbering::Numbering;
use crate::ffi::shared_node::SharedNode;

/// Is shown the layout of each job, and `None` when a new start makes the last one stale.
type LayoutVisitor = dyn Fn(Option<&pslite_layout>) + Send + Sync;

#[derive(Default)]
struct Current {
    /// The node that has started, or that the next start will start.
    node: Option<Arc<SharedNode>>,
    /// The ids of the customers that have started it, and not finalized.
    customers: BTreeSet<i32>,
}

pub(super) struct LifeCycle {
    abi_version: u32,
    show_layout: Box<LayoutVisitor>,
    current: Mutex<Current>,
    /// Each new node gets it.
    log_callback: Mutex<Option<Callback>>,
    /// The process in which there are customers, or 0.
    starter: AtomicU32,
    /// The group size in the layout that was shown last, or 0 if there is none or it is stale.
    group_size: AtomicU8,
    is_scheduler: AtomicBool,
    preferred_rank: AtomicI32,
}

impl LifeCycle {
    pub fn new(
        abi_version: u32,
        show_layout: impl Fn(Option<&pslite_layout>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            abi_version,
            show_layout: Box::new(show_layout),
            current: Mutex::default(),
            log_callback: Mutex::default(),
            starter: 0.into(),
            group_size: 0.into(),
            is_scheduler: false.into(),
            preferred_rank: (-1).into(),
        }
    }

    /// Whether a start has begun, and the node has not been ended since.
    pub fn has_started(&self) -> bool {
        self.starter.load(SeqCst) != 0
    }

    /// Whether this is a forked child of the node's process, in which any lock may be held for ever.
    pub fn is_inherited(&self) -> bool {
        let starter = self.starter.load(SeqCst);
        starter != 0 && starter != std::process::id()
    }

    fn check_is_own(&self) -> Result<()> {
        if self.is_inherited() {
            return Err(Error::misuse(
                "this process was forked from a node, and cannot use its parent's job",
            ));
        }
        Ok(())
    }

    /// The node that has started, or that the next start will start.
    pub fn node(&self) -> Result<Arc<SharedNode>> {
        self.check_is_own()?;
        self.node_in(&mut self.current.lock())
    }

    fn node_in(&self, current: &mut Current) -> Result<Arc<SharedNode>> {
        if let Some(shared) = &current.node {
            return Ok(shared.clone());
        }
        let shared = SharedNode::new(self.abi_version)?;
        shared.node.log().set_callback(self.log_callback.lock().clone());
        Ok(current.node.insert(shared).clone())
    }

    /// Sets what takes the log of the present node, and of later ones.
    pub fn set_log_callback(&self, callback: Option<Callback>) -> Result<()> {
        self.check_is_own()?;
        let _replaced = std::mem::replace(&mut *self.log_callback.lock(), callback.clone());
        if let Some(shared) = self.existing_node() {
            shared.node.log().set_callback(callback);
        }
        Ok(())
    }

    /// The node, if this process has made one.
    pub fn existing_node(&self) -> Option<Arc<SharedNode>> {
        if self.is_inherited() {
            return None;
        }
        self.current.lock().node.clone()
    }

    /// The node, if it is in a running job.
    pub fn running_node(&self) -> Option<Arc<SharedNode>> {
        self.existing_node().filter(|shared| shared.node.identity().is_ok() && shared.node.closed().is_none())
    }

    /// The rank that the latest start has asked for, or -1.
    pub fn preferred_rank(&self) -> i32 {
        self.preferred_rank.load(SeqCst)
    }

    /// Joins the job for one customer. Returns whether that customer takes part in the barrier of the start.
    pub fn start(&self, customer: i32, settings: &Settings, overrides: Overrides) -> Result<bool> {
        self.preferred_rank.store(overrides.rank.unwrap_or(-1), SeqCst);
        self.check_is_own()?;
        let mut current = self.current.lock();
        let shared = self.node_in(&mut current)?;
        if current.customers.is_empty() {
            shared.govern_process()?;
            self.group_size.store(0, SeqCst);
            self.is_scheduler.store(false, SeqCst);
            (self.show_layout)(None);
            self.starter.store(std::process::id(), SeqCst);
        }
        let is_new = current.customers.insert(customer);
        drop(current);
        if !is_new {
            return Ok(!shared.node.identity().is_ok_and(|identity| identity.is_recovery));
        }

        let identity = match shared.reporting(|| shared.start(&settings.config(overrides)?)) {
            Ok(identity) => identity,
            Err(error) => {
                self.undo_start(customer, &shared);
                return Err(error);
            }
        };
        self.find_layout();
        if identity.shares_place {
            // This customer has no part to end later, and a program need not finalize it. A failure shows in its next call.
            let _ = shared.node.finish_customer(false);
            if customer != 0 {
                self.current.lock().customers.remove(&customer);
            }
        }
        // The other nodes have long passed that barrier when a replacement, a further worker or a late customer comes.
        Ok(!identity.shares_place && !identity.is_recovery)
    }

    fn undo_start(&self, customer: i32, shared: &Arc<SharedNode>) {
        let mut current = self.current.lock();
        current.customers.remove(&customer);
        if current.customers.is_empty() {
            self.starter.store(0, SeqCst);
        }
        // A node that has not got as far as closing can be started again, with the apps that were made on it.
        if shared.node.closed().is_some() {
            self.retire(&mut current, shared);
        }
    }

    /// Ends a customer's part, and for customer 0 the node. Returns whether this call has ended the node.
    ///
    /// A failed job is no error here: the node has logged it, and sees to the exit status.
    pub fn finalize(&self, customer: i32, barrier: bool) -> bool {
        if self.is_inherited() {
            return false;
        }
        let mut current = self.current.lock();
        let Some(shared) = current.node.clone() else { return false };
        let is_member =
            if customer == 0 { !current.customers.is_empty() } else { current.customers.remove(&customer) };
        drop(current);
        if !is_member {
            return false;
        }
        if customer != 0 {
            let _ = shared.node.finish_customer(barrier);
            return false;
        }
        if shared.finalize(barrier).is_err_and(|error| error.kind() == ErrorKind::Misuse) {
            return false;
        }
        let mut current = self.current.lock();
        self.retire(&mut current, &shared)
    }

    /// Makes way for a new node, unless another thread has. The caller's count keeps the old one until the lock is free.
    fn retire(&self, current: &mut Current, shared: &Arc<SharedNode>) -> bool {
        if !current.node.as_ref().is_some_and(|node| Arc::ptr_eq(node, shared)) {
            return false;
        }
        *current = Current::default();
        self.starter.store(0, SeqCst);
        true
    }

    /// Shows the layout, unless it has been shown or the job is not complete. It is not left to the start, since a handler
    /// may run, and ask, before that has returned.
    pub fn find_layout(&self) {
        if self.group_size.load(SeqCst) != 0 || self.is_inherited() {
            return;
        }
        let current = self.current.lock();
        let Some(shared) = &current.node else { return };
        if self.group_size.load(SeqCst) != 0 {
            return;
        }
        // The only error is that the job is not complete.
        let _ = layout::describe(shared, |layout| {
            (self.show_layout)(Some(layout));
            self.is_scheduler.store(layout.identity.id == NodeId::SCHEDULER.number(), SeqCst);
            self.group_size.store(shared.group_size(), SeqCst);
        });
    }

    /// The numbering of the latest job. Before there is one, each node has one instance.
    pub fn numbering(&self) -> Numbering {
        self.find_layout();
        Numbering { group_size: self.group_size.load(SeqCst).max(1) }
    }

    /// The number by which the C ABI knows the instance or group `id`, and the instance that a message between `id` and this
    /// node's instance `own` belongs to.
    pub fn address(&self, own: u8, id: i32, is_request: bool) -> Result<(i32, u8)> {
        let Some((node, instance)) = self.numbering().locate(id) else { return Ok((id, own)) };
        // The scheduler has one instance, which answers all others.
        let is_schedulers_reply = !is_request && self.is_scheduler.load(SeqCst);
        if instance != own && !is_schedulers_reply {
            return Err(Error::misuse(
                "under DMLC_GROUP_SIZE, an instance reaches only those of its own index, and the scheduler",
            ));
        }
        Ok((node.number(), instance))
    }

    pub fn start_barrier(&self) -> Result<()> {
        let shared = self.node()?;
        shared.reporting(|| shared.node.start_barrier())
    }

    /// The ids of the instances that are in a group now, or the id of one instance by itself.
    pub fn members(&self, id_or_group: i32) -> Result<Vec<i32>> {
        let (shared, numbering) = (self.node()?, self.numbering());
        if let Some(group) = Group::from_number(id_or_group) {
            return Ok(numbering.instance_ids(&shared.node.members(group)?));
        }
        let is_known =
            numbering.locate(id_or_group).is_some_and(|(node, _)| shared.node.members(node).is_ok());
        if !is_known {
            return Err(Error::misuse(format_args!("the job has no node {id_or_group}")));
        }
        Ok(vec![id_or_group])
    }

    /// Runs a group's barrier. As in ps-lite, a group of one node is no barrier, whoever asks, unless a later node may need
    /// its count.
    pub fn barrier(&self, group: i32) -> Result<()> {
        let shared = self.node()?;
        if self.running_node().is_some()
            && !must_be_counted(&shared, group)?
            && self.is_at_most_one_node(&shared, group)?
        {
            return Ok(());
        }
        shared.reporting(|| shared.node.barrier(group_of(group)?))
    }

    fn is_at_most_one_node(&self, shared: &SharedNode, id_or_group: i32) -> Result<bool> {
        if let Some(group) = Group::from_number(id_or_group) {
            return Ok(shared.node.members(group)?.len() <= 1);
        }
        let nodes = shared.node.members(Group::ALL)?;
        Ok(self.numbering().locate(id_or_group).is_some_and(|(node, _)| nodes.contains(&node)))
    }
}

/// Whether this node's barrier is one that a newcomer or a replacement may have to count, or to take part in.
fn must_be_counted(shared: &SharedNode, group: i32) -> Result<bool> {
    let Identity { id, is_elastic, recovers, .. } = shared.node.identity()?;
    let is_member = Group::from_number(group).is_some_and(|group| group.contains(id.role()));
    Ok(is_member && id != NodeId::SCHEDULER && (is_elastic || recovers))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ffi::shared_node::PSLITE_ABI_VERSION;

    fn life_cycle() -> LifeCycle {
        LifeCycle::new(PSLITE_ABI_VERSION, |layout| assert!(layout.is_none()))
    }

    #[test]
    fn bad_settings_leave_the_node_to_be_started_again() {
        let life_cycle = life_cycle();
        let before = life_cycle.node().unwrap();
        let overrides = Overrides { role: None, rank: Some(4) };
        let error = life_cycle.start(0, &Settings::new(|_| None), overrides).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(!life_cycle.has_started());
        assert!(Arc::ptr_eq(&before, &life_cycle.node().unwrap()));
        assert_eq!(life_cycle.preferred_rank(), 4);
        assert!(!life_cycle.finalize(0, true));
    }

    #[test]
    fn a_forked_child_takes_no_lock() {
        let life_cycle = life_cycle();
        life_cycle.starter.store(std::process::id() + 1, SeqCst);
        let _held_by_the_parent = life_cycle.current.lock();
        assert!(life_cycle.node().is_err_and(|error| error.message().contains("was forked from a node")));
        assert!(life_cycle.start(0, &Settings::new(|_| None), Overrides::default()).is_err());
        assert!(life_cycle.running_node().is_none());
        assert!(!life_cycle.finalize(0, true));
        assert_eq!(life_cycle.numbering().group_size, 1);
    }

    #[test]
    fn an_instance_reaches_its_own_index_and_the_scheduler_answers_all() {
        let life_cycle = life_cycle();
        life_cycle.group_size.store(2, SeqCst);
        // 14 is the second instance of server 1, whose node has the id 10.
        assert_eq!(life_cycle.address(1, 14, true), Ok((10, 1)));
        assert_eq!(life_cycle.address(1, Group::SERVERS.number(), true), Ok((2, 1)));
        assert!(life_cycle.address(0, 14, false).is_err());
        life_cycle.is_scheduler.store(true, SeqCst);
        assert_eq!(life_cycle.address(0, 14, false), Ok((10, 1)));
        assert!(life_cycle.address(0, 14, true).is_err());
    }
}
