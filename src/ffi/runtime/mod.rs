//! What the C++ headers stand on besides the rest of the C ABI: ps-lite's life cycle of a process, and its ids of instances.

mod joint;
mod layout;
mod life_cycle;
mod process;
mod settings;

use std::ffi::{c_char, c_void};
use std::time::Duration;

use self::joint::Half;
use self::layout::pslite_layout_visitor;
use self::life_cycle::LifeCycle;
use self::process::{Start, StartRole, pslite_runtime};
use self::settings::Settings;
use super::arguments::{required, required_output, required_text, store_ids};
use super::context::{Context, Owned, pslite_release};
use super::job::{PSLITE_ROLE_SCHEDULER, PSLITE_ROLE_SERVER, PSLITE_ROLE_WORKER};
use super::log::{callback_of, pslite_log_handler};
use super::message::pslite_message;
use super::meta::pslite_meta;
use super::node::pslite_node;
use super::settings::{Lookup, pslite_lookup};
use super::status::{guard, guard_value, pslite_status};
use crate::base::config::Role;
use crate::base::error::{Error, Result};

/// For `pslite_instance_start`: a server and a worker in one process.
pub const PSLITE_ROLE_JOINT: i32 = 3;
/// For `pslite_instance_start`: the role that `DMLC_ROLE` names.
pub const PSLITE_ROLE_FROM_SETTINGS: i32 = -1;

/// One of the `DMLC_GROUP_SIZE` instances of a runtime's node: what C++ calls a `Postoffice`. The `pslite_instance_*`
/// functions take and give the ids of instances, where all others count nodes.
#[repr(C)]
pub struct pslite_instance {
    /// From `pslite_runtime_new`.
    pub runtime: *const pslite_runtime,
    /// Whether its node is the worker of a joint process. Otherwise it is the server of one, or the only node of any other.
    pub is_joint_worker: bool,
    /// Counts from 0. Only instance 0 starts and ends its node.
    pub index: u8,
}

/// An instance whose pointers have been checked.
struct Instance {
    runtime: &'static pslite_runtime,
    half: Half,
    index: u8,
}

impl Instance {
    /// # Safety
    /// The instance is null or readable, and its runtime is null or from `pslite_runtime_new`.
    unsafe fn open(instance: *const pslite_instance) -> Result<Self> {
        // SAFETY: the caller promises both pointers, and a runtime is never freed.
        unsafe {
            let instance = required(instance, "instance")?;
            let half = if instance.is_joint_worker { Half::JointWorker } else { Half::Main };
            Ok(Self { runtime: required(instance.runtime, "runtime")?, half, index: instance.index })
        }
    }

    fn life_cycle(&self) -> &LifeCycle {
        self.runtime.half(self.half)
    }

    fn address(&self, id: i32, meta: &mut pslite_meta) -> Result<()> {
        (meta.peer, meta.instance) = self.life_cycle().address(self.index, id, meta.request)?;
        Ok(())
    }
}

/// The nodes that a call has ended.
#[repr(C)]
#[derive(Default)]
pub struct pslite_ended {
    /// The only node of the process, or the server of a joint one.
    pub main_node: bool,
    /// The worker of a joint process.
    pub joint_worker: bool,
}

/// Makes the runtime that the C++ headers stand on, and starts nothing. A program in C needs none: it has `pslite_node_new`.
///
/// The nodes read their settings through `lookup`, govern the process, and show their layouts to `visit`. Both functions
/// get `context`, for the rest of the process's life. A bad `abi_version` is an error of each call that needs a node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_runtime_new(
    abi_version: u32,
    lookup: pslite_lookup,
    visit: pslite_layout_visitor,
    context: *mut c_void,
) -> *const pslite_runtime {
    // SAFETY: `lookup` takes the context for the rest of the process's life.
    let lookup = unsafe { Lookup::new(lookup, context) };
    let settings = Settings::new(move |name| lookup.as_ref()?.find(name));
    let context = Context(context);
    let life_cycle = |half| {
        LifeCycle::new(abi_version, move |layout| {
            if let Some(visit) = visit {
                let layout = layout.map_or(std::ptr::null(), std::ptr::from_ref);
                // SAFETY: the visitor takes the context for the rest of the process's life.
                unsafe { visit(context.get(), half == Half::JointWorker, layout) };
            }
        })
    };
    Box::leak(Box::new(pslite_runtime::new(settings, life_cycle)))
}

