//! One member of a job.

pub(crate) mod ending;

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytemuck::Pod;

use self::ending::StartedNode;
use super::detached::DetachedApps;
use super::job::Job;
use super::pinned::Pinned;
use super::tensor::Tensor;
use crate::base::config::{Config, Role};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::{Group, NodeId, Target};
use crate::base::sync::Mutex;
use crate::base::sys::Birth;
use crate::customer::{Customer, FailureFilter, Router, is_copied, send_direct};
use crate::diag::log::{Log, Record};
use crate::diag::metrics::Meters;
use crate::gpu::{DeferredSender, ReadyTokens};
use crate::memory::{Content, TensorMemory, addresses_of};
use crate::message::{Hold, Lent, NodeMemory, Payload};
use crate::postoffice::{ControlPlane, FailureHook, Haste};
use crate::wire::control::BarrierKind;
use crate::wire::frame::{Meta, Stream};
use crate::wire::status::{GpuTraffic, LinkInfo, NodeMetrics, PendingRequest, Statistics};

/// A node's place in its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// Its id, which gives its role and rank.
    pub id: NodeId,
    /// Counts the processes that have had this id, from 1 on.
    pub incarnation: u32,
    /// A number that tells jobs apart. It is 0 under a scheduler of ps-lite's.
    pub job: u64,
    /// The number of workers that the job has started with.
    pub workers: u32,
    /// `PS_MAX_WORKERS` if the job is elastic, and else `workers`. Every worker's rank is below it.
    pub max_workers: u32,
    /// The number of servers in the job.
    pub servers: u32,
    /// Whether it has come to a running job, as a replacement or as a further worker. The others are then past their first
    /// barriers.
    pub is_recovery: bool,
    /// Whether workers may join and leave the job.
    pub is_elastic: bool,
    /// Whether the job waits for the replacement of a lost server.
    pub recovers: bool,
    /// This node's `PS_MAX_MESSAGE_BYTES`.
    pub max_message_bytes: u64,
    /// Whether the call of [`Node::start`] that returned this was a further one that counts as no worker of its own.
    pub shares_place: bool,
}

/// A worker, a server or the scheduler, from before its start until it has left. A process may have several.
///
/// End it with [`finalize`](Self::finalize) or [`leave`](Self::leave). Otherwise the exit of its process ends it:
/// with status 0 it leaves, and with any other it [dies](Self::die). That also holds for a node that is dropped, as by
/// an early return through `?`. If the process then goes on instead, a worker dies, after `PS_PEER_TIMEOUT` at the
/// latest, and any other node leaves. A node that is dropped in a panic dies at once.
///
/// # Examples
///
/// Every process of a job runs this, with settings from [`Config::from_env`]. [`Worker`](crate::Worker) and
/// [`Server`](crate::Server) show what goes between the start and the end.
///
/// ```
/// use pslite_rs::{Config, Group, Node, Result, Role};
///
/// fn run(config: &Config) -> Result<()> {
///     let node = Node::new();
///     let me = node.start(config)?;
///     println!("{} has joined a job of {} workers", me.id, me.workers);
///     if config.role() == Role::Worker {
///         node.barrier(Group::WORKERS)?;
///     }
///     node.finalize()
/// }
/// # mod job { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rust/doc_job.rs")); }
/// # job::run_nodes(run);
/// ```
pub struct Node {
    router: Arc<Router>,
    control_plane: OnceLock<Arc<ControlPlane>>,
    started: OnceLock<Arc<StartedNode>>,
    opening: Mutex<()>,
    on_failure: Arc<Mutex<Option<FailureHook>>>,
    pub(super) detached: Arc<DetachedApps>,
}

impl Default for Node {
    fn default() -> Self {
        Self::new()
    }
}

impl Node {
    /// A node that has not started, and so has no thread or socket. Apps can be made on it already.
    pub fn new() -> Self {
        Self {
            router: Router::new(),
            control_plane: OnceLock::new(),
            started: OnceLock::new(),
            opening: Mutex::default(),
            on_failure: Arc::default(),
            detached: Arc::default(),
        }
    }

