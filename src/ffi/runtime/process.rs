//! A process's nodes as the C++ API sees them: one, or in the joint role a server and a worker.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::joint::{self, Half};
use super::life_cycle::LifeCycle;
use super::settings::{Overrides, Settings};
use crate::base::config::Role;
use crate::base::error::Result;

/// The role that a start asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StartRole {
    /// Whichever `DMLC_ROLE` names.
    FromSettings,
    Single(Role),
    Joint,
}

/// The arguments of a start.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub customer: i32,
    pub role: StartRole,
    pub rank: Option<i32>,
    pub barrier: bool,
}

/// The nodes that a start is for.
#[derive(Debug, PartialEq, Eq)]
enum Starting {
    /// The node of the instance that was asked, in this role or else that of the settings.
    Own(Option<Role>),
    JointWorker,
    Both,
}

/// The nodes of a C++ program. It is never freed, since apps are deleted during static destruction.
pub struct pslite_runtime {
    settings: Settings,
    main: LifeCycle,
    joint_worker: LifeCycle,
    /// Whether the latest start was in the joint role.
    was_joint: AtomicBool,
}

impl pslite_runtime {
    pub(super) fn new(settings: Settings, life_cycle: impl Fn(Half) -> LifeCycle) -> Self {
        Self {
            settings,
            main: life_cycle(Half::Main),
            joint_worker: life_cycle(Half::JointWorker),
            was_joint: false.into(),
        }
    }

    pub(super) fn half(&self, half: Half) -> &LifeCycle {
        match half {
            Half::Main => &self.main,
            Half::JointWorker => &self.joint_worker,
        }
    }

    fn has_started(&self) -> bool {
        self.main.has_started() || self.joint_worker.has_started()
    }

    pub(super) fn is_joint(&self) -> bool {
        if self.has_started() { self.was_joint.load(SeqCst) } else { self.settings.name_the_joint_role() }
    }

    /// Decides which nodes a start is for. A process's first start also decides whether it is joint.
    fn choose_nodes(&self, customer: i32, mut role: StartRole) -> Starting {
        if role == StartRole::FromSettings && self.is_joint() {
            role = StartRole::Joint;
        }
        if !self.has_started() {
            self.was_joint.store(role == StartRole::Joint, SeqCst);
        }
        match role {
            StartRole::Joint if customer == 0 => Starting::Both,
            // Only workers have further customers.
            StartRole::Joint => Starting::JointWorker,
            StartRole::Single(Role::Worker) if self.was_joint.load(SeqCst) => Starting::JointWorker,
            StartRole::Single(role) => Starting::Own(Some(role)),
            StartRole::FromSettings => Starting::Own(None),
        }
    }

    /// Joins the job. `own` is the node of the instance that was asked, if that is instance 0: the others start no node.
    pub(super) fn start(&'static self, own: Option<Half>, start: Start) -> Result<()> {
        match (self.choose_nodes(start.customer, start.role), own) {
            (Starting::Own(_), None) => Ok(()),
            (Starting::Own(role), Some(half)) => self.join(half, role, start),
            (Starting::JointWorker, _) => self.join(Half::JointWorker, Some(Role::Worker), start),
            (Starting::Both, _) => joint::start_both(
                move |half| {
                    let role = if half == Half::Main { Role::Server } else { Role::Worker };
                    self.join(half, Some(role), start)
                },
                |half, error| self.abort(half, error.message()),
            ),
        }
    }

    fn join(&self, half: Half, role: Option<Role>, start: Start) -> Result<()> {
        let life_cycle = self.half(half);
        let has_barrier =
            life_cycle.start(start.customer, &self.settings, Overrides { role, rank: start.rank })?;
        if half == Half::Main
            && let Ok(identity) = life_cycle.node()?.node.identity()
        {
            self.settings.export_rank(identity.id.rank());
        }
        if start.barrier && has_barrier {
            life_cycle.start_barrier()?;
        }
        Ok(())
    }