/// Whether the process was started in the joint role. Outside a job, whether `DMLC_ROLE` names that role.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_runtime_is_joint(runtime: *const pslite_runtime) -> bool {
    // SAFETY: the handle is live.
    guard_value(false, || Ok(unsafe { required(runtime, "runtime") }?.is_joint()))
}

/// Ends a customer's part, and for customer 0 all nodes of the process, as `pslite_node_finalize` does. A failed job is no
/// error here: the nodes have logged it, and see to the exit status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_runtime_finalize(
    runtime: *const pslite_runtime,
    customer: i32,
    barrier: bool,
) -> pslite_ended {
    guard_value(pslite_ended::default(), || {
        // SAFETY: the handle is live, and a runtime is never freed.
        let ended = unsafe { required(runtime, "runtime") }?.finalize(customer, barrier);
        Ok(pslite_ended {
            main_node: ended.contains(&Half::Main),
            joint_worker: ended.contains(&Half::JointWorker),
        })
    })
}

/// Ends a running node of the process as `pslite_node_die` does. Returns whether there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_runtime_die(runtime: *const pslite_runtime, reason: *const c_char) -> bool {
    // SAFETY: the handle is live, and the reason is a C string.
    guard_value(false, || unsafe { Ok(required(runtime, "runtime")?.die(&required_text(reason, "reason")?)) })
}

/// Does what `pslite_node_on_log` does, for the runtime's present and later nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_runtime_on_log(
    runtime: *const pslite_runtime,
    handler: pslite_log_handler,
    context: *mut c_void,
    release: pslite_release,
) -> pslite_status {
    guard(|| {
        // SAFETY: the handler takes its context until that is released, and the handle is live.
        let (callback, runtime) =
            unsafe { (callback_of(handler, context, release), required(runtime, "runtime")?) };
        runtime.half(Half::Main).set_log_callback(callback.clone())?;
        runtime.half(Half::JointWorker).set_log_callback(callback)
    })
}

/// Joins the job for a customer, in a `PSLITE_ROLE_*`, and exports `DMLC_RANK`. A rank of -1 is that of the settings,
/// or any. With `barrier` it then waits for all nodes, unless it comes to a running job or shares its node's place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_start(
    instance: *const pslite_instance,
    customer: i32,
    role: i32,
    rank: i32,
    barrier: bool,
) -> pslite_status {
    guard(|| {
        // SAFETY: the instance is readable, and its runtime is live.
        let instance = unsafe { Instance::open(instance) }?;
        let role = match role {
            PSLITE_ROLE_FROM_SETTINGS => StartRole::FromSettings,
            PSLITE_ROLE_SERVER => StartRole::Single(Role::Server),
            PSLITE_ROLE_WORKER => StartRole::Single(Role::Worker),
            PSLITE_ROLE_SCHEDULER => StartRole::Single(Role::Scheduler),
            PSLITE_ROLE_JOINT => StartRole::Joint,
            _ => return Err(Error::misuse(format_args!("{role} is not a role"))),
        };
        let rank = if rank == -1 { None } else { Some(rank) };
        let own = if instance.index == 0 { Some(instance.half) } else { None };
        instance.runtime.start(own, Start { customer, role, rank, barrier })
    })
}

/// Ends a customer's part in this instance's node, and for customer 0 that node. Returns whether this call has ended it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_finalize(
    instance: *const pslite_instance,
    customer: i32,
    barrier: bool,
) -> bool {
    guard_value(false, || {
        // SAFETY: the instance is readable, and its runtime is live.
        let instance = unsafe { Instance::open(instance) }?;
        Ok(instance.index == 0 && instance.life_cycle().finalize(customer, barrier))
    })
}

/// A new handle of the node that has started, or that the next start will start. Give it to `pslite_node_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_node(
    instance: *const pslite_instance,
    node: *mut *mut pslite_node,
) -> pslite_status {
    guard(|| {
        let output = required_output(node, "node")?;
        // SAFETY: the instance is readable, its runtime is live, and the output is writable.
        unsafe { output.write(pslite_node::handle_of(Instance::open(instance)?.life_cycle().node()?)) };
        Ok(())
    })
}