    /// Joins the job, and returns when it is complete and this node's links work. It runs no barrier.
    ///
    /// Each further call, made from another thread while the first one waits, makes a worker count as one more
    /// of `DMLC_NUM_WORKER`. It then has to enter each barrier that often. A further call that finds the job complete, or is
    /// made on another role, [shares the node's place](Identity::shares_place), and adds nothing to what barriers need.
    ///
    /// # Errors
    ///
    /// If the node cannot listen, is refused or cannot link to a peer, or the job is not complete in time.
    pub fn start(&self, config: &Config) -> Result<Identity> {
        self.router.birth.check()?;
        let opening = self.opening.lock();
        if let Some(control_plane) = self.control_plane.get() {
            drop(opening);
            self.router.closed().map_or(Ok(()), |_| self.router.ready().map(drop))?;
            let has_slot = control_plane.add_slot()?;
            return Ok(Identity { shares_place: !has_slot, ..self.identity()? });
        }
        let hook = self.on_failure.clone();
        let on_failure = Arc::new(move |error: &Error| {
            let hook = hook.lock().clone();
            if let Some(hook) = hook {
                hook(error);
            }
        });
        ending::make_way_for(config);
        let control_plane = ControlPlane::open(self.router.clone(), config.clone(), on_failure)?;
        let control_plane = self.control_plane.get_or_init(|| control_plane.into());
        self.started.get_or_init(|| StartedNode::enrol(self.router.clone(), control_plane.clone()));
        drop(opening);
        if let Err(error) = control_plane.join() {
            // The error of joining is the one to report.
            let _ = control_plane.leave(Haste::Prompt);
            return Err(error);
        }
        self.identity()
    }

    fn control_plane(&self) -> Result<&Arc<ControlPlane>> {
        self.router.birth.check()?;
        self.control_plane.get().ok_or_else(|| Error::misuse("the node has not been started"))
    }

    pub(crate) fn config(&self) -> Option<&Config> {
        self.control_plane.get().map(|control_plane| control_plane.config())
    }

    /// The address that the node goes by, and its TCP port or 0.
    pub(crate) fn address(&self) -> Option<(String, u16)> {
        let (job_view, config) = (self.router.job_view()?, self.config()?);
        let process = &job_view.roster.slot(job_view.me)?.process;
        Some(match process.listen.addresses.first() {
            Some(address) => (address.ip().to_string(), address.port()),
            None if config.role == Role::Scheduler => (config.root_host.clone(), config.root_port),
            None => (process.address?.to_string(), 0),
        })
    }

    /// The node's place, which it keeps after it has left.
    ///
    /// # Errors
    ///
    /// If it has not started.
    pub fn identity(&self) -> Result<Identity> {
        let job_view =
            self.router.job_view().ok_or_else(|| Error::misuse("the node has not been started"))?;
        let roster = &job_view.roster;
        Ok(Identity {
            id: job_view.me,
            incarnation: job_view.placement.me.incarnation,
            job: roster.job,
            workers: roster.policy.first_workers,
            max_workers: roster.workers.len() as u32,
            servers: roster.servers.len() as u32,
            is_elastic: roster.policy.is_elastic,
            recovers: roster.policy.recovers,
            is_recovery: job_view.placement.is_recovery(),
            max_message_bytes: job_view.max_message_bytes,
            shares_place: false,
        })
    }

    /// The node's job: its membership, its count of barriers, and the values stored with it.
    ///
    /// # Errors
    ///
    /// If the node has not started.
    pub fn job(&self) -> Result<Job> {
        self.identity()?;
        Ok(Job(self.control_plane()?.clone()))
    }

    /// The nodes that a target stands for: workers, then servers, then the scheduler. Of an elastic job's workers, a group
    /// has the current ones.
    ///
    /// # Errors
    ///
    /// If the node has not started, or the job has no such node.
    pub fn members(&self, target: impl Into<Target>) -> Result<Vec<NodeId>> {
        self.identity()?;
        let Some(job_view) = self.router.job_view() else { return Ok(Vec::new()) };
        // In a forked child, the lock of the latest roster may be held for ever.
        let latest = (!self.router.birth.is_inherited()).then(|| job_view.placement.latest());
        latest.as_ref().unwrap_or(&job_view.roster).ids(target.into())
    }