    fn abort(&self, half: Half, reason: &str) {
        if let Some(shared) = self.half(half).existing_node() {
            shared.node.die(reason);
        }
    }

    /// Ends a customer's part, and for customer 0 all nodes. Returns those that this call has ended.
    pub(super) fn finalize(&'static self, customer: i32, barrier: bool) -> Vec<Half> {
        if !self.is_joint() {
            return self.finalize_in_turn(&[Half::Main], customer, barrier);
        }
        if customer != 0 {
            return self.finalize_in_turn(&[Half::JointWorker], customer, barrier);
        }
        if self.main.is_inherited() {
            return Vec::new();
        }
        // What the worker has queued may be for the server.
        let worker_first = [Half::JointWorker, Half::Main];
        if !barrier {
            return self.finalize_in_turn(&worker_first, 0, false);
        }
        let is_in_worker = self.joint_worker.existing_node().is_some_and(|shared| shared.node.is_calling());
        let here = if is_in_worker { Half::JointWorker } else { Half::Main };
        joint::finalize_both(here, |half| self.half(half).finalize(0, true)).unwrap_or_else(|error| {
            // Without a second thread the barrier cannot pass, and a leave would pass for success.
            for half in worker_first {
                self.abort(half, error.message());
            }
            self.finalize_in_turn(&worker_first, 0, false)
        })
    }

    fn finalize_in_turn(&self, halves: &[Half], customer: i32, barrier: bool) -> Vec<Half> {
        let mut ended = Vec::new();
        for &half in halves {
            if self.half(half).finalize(customer, barrier) {
                ended.push(half);
            }
        }
        ended
    }

    /// Ends one running node as a crash would. Returns whether there is one.
    pub(super) fn die(&self, reason: &str) -> bool {
        let Some(shared) = self.main.running_node().or_else(|| self.joint_worker.running_node()) else {
            return false;
        };
        shared.node.die(reason);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::ErrorKind;
    use crate::ffi::shared_node::PSLITE_ABI_VERSION;

    /// A runtime whose only setting is its role.
    fn runtime(role: &'static str) -> pslite_runtime {
        let settings = Settings::new(move |name| if name == "DMLC_ROLE" { Some(role.into()) } else { None });
        pslite_runtime::new(settings, |_| LifeCycle::new(PSLITE_ABI_VERSION, |_| {}))
    }

    #[test]
    fn the_joint_role_starts_two_nodes_and_further_customers_are_the_workers() {
        assert_eq!(runtime("joint").choose_nodes(0, StartRole::FromSettings), Starting::Both);
        assert_eq!(runtime("server").choose_nodes(0, StartRole::Joint), Starting::Both);
        assert_eq!(runtime("joint").choose_nodes(1, StartRole::FromSettings), Starting::JointWorker);
    }

    #[test]
    fn a_first_start_in_another_role_is_not_joint_whatever_the_settings() {
        let worker = StartRole::Single(Role::Worker);
        assert_eq!(runtime("joint").choose_nodes(0, worker), Starting::Own(Some(Role::Worker)));
        assert_eq!(runtime("server").choose_nodes(0, StartRole::FromSettings), Starting::Own(None));
    }

    #[test]
    fn a_joint_start_with_bad_settings_leaves_nothing_running() {
        static RUNTIME: std::sync::LazyLock<pslite_runtime> = std::sync::LazyLock::new(|| runtime("joint"));
        let start = Start { customer: 0, role: StartRole::FromSettings, rank: None, barrier: true };
        assert_eq!(RUNTIME.start(Some(Half::Main), start).unwrap_err().kind(), ErrorKind::Config);
        assert!(!RUNTIME.has_started());
        assert_eq!(RUNTIME.finalize(0, true), []);
        assert!(!RUNTIME.die("no node runs"));
    }
}