/// Whether the instance's node is in a running job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_is_ready(instance: *const pslite_instance) -> bool {
    // SAFETY: the instance is readable, and its runtime is live.
    guard_value(false, || Ok(unsafe { Instance::open(instance) }?.life_cycle().running_node().is_some()))
}

/// The rank that the latest start of the instance's node has asked for, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_preferred_rank(instance: *const pslite_instance) -> i32 {
    // SAFETY: the instance is readable, and its runtime is live.
    guard_value(-1, || Ok(unsafe { Instance::open(instance) }?.life_cycle().preferred_rank()))
}

/// Shows the node's layout to the runtime's visitor, if the job is complete and it has not been shown. A start shows it too,
/// but a handler may run before that has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_find_layout(instance: *const pslite_instance) {
    guard(|| {
        // SAFETY: the instance is readable, and its runtime is live.
        unsafe { Instance::open(instance) }?.life_cycle().find_layout();
        Ok(())
    });
}

/// Blocks until every node of a group has called it, each through one of its instances. An instance's id is no barrier.
/// Nor is a group of one node, unless the job is elastic or waits for replacements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_barrier(
    instance: *const pslite_instance,
    group: i32,
) -> pslite_status {
    // SAFETY: the instance is readable, and its runtime is live.
    guard(|| unsafe { Instance::open(instance) }?.life_cycle().barrier(group))
}

/// The instances that `target`, an instance's id or a group, stands for now. Writes up to `capacity` ids, and counts all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_members(
    instance: *const pslite_instance,
    target: i32,
    ids: *mut i32,
    capacity: usize,
    count: *mut usize,
) -> pslite_status {
    // SAFETY: the instance is readable, its runtime is live, `ids` has room for `capacity` ids, and `count` is null or writable.
    guard(|| unsafe {
        store_ids(&Instance::open(instance)?.life_cycle().members(target)?, ids, capacity, count);
        Ok(())
    })
}

/// The first instance of each node that `pslite_node_silent` gives. Writes up to `capacity` ids, and counts all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_silent(
    instance: *const pslite_instance,
    seconds: u32,
    ids: *mut i32,
    capacity: usize,
    count: *mut usize,
) -> pslite_status {
    guard(|| {
        // SAFETY: the instance is readable, and its runtime is live.
        let instance = unsafe { Instance::open(instance) }?;
        let nodes = instance.life_cycle().node()?.node.silent_nodes(Duration::from_secs(seconds.into()));
        let numbering = instance.life_cycle().numbering();
        let silent: Vec<_> = nodes.iter().map(|&node| numbering.instance_id(node, 0)).collect();
        // SAFETY: `ids` has room for `capacity` ids, and `count` is null or writable.
        unsafe { store_ids(&silent, ids, capacity, count) };
        Ok(())
    })
}

/// Sets the `peer` and `instance` of a meta, whose `request` is set, for a message between this instance and `id`: another
/// instance or a group. An instance reaches only those of its own index, but the scheduler answers all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_address(
    instance: *const pslite_instance,
    id: i32,
    meta: *mut pslite_meta,
) -> pslite_status {
    // SAFETY: the instance is readable, its runtime is live, and the meta is readable and writable.
    guard(|| unsafe { Instance::open(instance)?.address(id, required_output(meta, "meta")?.as_mut()) })
}

/// Sends a message as `pslite_node_send` does, but its `meta.peer` is the id of an instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pslite_instance_send(
    instance: *const pslite_instance,
    message: *const pslite_message,
    context: *mut c_void,
    release: pslite_release,
) -> pslite_status {
    // SAFETY: the instance and the message are readable, and the arrays are valid until the context is released.
    unsafe {
        let mut owner = Owned::if_released(context, release);
        guard(|| {
            let instance = Instance::open(instance)?;
            let shared = instance.life_cycle().node()?;
            let mut message = *required(message, "message")?;
            instance.address(message.meta.peer, &mut message.meta)?;
            shared.reporting(|| message.send(&shared.node, &mut owner))
        })
    }
}