    /// Blocks until every node of the group has called it. Handlers and callbacks go on meanwhile.
    ///
    /// Beside C++ nodes that call `ps::Start`, a node's first barrier is the one of that call, if it is of all nodes and
    /// the node has made no request before it. `docs/programming.md` has the rules for such a job.
    ///
    /// # Errors
    ///
    /// If this node is not in the group, one that is has left, or the job has failed.
    pub fn barrier(&self, group: Group) -> Result<()> {
        self.control_plane()?.barrier(group, BarrierKind::Plain)
    }

    /// The barrier of C++'s `Start`.
    pub(crate) fn start_barrier(&self) -> Result<()> {
        self.control_plane()?.barrier(Group::ALL, BarrierKind::Start)
    }

    /// Waits until this node's requests are handled and every other node has finalized or left, and then
    /// leaves. A server or the scheduler can serve the whole job from inside this call.
    ///
    /// # Errors
    ///
    /// If the job has failed. The node has left even so.
    pub fn finalize(&self) -> Result<()> {
        self.finalize_after(|| ())
    }

    /// [`finalize`](Self::finalize), with a last step between its barrier and its leave.
    pub(crate) fn finalize_after(&self, last_step: impl FnOnce()) -> Result<()> {
        let control_plane = self.control_plane()?;
        if let Err(error) = control_plane.final_barrier()
            && error.kind() == ErrorKind::System
        {
            control_plane.die(error.message());
        }
        last_step();
        // Any other error means that the job has failed, or that the node has left already.
        self.leave_with(Haste::Thorough)
    }

    /// Sends what is queued and leaves, without waiting for the other nodes, which carry on. Requests that are
    /// not yet answered are abandoned.
    ///
    /// # Errors
    ///
    /// If the job has failed. The node has left even so.
    pub fn leave(&self) -> Result<()> {
        self.leave_with(Haste::Prompt)
    }

    fn leave_with(&self, haste: Haste) -> Result<()> {
        let control_plane = self.control_plane()?;
        self.started.get().inspect(|started| started.note_leaving());
        control_plane.leave(haste)
    }

    /// Ends this node's part because its process is about to be stopped, as by SIGTERM. If the job waits for replacements,
    /// the others are told the reason, and wait for this node's. Otherwise, and as a worker of an elastic job, it
    /// [leaves](Self::leave).
    ///
    /// # Errors
    ///
    /// If the job has failed. The node has left even so.
    pub fn step_down(&self, reason: &str) -> Result<()> {
        self.control_plane()?.step_down(reason)
    }

    /// [`leave`](Self::leave) for an exit hook. Returns whether the exit has found the node running.
    pub(crate) fn leave_at_exit(&self) -> bool {
        self.started.get().is_some_and(StartedNode::leave_at_exit)
    }

    /// Ends the part of one further [`start`](Self::start), by the barrier of [`finalize`](Self::finalize) or
    /// without it. The node stays in the job. Starts that share its place are ended first, and wait for no barrier.
    ///
    /// # Errors
    ///
    /// If the job has failed.
    pub fn finish_customer(&self, barrier: bool) -> Result<()> {
        let control_plane = self.control_plane()?;
        if control_plane.finish_customer() {
            if barrier {
                return control_plane.final_barrier();
            }
            control_plane.leave_slot();
        }
        self.failure().map_or(Ok(()), Err)
    }

    /// Fails the job on every node, naming this one and the reason.
    pub fn fail(&self, reason: &str) {
        if let Ok(control_plane) = self.control_plane() {
            control_plane.fail(reason);
        }
    }

    /// Ends this node as a crash would, but with a reason. That fails the job, unless it waits for replacements.
    pub fn die(&self, reason: &str) {
        if let Ok(control_plane) = self.control_plane() {
            control_plane.die(reason);
        }
    }

    /// Why the job has failed, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.router.closed().filter(|error| error.kind() == ErrorKind::JobFailed).cloned()
    }

    /// Sets what is called, once and on a thread of the library, if the job fails from now on.
    pub fn on_failure(&self, hook: impl Fn(&Error) + Send + Sync + 'static) {
        let _replaced = self.on_failure.lock().replace(Arc::new(hook));
    }

    /// Writes the node's later log lines to a file or pipe, in place of standard error or a callback.
    pub fn log_to(&self, output: impl AsFd + Send + Sync + 'static) {
        self.router.log.redirect(output);
    }

    /// Gives the node's later log lines to a callback, in place of standard error, until the node is dropped.
    /// [`log`](crate::log) has an example.
    ///
    /// It is called in order, on a thread that does nothing else, and may call the library. While it is slow, about 1 MiB
    /// of lines is kept, and further ones are dropped and counted. A line that it panics over, or that its own call to
    /// the node causes, is written as if there were no callback.
    pub fn on_log(&self, callback: impl Fn(&Record<'_>) + Send + Sync + 'static) {
        self.router.log.set_callback(Some(Arc::new(callback)));
    }

    /// The nodes that have been silent for `limit`. The scheduler watches all others, and they watch it.
    pub fn silent_nodes(&self, limit: Duration) -> Vec<NodeId> {
        self.control_plane().map(|control_plane| control_plane.silent_nodes(limit)).unwrap_or_default()
    }

    /// Registers this memory for RDMA now, where it would otherwise be at its second use. It may be freed at any time.
    ///
    /// It has no effect before the start, without RDMA, or where the kernel would not say that the memory has been freed.
    /// [`pin_owned`](Self::pin_owned) works there too.
    pub fn pin<T>(&self, memory: &[T]) {
        if !self.router.birth.is_inherited() {
            self.router.memory.registry.pin_if_watched(addresses_of(memory.into()));
        }
    }

    /// Undoes [`pin`](Self::pin).
    pub fn unpin<T>(&self, memory: &[T]) {
        self.set_pinned(addresses_of(memory.into()), false);
    }

    /// Lets RDMA send from this array, and pull into it, without a copy for as long as the result lives.
    pub fn pin_owned<T>(&self, values: impl Into<Box<[T]>>) -> Pinned<T> {
        Pinned::new(values.into(), self.router.memory.registry.clone(), self.router.birth)
    }

    /// The caller keeps pinned memory mapped.
    pub(crate) fn set_pinned(&self, addresses: std::ops::Range<usize>, is_pinned: bool) {
        if self.router.birth.is_inherited() {
            return;
        }
        if !is_pinned && self.router.memory.gpu.shared.unpin(addresses.clone()) {
            self.router.forget_freed_memory();
        }
        let registry = &self.router.memory.registry;
        if is_pinned { registry.pin(addresses) } else { registry.unpin(addresses) }
    }

    /// The node's data links, by peer.
    pub fn links(&self) -> Vec<LinkInfo> {
        self.router
            .birth
            .check()
            .ok()
            .and(self.router.job_view())
            .map(|job_view| job_view.backend.links())
            .unwrap_or_default()
    }

    /// The node's counters.
    pub fn statistics(&self) -> Statistics {
        self.router.birth.check().map(|()| self.router.stalls().statistics()).unwrap_or_default()
    }

    /// The times of the node's requests and handlers, and its program's [gauges](crate::metrics::Gauge).
    pub fn metrics(&self) -> NodeMetrics {
        self.meters().map(|meters| meters.read()).unwrap_or_default()
    }

    /// An error in a forked child, where their locks may be held for ever.
    pub(super) fn meters(&self) -> Result<&Arc<Meters>> {
        self.router.birth.check().map(|()| &self.router.meters)
    }

    /// The paths by which values have left or reached the node's GPU memory.
    pub fn gpu_traffic(&self) -> Vec<GpuTraffic> {
        self.router.memory.gpu.tally.traffic()
    }

    /// Up to `limit` of the node's unanswered requests, the oldest first.
    pub fn pending_requests(&self, limit: usize) -> Vec<PendingRequest> {
        let oldest =
            self.router.birth.check().map(|()| self.router.stalls().oldest_requests(limit, Instant::now()));
        oldest.unwrap_or_default()
    }

    /// A tensor of `len` zeros.
    ///
    /// # Errors
    ///
    /// If the node has not started, or there is no memory.
    pub fn tensor<T: Pod>(&self, len: usize) -> Result<Tensor<T>> {
        Tensor::new(len, |bytes| self.tensor_memory(bytes))
    }
}

/// What the untyped layer needs of a node.
impl Node {
    pub(crate) fn tensor_memory(&self, bytes: usize) -> Result<TensorMemory> {
        self.router.birth.check()?;
        let config = self.config().ok_or_else(|| Error::misuse("a tensor needs a node that has started"))?;
        let shared_bytes = if config.allows_shm { config.shm_pool_bytes } else { 0 };
        TensorMemory::new(&self.router.memory.pool, bytes, shared_bytes)
    }

    /// Makes an app object, in the place of a detached one with these ids. A bare one has a protocol of its own.
    pub(crate) fn customer(
        &self,
        stream: Stream,
        is_bare: bool,
        filter: Option<FailureFilter>,
    ) -> Result<Customer> {
        self.router.birth.check()?;
        self.detached.close(stream);
        Customer::new(&self.router, stream, is_bare, filter)
    }

    /// Why nothing more can be requested.
    pub(crate) fn closed(&self) -> Option<&Error> {
        self.router.closed()
    }

    pub(crate) fn birth(&self) -> Birth {
        self.router.birth
    }

    pub(crate) fn log(&self) -> &Log {
        &self.router.log
    }

    #[inline]
    pub(crate) fn memory(&self) -> &NodeMemory {
        &self.router.memory
    }

    /// Whether the calling thread is in one of this node's handlers or callbacks.
    pub(crate) fn is_calling(&self) -> bool {
        !self.router.birth.is_inherited() && self.router.is_calling()
    }

    /// Lends what cannot be copied quickly, and takes the owner for it. Without an owner, and for small content, the
    /// payload is copied when it is sent.
    ///
    /// # Safety
    /// The content stays valid until the owner is dropped, or without one for `'a`.
    #[inline]
    pub(crate) unsafe fn lend<'a>(
        &self,
        content: Content<'a>,
        ready: ReadyTokens,
        owner: &mut Option<impl Send + 'static>,
    ) -> Result<Payload<'a>> {
        let Some(owner) = owner.take_if(|_| !is_copied(&content, ready)) else {
            return Ok(Payload::Borrowed(content));
        };
        let hold = Hold::owning(&self.router.memory.pool, (owner, self.router.foreign_loans.clone()))?;
        // SAFETY: as the caller promises.
        Ok(Payload::Lent(unsafe { Lent::new(content, hold) }))
    }

    /// Sends any message as it is. It takes the owner if it lends the content.
    ///
    /// # Safety
    /// The content and the tokens stay valid until the owner is dropped, or without one during the call.
    pub(crate) unsafe fn send(
        &self,
        peer: NodeId,
        meta: Meta,
        content: Content<'_>,
        ready: ReadyTokens,
        owner: &mut Option<impl Send + 'static>,
    ) -> Result<()> {
        let ready = ready.for_values(content.gpu)?.pending()?;
        // A forked child must not touch the pool, whose locks may be held for ever.
        let payload = if self.router.birth.is_inherited() {
            Payload::Borrowed(content)
        } else {
            // SAFETY: as the caller promises.
            unsafe { self.lend(content, ready, owner) }?
        };
        send_direct(&self.router, peer, meta, payload, ready)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.die("it panicked");
        }
        // The log may outlast this call, and what its callback uses may not.
        self.router.log.set_callback(None);
        let Some(started) = self.started.take().filter(|_| !self.router.birth.is_inherited()) else {
            return;
        };
        if self.router.closed().is_none() {
            // A running node outlasts this call, and what the hook uses may not.
            let _hook = self.on_failure.lock().take();
        }
        started.note_dropped();
    }
}
